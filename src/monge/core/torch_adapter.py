"""Operations in PyTorch's graph."""

from collections.abc import Sequence
from typing import Any

import torch

from monge.core.devices import traced_on
from monge.core.tracing import Array, Operation


def _plain(tensor: torch.Tensor) -> Array:
    """A copy, as the caller may change the tensor before the backward pass."""
    return tensor.detach().to("cpu", torch.float32 if tensor.dtype == torch.bfloat16 else None, copy=True).numpy()


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, operation: Operation, *inputs: torch.Tensor) -> torch.Tensor:
        with traced_on(inputs[0].device):
            value, context.pull = operation.run(*map(_plain, inputs))
        context.kinds = [{"dtype": tensor.dtype, "device": tensor.device} for tensor in inputs]
        return torch.tensor(value, device=inputs[0].device)

    @staticmethod
    def backward(context: Any, cotangent: torch.Tensor) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("monge has no second derivatives, so it cannot run under create_graph=True")
        with traced_on(cotangent.device):
            found = context.pull(_plain(cotangent), context.needs_input_grad[1:])
        gradients = zip(found, context.kinds, strict=True)
        return None, *(None if gradient is None else torch.tensor(gradient, **kind) for gradient, kind in gradients)


def apply_in_torch(operation: Operation, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    return _Function.apply(operation, *(tensor.detach() if operation.constant else tensor for tensor in inputs))
