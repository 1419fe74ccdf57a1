"""Exact transport with total-variation penalties, as a balanced problem with one more bin on each side."""

from typing import Any

import numpy as np

from monge.core.arrays import Array
from monge.exact.bipartite import FEW_TO_SAMPLE, SAMPLED, Start
from monge.exact.coupling import SparseCoupling
from monge.exact.solver import extended, solve_exact
from monge.geometry.coupling import Solution
from monge.geometry.pricing import Priced
from monge.geometry.protocol import COLUMNS, ROWS, Entries, Geometry


class _Bordered(Priced):
    """Bin 0 of each side takes unmatched mass from the other side at its `prices`, and from its twin freely."""

    may_forbid = True

    def __init__(self, inner: Geometry, prices: tuple[Array, Array]) -> None:
        self.inner, self.prices = inner, prices
        self.shape = len(prices[ROWS]), len(prices[COLUMNS])

    def cheapest(self, side: int, potential: Array, count: int, below: Array | None = None) -> tuple[Array, Entries]:
        below = np.full(self.shape[side], np.inf) if below is None else below
        minima, (own, other, costs) = self.inner.cheapest(side, potential[1:], count, below[1:])
        across, down = self.prices[1 - side] - potential, self.prices[side] - potential[0]
        partners, bins = np.flatnonzero(across < below[0]), 1 + np.flatnonzero(down[1:] < below[1:])
        pairs = [own + 1, 0 * partners, bins], [other + 1, partners, 0 * bins]
        listed = np.concatenate([costs, self.prices[1 - side][partners], self.prices[side][bins]])
        rows, columns = (np.concatenate(parts).astype(np.int32) for parts in pairs)
        return np.append(across.min(), np.minimum(minima, down[1:])), (rows, columns, listed)

    def pair_costs(self, rows: Array, columns: Array) -> Array:
        costs, real = (
            np.where(rows == 0, self.prices[COLUMNS][columns], self.prices[ROWS][rows]),
            (rows > 0) & (columns > 0),
        )
        costs[real] = self.inner.pair_costs(rows[real] - 1, columns[real] - 1)
        return costs

    def take(self, rows: Array | None, columns: Array | None) -> "_Bordered":
        """Never asked for a part: every bin has mass, and `may_forbid` rules out a start from a sample."""
        assert rows is columns is None
        return self

    def dense(self) -> Array:
        return np.vstack([self.prices[COLUMNS], np.column_stack([self.prices[ROWS][1:], self.inner.dense()])])

    def typical_costs(self) -> Array:
        return self.inner.typical_costs()

    def highest_cost(self) -> float:
        return max(self.inner.highest_cost(), *(prices.max(where=prices < np.inf, initial=0) for prices in self.prices))


def _from_sample(geometry: Geometry, a: Array, b: Array, rho: tuple[float, float]) -> Array:
    """Row potentials from a problem on every few bins."""
    rows, columns = np.arange(0, len(a), SAMPLED), np.arange(0, len(b), SAMPLED)
    across, masses = geometry.take(None, columns), (np.add.reduceat(a, rows), np.add.reduceat(b, columns))
    return across.cheapest(ROWS, solve_bordered(across.take(rows, None), masses, rho).g, 1)[0]


def solve_bordered(
    whole: Geometry, masses: tuple[Array, Array], rho: tuple[float, float], near: Array | None = None
) -> Solution:
    """Unmatched mass is dropped for its own side's rho or, if that is cheaper, sent to mass made for the other's.

    `near` is f for a similar problem.
    """
    used = [np.flatnonzero(some > 1e-17 * (masses[ROWS].sum() + masses[COLUMNS].sum())) for some in masses]
    geometry, (a, b) = whole.take(*used), (some[bins] for some, bins in zip(masses, used, strict=True))
    nearest = [geometry.cheapest(side, np.zeros(geometry.shape[1 - side]), 1) for side in (ROWS, COLUMNS)]
    if nearest[ROWS][0].min() + sum(rho) < 0:
        raise ValueError("some cost is below minus the two penalties, so making ever more mass would always pay")
    prices = [np.append(0, np.minimum(rho[side], rho[1 - side] + nearest[side][0])) for side in (ROWS, COLUMNS)]
    # The spare bins hold more than is needed, so their pair is in the plan and ties their potentials.
    spare = a.sum() + b.sum()
    bordered: Any = _Bordered(geometry, (prices[0], prices[1]))
    start: Start | None = None
    if min(geometry.shape) > FEW_TO_SAMPLE and not geometry.may_forbid:
        guess = _from_sample(geometry, a, b, rho) if near is None else near[used[ROWS]]
        start = Start(np.append(0, np.minimum(guess, prices[ROWS][1:])))
    found = solve_exact(bordered, np.append(b.sum() + spare, a), np.append(a.sum() + spare, b), start=start)
    pairs, parts = found.coupling.plan, []  # type: ignore[attr-defined]
    real = (pairs[ROWS] > 0) & (pairs[COLUMNS] > 0)
    parts.append((pairs[ROWS][real] - 1, pairs[COLUMNS][real] - 1, pairs[2][real]))
    for side in ROWS, COLUMNS:
        sent = (pairs[1 - side] == 0) & (pairs[side] > 0) & (prices[side][pairs[side]] < rho[side])
        partners = np.zeros(geometry.shape[side], np.int32)
        partners[nearest[side][1][0]] = nearest[side][1][1]
        parts.append((*(bins := pairs[side][sent] - 1, partners[bins])[:: 1 - 2 * side], pairs[2][sent]))
    rows, columns, flows = (np.concatenate(part) for part in zip(*parts, strict=True))
    keys, owners = np.unique(rows.astype(np.int64) * len(b) + columns, return_inverse=True)
    plan = used[ROWS][keys // len(b)], used[COLUMNS][keys % len(b)], np.bincount(owners, flows, len(keys))
    f, g = np.maximum(found.f[1:] + found.g[0], -rho[ROWS]), np.full(whole.shape[COLUMNS], -np.inf)
    g[used[COLUMNS]] = np.maximum(found.g[1:] - found.g[0], -rho[COLUMNS])
    f = extended(whole, ROWS, used[ROWS], f, g, rho[ROWS])
    g = extended(whole, COLUMNS, used[COLUMNS], g[used[COLUMNS]], f, rho[COLUMNS])
    coupling = SparseCoupling(whole, plan, float(flows @ geometry.pair_costs(rows, columns)), (f, g), rho[ROWS])
    return Solution(coupling, found.value, float(flows.sum()), f, g, found.error, found.n_iter, found.gap)
