"""Fitting models to data under transport losses."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from monge.barycenters.fixed import barycenter
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, merge_styles
from monge.core.iteration import Control, ProgressOption
from monge.core.tracing import grad
from monge.geometry import Points, as_geometry
from monge.geometry.protocol import COLUMNS, ROWS
from monge.losses.sinkhorn import sinkhorn_divergence
from monge.transport.distance import wasserstein
from monge.transport.solve import solve

LONGEST = 5000
# The share of the way from the best weights to the cutting planes' minimum at which the next plane is taken.
TOWARDS = 0.4


class Fit(NamedTuple):
    parameters: Any
    value: Any
    error: float
    converged: bool
    n_iter: int


class Dictionary(NamedTuple):
    atoms: Any  # (size, *shape)
    weights: Any  # (measures, size)
    value: Any
    error: float
    converged: bool
    n_iter: int


def _measured(geometry: Any, a: Any, b: Any, eps: float) -> Any:
    return sinkhorn_divergence(geometry, a, b, eps=eps) if eps else wasserstein(geometry, a, b)


def _with_gradient(function: Callable[[Any], Any], at: Array, power: float) -> tuple[float, Array]:
    value, gradient = grad(function, at, cotangent=lambda value: power * value ** (power - 1))
    return float(value**power), gradient


def _minimise(
    objective: Callable[[Array], tuple[float, Array]], start: Array, control: Control, bounds: Any = None
) -> tuple[Array, float, float]:
    """L-BFGS, started again until that gains less than `tol` of the first value. Return the place, value and gain."""
    from scipy.optimize import minimize

    best = objective(start)[0], start
    unit, error, limit = abs(best[0]) or 1.0, math.inf, min(control.max_iter, LONGEST)

    def scaled(at: Array) -> tuple[float, Array]:
        nonlocal best
        value, gradient = objective(at)
        best = (value, at.copy()) if value < best[0] else best
        return value / unit, gradient / unit

    def count(_: Array) -> None:
        control.n_iter += 1
        control.tell(min(error, 1), 0.0, 1 - 0.97**control.n_iter)

    while error > control.tol and control.n_iter < limit:
        before, options = best[0], {"ftol": control.tol / 10, "gtol": 0, "maxiter": int(limit - control.n_iter)}
        minimize(scaled, best[1], jac=True, method="L-BFGS-B", bounds=bounds, callback=count, options=options)
        error = (before - best[0]) / unit
    return best[1], best[0], error


def _concluded(found: tuple[Any, float, float], style: Style, control: Control) -> Fit:
    result = Fit(style.wrap(found[0]), style.wrap(found[1]), **control.outcome(found[2]))
    control.conclude(result, [result.error])
    return result


def fit(
    model: Callable[[Array], ArrayLike],
    start: ArrayLike,
    data: ArrayLike,
    masses: ArrayLike | None = None,
    *,
    eps: float = 0,
    metric: str = "euclidean",
    p: float = 2,
    tol: float = 1e-8,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Fit:
    """The minimum Kantorovich estimator: the parameters whose cloud `model(parameters)` is nearest to the data.

    The loss is W_p ** p, or with `eps` the Sinkhorn divergence. The model must be smooth and use the same noise in
    every call. Its derivative is taken by differences, which suits up to dozens of parameters; for more, use torch or
    JAX. The result is a local minimum near `start`.

    >>> noise = np.array([-1.0, 0.0, 1.0])
    >>> fit(lambda t: t[0] + t[1] * noise, [0, 1], [3, 5, 7]).parameters.round(4)
    array([5., 2.])
    """
    (first, style), eps = checks.finite("start", start), checks.number("eps", eps, zero=True)
    target = Points(data, metric=metric, p=p)

    def cloud(at: Array) -> Array:
        return checks.finite("the model's result", model(at.reshape(first.shape).copy()))[0]

    def objective(at: Array) -> tuple[float, Array]:
        value, slopes = _with_gradient(
            lambda x: _measured(Points(x, target.x, metric=metric, p=p), None, masses, eps), cloud(at), 1 if eps else p
        )
        steps = 6e-6 * np.where((sizes := np.maximum(np.abs(at), np.abs(first.ravel()))) > 0, sizes, 1).clip(
            1e-3 * sizes.max(), None
        )
        return value, np.array([np.vdot(slopes, cloud(at + step) - cloud(at - step)) for step in np.diag(steps)]) / (
            2 * steps
        )

    with Control(tol, max_iter, progress) as control:
        parameters, value, error = _minimise(objective, first.ravel(), control)
    return _concluded((parameters.reshape(first.shape), value, error), style.merge(target.style), control)


def _read(name: str, given: ArrayLike, shape: checks.Shape, axes: int) -> tuple[Array, Style]:
    flat, totals, style = checks.masses(name, given, shape)
    if flat.ndim != 1 + axes:
        raise ValueError(f"{name} must be {'a sequence of measures' if axes else 'one measure'} of shape {shape}")
    return (flat / totals[..., None]).reshape(flat.shape[:-1] + shape), style


def mixture_weights(
    geometry: Any,
    atoms: ArrayLike | None,
    target: ArrayLike | None = None,
    *,
    eps: float = 0,
    tol: float = 1e-6,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Fit:
    """The weights of the mixture of known `atoms` (K, *shape) that is nearest to the target, under the loss of `fit`.

    With None for the atoms, each of the geometry's rows is one. The problem is convex, and `error` is the gap that
    cutting planes prove, as a share of the loss at equal weights.
    """
    from scipy.optimize import linprog

    geometry, eps = as_geometry(geometry, exact=eps == 0), checks.number("eps", eps, zero=True)
    (b, style), shape = _read("target", target, geometry.shapes[COLUMNS], 0), geometry.shapes[ROWS]
    if atoms is None and not eps:  # each bit of the target takes its nearest atom
        minima, (columns, rows, _) = geometry.cheapest(COLUMNS, np.zeros(geometry.shape[ROWS]), 1)
        shares = np.bincount(rows, b.ravel()[columns], geometry.shape[ROWS])
        return _concluded(
            (shares, minima[b.ravel() > 0] @ b[b > 0], 0.0), style.merge(geometry.style), Control(tol, None, False)
        )
    parts, atom_style = _read(
        "atoms", np.eye(geometry.shape[ROWS]).reshape(-1, *shape) if atoms is None else atoms, shape, 1
    )
    count, planes = len(parts), []
    weights: Array = np.full(count, 1 / count)
    best, unit = (math.inf, weights), 0.0
    with Control(tol, max_iter, progress) as control:
        while True:
            value, slopes = _with_gradient(
                lambda a: _measured(geometry, a, b, eps), np.tensordot(weights, parts, 1), 1 if eps else geometry.p
            )
            best, unit = (value, weights) if value < best[0] else best, unit or abs(value) or 1.0
            planes.append([*(value + parts.reshape(count, -1) @ slopes.ravel()) / unit, -1])
            bounds, options = [(0, 1)] * count + [(None, None)], {"primal_feasibility_tolerance": 1e-10}
            lowest = linprog(
                [0] * count + [1], planes, np.zeros(len(planes)), [[1] * count + [0]], [1], bounds, options=options
            )
            error, control.n_iter = max(0.0, best[0] / unit - lowest.fun), control.n_iter + 1
            control.tell(error, eps, 1 - 0.97**control.n_iter)
            if 0 < control.tol >= error or control.n_iter >= min(control.max_iter, LONGEST):
                break
            weights = best[1] + TOWARDS * (np.maximum(lowest.x[:-1], 0) - best[1])
    return _concluded((best[1], best[0], error), merge_styles(style, atom_style, geometry.style), control)


def _misfit(
    geometry: Any, targets: Array, options: dict[str, Any], function: Callable[..., Any], *arrays: Array
) -> Any:
    """Half the squared distance from the barycenters to the targets, and its gradients."""
    masses, *gradients = grad(
        lambda *given: barycenter(geometry, *function(*given), **options).masses,
        *arrays,
        cotangent=lambda found: found - targets,
    )
    return float(np.square(masses - targets).sum()) / 2, *gradients


def barycentric_coordinates(
    geometry: Any,
    atoms: ArrayLike,
    target: ArrayLike,
    *,
    eps: float | None = None,
    debias: bool | None = None,
    tol: float = 1e-6,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Fit:
    """The weights whose barycenter of the `atoms` is nearest to the target (Bonneel, Peyré and Cuturi, 2016).

    The loss is half the sum of the squared differences of the masses. `eps` and `debias` are the barycenter's. It
    starts from the weights that match the target's transport costs to the atoms best, and finds a local minimum.
    """
    costs = as_geometry(geometry)
    (parts, style), (b, target_style) = (
        _read("atoms", atoms, costs.shapes[COLUMNS], 1),
        _read("target", target, costs.shapes[ROWS], 0),
    )
    options = {"eps": eps, "debias": debias}

    def objective(at: Array) -> tuple[float, Array]:
        return _misfit(geometry, b, options, lambda weights: (parts, weights), at + 1e-12)

    with Control(tol, max_iter, progress) as control:
        weights, value, error = _minimise(
            objective, _first_weights(costs, parts, b[None], eps)[0], control, [(0, None)] * len(parts)
        )
    return _concluded((weights / weights.sum(), value, error), merge_styles(style, target_style, costs.style), control)


def _first_weights(costs: Any, atoms: Array, targets: Array, eps: float | None) -> Array:
    """At a barycenter, the potentials to the atoms cancel (Werenski and others, 2022). These weights come nearest."""
    from scipy.optimize import nnls

    found = []
    for target in targets:
        f = np.array(
            [one.f for one in solve(costs, target, atoms, eps=eps or costs.neighbour_eps(), tol=1e-3)._solutions]
        )
        f = (f - (f @ target.ravel())[:, None]) * np.sqrt(target.ravel())
        weights = nnls(np.vstack([f.T / (np.abs(f).max() or 1), np.ones(len(f))]), np.append(np.zeros(f.shape[1]), 1))[
            0
        ]
        found.append(weights / weights.sum())
    return np.array(found)


def dictionary(
    geometry: Any,
    measures: ArrayLike,
    size: int,
    *,
    eps: float | None = None,
    tol: float = 1e-3,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Dictionary:
    """`size` atoms, and weights for each measure, whose barycenters rebuild the measures (Schmitz and others, 2018).

    The loss is that of `barycentric_coordinates`, with undebiased barycenters. It starts from measures that lie far
    apart, and finds a local minimum.
    """
    from scipy.special import softmax

    costs = as_geometry(geometry)
    (targets, style), blur = _read("measures", measures, costs.shapes[ROWS], 1), eps or costs.neighbour_eps()
    if checks.count("size", size) > len(targets):
        raise ValueError(f"size is {size}, but there are only {len(targets)} measures")
    picks, gaps = [0], np.full(len(targets), np.inf)
    for count in range(size):
        found = np.asarray(sinkhorn_divergence(geometry, targets[picks[-1]], targets, eps=blur, tol=1e-3).tolist())
        gaps = found if count < 2 else np.minimum(gaps, found)
        picks.append(int(gaps.argmax()))
    atoms = targets[picks[1:]].reshape(size, -1)
    start = np.append(
        np.log(atoms + 1e-3 / atoms.shape[1]), np.log(_first_weights(costs, targets[picks[1:]], targets, eps) + 1e-2)
    )

    def unpacked(at: Array) -> tuple[Array, Array]:
        return softmax(at[: atoms.size].reshape(size, -1), 1), softmax(at[atoms.size :].reshape(-1, size), 1)

    def objective(at: Array) -> tuple[float, Array]:
        parts, weights = unpacked(at)
        options = {"eps": eps, "debias": False}
        value, in_parts, in_weights = _misfit(
            geometry, targets, options, lambda *given: given, parts.reshape(size, *targets.shape[1:]), weights
        )
        return value, np.append(
            parts.ravel() * in_parts.ravel(), weights * in_weights
        )  # both are scaled to total 1 anyway

    with Control(tol, max_iter, progress) as control:
        at, value, error = _minimise(objective, start, control)
    (parts, weights), style = unpacked(at), style.merge(costs.style)
    result = Dictionary(
        **style.wrap_each(atoms=parts.reshape(size, *targets.shape[1:]), weights=weights, value=value),
        **control.outcome(error),
    )
    control.conclude(result, [error])
    return result
