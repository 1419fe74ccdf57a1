"""Wasserstein distances."""

from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, batch_indices, member_of, merge_styles, stack
from monge.exact.line import mean_costs
from monge.exact.solver import solve_exact
from monge.geometry import Geometry, Grid, Points, as_geometry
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


def wasserstein(geometry: Any, a: ArrayLike | None = None, b: ArrayLike | None = None) -> Any:
    """The exact distance W_p between the two measures, each scaled to total 1. For a bare matrix p is 1.

    >>> import monge
    >>> float(monge.wasserstein(monge.Points([[0, 0], [1, 0]], [[3, 4], [4, 4]])))
    5.0
    """
    geometry = as_geometry(geometry, copy=False, exact=True)
    (masses, style, shape), costs = _masses(geometry, a, b), []
    for index in batch_indices(shape):
        member, (source, target) = geometry.member(index), _members(masses, index)
        if ends := member.convex_line():
            costs.append(mean_costs(ends[0][None], ends[1][None], source, target, ends[2])[0])
        else:
            source, target = (
                np.ones(n) if m is None else m for m, n in zip((source, target), member.shape, strict=True)
            )
            solution = solve_exact(member, source, target, narrow=style.narrow)
            costs.append(solution.value / solution.mass)
    return style.wrap(stack(costs, shape) ** (1 / geometry.p))


def sliced_wasserstein(
    geometry: Points | Grid,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    directions: int | ArrayLike = 100,
    seed: Any = 0,
) -> Any:
    """The p-th root of the mean of W_p ** p between the measures' projections onto lines.

    `directions` is how many to draw at random, or the directions themselves (k, d), of any length.
    """
    if not isinstance(geometry, Points | Grid) or geometry.metric != "euclidean" or geometry.p < 1:
        raise ValueError("sliced_wasserstein needs Points or a Grid with the euclidean metric and p >= 1")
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
    return style.wrap(stack(costs, shape) ** (1 / geometry.p))
