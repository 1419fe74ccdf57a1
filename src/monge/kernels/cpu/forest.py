"""The best plan on the edges of a forest when KL penalties stand in for the marginals.

Shift the potentials of the rows up by z and those of the columns down. Each edge then asks that its row's z be at most
its column's, so the dual is an isotonic regression. Blocks of equal z are split until none gains by it.
"""

import numpy as np

from monge.kernels.cpu.compiler import kernel
from monge.kernels.cpu.simplex import adjacency
from monge.kernels.cpu.tiles import Array


@kernel
def fit(
    n: int, log_mass: Array, rates: tuple[float, float], tails: Array, heads: Array, costs: Array
) -> tuple[Array, Array]:
    """Nodes are the n rows, then the columns; `rates` is each side's 1 / rho. Return the potentials and the flows."""
    size = len(log_mass)
    starts, arcs = adjacency(size, tails, heads)
    order, parent, via, potential = (
        np.empty(size, np.int64),
        np.full(size, -2),
        np.empty(size, np.int64),
        np.zeros(size),
    )
    reached = done = 0
    for first in range(size):
        if parent[first] == -2:
            parent[first], order[reached], reached = -1, first, reached + 1
        while done < reached:
            node, done = order[done], done + 1
            for arc in arcs[starts[node] : starts[node + 1]]:
                other = tails[arc] + heads[arc] - node
                if parent[other] == -2:
                    parent[other], via[other], potential[other] = node, arc, costs[arc] - potential[node]
                    order[reached], reached = other, reached + 1
    root, logs, supply, upper = np.empty(size, np.int64), np.empty((size, 2)), np.empty(size), np.empty(size, np.bool_)
    split = True
    while split:
        logs[:] = -np.inf
        for node in order:
            root[node], side = node if parent[node] < 0 else root[parent[node]], int(node >= n)
            logs[root[node], side] = np.logaddexp(
                logs[root[node], side], log_mass[node] - rates[side] * potential[node]
            )
        for node in order:
            shift, side = (logs[root[node], 0] - logs[root[node], 1]) / (rates[0] + rates[1]), int(node >= n)
            supply[node] = 0.0
            if abs(shift) < np.inf:
                share = np.exp(log_mass[node] - rates[side] * potential[node] - logs[root[node], side])
                potential[node], supply[node] = potential[node] + (1 - 2 * side) * shift, (1 - 2 * side) * share
        # What a subtree gains if its top node rises. A row can rise only with its columns.
        for node in order[::-1]:
            if parent[node] >= 0:
                supply[parent[node]] += max(supply[node], 0.0) if node < n else min(supply[node], 0.0)
        split = False
        for node in order:
            above = parent[node]
            if above < 0:
                upper[node] = supply[node] > 0
            else:
                upper[node] = (upper[above] and supply[node] >= 0) if node < n else (upper[above] or supply[node] > 0)
                if upper[node] != upper[above]:
                    parent[node], split = -1, True
    flows = np.zeros(len(costs))
    for node in order:
        supply[node] = np.exp(log_mass[node] - rates[int(node >= n)] * potential[node])
    for node in order[::-1]:
        if parent[node] >= 0:
            flows[via[node]] = max(supply[node], 0.0)
            supply[parent[node]] -= supply[node]
    return potential, flows
