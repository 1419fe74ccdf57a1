"""The Hungarian method and the auction, on a dense matrix with no more rows than columns."""

import numpy as np

from monge.kernels.cpu.compiler import kernel
from monge.kernels.cpu.tiles import Array, largest


@kernel
def hungarian(costs: Array, f: Array, g: Array, owners: Array, partners: Array, start: int, stop: int) -> bool:
    """Match the given rows by shortest augmenting paths under the potentials. False if some row has no path."""
    m = costs.shape[1]
    nearness, closed, before = np.empty(m), np.empty(m), np.empty(m, np.int64)
    visited, distances = np.empty(m, np.int64), np.empty(m)
    for free in range(start, stop):
        # Distances are negated, to suit `largest`. A closed column has the potential -inf, so it never opens again.
        for j in range(m):
            nearness[j], closed[j] = -np.inf, g[j]
        row, reached, count = free, 0.0, 0
        while row >= 0:
            line, offset = costs[row], f[row] - reached
            for j in range(m):
                through = closed[j] - line[j] + offset
                before[j] = row if through > nearness[j] else before[j]
                nearness[j] = through if through > nearness[j] else nearness[j]
            top, column = largest(nearness, m), -1
            if top == -np.inf:
                return False
            for j in range(m):
                if nearness[j] == top:
                    column = j
                    if owners[j] < 0:
                        break
            reached, nearness[column], closed[column] = -top, -np.inf, -np.inf
            visited[count], distances[count], count, row = column, reached, count + 1, owners[column]
        f[free] += reached
        for k in range(count - 1):
            g[visited[k]] -= reached - distances[k]
            f[owners[visited[k]]] += reached - distances[k]
        column = visited[count - 1]
        while row != free:
            row = owners[column] = before[column]
            partners[row], column = column, partners[row]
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
