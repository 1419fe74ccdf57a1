"""The result of `solve`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, member_of, stack
from monge.geometry import Grid
from monge.geometry.coupling import Solution
from monge.geometry.protocol import COLUMNS, ROWS, Geometry, Spatial
from monge.transport import paths
from monge.transport.plan import Plan


def _spatial(geometry: Geometry, method: str) -> Spatial:
    if not isinstance(geometry, Spatial):
        raise ValueError(
            f"{method} needs coordinates, which a cost matrix lacks; use Points or a Grid, or `pull(values)`"
        )
    return geometry


class Transport:
    """An optimal plan, or a batch of them. With a batch, each field has the batch's axes first."""

    def __init__(
        self, solutions: list[Solution], batch_shape: checks.Shape, style: Style, tol: float, request: Any = None
    ) -> None:
        self._solutions, self._batch_shape, self._style, self._tol = solutions, batch_shape, style, tol
        self._shapes, self._request = solutions[0].coupling.geometry.shapes, request

    def __repr__(self) -> str:
        return f"Transport(value={self.value}, converged={self.converged}, error={self.error}, n_iter={self.n_iter})"

    def __getitem__(self, index: Any) -> "Transport":
        """Some members of a batch."""
        picked = np.arange(len(self._solutions)).reshape(self._batch_shape)[index]
        return Transport([self._solutions[k] for k in picked.flat], picked.shape, self._style, self._tol)

    def _gather(self, read: Callable[[Solution], Any]) -> Array:
        return stack([read(solution) for solution in self._solutions], self._batch_shape)

    @cached_property
    def value(self) -> Any:
        """The optimum of the problem as posed: the cost, the entropy and the penalties."""
        return self._style.wrap(self._gather(lambda solution: solution.value))

    @cached_property
    def cost(self) -> Any:
        """<P, C>"""
        return self._style.wrap(self._gather(lambda solution: solution.coupling.cost))

    @cached_property
    def mass(self) -> Any:
        """The mass that the plan moves."""
        return self._style.wrap(self._gather(lambda solution: solution.mass))

    @cached_property
    def f(self) -> Any:
        """The potential on the source, in the cost's units and the shape of `a`."""
        return self._style.wrap(self._gather(lambda solution: solution.f.reshape(self._shapes[ROWS]).copy()))

    @cached_property
    def g(self) -> Any:
        """The potential on the target."""
        return self._style.wrap(self._gather(lambda solution: solution.g.reshape(self._shapes[COLUMNS]).copy()))

    @cached_property
    def plan(self) -> Plan:
        return Plan([solution.coupling for solution in self._solutions], self._batch_shape, self._style)

    @property
    def eps(self) -> float:
        return self._solutions[0].coupling.eps

    @property
    def error(self) -> Any:
        """The L1 violation of the optimality conditions, relative to the mass moved."""
        return self._style.wrap(self._gather(lambda solution: solution.error))

    @property
    def converged(self) -> Any:
        met = self._gather(lambda solution: solution.error <= self._tol)
        return self._style.move(met) if self._batch_shape else bool(met)

    @property
    def n_iter(self) -> Any:
        """The passes over the kernel and back, counting those at a larger eps or on a coarser geometry.

        For an exact result, the pivots.
        """
        counts = self._gather(lambda solution: solution.n_iter)
        return self._style.move(counts) if self._batch_shape else int(counts)

    @property
    def gap(self) -> Any:
        """How far an exact `value` lies above the bound that its potentials prove. None if eps is positive."""
        return None if self.eps else self._style.wrap(self._gather(lambda solution: solution.gap))

    @property
    def flow(self) -> Any:
        """For exact W1 on a graph, the mass sent along each edge from row to column, as a `scipy.sparse.csr_array`."""
        from scipy.sparse import csr_array

        if self._batch_shape or self._solutions[0].flow is None:
            raise AttributeError("flow is for a single exact, balanced result on a Graph or a cityblock Grid with p=1")
        tails, heads, masses = self._solutions[0].flow
        return csr_array((masses[masses > 0], (tails[masses > 0], heads[masses > 0])), self.plan.shape)

    def _means(self, values: ArrayLike, side: int) -> Any:
        array, style = checks.finite("values", values)
        bins, batch = self._shapes[1 - side], self._batch_shape
        if array.shape[: len(batch + bins)] != batch + bins:
            if array.shape[: len(bins)] != bins:
                wanted = f"{bins} or {batch + bins}" if batch else bins
                raise ValueError(f"values has shape {array.shape}, but its shape must start with {wanted}")
            array = np.broadcast_to(array, batch + array.shape)
        channels, means = array.shape[len(batch + bins) :], []
        for index, (coupling, *_) in zip(np.ndindex(batch), self._solutions, strict=True):
            flat = np.array(array[index]).reshape(coupling.geometry.shape[1 - side], -1)
            means.append(coupling.mean(flat, side).reshape(self._shapes[side] + channels))
        return self._style.merge(style).wrap(stack(means, batch))

    def push(self, values: ArrayLike) -> Any:
        """For each target bin, the mean of `values` (source bins, ...) over the mass that arrives there."""
        return self._means(values, COLUMNS)

    def pull(self, values: ArrayLike) -> Any:
        """For each source bin, the mean of `values` (target bins, ...) over the mass that leaves there."""
        return self._means(values, ROWS)

    def _at(self, points: ArrayLike | None, method: str, read: Callable[[Spatial, Solution], Array]) -> Any:
        """Something read on the source's bins, or with other points in their place."""
        if points is None:
            return self._style.wrap(self._gather(lambda one: read(_spatial(one.coupling.geometry, method), one)))
        moved = [_spatial(solution.coupling.geometry, method).with_points(points, ROWS) for solution in self._solutions]
        shape = checks.batch_shape(result=self._batch_shape, points=moved[0].batch_shape)
        numbers, results = np.arange(len(moved)).reshape(self._batch_shape), []
        for index in np.ndindex(shape):
            k = int(member_of(numbers, 0, index))
            results.append(read(_spatial(moved[k].member(index), method), self._solutions[k]))
        return self._style.merge(moved[0].style).wrap(stack(results, shape))

    def map(self, points: ArrayLike | None = None) -> Any:
        """The mean destination of each source bin, or of new points. On the sphere it is projected back onto it."""

        def read(geometry: Spatial, solution: Solution) -> Array:
            coupling, targets = solution.coupling, geometry.positions(COLUMNS)
            means = coupling.mean(targets, ROWS) if points is None else coupling.mean_from(geometry, targets)
            means = geometry.from_positions(means)
            return means.reshape(geometry.shapes[ROWS] + means.shape[1:])

        return self._at(points, "map", read)

    def potential(self, points: ArrayLike) -> Any:
        """`f` at new points: the c-transform of `g`, soft if eps is positive, under the source's marginal rule."""
        return self._at(points, "potential", lambda geometry, solution: solution.coupling.potential_on(geometry))

    def sample(self, n: int, *, seed: Any) -> tuple[Any, Any]:
        """The source and target indices of n independent draws from the plan. A grid's cells count in C order."""
        n, random = checks.count("n", n, least=0), np.random.default_rng(seed)
        pairs = self._gather(lambda solution: np.array(paths.sample_pairs(solution.coupling, n, random)))
        return self._style.move(pairs[..., 0, :]), self._style.move(pairs[..., 1, :])

    def interpolate(self, t: ArrayLike, *, size: int | None = None, seed: Any = 0) -> Any:
        """The mass at time t between the source (0) and the target (1). Several times add an axis after the batch's.

        With the squared Euclidean cost each pair is joined by a Brownian bridge of variance t (1 - t) eps / 2;
        otherwise by a shortest path. A grid gives masses on the grid. Points give `(points, masses)` for `size`
        particles drawn from the plan: by default an exact plan's own entries, or as many as the larger cloud has.
        """
        times = checks.fractions("t", t)
        geometry = _spatial(self._solutions[0].coupling.geometry, "interpolate")
        shape = self._batch_shape + times.shape
        if isinstance(geometry, Grid):
            frames = self._gather(lambda solution: paths.masses_at(solution.coupling, times.reshape(-1)))
            return self._style.wrap(frames.reshape(shape + geometry.dimensions))
        couplings, random = [solution.coupling for solution in self._solutions], np.random.default_rng(seed)
        pairs = paths.particles(couplings, None if size is None else checks.count("size", size), random)
        places = [
            paths.particles_at(c, i, j, times.ravel(), random) for c, (i, j, _) in zip(couplings, pairs, strict=True)
        ]
        masses = np.repeat([masses for _, _, masses in pairs], times.size, 0).reshape(*shape, -1)
        points = geometry.from_positions(np.reshape(places, (*masses.shape, -1)))
        return paths.Cloud(self._style.wrap(points), self._style.wrap(masses))
