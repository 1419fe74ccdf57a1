"""The simplex between the rows and the columns of a geometry: coarse to fine, on a few candidate arcs at a time."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from monge.core.arrays import Array
from monge.exact.simplex import Simplex
from monge.exact.units import Units, to_units
from monge.geometry.protocol import COLUMNS, ROWS, Entries, Geometry
from monge.kernels.cpu import dense, simplex

# Arcs taken for each row and each column: beside a split plan, at any other start, and at each pricing.
BESIDE_PLAN, CANDIDATES, ADDED = 4, 8, 4
# Bins for each one in a sample.
SAMPLED = 4
# The most pairs for which a table of them all is faster than a warm start, than merged levels, than a sample, and
# than a cold start.
BEATS_WARM, BEATS_MERGED, BEATS_SAMPLE, BEATS_COLD = 2**15, 2**17, 2**20, 2**23
# A side with at most this many bins is too short to merge, and one with at most that many too short to sample.
FEW_TO_MERGE, FEW_TO_SAMPLE = 75, 600
# Rows that are tested for a twin; the share of the next cheapest cost under which one is; the fewest worth testing.
PROBES, TWIN, FEWEST_TWINS = 16, 0.3, 200
# A pair improves the plan if its reduced cost is below this share of the potentials' size.
ROUNDING = 4e-16
# The toll grows by this factor. Mass within rounding may stay stranded once it has grown `TOLERANT` times.
TOLL_GROWTH, TOLERANT = 16.0, 256.0
# Costs this many times dearer than the next are taken for bans, until the mass proves to need them.
BAN_GAP = 1e4

_NO_INDICES = np.empty(0, np.int32)
_NO_ARCS = _NO_INDICES, _NO_INDICES, np.empty(0)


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


def fits_whole(geometry: Geometry, start: Start | None) -> bool:
    pairs, shorter = geometry.shape[ROWS] * geometry.shape[COLUMNS], min(geometry.shape)
    if start is not None:
        return pairs <= BEATS_WARM
    if pairs <= BEATS_MERGED or geometry.merges:
        return pairs <= (BEATS_MERGED if shorter > FEW_TO_MERGE else BEATS_SAMPLE)
    return pairs <= (BEATS_SAMPLE if shorter > FEW_TO_SAMPLE else BEATS_COLD)


def twins(geometry: Geometry, units: Units) -> Start | None:
    """A start for two sides that are nearly the same, up to their order: each row with its nearest column."""
    n, m = geometry.shape
    if n != m or n < FEWEST_TWINS or geometry.may_forbid:
        return None
    probed = np.arange(0, n, n // PROBES)
    costs = geometry.take(probed, None).dense()
    least, second = np.partition(costs, 1)[:, :2].T
    alike = (np.abs(least) < TWIN * second) & (units.a[probed] == units.b[costs.argmin(1)])
    if alike.mean() < 0.9:
        return None
    f, (rows, columns, _) = geometry.cheapest(ROWS, np.zeros(m), 1)
    return Start(f, rows, columns)


def ordinary_size(costs: Array) -> float:
    """The size of the costs under the first wide gap. Too low an answer costs only time."""
    ranked = np.sort(np.abs(np.append(costs[costs < np.inf], 0)))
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
        self.pivots, self.spare = 0, np.empty(0)

    def _merged_lists(self, *lists: Entries) -> Entries:
        return simplex.by_tail(len(self.supply), *_joined(*lists))

    def _spare_arcs(self) -> list[Entries]:
        if not self.partial:
            return []
        n, bins = self.n, np.arange(self.n + self.m, dtype=np.int32)
        tails, heads = np.where(bins < n, bins, len(bins)), np.where(bins < n, len(bins) + 1, bins)
        return [(tails.astype(np.int32), heads.astype(np.int32), np.zeros(len(bins)))]

    def _cheapest(self, side: int, potential: Array, count: int, below: Array | None = None) -> tuple[Array, Entries]:
        minima, (own, other, costs) = self.geometry.cheapest(side, potential, count, below)
        return minima, (own, other + self.n, costs) if side == ROWS else (other, own + self.n, costs)

    def _costs(self, tails: Array, heads: Array) -> Array:
        real, costs = np.maximum(tails, heads) < self.n + self.m, np.zeros(len(tails))
        costs[real] = self.geometry.pair_costs(tails[real], heads[real] - self.n)
        return costs

    def _from_merged(self) -> tuple[Array, Entries, Array]:
        """Solve with neighbours merged, and split that plan. Also return the potentials of the spare nodes."""
        sizes = 2 if self.n > FEW_TO_MERGE else 1, 2 if self.m > FEW_TO_MERGE else 1
        merged = self.geometry.merged(self.units.a, self.units.b, sizes)
        firsts = np.arange(0, self.n, sizes[ROWS]), np.arange(0, self.m, sizes[COLUMNS])
        masses = np.add.reduceat(self.units.a, firsts[ROWS]), np.add.reduceat(self.units.b, firsts[COLUMNS])
        coarse = Bipartite(merged[0], Units(*masses, *self.units[2:]), self.dust)
        coarse.solve(None)
        self.pivots, spare = coarse.pivots, np.arange(self.n + self.m, len(self.supply))
        lasts = [
            np.minimum(first + size, n) - 1 for first, size, n in zip(firsts, sizes, (self.n, self.m), strict=True)
        ]
        children = np.array([np.concatenate([rows, self.n + columns, spare]) for rows, columns in (firsts, lasts)])
        arcs = self._split(*coarse.basis[:3], children.astype(np.int32))
        return merged[1].cheapest(ROWS, coarse.g, 1)[0], arcs, coarse.spare

    def _split(self, tails: Array, heads: Array, flows: Array, children: Array) -> Entries:
        """A feasible forest from a coarse one, whose nodes each have a first and a last child.

        A first child takes the flows that it is nearest to, and each flow then takes the cheaper diagonal.
        """
        fine_tails, fine_heads = children[[0, 0, 1, 1]][:, tails], children[[0, 1, 0, 1]][:, heads]
        costs = self._costs(fine_tails.ravel(), fine_heads.ravel()).reshape(4, -1)
        room = np.abs(self.supply)[children[0]]
        sent = simplex.first_shares(tails, np.argsort(costs[0] + costs[1] - costs[2] - costs[3]), flows, room)
        taken = simplex.first_shares(heads, np.argsort(costs[0] - costs[1] + costs[2] - costs[3]), flows, room)
        straight = costs[0] + costs[3] <= costs[1] + costs[2]
        corner = np.where(straight, np.minimum(sent, taken), np.maximum(sent + taken - flows, 0))
        used = np.array([corner, sent - corner, taken - corner, flows - sent - taken + corner]) > 0
        return fine_tails[used], fine_heads[used], costs[used]

    def _from_sample(self) -> Array:
        """Row potentials from a problem on every few bins, where there are no neighbours to merge."""
        rows, columns = np.arange(0, self.n, SAMPLED), np.arange(0, self.m, SAMPLED)
        a, b = (
            masses[some] * (masses.sum() / masses[some].sum())
            for masses, some in zip(self.units[:2], (rows, columns), strict=True)
        )
        across = self.geometry.take(None, columns)
        units = to_units(
            np.maximum(a, 1e-9 * a.max()), np.maximum(b, 1e-9 * b.max()), self.units.moved if self.partial else None
        )
        coarse = Bipartite(across.take(rows, None), units, self.dust)
        coarse.solve(None)
        self.pivots = coarse.pivots
        return across.cheapest(ROWS, coarse.g, 1)[0]

    def _solve_whole(self) -> bool:
        """Try it on a table of all the costs. The spare nodes are one more row and one more column."""
        n, m, costs, supply = self.n, self.m, self.geometry.dense(), self.supply
        if self.partial:
            nodes = np.concatenate([np.arange(n), [n + m], np.arange(n, n + m), [n + m + 1]], dtype=np.int32)
            inner, costs, supply = costs, np.zeros((n + 1, m + 1)), supply[nodes]
            costs[:n, :m], costs[n, m] = inner, np.inf
        solved, self.basis, self.f, self.g, self.pivots = dense.solve(np.ascontiguousarray(costs), supply)
        if self.partial:
            self.basis = nodes[self.basis[0]], nodes[self.basis[1]], *self.basis[2:]
            self.f, self.g, self.spare = self.f[:n], self.g[:m], np.array([self.f[n], -self.g[m]])
        return solved

    def _plant(self, start: Start | None, may_merge: bool) -> Entries:
        """Set up the first basis, and return the first candidates."""
        geometry, spare, first, toll, reach = self.geometry, None, _NO_ARCS, 0.0, np.inf
        if start is None and may_merge and geometry.merges:
            f, first, spare = self._from_merged()
        else:
            if start is not None:
                f, costs = start.f, geometry.pair_costs(start.rows, start.columns)
                first = start.rows[costs < np.inf], start.columns[costs < np.inf] + self.n, costs[costs < np.inf]
            elif min(self.n, self.m) > FEW_TO_SAMPLE and not geometry.may_forbid:
                f = self._from_sample()
            else:
                f = geometry.cheapest(ROWS, np.zeros(self.m), 1)[0]
            # Bans must set the size of neither the toll nor the potentials, whose rounding would hide the real costs.
            f = f - f.min() if f.min() < np.inf else np.zeros(self.n)
            toll = ordinary_size(np.concatenate([geometry.typical_costs(), f[(f > 0) & (f < np.inf)]]))
            f = np.minimum(f, reach := 4 * toll)
        if spare is not None and self.partial:
            f = np.minimum(f, spare[1])
        count = CANDIDATES if toll else BESIDE_PLAN
        g, by_column = self._cheapest(COLUMNS, f, count)
        g = np.minimum(g, reach)
        spare = np.array([-g.max(), f.max()])[: 2 * self.partial] if spare is None else spare
        g = np.minimum(g, -spare[0]) if self.partial else g
        by_row = self._cheapest(ROWS, g, count)[1]
        self.first_toll = toll
        self.simplex = Simplex(self.supply, first, np.concatenate([f, -g, spare]), self.first_toll)
        return self._merged_lists(by_row, by_column, first, *self._spare_arcs())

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
        if toll > 1e305:
            raise ValueError("the costs overflow; scale them down")
        self.simplex.raise_toll(TOLL_GROWTH * toll)
        return False

    def solve(self, start: Start | None) -> None:
        """Pivot on the candidates, and add the pairs that would improve the plan until there are none.

        Afterwards `f` and `g` are feasible for all pairs, `spare` has the other potentials, and `basis` the arcs.
        """
        if (whole := fits_whole(self.geometry, start)) and self._solve_whole():
            return
        arcs, priced = self._plant(start, not whole), False
        while True:
            pivots = self.simplex.optimise(arcs)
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
                arcs = self._merged_lists(arcs, by_column, self._cheapest(ROWS, g, ADDED, self.f - slack)[1])
            elif len(by_column[0]):
                arcs = self._merged_lists(arcs, by_column)
            elif self._settled():
                break
            else:
                priced = False
        self.pivots += self.simplex.pivots
        self.basis, self.spare = self.simplex.basis(), self.simplex.potential[self.n + self.m :]
