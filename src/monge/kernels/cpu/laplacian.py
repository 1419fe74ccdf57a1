"""A preconditioner for graph Laplacians with any spread of weights: sampled Cholesky, after Kyng and Sachdeva.

Eliminating a vertex joins its neighbours in a clique. A random tree with the same expected weights stands in for the
clique, so the graph never grows.
"""

from typing import NamedTuple

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.streamed import doubled
from monge.kernels.cpu.tiles import Array


class Factor(NamedTuple):
    starts: Array
    neighbours: Array
    shares: Array
    pivots: Array


@helper
def _sort_by_weight(star: Array, weights: Array, degree: int) -> None:
    """Shell sort: the stars are short."""
    for gap in (701, 132, 23, 4, 1):
        for k in range(gap, degree):
            vertex, at = star[k], k
            while at >= gap and weights[star[at - gap]] > weights[vertex]:
                star[at] = star[at - gap]
                at -= gap
            star[at] = vertex


@kernel
def factorise(left: Array, right: Array, weights: Array, ground: Array, dice: Array) -> Factor:
    """Eliminate vertices in the order of their numbers. `ground` adds to the diagonal; `dice` is uniform on [0, 1).

    All but `dice` are overwritten.
    """
    n, used = len(ground), 0
    heads, links = np.empty(n, np.int64), np.empty(len(weights), np.int64)
    joined, star, slots, tails = np.empty(n), np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n + 1)
    heads[:], joined[:] = -1, 0
    # An edge is listed once, at the end that goes first.
    for edge in range(len(weights)):
        first, right[edge] = min(left[edge], right[edge]), max(left[edge], right[edge])
        links[edge], heads[first] = heads[first], edge
    starts, pivots = np.empty(n + 1, np.int64), np.empty(n)
    neighbours, shares = np.empty((len(weights) + n, 1), np.int32), np.empty((len(weights) + n, 1))
    for vertex in range(n):
        degree, edge = 0, heads[vertex]
        while edge >= 0:
            if joined[right[edge]] == 0 and weights[edge] > 0:
                star[degree], slots[degree] = right[edge], edge
                degree += 1
            joined[right[edge]] += weights[edge]
            edge = links[edge]
        _sort_by_weight(star, joined, degree)
        tails[degree] = 0
        for k in range(degree - 1, -1, -1):
            tails[k] = tails[k + 1] + joined[star[k]]
        starts[vertex], pivots[vertex] = used, tails[0] + ground[vertex]
        if used + degree > len(shares):
            neighbours, shares = doubled(neighbours), doubled(shares)
        for k in range(degree):
            share = joined[star[k]] / pivots[vertex]
            neighbours[used, 0], shares[used, 0], joined[star[k]] = star[k], share, 0
            ground[star[k]] += share * ground[vertex]
            used += 1
            if k < degree - 1:
                low, high, target = k + 1, degree - 1, dice[used % len(dice)] * tails[k + 1]
                while low < high:
                    middle = (low + high + 1) // 2
                    low, high = (middle, high) if tails[middle] > target else (low, middle - 1)
                edge, first = slots[k], min(star[k], star[low])
                right[edge], weights[edge] = max(star[k], star[low]), share * tails[k + 1]
                links[edge], heads[first] = heads[first], edge
    starts[n] = used
    return Factor(starts, neighbours.reshape(-1), shares.reshape(-1), pivots)


@kernel
def solve(factor: Factor, values: Array) -> None:
    """Apply the inverse of the factored matrix, in place."""
    starts, neighbours, shares, pivots = factor
    for vertex in range(len(values)):
        for at in range(starts[vertex], starts[vertex + 1]):
            values[np.uint64(neighbours[at])] += shares[at] * values[vertex]
    for vertex in range(len(values) - 1, -1, -1):
        total = values[vertex] / pivots[vertex] if pivots[vertex] > 0 else 0.0
        for at in range(starts[vertex], starts[vertex + 1]):
            total += shares[at] * values[np.uint64(neighbours[at])]
        values[vertex] = total


@kernel
def times(left: Array, right: Array, weights: Array, values: Array) -> Array:
    """The Laplacian of these edges, applied to the values."""
    out = np.zeros(len(values))
    for edge in range(len(weights)):
        i, j = np.uint32(left[edge]), np.uint32(right[edge])
        flow = weights[edge] * (values[i] - values[j])
        out[i] += flow
        out[j] -= flow
    return out
