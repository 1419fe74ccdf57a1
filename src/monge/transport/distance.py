"""Wasserstein distances."""

import itertools
from typing import Any

import numpy as np

from monge.autodiff.call import loss
from monge.autodiff.envelope import Solved, add_cost_gradient, weighted_entries
from monge.autodiff.gradients import CostGradients, Differentiable, Gradients
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, batch_indices, member_of, merge_styles, stack
from monge.exact.line import mean_costs
from monge.exact.solver import solve_exact
from monge.geometry import Geometry, Grid, Points, as_geometry
from monge.geometry.derivatives import pair_gradients
from monge.geometry.protocol import COLUMNS, ROWS

# Projected coordinates held at a time.
PROJECTED = 2**23


def _masses(
    geometry: Geometry, a: ArrayLike | None, b: ArrayLike | None
) -> tuple[list[Array | None], Style, checks.Shape]:
    """The masses, None where they are uniform; the results' style; and the batch's shape."""
    masses: list[Array | None] = [None, None]
    styles, shapes = [geometry.style], {"geometry": geometry.batch_shape}
    for side, name, given in (ROWS, "a", a), (COLUMNS, "b", b):
        if given is not None:
            flat, _, style = checks.masses(name, given, geometry.shapes[side])
            masses[side], shapes[name] = flat, flat.shape[:-1]
            styles.append(style)
    return masses, merge_styles(*styles), checks.batch_shape(**shapes)


def _members(masses: list[Array | None], index: checks.Shape) -> list[Array | None]:
    return [None if side is None else member_of(side, 1, index) for side in masses]


def _exactly(member: Geometry, masses: list[Array | None], index: checks.Shape, style: Style) -> Solved:
    pairs = zip(_members(masses, index), member.shape, strict=True)
    source, target = (np.ones(n) if some is None else some for some, n in pairs)
    return Solved(solve_exact(member, source, target, narrow=style.narrow), (source, target))


def _root_slope(distance: Array, p: float) -> Array:
    """The derivative of the p-th root. A distance of zero is a minimum, so there it is zero."""
    return np.power(distance, 1 - p, out=np.zeros(distance.shape), where=(distance > 0) | (p == 1)) / p


def _add_masses(
    gradients: Gradients, masses: list[Array | None], index: checks.Shape, solved: Solved, weight: float
) -> None:
    for name, whole, potential in zip("ab", masses, solved.potentials, strict=True):
        if whole is not None:
            gradients.add_masses(name, whole, index, weight * potential, normalised=True)


@loss()
def wasserstein(geometry: Any, a: ArrayLike | None = None, b: ArrayLike | None = None) -> Differentiable:
    """The exact distance W_p between the two measures, each scaled to total 1. For a bare matrix p is 1.

    >>> import monge
    >>> float(monge.wasserstein(monge.Points([[0, 0], [1, 0]], [[3, 4], [4, 4]])))
    5.0
    """
    geometry = as_geometry(geometry, copy=False, exact=True)
    (masses, style, shape), costs, kept = _masses(geometry, a, b), [], {}
    for index in batch_indices(shape):
        if ends := (member := geometry.member(index)).convex_line():
            source, target = _members(masses, index)
            costs.append(mean_costs(ends[0][None], ends[1][None], source, target, ends[2])[0])
        else:
            solved = _exactly(member, masses, index, style)
            costs.append(solved.solution.value / solved.solution.mass)
            kept = {index: solved}  # only the latest, as each holds on to its geometry's tables
    distances = np.asarray(stack(costs, shape) ** (1 / geometry.p))

    def pull(cotangent: Array, gradients: Gradients) -> None:
        weights = cotangent * _root_slope(distances, geometry.p)
        for index in batch_indices(shape):
            solved = kept.get(index) or _exactly(geometry.member(index), masses, index, style)
            add_cost_gradient(CostGradients(gradients, geometry, index), solved, weights[index] / solved.solution.mass)
            _add_masses(gradients, masses, index, solved, weights[index])

    return Differentiable(style.wrap(distances), pull)


@loss()
def sliced_wasserstein(
    geometry: Points | Grid,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    directions: int | ArrayLike = 100,
    seed: Any = 0,
) -> Differentiable:
    """The p-th root of the mean of W_p ** p between the measures' projections onto lines.

    `directions` is how many to draw at random, or the directions themselves (k, d), of any length.
    """
    if not isinstance(geometry, Points | Grid) or geometry.metric != "euclidean" or geometry.p < 1:
        raise ValueError("sliced_wasserstein needs Points or a Grid with the euclidean metric and p >= 1")
    geometry = geometry.detached() if isinstance(geometry, Points) and geometry.traced_arrays else geometry
    (masses, style, shape), dimension = _masses(geometry, a, b), geometry.positions(ROWS).shape[-1]
    if np.ndim(directions) == 0:
        lines = np.random.default_rng(seed).standard_normal((checks.count("directions", directions), dimension))
    elif (lines := checks.finite("directions", directions)[0]).shape[1:] != (dimension,) or not len(lines):
        raise ValueError(f"directions must be a number or have shape (k, {dimension}), not {lines.shape}")
    lengths = np.linalg.norm(lines, axis=1)
    checks.refuse_where("directions", lengths, lengths == 0, "a direction must not be zero")
    blocks, costs = (
        np.array_split(lines / lengths[:, None], min(len(lines), 1 + len(lines) * sum(geometry.shape) // PROJECTED)),
        [],
    )
    for index in batch_indices(shape):
        x, y = (member_of(geometry.positions(side), 2, index) for side in (ROWS, COLUMNS))
        x, y, (source, target) = (x - x[0]).T, (y - x[0]).T, _members(masses, index)
        costs.append(
            np.concatenate([mean_costs(some @ x, some @ y, source, target, geometry.p) for some in blocks]).mean()
        )
    distances = np.asarray(stack(costs, shape) ** (1 / geometry.p))

    def pull(cotangent: Array, gradients: Gradients) -> None:
        weights = cotangent * _root_slope(distances, geometry.p) / len(lines)
        for index, direction in itertools.product(batch_indices(shape), np.concatenate(blocks)):
            line = Points(
                *(member_of(geometry.positions(side), 2, index) @ direction for side in (ROWS, COLUMNS)), p=geometry.p
            )
            solved, into = _exactly(line, masses, index, style), CostGradients(gradients, geometry, index)
            plan = weighted_entries(
                solved.solution.coupling, np.zeros(line.shape[ROWS]), weights[index] / solved.solution.mass
            )
            for side, gradient in enumerate(pair_gradients(line, plan)):
                into.add(side, gradient * direction)
            _add_masses(gradients, masses, index, solved, weights[index])

    return Differentiable(style.wrap(distances), pull)
