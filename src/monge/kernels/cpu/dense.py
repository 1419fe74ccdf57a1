"""One small exact problem on a table of all its costs, from guessed potentials to the optimum, in compiled code."""

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.guessing import LANES, column_transform, guess, row_transform
from monge.kernels.cpu.simd import lanes_above, load, splat, trailing_zeros
from monge.kernels.cpu.simplex import ROUNDING, Tree, improve, plant, tree_arcs
from monge.kernels.cpu.tiles import Array

# The first candidates have a reduced cost under this many times the guess's eps.
CANDIDATES = 6.0
ROUNDS = 50
# Potentials this many times the mean cost of the plan have too few digits to prove it.
LARGEST_POTENTIAL = 3e3


@helper
def new_arcs(pairs: int) -> tuple[Array, Array, Array]:
    return np.empty(2 * pairs, np.int32), np.empty(2 * pairs, np.int32), np.empty(2 * pairs)


@helper
def _price(table: Array, rows: Array, f: Array, g: Array, below: float, arcs: tuple[Array, ...], used: int) -> int:
    """Append the pairs whose reduced cost is under `below`."""
    tails, heads, costs = arcs
    for i in range(len(rows)):
        for at in range(0, len(g), LANES):
            gains = load(g, at, LANES) - load(table, rows[i] * len(g) + at, LANES)
            lanes = lanes_above(gains, splat(-f[i] - below, g, LANES))
            while lanes:
                j, lanes = at + trailing_zeros(lanes), lanes & (lanes - 1)
                tails[used], heads[used], costs[used], used = i, len(rows) + j, table[rows[i], j], used + 1
    return used


@helper
def _is_never_negative(table: Array, rows: Array) -> bool:
    negative = 0
    for i in rows:
        for cost in table[i]:
            negative += cost < 0
    return negative == 0


@helper
def _pivot_from(
    table: Array, rows: Array, supply: Array, f: Array, g: Array, eps: float, arcs: tuple[Array, ...]
) -> tuple[float, Tree, int]:
    n, m, (tails, heads, costs) = len(rows), len(supply) - len(rows), arcs
    start, moved, largest, pivots, priced = np.empty(n + m), 0.0, 0.0, 0, False
    for node in range(n + m):
        start[node], moved = f[node] if node < n else -g[node - n], moved + max(supply[node], 0)
        largest = max(largest, abs(start[node]))
    # With few binary digits here, whole costs give potentials with no rounding.
    step = 2.0 ** np.floor(np.log2(32 * eps + 1e-6 * largest + 1e-290)) / 1024
    toll = 1536 * step
    for node in range(n + m):
        start[node] = np.rint(start[node] / step) * step
    used = _price(table, rows, f, g, CANDIDATES * eps + 1e-300, arcs, 0)
    tree = plant(supply, tails[:0], heads[:0], costs[:0], start, toll, False)
    for _ in range(ROUNDS if toll < 1e250 else 0):
        group, quota = 8 * used // (n + m) + 1, (n + m) // 16 + 16
        made = improve(tree, tails[:used], heads[:used], costs[:used], used - used, (n + m) << 40, group, quota)[0]
        total = size = largest = 0.0
        stranded = False
        for node in range(n + m):
            term, largest = tree.flow[node] * tree.rise[node], max(largest, abs(tree.potential[node]))
            total, size = total + term, size + abs(term)
            stranded |= tree.parent[node] == n + m and tree.flow[node] != 0
        for i in range(n):
            f[i] = tree.potential[i]
        for j in range(m):
            g[j] = -tree.potential[n + j]
        if used > n * m:
            break
        before, pivots = used, pivots + made
        if made or not priced:  # otherwise the pairs that were added last fell short only by rounding
            used = _price(table, rows, f, g, -4 * ROUNDING * largest, arcs, used)
        priced = used > before
        if used == before and not stranded:
            proven = largest <= LARGEST_POTENTIAL * size / moved or (size == 0 and _is_never_negative(table, rows))
            if proven or toll == 0:
                return total / moved if proven else np.nan, tree, pivots
            # No mass can pass the root any more, so the toll may go, which leaves the potentials more digits.
            level, toll = tree.potential[0], 0.0
            for node in range(n + m):
                tree.rise[node] -= level if tree.parent[node] == n + m else 0.0
        elif used == before:
            for node in range(n + m):
                if tree.parent[node] == n + m:
                    tree.rise[node] += 7 * toll if tree.flow[node] >= 0 else -7 * toll
            toll *= 8
    return np.nan, tree, pivots


@helper
def finish(
    table: Array, rows: Array, supply: Array, f: Array, g: Array, eps: float, arcs: tuple[Array, ...]
) -> tuple[float, Tree, int]:
    """The mean cost, the basis and the pivots. The cost is NaN if bans or a vast range of costs leave it unproven."""
    found = _pivot_from(table, rows, supply, f, g, eps, arcs)
    if not np.isnan(found[0]):
        return found
    # Where the measures are nearly the same, guessed potentials dwarf the plan's cost, and the least costs do not.
    g[:] = 0
    row_transform(table, rows, g, f)
    column_transform(table, rows, f, g, len(supply) - len(rows))
    return _pivot_from(table, rows, supply, f, g, 0.0, arcs)


@kernel
def solve(costs: Array, supply: Array) -> tuple[bool, tuple[Array, Array, Array, Array], Array, Array, int]:
    """Whether it succeeded; the arcs of the basis; potentials that are feasible on every pair; and the pivots."""
    n, m = costs.shape
    table, rows = np.empty((n, (m + LANES - 1) // LANES * LANES)), np.arange(n, dtype=np.int32)
    for i in range(n):
        for j in range(m):
            table[i, j] = costs[i, j]
        table[i, m:] = np.inf
    masses, f, g, total = np.empty(n + m), np.empty(n), np.zeros(table.shape[1]), 0.0
    for i in range(n):
        total += supply[i]
    for node in range(n + m):
        masses[node] = abs(supply[node]) / total
    eps = guess(table, rows, masses[:n], masses[n:], np.inf, f, g, np.empty(table.shape, np.float32))[1]
    value, tree, pivots = finish(table, rows, supply, f, g, eps, new_arcs(n * m))
    column_transform(table, rows, f, g, m)
    for j in range(m):
        g[j] = min(g[j], -tree.potential[n + j])
    return not np.isnan(value), tree_arcs(tree), f, g[:m], pivots
