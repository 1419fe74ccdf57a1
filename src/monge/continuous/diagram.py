"""The Laguerre cells of a density on a grid, and damped Newton steps to the weights that give them their masses.

The method is that of Kitagawa, Mérigot and Thibert (2019). Lengths here are in units of the grid, from its centre.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from monge.continuous.grids import draw, quadrature
from monge.core import pool
from monge.core.arrays import Array
from monge.core.iteration import Control
from monge.entropic.conjugate import conjugate_gradients
from monge.entropic.solver import Request, solve_entropic
from monge.entropic.sparsifier import rough_inverse
from monge.exact.solver import solve_exact
from monge.geometry import Grid, Points
from monge.kernels.cpu import facets, laguerre, laplacian
from monge.kernels.cpu.ordering import kd_order

# The most points on each side of the entropic problem that gives the first weights, and its eps in variances
# for each point.
START_POINTS, BLUR = 1000, 12
# Steps without progress after which it gives up, the step that makes it careful, and the shortest that it tries.
PATIENCE, SHORT, SHORTEST = 200, 0.02, 1e-13
# The first share of uniform density, for each unit of mass that starts in a gap, and the factor by which it falls.
SHARE, DROP = 20, 8
# A step may leave a cell this share of its mass.
FLOOR = 0.01
# A cell with less than this share of its mass is starved, and the samples for each point that then give the start.
STARVED, SAMPLES = 1e-4, 6


class Domain:
    def __init__(self, grid: Grid, masses: Array) -> None:
        self.dimension, lengths = len(grid.dimensions), grid.spacing * grid.dimensions
        self.unit, self.centre = float(lengths.max()), grid.origin + (lengths - grid.spacing) / 2
        for axis in range(masses.ndim):  # an axis along which nothing changes needs only one voxel
            masses = masses if np.ptp(masses, axis).any() else masses.sum(axis, keepdims=True)
        spare, sides = 3 - self.dimension, lengths / self.unit
        self.masses, self.grid = masses, Grid(masses.shape, spacing=(h := sides / masses.shape), origin=(h - sides) / 2)
        self.half, spacing = np.append(sides, [1.0] * spare) / 2, np.append(h, [1.0] * spare)
        values = masses.reshape(masses.shape + (1,) * spare) / spacing.prod()
        walls = (spacing[0] * np.arange(len(values) + 1) - self.half[0])[:, None, None]
        table = [values]
        for primitive in walls, walls**2 / 2:
            table.append(np.cumsum(values * np.diff(primitive, axis=0), 0) - values * primitive[1:])
        self.density, self.volume = facets.Density(self.half, spacing, np.stack(table, -1)), float(sides.prod())
        centres = [o + step * np.arange(n) for o, step, n in zip(self.grid.origin, h, masses.shape, strict=True)]
        sums = [masses.sum(tuple(set(range(masses.ndim)) - {axis})) for axis in range(masses.ndim)]
        self.mean = np.array([x @ a for x, a in zip(centres, sums, strict=True)])
        self.square = float(sum(x**2 @ a for x, a in zip(centres, sums, strict=True)) + h @ h / 12)


class Diagram(NamedTuple):
    weights: Array
    sums: Array  # as in `facets`
    pairs: Array
    rates: Array


class Laguerre:
    """Distinct points in a domain. Arrays over the points are in `order`."""

    def __init__(self, domain: Domain, points: Array) -> None:
        self.domain, self.order, self.flat = domain, kd_order(points, laguerre.LEAF), domain.dimension < 3
        self.points, self.y = points[self.order], np.pad(points[self.order], ((0, 0), (0, 3 - domain.dimension)))
        self._inverse: Any = None
        self._known = np.zeros((len(points), 12 if self.flat else 32), np.int32)
        self.time = len(points) * (4e3 if self.flat else 4e4) + 20 * domain.masses.size

    def diagram(self, weights: Array) -> Diagram:
        sums, nodes = np.empty((len(weights), facets.SUMS)), laguerre.bound_nodes(self.y, weights)
        parts = pool.run(
            laguerre.integrate,
            len(sums),
            self.time,
            self.y,
            weights,
            nodes,
            self.domain.density,
            self.flat,
            self._known,
            sums,
        )
        return Diagram(weights, sums, *map(np.concatenate, zip(*parts, strict=True)))

    def outlines(self, weights: Array) -> list[Array]:
        counts, nodes = np.empty(len(weights), int), laguerre.bound_nodes(self.y, weights)
        parts = pool.run(
            laguerre.outline,
            len(counts),
            self.time,
            self.y,
            weights,
            nodes,
            self.domain.half,
            self.flat,
            self._known,
            counts,
        )
        return np.split(np.concatenate(parts)[:, : self.domain.dimension], np.cumsum(counts)[:-1])

    def centroids(self, diagram: Diagram) -> Array:
        """A cell with no mass keeps its own point."""
        masses, moments = diagram.sums[:, :1], diagram.sums[:, 1 : 1 + self.domain.dimension]
        return np.divide(moments, masses, out=self.points.copy(), where=masses > 1e-14)

    def cost(self, diagram: Diagram) -> float:
        sums = diagram.sums
        return self.domain.square + float(np.square(self.y).sum(1) @ sums[:, 0] - 2 * np.vdot(self.y, sums[:, 1:4]))

    def _potential(self, x: Array, a: Array, merged: Array, b: Array, eps: float) -> Array:
        request = Request(Points(x, merged), a, b, (), eps, symmetric=x is merged)
        f, minima = solve_entropic(request, Control(1e-3, 300, False))[0].f, np.empty((1, len(self.points)))
        Points(x, self.points).gibbs(eps, 1e-13).columns.softmin(f[None] / eps, np.log(a)[None], minima)
        return eps * minima[0]

    def _on_a_line(self, masses: Array) -> Array:
        """The exact weights: the cells meet at the density's quantiles."""
        domain, order = self.domain, np.argsort(self.y[:, 0])
        walls, y = np.linspace(-domain.half[0], domain.half[0], domain.masses.size + 1), self.y[order, 0]
        meetings = np.interp(np.cumsum(masses[order])[:-1], np.append(0, np.cumsum(domain.masses)), walls)
        return np.append(0, np.cumsum(np.diff(y) * (y[:-1] + y[1:] - 2 * meetings)))[np.argsort(order)]

    def first_diagram(self, masses: Array) -> Diagram:
        """From an entropic potential, if that starves no cell.

        Its blur pulls the cells away from the edges. Most of that is undone by the points' potential to themselves.
        """
        if (domain := self.domain).dimension == 1:
            return self.diagram(self._on_a_line(masses))
        runs = np.arange(0, len(masses), 2 ** max(0, math.ceil(math.log2(len(masses) / START_POINTS))))
        (x, a), b = quadrature(domain.grid, domain.masses, START_POINTS), np.add.reduceat(masses, runs)
        merged = np.add.reduceat(self.points * masses[:, None], runs) / b[:, None]
        eps = (
            BLUR
            * (domain.square - domain.mean @ domain.mean)
            * min(len(a), 4 * len(b)) ** -min(1, 2 / domain.dimension)
        )
        smooth, own = self._potential(x, a, merged, b, eps), self._potential(merged, b, merged, b, eps)
        for share in 0.97, 0.8, 0:
            if ((diagram := self.diagram(smooth - share * own)).sums[:, 0] > STARVED * masses).all():
                return diagram
        # With gaps or tight clusters, only exact transport from samples puts mass in every cell. A little of a plain
        # zoom into the box keeps open the cells that are lighter than a sample.
        x = draw(domain.grid, domain.masses, SAMPLES * len(masses) + 101, np.random.default_rng(0))
        exact = solve_exact(Points(x, self.points), np.ones(len(x)), masses).g
        zoom = (domain.half[: domain.dimension] / (np.abs(self.points).max(0) + 1e-9)).min()
        return self.diagram(0.999 * exact + 0.001 * (1 - zoom) * np.square(self.points).sum(1))

    def _mixed(self, diagram: Diagram, share: float) -> Array:
        return (1 - share) * diagram.sums[:, 0] + share / self.domain.volume * diagram.sums[:, 4]

    def _direction(self, diagram: Diagram, share: float, target: Array, tolerance: float, fresh: bool) -> Array:
        """Unless `fresh`, the latest factor still preconditions the Laplacian well."""
        n, (left, right) = len(target), diagram.pairs.T.astype(np.int32)
        rates = (1 - share) * diagram.rates[:, 0] + share / self.domain.volume * diagram.rates[:, 1]
        if fresh or self._inverse is None:
            # An order of elimination that is random, but stays within a part of memory for a while.
            random = np.random.default_rng(0)
            order = np.argsort(random.integers(8, size=n, dtype=np.int8), kind="stable")
            ground = 1e-13 * (np.bincount(left, rates, n) + np.bincount(right, rates, n)) + 1e-300
            self._inverse = rough_inverse((left, right, rates), ground, order, random)

        def precondition(residual: Array) -> Array:
            return (values := self._inverse(residual)) - values.mean()

        hessian = partial(laplacian.times, left, right, rates)
        return conjugate_gradients(hessian, precondition, target - target.mean(), 200, tolerance=tolerance)

    def _past_a_jump(self, start: Diagram, share: float, masses: Array, way: Array, floor: Array) -> Diagram | None:
        """Halved steps can close in on a jump of the density for ever. This bisects to where the dual levels off."""
        slope, short, long = (masses - self._mixed(start, share)) @ way, 0.0, 1.0
        for _ in range(50):
            found = self._mixed(trial := self.diagram(start.weights + (step := (short + long) / 2) * way), share)
            if (found < floor).any() or (left := (masses - found) @ way / slope) < 0:
                long = step
            elif left > 0.7:
                short = step
            else:
                return trial
        return None

    def balance(self, masses: Array, diagram: Diagram, control: Control, tol: float) -> tuple[Diagram, float]:
        """The diagram whose cells have these masses, and its error.

        A step may empty no cell. Where the density has gaps, a share of uniform density keeps every cell in play, and
        falls as they settle.
        """
        starved = float(masses[diagram.sums[:, 0] < STARVED * masses].sum())
        gaps = self.domain.masses.min() * self.domain.masses.size < 1e-3
        least, error = max(tol, 1e-12) * 1e-3 * gaps, float(np.abs(diagram.sums[:, 0] - masses).sum())
        share, step, lowest, marked = (
            min(0.5, max(SHARE * starved, least, gaps * error / (20 + 10 * len(masses)))),
            1.0,
            math.inf,
            control.n_iter,
        )
        while True:
            error = float(np.abs(diagram.sums[:, 0] - masses).sum())
            lowest, marked = (error, control.n_iter) if error < 0.99 * lowest else (lowest, marked)
            control.tell_error(error)
            if error <= tol or control.n_iter >= min(control.max_iter, marked + PATIENCE) or step < SHORTEST:
                return diagram, error
            current = self._mixed(diagram, share)
            if (
                step == 1
                and share > least
                and np.abs(current - masses).sum() < 10 * share + 0.1 * (share < 0.01 * masses.min())
            ):
                share = max(least, share / (DROP if share > 0.01 * masses.min() else 100))
                current = self._mixed(diagram, share)
            current = np.maximum(current, 1e-300)
            residual, control.n_iter = np.square(current - masses).sum(), control.n_iter + 1
            tolerance = min(0.1, max(error / 3, tol / error / 30))
            # A cell's mass grows as a power of its width, so its root is nearer to linear in the weights.
            wanted = 2 * (np.sqrt(masses * current) - current)
            wanted -= current * (wanted.sum() / current.sum())
            if step < SHORT:  # a rough direction can go on squeezing a light cell; the exact one cannot
                wanted, tolerance = masses - current, 1e-10
            direction = self._direction(diagram, share, wanted, tolerance, error > 0.1 or share > 0)
            floor, step = FLOOR * np.minimum(current, masses), min(1.0, 2 * step)
            if step < SHORT**2 and (beyond := self._past_a_jump(diagram, share, masses, direction, floor)):
                diagram, step = beyond, SHORT / 2
                continue
            while step >= SHORTEST:
                trial = self.diagram(diagram.weights + step * direction)
                found = self._mixed(trial, share)
                if (found >= floor).all() and np.square(found - masses).sum() <= (1 - step / 5) * residual:
                    diagram = trial
                    break
                step /= 2
