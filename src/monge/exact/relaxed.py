"""Exact transport with KL penalties on the marginals. The plan is a forest, and an active-set method finds it.

Each round fits the best plan on a spanning forest, which settles the marginals. The simplex then reroutes that mass,
and the pairs that the potentials violate most join its pieces into the next forest.
"""

import math

import numpy as np

from monge.core.arrays import Array
from monge.exact.bipartite import Start
from monge.exact.coupling import SparseCoupling
from monge.exact.solver import extended, solve_exact
from monge.geometry.coupling import Solution
from monge.geometry.protocol import COLUMNS, ROWS, Entries, Geometry
from monge.kernels.cpu import forest

CANDIDATES, ROUNDS = 4, 2000
# The gap at which it stops, as a share of the value, and the rounding of a sum of potentials.
AIM, ROUNDING = 1e-11, 1e-14
# A flow under this share of the total may be the rounding of the marginals.
DUST = 1e-14


def _spanning_forest(geometry: Geometry, support: Entries, f: Array, g: Array, loads: Array | None) -> Entries:
    """The plan's pairs, then those with the least reduced costs.

    Light bins can crowd out the pair that matters. With each bin's `loads`, a violation counts by its lighter end.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    (n, m), by_row = geometry.shape, geometry.cheapest(ROWS, g, CANDIDATES)[1]
    j, i, prices = geometry.cheapest(COLUMNS, f, CANDIDATES)[1]
    rows, columns, costs = (np.concatenate(parts) for parts in zip(by_row, (i, j, prices), strict=True))
    reduced = costs - f[rows] - g[columns]
    if loads is not None:
        reduced *= np.where(reduced < 0, np.minimum(loads[rows], loads[n + columns]), 1)
    ranked = np.argsort(reduced)
    rows, columns = np.append(support[ROWS], rows[ranked]), np.append(support[COLUMNS], columns[ranked])
    firsts = np.unique(rows.astype(np.int64) * m + columns, return_index=True)[1]
    tree = minimum_spanning_tree(csr_array((firsts + 1.0, (rows[firsts], n + columns[firsts])), (n + m, n + m)))
    kept = tree.data.astype(int) - 1
    rows, columns = rows[kept].astype(np.int32), columns[kept].astype(np.int32)
    return rows, columns, geometry.pair_costs(rows, columns)


def _dual(masses: Array, potential: Array, rho: float) -> float:
    return float(masses @ (potential if rho == math.inf else -rho * np.expm1(np.minimum(-potential / rho, 300))))


def solve_relaxed(
    whole: Geometry, masses: tuple[Array, Array], rho: tuple[float, float], guess: tuple[Array, Array]
) -> Solution:
    """Every bin with mass has an allowed pair. `guess` is a pair of potentials."""
    used = np.flatnonzero(masses[ROWS]), np.flatnonzero(masses[COLUMNS])
    geometry, (a, b), (f, g) = whole.take(*used), *((x[used[ROWS]], y[used[COLUMNS]]) for x, y in (masses, guess))
    n, logs, rates, pivots, value = len(a), np.log(np.append(a, b)), (1 / rho[ROWS], 1 / rho[COLUMNS]), 0, math.inf
    support: Entries = (np.empty(0, np.int32),) * 3
    start, stalls, lowest = None, 0, math.inf
    for _ in range(ROUNDS):
        # Only the marginals of a plan are sure to have a route past any bans.
        if start is not None or not geometry.may_forbid:
            source, target = (np.exp(e - e.max()) for e in (logs[:n] - f * rates[ROWS], logs[n:] - g * rates[COLUMNS]))
            rerouted = solve_exact(geometry, source, target, start=start, narrow=True)
            rows, columns, flows = rerouted.coupling.plan  # type: ignore[attr-defined]
            heavy = flows > DUST * rerouted.mass
            support, pivots = (rows[heavy], columns[heavy], flows[heavy]), pivots + rerouted.n_iter
        loads = np.exp((logs - np.append(f * rates[ROWS], g * rates[COLUMNS])).clip(max=300)) if stalls else None
        rows, columns, costs = _spanning_forest(geometry, support, f, g, loads)
        potential, flows = forest.fit(n, logs, rates, rows, columns + n, costs)
        f, g, lowest = potential[:n], potential[n:], min(lowest, value)
        value = _dual(a, f, rho[ROWS]) + _dual(b, g, rho[COLUMNS])  # the forest's optimum, from its own dual
        # A bin too light for the simplex to place gives way first, as that costs nothing.
        light = np.bincount(rows, flows, n) < 1e3 * DUST * flows.sum()
        lowered = np.where(light, np.minimum(f, geometry.cheapest(ROWS, g, 1)[0]), f) if light.any() else f
        feasible = np.minimum(g, geometry.cheapest(COLUMNS, lowered, 1)[0])
        gap = max(0.0, value - _dual(a, lowered, rho[ROWS]) - _dual(b, feasible, rho[COLUMNS]))
        size = abs(value) + ROUNDING / AIM * float(flows @ (np.abs(f[rows]) + np.abs(g[columns])))
        stalls = stalls + 1 if value >= lowest else 0
        if gap <= AIM * size or stalls > 10:
            break
        start = Start(f, rows, columns)
    kept, spread = flows > 0, np.full(whole.shape[COLUMNS], -np.inf)
    spread[used[COLUMNS]] = feasible
    f = extended(whole, ROWS, used[ROWS], lowered, spread, np.inf)
    g = extended(whole, COLUMNS, used[COLUMNS], feasible, f, np.inf)
    plan = used[ROWS][rows[kept]], used[COLUMNS][columns[kept]], flows[kept]
    coupling = SparseCoupling(whole, plan, float(flows @ costs), (f, g), np.inf)
    return Solution(coupling, value, float(flows.sum()), f, g, gap / (size or 1), pivots, gap)
