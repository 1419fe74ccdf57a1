"""A call of the library whose arguments are being traced. It runs on their NumPy values, once for all its results."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from monge.autodiff.gradients import Differentiable, Gradients, points_name
from monge.core import checks, tracing
from monge.core.arrays import Array, Style
from monge.geometry import Geometry, Points, as_geometry

# An argument's name, and the way to an array inside it.
Path = tuple[Any, ...]
# Arguments that the results do not depend on.
HINTS = "init", "tol"


def _replace(value: Any, path: Path, leaf: Callable[[Path, Any], Any], build: bool = True) -> Any:
    """The argument with `leaf` applied to each of its torch, JAX or tracked arrays."""
    if tracing.library_of(value):
        return leaf(path, value)
    if isinstance(value, list | tuple) and not all(isinstance(item, float | int) for item in value):
        return [_replace(item, (*path, k), leaf, build) for k, item in enumerate(value)]
    if isinstance(value, Points) and value.traced_arrays:
        arrays = {
            name: _replace(v, (*path, name) if len(path) > 1 else (points_name(path[0], name),), leaf, build)
            for name, v in value.traced_arrays.items()
        }
        return Points(**arrays, metric=value.metric, p=value.p) if build else None
    if build and isinstance(value, Geometry) and value.style.library != "numpy":
        value = copy.copy(value)
        value.style = Style(width=value.style.width)
        vars(value).pop("solved_as", None)
    return value


def _leaves(arguments: dict[str, Any]) -> dict[Path, Any]:
    found: dict[Path, Any] = {}
    for name, value in arguments.items():
        _replace(value, (name,), found.__setitem__, build=False)
    return found


def _filled(arguments: dict[str, Any], arrays: dict[Path, Array]) -> dict[str, Any]:
    return {name: _replace(value, (name,), lambda path, _: arrays[path]) for name, value in arguments.items()}


def _gradient_of(path: Path, array: Array, gradients: Gradients, subject: str) -> Array:
    if path[0] in HINTS:
        return np.zeros(array.shape)
    if path[0] not in gradients.arrays or not all(isinstance(step, int) for step in path[1:]):
        raise NotImplementedError(f"{subject} has no gradient in {path[0]}; detach the one or the other")
    gradient = gradients.arrays[path[0]][path[1:]]
    return gradient.reshape(-1)[: array.size].reshape(array.shape)  # the items of a list may have been padded


class Call:
    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.function, self.arguments = function, dict(inspect.signature(function).bind(*args, **options).arguments)
        self.leaves = _leaves(self.arguments)
        self._latest: tuple[list[Array], Any] | None = None
        self._fixed: list[Array] | None = None

    def _result(self, arrays: list[Array]) -> Any:
        """JAX comes back with other values, and with the same ones for each field and each gradient."""
        arrays, latest = self._fixed or arrays, self._latest
        if latest is None or not all(map(np.array_equal, latest[0], arrays)):
            arrays = [array.copy() for array in arrays]
            values = dict(zip(self.leaves, arrays, strict=True))
            self.plain_arguments = _filled(self.arguments, values)
            latest = self._latest = arrays, self.function(**self.plain_arguments)
        return latest[1]

    @property
    def plain_result(self) -> Any:
        """None until it has run on real values."""
        return self._latest and self._latest[1]

    def start(self) -> None:
        """Outside JAX, solve now: errors then come from the call, and later changes to its arguments do no harm."""
        if tracing.library_of(next(iter(self.leaves.values()))) != "jax":
            self.output("", lambda result: np.zeros(()), tuple, constant=True)
            self._fixed = self._latest and self._latest[0]

    @functools.cached_property
    def outline(self) -> dict[str, Any]:
        """The arguments, with ones in place of the traced arrays."""
        return _filled(self.arguments, {path: np.ones(np.shape(leaf)) for path, leaf in self.leaves.items()})

    def batch_shape(self) -> checks.Shape:
        """That of a geometry and the masses a and b."""
        geometry = as_geometry(self.outline["geometry"])
        shapes = {"geometry": geometry.batch_shape, "mass": np.shape(self.outline.get("mass", 0))}
        for name, own in zip("ab", geometry.shapes, strict=True):
            shapes[name] = np.shape(self.outline.get(name, 0))[: -len(own)]
        return checks.batch_shape(**shapes)

    def output(
        self, subject: str, read: Callable[..., Any], shape: Callable[[], checks.Shape], kind: type = float,
        constant: bool = False, **extras: Any,
    ) -> Any:  # fmt: skip
        """`read(result, **extras)` as a traced array. Unless that is `Differentiable`, asking for a gradient raises."""
        leaves = self.leaves | _leaves(extras)

        def run(*arrays: Array) -> tuple[Array, tracing.Pullback]:
            values = dict(zip(leaves, arrays, strict=True))
            found = read(self._result(list(arrays[: len(self.leaves)])), **_filled(extras, values))
            value, rule = found if isinstance(found, Differentiable) else (found, None)

            def pull(cotangent: Array, wanted: Any) -> list[Array | None]:
                gradients = Gradients({path[0] for path, needed in zip(leaves, wanted, strict=True) if needed})
                if rule:
                    rule(np.asarray(cotangent, float), gradients)
                pairs = zip(values.items(), wanted, strict=True)
                return [_gradient_of(*leaf, gradients, subject) if needed else None for leaf, needed in pairs]

            return np.asarray(value), pull

        return tracing.apply(tracing.Operation(run, shape, kind, constant), list(leaves.values()))


def traceable(stand_in: Callable[[Call], Any], plain: Callable[[Any], Any] = lambda result: result) -> Any:
    """Let a function take traced arrays. It then returns `stand_in(call)`, and otherwise `plain(its result)`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def entry(*args: Any, **options: Any) -> Any:
            if isinstance(earlier := getattr(options.get("init"), "_call", None), Call):
                options["init"] = earlier.plain_result
            if any(map(tracing.is_traced, args)) or any(map(tracing.is_traced, options.values())):
                return stand_in(Call(function, args, options))
            return plain(function(*args, **options))

        return entry

    return decorate


def loss(
    shape: Callable[[Call], checks.Shape] = Call.batch_shape,
) -> Callable[[Callable[..., Differentiable]], Callable[..., Any]]:
    """For a function that returns a `Differentiable`, of which its callers get the value."""
    return traceable(
        lambda call: call.output(call.function.__name__, lambda result: result, lambda: shape(call)),
        lambda result: result.value,
    )
