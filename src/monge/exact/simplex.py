"""The one network simplex. It keeps its basis while the list of arcs changes, and returns to Python often."""

import numpy as np

from monge.core.arrays import Array
from monge.geometry.protocol import Entries
from monge.kernels.cpu import simplex

# Steps of work between pauses: about a twentieth of a second.
SLICE = 20_000_000
# The most proposals in a batch of pivots, for each node.
QUOTA = 0.04
# The most proposals in a pass over the arcs, for each node. Near the optimum, many would mend the same flaw.
FROM_FEASIBLE, FROM_ROOT = 0.15, 0.6


class Simplex:
    """A minimum-cost flow with integer supplies, started from the given arcs and guessed potentials.

    Supply that the arcs cannot carry goes through an artificial root, at a toll that the caller raises until none does.
    """

    def __init__(self, supply: Array, start: Entries, guess: Array, toll: float, undirected: bool = False) -> None:
        self.tree, self.toll, self.pivots = simplex.plant(supply, *start, guess, toll, undirected), toll, 0
        self.root = len(supply)

    @property
    def potential(self) -> Array:
        """Arc (u, v) has reduced cost c - potential[u] + potential[v]."""
        return self.tree.potential[:-1]

    def optimise(self, arcs: Entries) -> int:
        """Make the basis optimal for these arcs and its own, and return the number of pivots."""
        before, cursor, optimal = self.pivots, 0, False
        group, quota = (
            int(len(arcs[2]) / ((FROM_ROOT if self.toll else FROM_FEASIBLE) * self.root)) + 1,
            int(QUOTA * self.root) + 32,
        )
        while not optimal:
            pivots, cursor, optimal = simplex.improve(self.tree, *arcs, cursor, SLICE, group, quota)
            self.pivots += pivots
        return self.pivots - before

    def stranded(self) -> int:
        """The supply that still goes through the root."""
        return int(np.abs(self.tree.flow[self.tree.parent == self.root]).sum()) // 2

    def raise_toll(self, toll: float) -> None:
        nodes = np.flatnonzero(self.tree.parent[:-1] == self.root)
        self.tree.rise[nodes] += np.where(self.tree.flow[nodes] >= 0, toll - self.toll, self.toll - toll)
        self.toll = toll

    def basis(self) -> tuple[Array, Array, Array, Array]:
        """The tails, heads, flows and costs of the real arcs in the tree."""
        return simplex.tree_arcs(self.tree)
