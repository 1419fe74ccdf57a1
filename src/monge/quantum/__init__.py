"""Transport between density matrices, and the scaling of operators."""

from monge.quantum.scaling import OperatorScaling, scale_operator
from monge.quantum.transport import QuantumTransport, solve

__all__ = ["OperatorScaling", "QuantumTransport", "scale_operator", "solve"]
