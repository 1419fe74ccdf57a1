"""Measures explained as barycenters of atoms, which are given or learnt."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from monge.barycenters.fixed import DEFAULT_TOLERANCE, barycenter
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, merge_styles
from monge.core.iteration import Control, ProgressOption
from monge.core.tracing import grad
from monge.estimation.search import Fit, concluded, minimise, read_measures
from monge.geometry import as_geometry
from monge.geometry.protocol import COLUMNS, ROWS
from monge.losses.sinkhorn import sinkhorn_divergence
from monge.transport.solve import solve


class Dictionary(NamedTuple):
    atoms: Any  # (size, *shape)
    weights: Any  # (measures, size)
    value: Any
    error: float
    converged: bool
    n_iter: int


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
        read_measures("atoms", atoms, costs.shapes[COLUMNS], 1),
        read_measures("target", target, costs.shapes[ROWS], 0),
    )
    options = {"eps": eps, "debias": debias}

    def objective(at: Array) -> tuple[float, Array]:
        return _misfit(geometry, b, options, lambda weights: (parts, weights), at + 1e-12)

    def noise(value: float) -> float:
        """What a barycenter's own error does to the loss."""
        return DEFAULT_TOLERANCE * float(np.linalg.norm(b)) * (2 * value) ** 0.5

    with Control(tol, max_iter, progress) as control:
        weights, value, error = minimise(
            objective, _first_weights(costs, parts, b[None], eps)[0], control, [(0, None)] * len(parts), noise
        )
    return concluded((weights / weights.sum(), value, error), merge_styles(style, target_style, costs.style), control)


def _first_weights(costs: Any, atoms: Array, targets: Array, eps: float | None) -> Array:
    """At a barycenter, the potentials to the atoms cancel (Werenski and others, 2022). These weights come nearest."""
    from scipy.optimize import nnls

    found = []
    for target in targets:
        f = np.array(
            [one.f for one in solve(costs, target, atoms, eps=eps or costs.neighbour_eps(), tol=1e-3)._solutions]
        )
        f = (f - (f @ target.ravel())[:, None]) * np.sqrt(target.ravel())
        equations = np.vstack([f.T / (np.abs(f).max() or 1), np.ones(len(f))])
        weights = nnls(equations, np.append(np.zeros(f.shape[1]), 1))[0]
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
    (targets, style), blur = read_measures("measures", measures, costs.shapes[ROWS], 1), eps or costs.neighbour_eps()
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
        at, value, error = minimise(objective, start, control)
    (parts, weights), style = unpacked(at), style.merge(costs.style)
    result = Dictionary(
        **style.wrap_each(atoms=parts.reshape(size, *targets.shape[1:]), weights=weights, value=value),
        **control.outcome(error),
    )
    control.conclude(result, [error])
    return result
