"""Benamou and Brenier's formulation: the path of densities with the least kinetic energy.

The grid is staggered in space and time, as in Papadakis, Peyré and Oudet (2014), and the source term is that of Chizat,
Peyré, Schmitzer and Vialard (2018). A primal-dual method alternates a Poisson solve with a projection in each cell.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from monge.continuous.grids import Poisson, Pyramid, check_grid, read_densities
from monge.core import checks, pool
from monge.core.arrays import Array, ArrayLike
from monge.core.errors import NO_PLAN
from monge.core.iteration import Control, ProgressOption
from monge.core.memory import require_memory
from monge.exact.solver import solve_exact
from monge.geometry import Grid
from monge.kernels.cpu.elements import onto_paraboloid

COARSEST, FEWEST_STEPS = 300, 8
# Iterations between two looks at the error, the looks over which the value must be steady, and the most on one grid.
STRIDE, WINDOW, PATIENCE = 5, 5, 20_000
# The primal step over a typical density, and the unit of length over a typical displacement.
STEP, RELAXATION, LENGTH = 0.25, 1.8, 1.5


@dataclass
class Path:
    """Masses over time. Between two frames, the masses change by (source - outflow) / steps."""

    value: Any  # W2², or with rho the squared Wasserstein-Fisher-Rao distance
    masses: Any  # (steps + 1, *shape)
    momenta: Any  # (steps, *shape, d): mass times velocity, at the cells' centres between the frames
    source: Any  # (steps, *shape): the mass that appears in a unit of time; None without rho
    error: float
    converged: bool
    n_iter: int  # on the finest grid


def _sides(values: Array, axis: int) -> tuple[Array, Array]:
    index = (slice(None),) * axis
    return values[*index, :-1], values[*index, 1:]


def _resampled(values: Array, shape: checks.Shape, walls: int | None) -> Array:
    """Linear interpolation onto a grid that may be twice as fine. Along the axis `walls`, values sit between cells."""
    for axis, n in enumerate(shape):
        if (m := values.shape[axis]) != n:
            places = (np.linspace(0, m - 1, n) if axis == walls else (np.arange(n) + 0.5) * m / n - 0.5).clip(0, m - 1)
            below, share = places.astype(int), (places % 1).reshape(-1, *[1] * (len(shape) - axis - 1))
            values = values.take(below, axis) * (1 - share) + values.take(below + 1, axis, mode="clip") * share
    return values


class _Level:
    """Axis 0 is time. `fields[k]` sits on the walls across axis k: the masses, then the momenta; any source comes last.

    Lengths are in units of a typical displacement, so that velocities are about 1.
    """

    def __init__(
        self, ends: Array, spacing: Array, steps: int, growth: float, blocked: Array, coarse: "_Level | None"
    ) -> None:
        self.shape, self.spacing, self.growth, self.blocked = (
            (steps, *ends.shape[1:]),
            np.append(1 / steps, spacing),
            growth,
            blocked,
        )
        self.poisson, axes = Poisson(self.shape, self.spacing, growth**2), len(self.shape)
        shapes = [tuple(n + (k == axis) for k, n in enumerate(self.shape)) for axis in range(axes + (growth > 0))]
        if coarse is None:
            self.fields, self.dual = [np.zeros(shape) for shape in shapes], np.zeros((len(shapes), *self.shape))
            self.fields[0] = np.linspace(ends[0], ends[1], steps + 1)
        else:
            share = math.prod(coarse.shape[1:]) / ends[0].size
            self.fields = [
                share * _resampled(old, shape, k)
                for k, (old, shape) in enumerate(zip(coarse.fields, shapes, strict=True))
            ]
            self.dual = np.array([_resampled(old, self.shape, None) for old in coarse.dual])
        self.fields[0][[0, -1]], self.total = ends, ends.sum() / 2
        self.step, self.densities = STEP * np.square(ends).sum() / ends.sum(), np.empty(self.shape)
        self._conserve(self.fields)

    def _inner(self, field: Array, axis: int) -> Array:
        return field[*(slice(None),) * axis, 1:-1]

    def _conserve(self, fields: list[Array]) -> None:
        """Project onto the continuity equation, in place."""
        excess = -self.growth * fields[-1] if self.growth else np.zeros(self.shape)
        for axis, h in enumerate(self.spacing):
            excess += np.diff(fields[axis], axis=axis) / h
        potential = self.poisson(excess)
        for axis, h in enumerate(self.spacing):
            self._inner(fields[axis], axis)[...] += np.diff(potential, axis=axis) / h
        if self.growth:
            fields[-1] += self.growth * potential

    def centred(self, field: Array, axis: int) -> Array:
        return np.add(*_sides(field, axis)) / 2 if axis < len(self.shape) else field

    def iterate(self) -> None:
        new, step = [field.copy() for field in self.fields], self.step
        for axis, (field, dual) in enumerate(zip(new, self.dual, strict=True)):
            if axis < len(self.shape):
                self._inner(field, axis)[...] -= step / 2 * np.add(*_sides(dual, axis))
            else:
                field -= step * dual
        self._conserve(new)
        trial = np.empty(self.dual.shape)
        for axis, (field, old) in enumerate(zip(new, self.fields, strict=True)):
            change = field - old
            np.add(self.dual[axis], self.centred((field + change) / step, axis), out=trial[axis])
            old += RELAXATION * change
        self.latest, size = new, self.densities.size
        pool.run(
            onto_paraboloid,
            size,
            20 * size,
            trial.reshape(len(trial), -1),
            self.blocked.ravel(),
            self.densities.ravel(),
        )
        self.dual += RELAXATION * (trial - self.dual)
        self.feasible = trial

    def energy(self) -> float:
        """The Lagrangian, at fields that conserve mass and a feasible dual. Its error is the product of theirs."""
        pairs = enumerate(zip(self.latest, self.feasible, strict=True))
        return float(sum((self.centred(field, axis) * dual).sum() for axis, (field, dual) in pairs)) / self.shape[0]

    def run(self, control: Control, tol: float, limit: float, fraction: float) -> tuple[float, float]:
        """The error is the larger of the value's recent change, and the mass by which the two halves disagree."""
        control.n_iter, values = 0, [math.inf]
        while True:
            self.iterate()
            control.n_iter += 1
            if control.n_iter % STRIDE and control.n_iter < limit:
                continue
            values.append(self.energy())
            apart = np.abs(self.step * self.densities - self.centred(self.latest[0], 0)).sum() / (
                self.shape[0] * self.total
            )
            error = max(apart, np.ptp(values[-WINDOW:]) / (abs(values[-1]) + 1e-3 * self.total))
            control.tell(error, 0.0, fraction * min(1.0, tol / max(error, 1e-300)))
            if (tol > 0 and (error <= tol or control.n_iter >= PATIENCE)) or control.n_iter >= limit:
                return max(values[-1], 0.0), error


def _read_obstacles(obstacles: ArrayLike | None, ends: Array, steps: int, balanced: bool) -> Array:
    from scipy.ndimage import label

    given = np.zeros(ends.shape[1:], bool) if obstacles is None else checks.finite("obstacles", obstacles)[0] != 0
    if given.shape not in (ends.shape[1:], (steps, *ends.shape[1:])):
        raise ValueError(
            f"obstacles must have shape {ends.shape[1:]}, or {(steps, *ends.shape[1:])} if they move, not {given.shape}"
        )
    blocked = np.broadcast_to(given, (steps, *ends.shape[1:])).copy()
    for name, masses, walls in zip("ab", ends, blocked[[0, -1]], strict=True):
        checks.refuse_where(name, masses, walls & (masses > 0), "there can be no mass inside an obstacle")
    rooms, count = label(~blocked)
    sent, wanted = (
        np.bincount(room.ravel(), masses.ravel(), count + 1) for room, masses in zip(rooms[[0, -1]], ends, strict=True)
    )
    if balanced and np.abs(sent - wanted).sum() > 1e-6:
        raise ValueError(f"{NO_PLAN}: the obstacles wall in {50 * np.abs(sent - wanted).sum():.3g}% of the mass")
    return blocked


def benamou_brenier(
    grid: Grid,
    a: ArrayLike,
    b: ArrayLike,
    *,
    steps: int = 32,
    obstacles: ArrayLike | None = None,
    rho: float | None = None,
    tol: float = 3e-3,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Path:
    """The path from a to b that minimises the integral of (|momentum|² + rho / 4 source²) / density.

    Args:
        grid: of up to three axes, with the squared distance.
        a, b: the masses at times 0 and 1. Without `rho`, each is scaled to total 1.
        steps: the number of steps in time.
        obstacles: true where there can be no mass, (*shape) or (steps, *shape).
        rho: let mass appear and vanish. Growing in place from a to b costs rho (√a - √b)².
        tol: the error to reach: the mass that is out of place, and the share by which the value still moves.
        max_iter: for each grid, as coarser ones give the start.
    """
    both, style = read_densities(check_grid(grid, "benamou_brenier").dimensions, rho is None, a=a, b=b)
    steps, ends, pyramid = checks.count("steps", steps, least=2), np.array(both), Pyramid(grid, COARSEST)
    require_memory(
        8 * steps * grid.shape[0] * (8 + 6 * len(grid.dimensions)), "this path", "Use fewer steps or a coarser grid."
    )
    levels, walls = (
        pyramid.restricted(ends),
        pyramid.restricted(_read_obstacles(obstacles, ends, steps, rho is None).astype(float)),
    )
    rough = solve_exact(pyramid.grids[-1], *levels[-1].reshape(2, -1))
    reach = math.inf if rho is None else math.sqrt(checks.number("rho", rho)) / 2
    uneven = 0 if rho is None else 2 * reach * abs(ends[0].sum() - ends[1].sum()) / ends.sum()
    unit, solver = LENGTH * max(min(math.sqrt(rough.value / rough.mass), 2 * reach), uneven, grid.spacing.min()), None
    with Control(tol, max_iter, progress) as control:
        for level in reversed(range(len(levels))):
            count = min(steps, max(FEWEST_STEPS, steps >> level))
            # A coarse cell is blocked if any of it is, so that thin walls stay shut, unless it holds mass at an end.
            blocked = (walls[level] > 0)[np.linspace(0, steps - 1, count).round().astype(int)] & ~(
                levels[level].any(0) & (level > 0)
            )
            solver = _Level(levels[level], pyramid.grids[level].spacing / unit, count, unit / reach, blocked, solver)
            value, error = solver.run(
                control, control.tol, min(control.max_iter, 1000 if level else math.inf), 0.3**level
            )
    assert solver
    masses, *fields = solver.latest
    momenta = unit * np.stack([solver.centred(fields[k], k + 1) for k in range(len(grid.dimensions))], -1)
    kept = np.maximum(masses, 0)
    kept[1:-1][blocked[1:] | blocked[:-1]] = 0
    space = tuple(range(1, kept.ndim))
    kept *= np.maximum(masses.sum(space, keepdims=True), 0) / np.maximum(kept.sum(space, keepdims=True), 1e-300)
    source = None if rho is None else style.wrap(solver.growth * fields[-1])
    result = Path(
        **style.wrap_each(value=unit**2 * value, masses=kept, momenta=momenta), source=source, **control.outcome(error)
    )
    control.conclude(result, [error])
    return result
