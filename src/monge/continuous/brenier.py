"""The Brenier map between densities on a grid, by the back-and-forth method of Jacobs and Léger (2020).

Each step climbs the dual in the H¹ metric, on one potential and then on the other, with c-transforms between.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from monge.continuous.grids import Poisson, Pyramid, check_grid, read_densities
from monge.continuous.maps import c_transform, places_of, pushed
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style
from monge.core.iteration import Control, ProgressOption
from monge.exact.solver import solve_exact
from monge.geometry import Grid

# The grid on which the simplex gives the first potentials has at most this many cells.
EXACT_CELLS = 1500
# Progress is judged over this many iterations.
WINDOW = 4
PATIENCE = 3000


@dataclass
class Brenier:
    """A map between two densities of total 1. It is x - ∇f / 2, and its inverse is y - ∇g / 2."""

    value: Any  # W2², from below
    f: Any
    g: Any
    error: float  # the share of the value that the last iterations gained
    converged: bool
    n_iter: int  # on all the grids
    _grid: Grid = field(repr=False)
    _ends: list[tuple[Array, Array]] = field(repr=False)  # a with f, and b with g
    _style: Style = field(repr=False)

    @cached_property
    def _moved(self) -> Array:
        grid, d = self._grid, len(self._grid.dimensions)
        cells = places_of(grid, self._ends[0][1])[-d:].T.clip(-0.5, np.array(grid.dimensions) - 0.5)
        return (grid.origin + cells * grid.spacing).reshape(*grid.dimensions, d)

    def map(self, points: ArrayLike | None = None) -> Any:
        """Where each cell's centre goes, (*shape, d), or other points (k, d) within the grid."""
        from scipy.ndimage import map_coordinates

        grid, moved = self._grid, self._moved
        if points is not None:
            x = grid.with_points(points, 0).x
            places, shifts = ((x - grid.origin) / grid.spacing).T, moved - grid.points.x.reshape(moved.shape)
            moved = x + np.stack(
                [map_coordinates(s, places, order=1, mode="nearest") for s in np.moveaxis(shifts, -1, 0)], -1
            )
        return self._style.wrap(moved[..., 0].copy() if moved.shape[-1] == 1 else moved.copy())

    def interpolate(self, t: ArrayLike) -> Any:
        """The masses at time t on the way from the source (0) to the target (1). Several times add a first axis."""
        times = checks.fractions("t", t)
        # Each end is carried to that time. The nearer one errs the less, and counts for more.
        frames = [
            sum(
                (1 - way) * pushed(self._grid, masses, places_of(self._grid, potential, way))
                for (masses, potential), way in zip(self._ends, (time, 1 - time), strict=True)
            )
            for time in times.ravel()
        ]
        return self._style.wrap(np.reshape(frames, times.shape + self._grid.dimensions))


class Climb:
    """The step length of an ascent, and its test for having levelled off."""

    def __init__(self, grid: Grid, masses: Array, control: Control, last: bool) -> None:
        self.poisson, self.control, self.last = Poisson(grid.dimensions, grid.spacing), control, last
        self.step, self.floor = 1 / float(masses.max()), float(grid.spacing @ grid.spacing)
        self.least, self.values, self.error = self.step / 20, list[float](), math.inf
        self.promised = 0.0  # by the slopes of the steps so far

    def adapt(self, gain: float, promised: float) -> None:
        self.promised += promised
        self.step = max(
            self.least, self.step * (1.25 if gain > 0.75 * promised else 0.75 if gain < 0.25 * promised else 1)
        )

    def over(self, value: float, fraction: float) -> bool:
        """`value` is the best so far. One under a cell's squared size is measured against that size."""
        control = self.control
        self.values.append(value)
        if len(self.values) > WINDOW:
            gain = value - self.values[-1 - WINDOW]
        else:  # no step gains more than its slope promises
            gain = (self.promised or math.inf) * WINDOW / len(self.values)
        self.error = gain / (abs(value) + self.floor)
        control.n_iter += 1
        control.tell(self.error, 0.0, fraction)
        limit = control.max_iter if self.last else control.max_iter / 2
        return (
            (0 < control.tol >= self.error)
            or control.n_iter >= limit
            or (len(self.values) > PATIENCE and control.tol > 0)
        )


def _back_and_forth(grid: Grid, masses: Array, f: Array, climb: Climb, fraction: float) -> tuple[float, Array, Array]:
    potentials = [f, c_transform(grid, f)]
    potentials[0] = c_transform(grid, potentials[1])

    def dual() -> float:
        return float(
            np.einsum("i,i", masses[0].ravel(), potentials[0].ravel())
            + np.einsum("i,i", masses[1].ravel(), potentials[1].ravel())
        )

    best = dual(), potentials[0], potentials[1]
    value = best[0]
    while True:
        for side in 1, 0:
            excess = masses[side] - pushed(grid, masses[1 - side], places_of(grid, potentials[1 - side]))
            ascent = climb.poisson(excess)
            potentials[1 - side] = c_transform(grid, potentials[side] + climb.step * ascent)
            potentials[side] = c_transform(grid, potentials[1 - side])
            before, value = value, dual()
            climb.adapt(value - before, climb.step * np.einsum("i,i", excess.ravel(), ascent.ravel()))
            best = (value, potentials[0], potentials[1]) if value > best[0] else best
        if climb.over(best[0], fraction):
            return best


def brenier(
    grid: Grid,
    a: ArrayLike,
    b: ArrayLike,
    *,
    tol: float = 1e-4,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Brenier:
    """The optimal map between two densities on a grid of up to three axes, which solves the Monge-Ampère equation.

    The cost is the squared distance, with no entropy, and both are scaled to total 1. Time and memory are about
    proportional to the number of cells. It stops when four iterations gain less than `tol` of the value.
    """
    both, style = read_densities(check_grid(grid, "brenier").dimensions, a=a, b=b)
    pyramid = Pyramid(grid, EXACT_CELLS)
    levels = pyramid.restricted(np.array(both))
    f = solve_exact(pyramid.grids[-1], *levels[-1].reshape(2, -1)).f.reshape(levels[-1][0].shape)
    with Control(tol, max_iter, progress) as control:
        for level in reversed(range(len(levels))):
            f = f if level == len(levels) - 1 else pyramid.refined(f, level, 2)
            climb = Climb(pyramid.grids[level], levels[level], control, level == 0)
            if level == 0 or control.n_iter < control.max_iter / 2 - 1:
                value, f, g = _back_and_forth(pyramid.grids[level], levels[level], f, climb, 0.5**level)
    fields = style.wrap_each(value=max(value, 0), f=f.copy(), g=g.copy())
    result = Brenier(
        **fields, **control.outcome(climb.error), _grid=grid, _ends=[(both[0], f), (both[1], g)], _style=style
    )
    control.conclude(result, [climb.error])
    return result
