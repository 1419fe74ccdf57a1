"""Potentials and maps on a grid. A potential f stands for the map x - ∇f / 2."""

import math
from typing import Any

import numpy as np

from monge.continuous.grids import check_grid, read_densities
from monge.core import checks, pool
from monge.core.arrays import Array, ArrayLike
from monge.geometry import Grid
from monge.kernels.cpu import maps

# Each thread that lays down mass needs a grid of its own.
MOST_COPIES = 4


def c_transform(grid: Grid, potential: Array) -> Array:
    values = np.negative(potential, order="C")
    for axis, (n, h) in enumerate(zip(grid.dimensions, grid.spacing, strict=True)):
        args = values.reshape(-1), n, math.prod(grid.dimensions[axis + 1 :]), h * h
        pool.run(maps.envelope, values.size // n, 6 * values.size, *args, multiple=maps.TOGETHER)
    return values


def places_of(grid: Grid, potential: Array, share: float = 1.0) -> Array:
    """Where each cell goes in that share of the way, (3, cells), in cells. Missing axes come first, and are zero."""
    places = np.zeros((3, *grid.dimensions))
    for axis, (n, h) in enumerate(zip(grid.dimensions, grid.spacing, strict=True)):
        shape = math.prod(grid.dimensions[:axis]), n, -1
        maps.follow_slopes(potential.reshape(shape), -share / (2 * h * h), places[axis - potential.ndim].reshape(shape))
    return places.reshape(3, -1)


def pushed(grid: Grid, masses: Array, places: Array, onto: Grid | None = None) -> Array:
    shape, target = ((1, 1, *g.dimensions)[-3:] for g in (grid, onto or grid))
    copies = min(pool.threads(), MOST_COPIES) if masses.size > 2**13 else 1
    out, step = np.zeros((copies, *target)), max(1, min(2**16, masses.size // (8 * copies)))

    def lay(start: int, stop: int) -> None:
        for k in range(start, stop):
            for first in range(k * step, masses.size, copies * step):
                maps.push(masses.reshape(-1), places, shape, out[k], first, min(first + step, masses.size))

    pool.run(lay, copies, 50 * masses.size)
    return out.sum(0).reshape((onto or grid).dimensions)


def push_forward(grid: Grid, masses: ArrayLike, places: ArrayLike, *, onto: Grid | None = None) -> Any:
    """The masses that a map makes of a density, on the same grid or `onto` another.

    `places` (*shape, d) is where each cell's centre goes. Cells stretch with the map, so it leaves no holes. The total
    is kept: mass that would leave the grid stays at its edge.

    >>> import monge
    >>> push_forward(monge.Grid(4), [3, 1, 0, 0], [2, 3, 4, 5])
    array([0., 0., 3., 1.])
    """
    grid, target = (check_grid(given, "push_forward", None) for given in (grid, onto or grid))
    ((density,), style), (points, point_style) = (
        read_densities(grid.dimensions, False, masses=masses),
        checks.finite("places", places),
    )
    points = points[..., None] if points.shape == grid.dimensions and len(target.dimensions) == 1 else points
    if points.shape != (wanted := (*grid.dimensions, d := len(target.dimensions))):
        raise ValueError(f"places must have shape {wanted}, not {points.shape}")
    cells = np.pad(((points - target.origin) / target.spacing).reshape(-1, d).T, ((3 - d, 0), (0, 0)))
    return style.merge(point_style).wrap(pushed(grid, density, np.ascontiguousarray(cells), target))
