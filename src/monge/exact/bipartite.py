"""The simplex between the rows and the columns of a geometry: coarse to fine, on a few candidate arcs at a time."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from monge.core.arrays import Array
from monge.exact.simplex import Simplex
from monge.exact.units import Units, to_units
from monge.geometry.protocol import COLUMNS, ROWS, Entries, Geometry
from monge.kernels.cpu import simplex

# Arcs taken for each row and each column: at the start, and at each pricing.
CANDIDATES, ADDED = 8, 4
# Bins merged into one on the next coarser level, and the fewest bins that are worth a coarser level.
MERGED, COARSEST = 4, 300
# A pair improves the plan if its reduced cost is below this share of the potentials' size.
ROUNDING = 4e-16
# The toll grows by this factor. Mass within rounding may stay stranded once it has grown `TOLERANT` times.
TOLL_GROWTH, TOLERANT = 16.0, 256.0
# Costs this many times dearer than the next are taken for bans, until the mass proves to need them.
BAN_GAP = 1e4

_NO_INDICES = np.empty(0, np.int32)


class InfeasibleError(ValueError):
    pass


class Start(NamedTuple):
    """A guess at the row potentials, and pairs to build the first basis from."""

    f: Array
    rows: Array = _NO_INDICES
    columns: Array = _NO_INDICES


def _joined(*lists: Entries) -> Entries:
    tails, heads, costs = (np.concatenate(parts) for parts in zip(*lists, strict=True))
    return tails, heads, costs


def ordinary_size(costs: Array) -> float:
    """The size of the costs under the first wide gap. Too low an answer costs only time."""
    ranked = np.sort(np.abs(costs))
    gaps = np.flatnonzero(ranked[1:] > BAN_GAP * np.where(ranked[:-1] > 0, ranked[:-1], 1))
    return float(ranked[gaps[0] if len(gaps) else -1]) or 1.0


class Bipartite:
    """One level. Every bin has mass. Nodes are the rows, then the columns.

    Partial transport adds two more: a source of the columns' spare mass and a sink of the rows', both free to use.
    """

    def __init__(self, geometry: Geometry, units: Units, dust: float) -> None:
        self.geometry, self.units, self.dust = geometry, units, dust
        self.n, self.m = geometry.shape
        spare = [int(units.b.sum()) - units.moved, units.moved - int(units.a.sum())]
        self.partial = any(spare)
        self.supply = np.concatenate([units.a, -units.b, spare] if self.partial else [units.a, -units.b])
        self.pivots = 0

    def _spare_arcs(self) -> list[Entries]:
        if not self.partial:
            return []
        n, bins = self.n, np.arange(self.n + self.m, dtype=np.int32)
        tails, heads = np.where(bins < n, bins, len(bins)), np.where(bins < n, len(bins) + 1, bins)
        return [(tails.astype(np.int32), heads.astype(np.int32), np.zeros(len(bins)))]

    def _cheapest(self, side: int, potential: Array, count: int, below: Array | None = None) -> tuple[Array, Entries]:
        minima, (own, other, costs) = self.geometry.cheapest(side, potential, count, below)
        return minima, (own, other + self.n, costs) if side == ROWS else (other, own + self.n, costs)

    def _with_costs(self, tails: Array, heads: Array) -> Entries:
        real, costs = np.maximum(tails, heads) < self.n + self.m, np.zeros(len(tails))
        costs[real] = self.geometry.pair_costs(tails[real], heads[real] - self.n)
        allowed = costs < np.inf
        return tails[allowed], heads[allowed], costs[allowed]

    def _from_merged(self) -> tuple[Array, tuple[Array, Array], Array] | None:
        """Solve with neighbours merged, and split that plan. Also return the potentials of the spare nodes."""
        sizes = MERGED if self.n > COARSEST // 4 else 1, MERGED if self.m > COARSEST // 4 else 1
        merged = self.geometry.merged(self.units.a, self.units.b, sizes)
        if merged is None:
            return None
        firsts = np.arange(0, self.n, sizes[ROWS]), np.arange(0, self.m, sizes[COLUMNS])
        masses = np.add.reduceat(self.units.a, firsts[ROWS]), np.add.reduceat(self.units.b, firsts[COLUMNS])
        coarse = Bipartite(merged[0], Units(*masses, *self.units[2:]), self.dust)
        coarse.solve(None, certify=False)
        self.pivots, spare = coarse.pivots, self.n + self.m + np.arange(2)
        children = np.concatenate([firsts[ROWS], self.n + firsts[COLUMNS], spare])
        arcs = simplex.split_flows(*coarse.simplex.basis()[:3], children, np.abs(self.supply))
        return merged[1].cheapest(ROWS, coarse.g, 1)[0], arcs, coarse.simplex.potential[coarse.n + coarse.m :]

    def _from_sample(self) -> Array:
        """Row potentials from a problem on every few bins, where there are no neighbours to merge."""
        rows, columns = np.arange(0, self.n, MERGED), np.arange(0, self.m, MERGED)
        a, b = (
            masses[some] * (masses.sum() / masses[some].sum())
            for masses, some in zip(self.units[:2], (rows, columns), strict=True)
        )
        across = self.geometry.take(None, columns)
        units = to_units(
            np.maximum(a, 1e-9 * a.max()), np.maximum(b, 1e-9 * b.max()), self.units.moved if self.partial else None
        )
        coarse = Bipartite(across.take(rows, None), units, self.dust)
        coarse.solve(None, certify=False)
        self.pivots = coarse.pivots
        return across.cheapest(ROWS, coarse.g, 1)[0]

    def _plant(self, start: Start | None) -> Entries:
        """Set up the first basis, and return the first candidates."""
        geometry, spare, pairs, toll, reach = self.geometry, None, (_NO_INDICES, _NO_INDICES), 0.0, np.inf
        if start is None and self.n + self.m > COARSEST and (merged := self._from_merged()):
            f, pairs, spare = merged
        else:
            if start is not None:
                f, pairs = start.f, (start.rows, start.columns + self.n)
            elif min(self.n, self.m) > 2 * COARSEST and not geometry.may_forbid:
                f = self._from_sample()
            else:
                f = geometry.cheapest(ROWS, np.zeros(self.m), 1)[0]
            # Bans must set the size of neither the toll nor the potentials, whose rounding would hide the real costs.
            f = f - f.min() if f.min() < np.inf else np.zeros(self.n)
            toll = ordinary_size(np.concatenate([geometry.typical_costs(), f[(f > 0) & (f < np.inf)]]))
            f = np.minimum(f, reach := 4 * toll)
        if spare is not None and self.partial:
            f = np.minimum(f, spare[1])
        g, by_column = self._cheapest(COLUMNS, f, CANDIDATES)
        g = np.minimum(g, reach)
        spare = np.array([-g.max(), f.max()])[: 2 * self.partial] if spare is None else spare
        g = np.minimum(g, -spare[0]) if self.partial else g
        by_row = self._cheapest(ROWS, g, CANDIDATES)[1]
        first = self._with_costs(*pairs) if len(pairs[0]) else (_NO_INDICES, _NO_INDICES, np.empty(0))
        self.first_toll = toll
        self.simplex = Simplex(self.supply, first, np.concatenate([f, -g, spare]), self.first_toll)
        return _joined(by_row, by_column, first, *self._spare_arcs())

    @cached_property
    def _largest_cost(self) -> float:
        lowest = self.geometry.cheapest(COLUMNS, np.zeros(self.n), 1)[0].min()
        return max(self.geometry.highest_cost(), -lowest, 0)

    def _settled(self) -> bool:
        """Whether all the mass takes real arcs, up to rounding. If not, raise the toll."""
        stranded, toll = self.simplex.stranded() if self.first_toll else 0, self.simplex.toll
        if stranded == 0 or (stranded <= self.dust * self.units.moved and toll >= TOLERANT * self.first_toll):
            return True
        # No chain of real arcs could cost more than this.
        if self.geometry.may_forbid and toll > 8 * len(self.supply) * (self._largest_cost + TOLERANT * self.first_toll):
            raise InfeasibleError(stranded / self.units.moved)
        self.simplex.raise_toll(TOLL_GROWTH * toll)
        return False

    def solve(self, start: Start | None, certify: bool = True) -> None:
        """Pivot on the candidates, and add the pairs that would improve the plan until there are none.

        Afterwards `f` and `g` are feasible for all pairs. Without `certify`, a last few improvements may be left.
        """
        arcs, priced = self._plant(start), False
        while True:
            pivots = self.simplex.optimise(arcs := simplex.by_tail(len(self.supply), *arcs))
            if priced and pivots == 0:
                if self._settled():
                    break
                priced = False
                continue
            potential = self.simplex.potential
            self.f, g = potential[: self.n].copy(), -potential[self.n : self.n + self.m]
            slack = ROUNDING * np.abs(potential).max()
            self.g, by_column = self._cheapest(COLUMNS, self.f, ADDED, g - slack)
            self.g, priced = np.minimum(self.g, g), True
            if len(by_column[0]) > self.m // 16:
                arcs = _joined(arcs, by_column, self._cheapest(ROWS, g, ADDED, self.f - slack)[1])
            elif len(by_column[0]) and (certify or self.first_toll):
                arcs = _joined(arcs, by_column)
            elif self._settled():
                break
            else:
                priced = False
        self.pivots += self.simplex.pivots
