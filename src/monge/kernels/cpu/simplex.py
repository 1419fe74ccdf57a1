"""The network simplex, on a tree that holds nothing but each node's arc to its parent.

A pivot walks its cycle and touches nothing else, so it leaves the potentials stale. They are refreshed once for a whole
batch of pivots and serve only to propose arcs; the walk itself finds an arc's true reduced cost.

Flows are integers, so ties are exact. An arc with no flow always points to the root, which rules out cycling.
"""

from typing import NamedTuple

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.tiles import Array

# A reduced cost counts as negative beyond this share of the terms in it.
ROUNDING = 2e-16


class Tree(NamedTuple):
    """A basis. The last node is an artificial root. Arc (u, v) has reduced cost c - potential[u] + potential[v]."""

    parent: Array
    flow: Array  # from each node to its parent; negative if the arc points down
    rise: Array  # each node's potential above its parent's: the arc's cost, negated if it points down
    potential: Array
    order: Array  # parents before children, as of the latest refresh


@helper
def adjacency(nodes: int, tails: Array, heads: Array) -> tuple[Array, Array]:
    """The arcs that touch each node."""
    starts, arcs = np.zeros(nodes + 2, np.int64), np.empty(2 * len(tails), np.int32)
    for arc in range(len(tails)):
        starts[tails[arc] + 2] += 1
        starts[heads[arc] + 2] += 1
    for node in range(nodes):
        starts[node + 2] += starts[node + 1]
    for arc in range(len(tails)):
        for node in (tails[arc], heads[arc]):
            arcs[starts[node + 1]] = arc
            starts[node + 1] += 1
    return starts, arcs


@kernel
def plant(supply: Array, tails: Array, heads: Array, costs: Array, guess: Array, toll: float, undirected: bool) -> Tree:
    """A basis from as many of the given arcs as can carry the supplies.

    Each piece hangs from the root at the guessed potential. What it cannot balance goes through the root at `toll`.
    """
    root = len(supply)
    parent, order, via = np.empty(root + 1, np.int32), np.empty(root, np.int32), np.empty(root, np.int32)
    flow, rise = np.zeros(root + 1, np.int64), np.zeros(root + 1)
    starts, arcs = adjacency(root, tails, heads)
    parent[:], reached, done = -1, 0, 0
    for first in range(root):
        if parent[first] < 0:
            parent[first], order[reached] = root, first
            reached += 1
        while done < reached:
            node, done = order[done], done + 1
            for arc in arcs[starts[node] : starts[node + 1]]:
                other = tails[arc] + heads[arc] - node
                if parent[other] < 0:
                    parent[other], via[other], order[reached] = node, arc, other
                    reached += 1
    for node in order[::-1]:
        flow[node] += supply[node]
        up = flow[node] >= 0
        if parent[node] != root and (undirected or up == (tails[via[node]] == node)):
            rise[node] = costs[via[node]] if up else -costs[via[node]]
            flow[parent[node]] += flow[node]
        else:
            parent[node], rise[node] = root, guess[node] + (toll if up else -toll)
    parent[root] = root
    return Tree(parent, flow, rise, np.zeros(root + 1), order)


@helper
def _refresh(tree: Tree, marks: Array, stamp: int, stack: Array, spare: Array) -> None:
    """Recompute the potentials. The previous order is nearly right, so few nodes must wait for their parents."""
    parent, rise, potential, order = tree.parent, tree.rise, tree.potential, tree.order
    marks[len(order)], done = stamp, 0
    for at in range(len(order)):
        spare[at] = order[at]
    for at in range(len(order)):
        node, waiting = np.uint32(spare[at]), 0
        while marks[node] != stamp:
            stack[np.uint64(waiting)], node = node, np.uint32(parent[node])
            waiting += 1
        level = potential[node]
        while waiting:
            waiting -= 1
            node = stack[np.uint64(waiting)]
            level += rise[node]
            potential[node], marks[node], order[np.uint64(done)] = level, stamp, node
            done += 1


@helper
def _pivot(tree: Tree, tail: int, head: int, cost: float, marks: Array, stamp: int, paths: Array) -> tuple[int, bool]:
    """Bring an arc into the basis if its reduced cost is negative. Return the steps walked, and whether it was."""
    parent, flow, rise, root = tree.parent, tree.flow, tree.rise, np.uint32(len(tree.order))
    # Climb from both ends in step, until one steps on the other's trail.
    u, v, steps, ups, downs = np.uint32(tail), np.uint32(head), 0, 0, 0
    while True:
        if marks[u] >= stamp and (u != root or (marks[u] - stamp) & 1):
            ups, downs = min(ups, steps), (marks[u] - stamp) >> 1
            break
        if marks[u] < stamp:
            marks[u], paths[0, np.uint64(steps)], ups = stamp + 2 * steps, u, steps + (u != root)
        if marks[v] >= stamp and (v != root or not (marks[v] - stamp) & 1):
            ups, downs = (marks[v] - stamp) >> 1, min(downs, steps)
            break
        if marks[v] < stamp:
            marks[v], paths[1, np.uint64(steps)], downs = stamp + 2 * steps + 1, v, steps + (v != root)
        u, v, steps = np.uint32(parent[u]), np.uint32(parent[v]), steps + 1
    left, right = paths[0], paths[1]
    reduced, size = cost, abs(cost)
    for k in range(ups):
        reduced, size = reduced - rise[left[k]], size + abs(rise[left[k]])
    for k in range(downs):
        reduced, size = reduced + rise[right[k]], size + abs(rise[right[k]])
    if not reduced < -4 * ROUNDING * size:
        return steps, False
    # Read as unsigned, a flow that the cycle would increase is too large to block it.
    least, leaving, side = np.uint64(2**63 - 1), 0, 0
    for k in range(ups):
        if np.uint64(flow[left[k]]) < least:
            least, leaving = np.uint64(flow[left[k]]), k
    for k in range(downs):
        if np.uint64(~flow[right[k]]) < least:
            least, leaving, side = np.uint64(-flow[right[k]]), k, 1
    delta = np.int64(least)
    if delta:
        for k in range(ups):
            flow[left[k]] -= delta
        for k in range(downs):
            flow[right[k]] += delta
    above, carried, step = (np.int32(tail), -delta, -cost) if side else (np.int32(head), delta, cost)
    for k in range(leaving + 1):
        node = paths[side, k]
        parent[node], above = above, np.int32(node)
        flow[node], carried = carried, -flow[node]
        rise[node], step = step, -rise[node]
    return steps, True


@kernel
def improve(
    tree: Tree, tails: Array, heads: Array, costs: Array, cursor: int, budget: int, group: int, quota: int
) -> tuple[int, int, bool]:
    """Pivot until no listed arc improves the basis, or for about `budget` steps of work.

    Each `group` of consecutive arcs proposes its best, and a batch is `quota` proposals. Preferring the steepest
    proposals, or the shortest cycles, is slower.

    Return the pivots made, the place in the list to go on from, and whether the basis is optimal for the list.
    The potentials are then current.
    """
    nodes, count, potential = len(tree.parent), len(costs), tree.potential
    marks, paths, spare = np.zeros(nodes, np.int64), np.empty((2, nodes), np.uint32), np.empty(nodes, np.int32)
    proposed, stamp, pivots, idle = np.empty(quota, np.int64), 1, 0, 0
    while budget > 0:
        _refresh(tree, marks, stamp, paths[0], spare)
        if idle >= count:
            return pivots, cursor, True
        stamp, found, scanned = stamp + 1, 0, 0
        while found < quota and scanned < count:
            last, best, lowest = min(cursor + group, count), np.uint64(0), 0.0
            for at in range(cursor, last):
                arc = np.uint64(at)
                reduced = costs[arc] - potential[np.uint32(tails[arc])] + potential[np.uint32(heads[arc])]
                best, lowest = (arc, reduced) if reduced < lowest else (best, lowest)
            if lowest < -ROUNDING * (abs(potential[tails[best]]) + abs(potential[heads[best]])):
                proposed[found], found = best, found + 1
            scanned, cursor = scanned + last - cursor, last if last < count else 0
        before, budget = pivots, budget - nodes - scanned
        for pick in proposed[:found]:
            steps, entered = _pivot(tree, tails[pick], heads[pick], costs[pick], marks, stamp, paths)
            stamp, budget, pivots = stamp + 2 * steps + 2, budget - 4 * steps, pivots + entered
        idle = 0 if pivots > before else idle + scanned
        budget = max(budget, 1) if pivots == before else budget
    return pivots, cursor, False


@kernel
def by_tail(nodes: int, tails: Array, heads: Array, costs: Array) -> tuple[Array, Array, Array]:
    """The arcs sorted by their tails, each once."""
    starts, ranked, seen = np.zeros(nodes + 1, np.int64), np.empty(len(tails), np.int32), np.empty(nodes, np.int32)
    for tail in tails:
        starts[tail + 1] += 1
    for node in range(nodes):
        starts[node + 1] += starts[node]
    for arc in range(len(tails)):
        ranked[starts[tails[arc]]] = arc
        starts[tails[arc]] += 1
    new_tails, new_heads, new_costs, used = np.empty_like(tails), np.empty_like(heads), np.empty_like(costs), 0
    seen[:] = -1
    for at in ranked:
        new_tails[used], new_heads[used], new_costs[used] = tails[at], heads[at], costs[at]
        used += seen[heads[at]] != tails[at]
        seen[heads[at]] = tails[at]
    return new_tails[:used], new_heads[:used], new_costs[:used]


@kernel
def first_shares(owners: Array, order: Array, flows: Array, room: Array) -> Array:
    """How much of each flow its owner's first child takes, if the flows fill that child's `room` in the given order."""
    shares = np.empty_like(flows)
    for arc in order:
        shares[arc] = min(flows[arc], room[owners[arc]])
        room[owners[arc]] -= shares[arc]
    return shares


@kernel
def tree_paths(tree: Tree, supply: Array) -> tuple[Array, Array, Array]:
    """Pair sources with sinks along the tree, where they first meet: sources, sinks and amounts.

    Each node keeps a list of the supplies of one sign that its subtree has not matched.
    """
    root = len(supply)
    first, last, link, left = np.arange(root + 1), np.arange(root + 1), np.full(root, -1), supply.copy()
    sources, sinks, amounts, used = np.empty(root, np.int32), np.empty(root, np.int32), np.empty(root, np.int64), 0
    for node in range(root):
        first[node] = node if supply[node] else -1
    for node in tree.order[::-1]:
        above, mine = tree.parent[node], first[node]
        if above == root:
            continue
        while mine >= 0 and first[above] >= 0 and (left[mine] > 0) != (left[first[above]] > 0):
            source, sink = (mine, first[above]) if left[mine] > 0 else (first[above], mine)
            amount = min(left[source], -left[sink])
            sources[used], sinks[used], amounts[used], used = source, sink, amount, used + 1
            left[source] -= amount
            left[sink] += amount
            mine = mine if left[mine] else link[mine]
            first[above] = first[above] if left[first[above]] else link[first[above]]
        if mine >= 0:
            if first[above] < 0:
                last[above] = last[node]
            link[last[node]], first[above] = first[above], mine
    return sources[:used], sinks[:used], amounts[:used]


@kernel
def tree_arcs(tree: Tree) -> tuple[Array, Array, Array, Array]:
    root, used = len(tree.order), 0
    tails, heads, flows, costs = (
        np.empty(root, np.int32),
        np.empty(root, np.int32),
        np.empty(root, np.int64),
        np.empty(root),
    )
    for node in range(root):
        above, up = tree.parent[node], tree.flow[node] >= 0
        tails[used], heads[used] = (node, above) if up else (above, node)
        flows[used], costs[used] = abs(tree.flow[node]), tree.rise[node] if up else -tree.rise[node]
        used += above != root
    return tails[:used], heads[:used], flows[:used], costs[:used]
