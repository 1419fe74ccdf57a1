"""Many small exact problems against one measure, without a return to Python between them.

The table has a row for each bin of the other measures and a column for each bin of the one, padded as in `guessing`.
"""

from typing import NamedTuple

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.guessing import LANES, guess, row_transform
from monge.kernels.cpu.simd import highest_lane, lanes_above, load, splat, trailing_zeros
from monge.kernels.cpu.simplex import improve, plant
from monge.kernels.cpu.tiles import Array

# Each measure's total, in the simplex's integers.
TOTAL = 2**60
# The first candidates have a reduced cost under this many times the guess's eps.
CANDIDATES = 6.0
# Beyond this many pairs, the solver that needs no table is faster.
MOST_PAIRS = 2**19
ROUNDS = 50


class Measures(NamedTuple):
    """The rows of a sparse matrix, each of total 1."""

    starts: Array
    bins: Array
    masses: Array


@helper
def _units(masses: Array, sign: int, out: Array) -> None:
    left, heaviest = TOTAL, 0
    for i in range(len(masses)):
        out[i] = sign * np.int64(masses[i] * TOTAL)
        left, heaviest = left - sign * out[i], i if masses[i] > masses[heaviest] else heaviest
    out[heaviest] += sign * left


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
def _finish(
    table: Array, rows: Array, a: Array, b: Array, f: Array, g: Array, eps: float, arcs: tuple[Array, ...]
) -> float:
    """The optimal cost, from guessed potentials. NaN if bans or a vast range of costs leave it unproven."""
    n, m = len(a), len(b)
    (tails, heads, costs), supply, start = arcs, np.empty(n + m, np.int64), np.empty(n + m)
    _units(a, 1, supply[:n])
    _units(b, -1, supply[n:])
    for node in range(n + m):
        start[node] = f[node] if node < n else -g[node - n]
    used, toll = (
        _price(table, rows, f, g, CANDIDATES * eps + 1e-300, arcs, 0),
        32 * eps + 1e-6 * np.abs(start).max() + 1e-300,
    )
    if not toll < 1e300:
        return np.nan
    tree = plant(supply, tails[:0], heads[:0], costs[:0], start, toll, False)
    for _ in range(ROUNDS):
        group, quota = 8 * used // (n + m) + 1, (n + m) // 16 + 16
        improve(tree, tails[:used], heads[:used], costs[:used], used - used, (n + m) << 40, group, quota)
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
        used, before = _price(table, rows, f, g, -1e-14 * largest, arcs, used), used
        if used == before and not stranded:
            return total / TOTAL if largest <= 1e5 * size / TOTAL or (size == 0 and table[rows].min() >= 0) else np.nan
        if used == before:
            for node in range(n + m):
                if tree.parent[node] == n + m:
                    tree.rise[node] += 7 * toll if tree.flow[node] >= 0 else -7 * toll
            toll *= 8
    return np.nan


@kernel
def solve_each(table: Array, b: Array, others: Measures, chosen: Array, ceiling: float) -> tuple[Array, Array]:
    """The cost to each chosen measure, and potentials on the table's columns.

    A cost above `ceiling` may be only a lower bound. NaN leaves a problem to the general solver.
    """
    values, potentials = np.empty(len(chosen)), np.zeros((len(chosen), table.shape[1]))
    # Allocated once: Dask's workers hand freed memory straight back to the system, which slows each reuse.
    longest = 0
    for one in chosen:
        longest = max(longest, min(others.starts[one + 1] - others.starts[one], MOST_PAIRS // len(b)))
    room, scratch = 2 * longest * len(b), np.empty((longest, table.shape[1]), np.float32)
    arcs = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room)
    for k in range(len(chosen)):
        first, last = others.starts[chosen[k]], others.starts[chosen[k] + 1]
        rows, a, f, g = others.bins[first:last], others.masses[first:last], np.empty(last - first), potentials[k]
        values[k] = np.nan
        if len(a) * len(b) <= MOST_PAIRS:
            bound, eps = guess(table, rows, a, b, ceiling, f, g, scratch[: len(a)])
            values[k] = bound if ceiling < bound < np.inf else _finish(table, rows, a, b, f, g, eps, arcs)
        if np.isnan(values[k]):
            g[:] = 0
    return values, potentials


@kernel
def raise_bounds(table: Array, b: Array, potentials: Array, others: Measures, chosen: Array, bounds: Array) -> None:
    """A potential on the one measure, with its c-transform, bounds the cost to every other. It takes up to `LANES`."""
    every, row = np.arange(len(table), dtype=np.int32), np.empty(len(table))
    transforms, offsets = np.zeros((len(table), LANES)), np.full(LANES, -np.inf)
    for lane in range(len(potentials)):
        row_transform(table, every, potentials[lane], row)
        offsets[lane] = (potentials[lane, : len(b)] * b).sum()
        for i in range(len(row)):
            transforms[i, lane] = min(row[i], 1e300)
    for k in chosen:
        totals = load(offsets, 0, LANES)
        for at in range(others.starts[k], others.starts[k + 1]):
            totals += load(transforms, others.bins[np.uint64(at)] * LANES, LANES) * others.masses[np.uint64(at)]
        bounds[k] = max(bounds[k], highest_lane(totals))
