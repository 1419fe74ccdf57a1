"""W1 on a graph, as a minimum-cost flow along its edges."""

import numpy as np

from monge.core.arrays import Array
from monge.exact.simplex import Simplex
from monge.geometry.protocol import Entries
from monge.kernels.cpu import contraction, simplex

COARSEST = 200


def _solve(supply: Array, edges: Entries) -> Simplex:
    """Any spanning tree is a feasible basis. A good one comes from the graph with pairs of neighbours contracted."""
    start, pivots = edges, 0
    if len(supply) > COARSEST:
        parents, count, inner = contraction.pair_up(len(supply), *edges)
        if count < 0.8 * len(supply):
            coarse_edges, originals = contraction.contract(count, parents, inner, *edges)
            coarse_supply = np.zeros(count, np.int64)
            np.add.at(coarse_supply, parents, supply)
            coarse = _solve(coarse_supply, coarse_edges)
            parent, (left, right, _) = coarse.tree.parent, coarse_edges
            chosen = np.concatenate([inner, originals[(parent[left] == right) | (parent[right] == left)]])
            start, pivots = (edges[0][chosen], edges[1][chosen], edges[2][chosen]), coarse.pivots
    network = Simplex(supply, start, np.zeros(len(supply)), 0.0, undirected=True)
    network.pivots = pivots
    both_ways = np.concatenate(edges[:2]), np.concatenate(edges[1::-1]), np.tile(edges[2], 2)
    network.optimise(simplex.by_tail(len(supply), *both_ways))
    return network


def min_cost_flow(a: Array, b: Array, edges: Entries) -> tuple[Simplex, Entries]:
    """The solved network and a plan that follows it, for integer masses. Unreachable mass is left `stranded`."""
    network = _solve(a - b, edges)
    sources, sinks, amounts = simplex.tree_paths(network.tree, a - b)
    staying = np.flatnonzero(np.minimum(a, b)).astype(np.int32)
    plan = (
        np.concatenate([sources, staying]),
        np.concatenate([sinks, staying]),
        np.append(amounts, np.minimum(a, b)[staying]),
    )
    return network, plan
