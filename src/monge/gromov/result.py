"""The result of `gromov_wasserstein`."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, stack
from monge.exact.coupling import SparseCoupling
from monge.geometry import Geometry
from monge.geometry.coupling import Solution
from monge.geometry.protocol import COLUMNS, ROWS, Spatial
from monge.gromov.descent import Local
from monge.gromov.energy import Energy
from monge.transport import paths
from monge.transport.result import Transport


class MeasuredSpace(NamedTuple):
    """Costs among some bins, and their masses."""

    costs: Any
    masses: Any


class Matched(NamedTuple):
    geometries: tuple[Geometry, Geometry]
    energy: Energy
    local: Local
    n_iter: int

    @property
    def cost(self) -> float:
        return 0.0 if abs(self.local.energy) <= self.energy.floor else self.local.energy

    def potential(self, side: int) -> Array:
        """That of the last linear problem, for the whole gradient."""
        solution, n = self.local.solution, len((self.energy.x, self.energy.y)[side].masses)
        pairs = (np.arange(n), np.zeros(n, int))[:: 1 - 2 * side]
        shifts = self.energy.true_gradient(self.local.plan, side, 0) - solution.coupling.geometry.pair_costs(*pairs)
        return (solution.f, solution.g)[side] + shifts - shifts[0] / 2

    def solution(self) -> Solution:
        last = self.local.solution
        if last.coupling.eps:
            coupling, value = last.coupling, self.local.value
        else:
            value = self.cost
            coupling = SparseCoupling(last.coupling.geometry, self.local.plan[:3], value, (last.f, last.g), np.inf)
        return Solution(
            coupling, value, 1.0, self.potential(ROWS), self.potential(COLUMNS), self.local.error, self.n_iter
        )


class Alignment(Transport):
    """A plan between two spaces. `cost` is the distortion, with any cost of features, and `value` adds the entropy."""

    def __init__(
        self, members: list[Matched], batch_shape: checks.Shape, style: Style, tol: float, request: Any = None
    ) -> None:
        super().__init__([member.solution() for member in members], batch_shape, style, tol, request)
        self._members, self._shapes = members, tuple(geometry.shapes[ROWS] for geometry in members[0].geometries)  # type: ignore[assignment]

    def __getitem__(self, index: Any) -> "Alignment":
        picked = np.arange(len(self._members)).reshape(self._batch_shape)[index]
        return Alignment([self._members[k] for k in picked.flat], picked.shape, self._style, self._tol)

    @cached_property
    def cost(self) -> Any:
        return self._style.wrap(stack([member.cost for member in self._members], self._batch_shape))

    @property
    def gap(self) -> None:
        """None: a local minimum has no bound."""

    def map(self, points: ArrayLike | None = None) -> Any:
        """The mean place in the second space of each bin of the first."""
        found = []
        for member, solution in zip(self._members, self._solutions, strict=True):
            if points is not None or not isinstance(target := member.geometries[COLUMNS], Spatial):
                raise ValueError("map takes no new points here, and needs coordinates in the second space; use `pull`")
            means = target.from_positions(solution.coupling.mean(target.positions(COLUMNS), ROWS))
            found.append(means.reshape(self._shapes[ROWS] + means.shape[1:]))
        return self._style.wrap(stack(found, self._batch_shape))

    def potential(self, points: ArrayLike) -> Any:
        raise ValueError("a Gromov-Wasserstein potential is not defined at new points")

    def interpolate(self, t: ArrayLike, *, size: int | None = None, seed: Any = 0) -> MeasuredSpace:
        """The space at time t on the geodesic. Its bins are the plan's pairs, or `size` draws of them (Sturm, 2012)."""
        if self._batch_shape:
            raise ValueError("interpolate takes one result; pick a member of the batch, as in `result[0]`")
        times, energy = checks.fractions("t", t), self._members[0].energy
        count = None if size is None else checks.count("size", size)
        ((i, j, masses),) = paths.particles([self._solutions[0].coupling], count, np.random.default_rng(seed))
        costs = np.multiply.outer(1 - times, energy.x.between(i, i)) + np.multiply.outer(times, energy.y.between(j, j))
        return MeasuredSpace(self._style.wrap(costs), self._style.wrap(masses))
