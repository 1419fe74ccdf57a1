"""The Hungarian method and the auction, on a dense matrix with no more rows than columns."""

import numpy as np

from monge.kernels.cpu.compiler import inlined, kernel
from monge.kernels.cpu.simd import highest_lane, lanes_above, load, maximum, splat, store, trailing_zeros
from monge.kernels.cpu.tiles import Array, largest

LANES, WIDE = 8, 32


@kernel
def reduce_columns(costs: Array, f: Array, g: Array, owners: Array, partners: Array) -> int:
    """A start for a square matrix: a column's potential is its least cost, and rows take their best if it is free.

    Return how many did.
    """
    n, matched = len(g), 0
    g[:] = np.inf
    for i in range(n):
        for j in range(n):
            g[j] = costs[i, j] if costs[i, j] < g[j] else g[j]
    for j in range(n):
        g[j] = g[j] if g[j] < np.inf else 0.0
    gains = _padded(n)
    for i in range(n):
        for j in range(n):
            gains[j] = g[j] - costs[i, j]
        top = largest(gains, n)
        if top == -np.inf:
            continue
        column = _best_place(gains, top, owners)
        if owners[column] < 0:
            f[i], owners[column], partners[i] = -top, i, column
            matched += 1
    return matched


@inlined
def _best_place(values: Array, top: float, owners: Array) -> int:
    """Where the largest of some padded values is, at a free column if one ties."""
    place = 0
    for at in range(0, len(values), WIDE):
        lanes = lanes_above(splat(top, values, WIDE), load(values, at, WIDE)) ^ (2**WIDE - 1)
        while lanes:
            place, lanes = at + trailing_zeros(lanes), lanes & (lanes - 1)
            if owners[place] < 0:
                return place
    return place


@inlined
def _padded(size: int) -> Array:
    return np.full((size + WIDE - 1) // WIDE * WIDE, -np.inf)


@inlined
def _relax(line: Array, offset: float, closed: Array, nearness: Array) -> float:
    """Offer every open column a path through one more row, and return the best nearness."""
    whole, tops, top = len(line) // LANES * LANES, splat(-np.inf, line, LANES), -np.inf
    for at in range(0, whole, LANES):
        best = maximum(load(closed, at, LANES) - load(line, at, LANES) + offset, load(nearness, at, LANES))
        store(nearness, at, best)
        tops = maximum(best, tops)
    for j in range(whole, len(line)):
        nearness[j] = max(nearness[j], closed[j] - line[j] + offset)
        top = max(top, nearness[j])
    return max(top, highest_lane(tops))


@kernel
def hungarian(costs: Array, f: Array, g: Array, owners: Array, partners: Array, start: int, stop: int) -> bool:
    """Match the given rows by shortest augmenting paths under the potentials. False if some row has no path."""
    m = costs.shape[1]
    nearness, closed, distances = _padded(m), np.empty(m), np.empty(m + 1)
    rows, columns = np.empty(m + 1, np.int64), np.empty(m, np.int64)
    for free in range(start, stop):
        if partners[free] >= 0:
            continue
        # Nearness is the negated distance. A closed column has the potential -inf, so it never opens again.
        for j in range(m):
            nearness[j], closed[j] = -np.inf, g[j]
        rows[0], distances[0], count = free, 0.0, 0
        while rows[count] >= 0:
            top = _relax(costs[rows[count]], f[rows[count]] - distances[count], closed, nearness)
            if top == -np.inf:
                return False
            column = columns[count] = _best_place(nearness, top, owners)
            nearness[column] = closed[column] = -np.inf
            count += 1
            rows[count], distances[count] = owners[column], -top
        # Walk back. The row before each column is found again here, which spares the search from tracking it.
        step = count
        while step:
            column, shortest = columns[step - 1], np.inf
            for k in range(step):
                through = distances[k] + costs[rows[k], column] - f[rows[k]]
                if through < shortest:
                    step, shortest = k, through
            owners[column], partners[rows[step]] = rows[step], column
        for k in range(count):
            f[rows[k]] += distances[count] - distances[k]
            g[columns[k]] -= distances[count] - distances[k + 1]
    return True


@kernel
def auction(
    costs: Array, ceiling: float, eps: float, g: Array, owners: Array, waiting: Array, count: int, bids: int
) -> int:
    """Let the `count` waiting rows bid for columns, up to `bids` times. Return how many still wait.

    Rows beyond those of `costs` take any column at no cost. Costs are cut off at `ceiling`.
    """
    n, m = costs.shape
    while count and bids:
        row, best, first, second = waiting[count - 1], 0, np.inf, np.inf
        for j in range(m):
            price = (min(costs[row, j], ceiling) if row < n else 0.0) - g[j]
            if price < second:
                best, first, second = (j, price, first) if price < first else (best, first, price)
        g[best] -= eps + (second - first if m > 1 else 0.0)
        waiting[count - 1], owners[best] = owners[best], row
        count, bids = count - (waiting[count - 1] < 0), bids - 1
    return count
