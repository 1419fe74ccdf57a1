"""Arrays that torch, JAX or `monge.grad` is tracing, and how a NumPy computation joins their graphs."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# From a result's cotangent, and which inputs need one, to their cotangents.
Pullback = Callable[[Array, Sequence[bool]], Sequence[Array | None]]
_PLAIN = np.ndarray, float, int, str


class Operation(NamedTuple):
    run: Callable[..., tuple[Array, Pullback]]  # on NumPy arrays
    shape: Callable[[], tuple[int, ...]]  # of the result, which JAX must know beforehand
    kind: type = float
    constant: bool = False  # whether the result carries no gradient


class Tracked:
    """A NumPy array inside `monge.grad`."""

    def __init__(self, value: Array, parents: Sequence[Any] = (), pull: Pullback | None = None) -> None:
        self.value, self.parents, self.pull = value, parents, pull
        self.shape, self.dtype = value.shape, value.dtype

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        raise TypeError("monge.grad follows arrays only through monge's own functions; for more, use torch or JAX")


def library_of(values: Any) -> str | None:
    """The name of the library whose array this is, if it can be traced."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and isinstance(values, torch.Tensor):
        return "torch"
    return "jax" if jax and isinstance(values, jax.Array) else "numpy" if isinstance(values, Tracked) else None


def is_traced(values: Any) -> bool:
    """Whether an array, a sequence of arrays or a geometry must stay in a graph."""
    if values is None or isinstance(values, _PLAIN):
        return False
    if getattr(values, "traced_arrays", None):
        return True
    if isinstance(values, (list, tuple)):
        return (len(values) < 3 or not isinstance(values[0], float | int)) and any(map(is_traced, values))
    library = library_of(values)
    if library == "torch":
        return bool(values.requires_grad and sys.modules["torch"].is_grad_enabled())
    if library == "jax":
        return isinstance(values, sys.modules["jax"].core.Tracer)
    return library == "numpy"


def apply(operation: Operation, inputs: Sequence[Any]) -> Any:
    """The operation's result, as an array of the inputs' library."""
    libraries = sorted({str(library_of(values)) for values in inputs})
    if len(libraries) > 1:
        raise ValueError(f"the inputs mix {' and '.join(libraries)} arrays; convert one kind to the other")
    if libraries == ["torch"]:
        from monge.core.torch_adapter import apply_in_torch

        return apply_in_torch(operation, inputs)
    if libraries == ["jax"]:
        from monge.core.jax_adapter import apply_in_jax

        return apply_in_jax(operation, inputs)
    value, pull = operation.run(*(values.value for values in inputs))
    return value[()] if operation.constant else Tracked(value, inputs, pull)


def grad(function: Callable[..., Any], *arrays: Any, cotangent: Any = 1.0) -> tuple[Any, ...]:
    """The value of `function(*arrays)`, then the gradient of `(cotangent * value).sum()` in each array.

    The function must pass its arguments to monge as they are, and return what monge gives. `cotangent` may be a
    function of the value.

    >>> import monge
    >>> monge.grad(lambda x: monge.wasserstein(monge.Points(x, [[3, 4]])), [[0, 0]])
    (np.float64(5.0), array([[-0.6, -0.8]]))
    """
    leaves = [Tracked(array if array.dtype.kind == "f" else array.astype(float)) for array in map(np.asarray, arrays)]
    if not isinstance(result := function(*leaves), Tracked):
        raise TypeError(f"the function must return a differentiable result of monge, not {type(result).__name__}")
    gradients = {id(leaf): np.zeros_like(leaf.value) for leaf in leaves}
    cotangent = cotangent(result.value) if callable(cotangent) else cotangent
    pending = [(result, np.broadcast_to(np.asarray(cotangent, float), result.shape))]
    while pending:
        node, weights = pending.pop()
        if node.pull is None:
            gradients[id(node)] += weights
        else:
            pending += zip(node.parents, node.pull(weights, [True] * len(node.parents)), strict=True)  # type: ignore[arg-type]
    return result.value[()], *gradients.values()
