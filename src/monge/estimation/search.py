"""What the estimators share: their losses, their inputs, the search and its result."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style
from monge.core.iteration import Control
from monge.core.tracing import grad
from monge.losses.sinkhorn import sinkhorn_divergence
from monge.transport.distance import wasserstein

LONGEST = 5000


class Fit(NamedTuple):
    parameters: Any
    value: Any
    error: float
    converged: bool
    n_iter: int


class _LostInNoiseError(Exception):
    pass


def read_measures(name: str, given: ArrayLike, shape: checks.Shape, axes: int) -> tuple[Array, Style]:
    flat, totals, style = checks.masses(name, given, shape)
    if flat.ndim != 1 + axes:
        raise ValueError(f"{name} must be {'a sequence of measures' if axes else 'one measure'} of shape {shape}")
    return (flat / totals[..., None]).reshape(flat.shape[:-1] + shape), style


def transport_loss(geometry: Any, a: Any, b: Any, eps: float) -> Any:
    return sinkhorn_divergence(geometry, a, b, eps=eps) if eps else wasserstein(geometry, a, b)


def with_gradient(function: Callable[[Any], Any], at: Array, power: float) -> tuple[float, Array]:
    value, gradient = grad(function, at, cotangent=lambda value: power * value ** (power - 1))
    return float(value**power), gradient


def minimise(
    objective: Callable[[Array], tuple[float, Array]],
    start: Array,
    control: Control,
    bounds: Any = None,
    noise: Callable[[float], float] = lambda value: 0.0,
) -> tuple[Array, float, float]:
    """L-BFGS, started again until that gains less than `tol` of the first value. Return the place, value and gain.

    It also ends when the best value, or the gain that a failed step promised, is under that value's `noise`.
    """
    from scipy.optimize import minimize

    best = *objective(start), start
    unit, error, limit = abs(best[0]) or 1.0, math.inf, min(control.max_iter, LONGEST)

    def scaled(at: Array) -> tuple[float, Array]:
        nonlocal best
        if abs(best[0]) < noise(best[0]):
            raise _LostInNoiseError
        value, gradient = best[:2] if np.array_equal(at, best[2]) else objective(at)
        if value > best[0] and abs(best[1] @ (at - best[2])) < noise(best[0]):
            raise _LostInNoiseError
        best = (value, gradient, at.copy()) if value < best[0] else best
        return value / unit, gradient / unit

    def count(_: Array) -> None:
        control.n_iter += 1
        control.tell(min(error, 1), 0.0, 1 - 0.97**control.n_iter)

    while error > control.tol and control.n_iter < limit:
        before, options = (
            best[0],
            {"ftol": control.tol / 10, "gtol": 0, "maxiter": int(limit - control.n_iter)},
        )
        try:
            minimize(scaled, best[2], jac=True, method="L-BFGS-B", bounds=bounds, callback=count, options=options)
        except _LostInNoiseError:
            return best[2], best[0], 0.0
        error = (before - best[0]) / unit
    return best[2], best[0], error


def concluded(found: tuple[Any, float, float], style: Style, control: Control) -> Fit:
    result = Fit(style.wrap(found[0]), style.wrap(found[1]), **control.outcome(found[2]))
    control.conclude(result, [result.error])
    return result
