"""Making a graph coarser by contracting pairs or stars of neighbours."""

import numpy as np

from monge.kernels.cpu.compiler import kernel
from monge.kernels.cpu.simplex import adjacency
from monge.kernels.cpu.tiles import Array


@kernel
def pair_up(nodes: int, left: Array, right: Array, lengths: Array) -> tuple[Array, int, Array]:
    """Pair each node with its nearest free neighbour. Return the coarse nodes, their number and the edges used."""
    starts, edges = adjacency(nodes, left, right)
    parents, inner, count, used = np.full(nodes, -1, np.int32), np.empty(nodes, np.int64), 0, 0
    for node in range(nodes):
        if parents[node] >= 0:
            continue
        parents[node], best, count = count, -1, count + 1
        for edge in edges[starts[node] : starts[node + 1]]:
            if parents[left[edge] + right[edge] - node] < 0 and (best < 0 or lengths[edge] < lengths[best]):
                best = edge
        if best >= 0:
            parents[left[best] + right[best] - node], inner[used], used = count - 1, best, used + 1
    return parents, count, inner[:used]


@kernel
def contract(
    count: int, parents: Array, inner: Array, left: Array, right: Array, lengths: Array
) -> tuple[tuple[Array, Array, Array], Array]:
    """The edges between coarse nodes, and an original edge for each.

    A coarse length is the mean distance across. A lone edge adds half of each pair's own length.
    """
    own, ends = np.zeros(count), (parents[left], parents[right])
    for edge in inner:
        own[ends[0][edge]] = lengths[edge]
    starts, edges = adjacency(count, ends[0], ends[1])
    low, high, originals = np.empty(len(left), np.int32), np.empty(len(left), np.int32), np.empty(len(left), np.int64)
    spans, slots, used = np.empty(len(left)), np.full(count, -1), 0
    for node in range(count):
        first = used
        for edge in edges[starts[node] : starts[node + 1]]:
            other = ends[0][edge] + ends[1][edge] - node
            if other <= node:
                continue
            if slots[other] < first:
                slots[other], low[used], high[used], originals[used] = used, node, other, edge
                spans[used], used = lengths[edge] + (own[node] + own[other]) / 2, used + 1
            else:
                slot = slots[other]
                spans[slot] = (lengths[edge] + lengths[originals[slot]]) / 2
                originals[slot] = edge if lengths[edge] < lengths[originals[slot]] else originals[slot]
    return (low[:used], high[:used], spans[:used]), originals[:used]


@kernel
def gather_stars(starts: Array, heads: Array, lengths: Array, order: Array) -> tuple[Array, Array, Array]:
    """Seeds that do not touch, taken in the given order; each node's nearest seed; and its distance from that."""
    parents, gaps, seeds, count = np.empty(len(order), np.int64), np.full(len(order), np.inf), order.copy(), 0
    for node in order:
        if gaps[node] == np.inf:
            parents[node], gaps[node], seeds[count] = count, 0, node
            for at in range(starts[node], starts[node + 1]):
                if lengths[at] < gaps[heads[at]]:
                    parents[heads[at]], gaps[heads[at]] = count, lengths[at]
            count += 1
    return seeds[:count], parents, gaps
