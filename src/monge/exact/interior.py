"""Mehrotra's interior-point method for the barycenter's linear program, on arcs and bins that grow as it runs.

The ties between the plans make this no network flow, so the simplex does not apply.
"""

from typing import Any

import numpy as np

from monge.core.arrays import Array
from monge.exact.normal import NormalEquations

# The share of the way to the boundary that a step takes.
STEP = 0.995


def _longest(values: Array, change: Array) -> float:
    return 1 / max(1e-9, float(-(change / values).min()))


class Interior:
    """Plans x and masses a, with x 1 = a, xᵀ 1 = b and total 1; potentials with f + g + z = c and Σ f - level = y.

    An arc joins one of the n barycenter bins in use to one of the inputs' bins, which are numbered end to end.
    """

    def __init__(self, b: Array, starts: Array, g: Array, level: float) -> None:
        self.b, self.starts, self.g, self.level = b, starts, g, level
        self.owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        self.f, self.a, self.y = np.empty((len(starts) - 1, 0)), np.empty(0), np.empty(0)
        self.tails, self.heads = np.empty(0, int), np.empty(0, int)
        self.costs, self.x, self.z = np.empty((3, 0))

    def add_bins(self, f: Array, a: Array, y: Array) -> None:
        self.f, self.a, self.y = np.hstack([self.f, f]), np.append(self.a, a), np.append(self.y, y)

    def add_arcs(self, *arcs: Array) -> None:
        """Tails, heads, costs, x and z of arcs that are not there yet."""
        fields = zip((self.tails, self.heads, self.costs, self.x, self.z), arcs, strict=True)
        self.tails, self.heads, self.costs, self.x, self.z = (np.concatenate(pair) for pair in fields)

    def reduced_costs(self, tails: Array, heads: Array, costs: Array) -> Array:
        return costs - self.f[self.owners[heads], tails] - self.g[heads]

    @property
    def slackness(self) -> float:
        """The sum of the products that the method drives to zero."""
        return float((self.x * self.z).sum() + (self.a * self.y).sum())

    def _constraints(self, nodes: Array) -> Any:
        from scipy.sparse import csc_array

        (inputs, n), first, arcs = self.f.shape, 1 + len(self.b), len(nodes)
        ties = np.column_stack([np.zeros(n, int), first + np.arange(inputs * n).reshape(inputs, n).T])
        places = np.append(np.column_stack([1 + self.heads, first + nodes]), ties)
        values = np.append(np.ones(2 * arcs), np.where(ties > 0, -1.0, 1.0))
        ends = np.append(2 * np.arange(arcs), 2 * arcs + (inputs + 1) * np.arange(n + 1))
        return csc_array((values, places, ends), (first + inputs * n, arcs + n))

    def step(self) -> float:
        """One predictor and corrector. Return the L1 violation of the constraints that is left."""
        from scipy.sparse import csr_array

        arcs, nodes = len(self.x), self.owners[self.heads] * len(self.a) + self.tails
        matrix, x, z = self._constraints(nodes), np.append(self.x, self.a), np.append(self.z, self.y)
        transposed, duals = matrix.T, np.concatenate([[self.level], self.g, self.f.ravel()])
        wanted = np.concatenate([[1], self.b, np.zeros(self.f.size)])
        primal = wanted - matrix @ x
        dual = np.append(self.costs, np.zeros(len(self.a))) - transposed @ duals - z
        d = x / z
        weights = csr_array((d[:arcs], (nodes, self.heads)), (self.f.size, len(self.b)))
        normal = NormalEquations(weights, d[arcs:], self.starts)

        def direction(products: Array | float, refinements: int) -> tuple[Array, Array, Array]:
            dx, dz, change = products / z - x - d * dual, dual, np.zeros(len(duals))
            for _ in range(1 + refinements):
                left = primal - matrix @ dx
                if np.abs(left).sum() < 1e-3 * np.abs(primal).sum():
                    break
                more = normal.solve(left)
                moved = transposed @ more
                dx, dz, change = dx + d * moved, dz - moved, change + more
            return dx, dz, change

        dx, dz, _ = direction(0.0, 0)
        now = (x * z).mean()
        soon = ((x + min(1, _longest(x, dx)) * dx) * (z + min(1, _longest(z, dz)) * dz)).mean()
        dx, dz, change = direction(now * (soon / now) ** 2 - dx * dz, 2)
        forward, back = min(1, STEP * _longest(x, dx)), min(1, STEP * _longest(z, dz))
        x, z, duals = x + forward * dx, z + back * dz, duals + back * change
        self.x, self.a, self.z, self.y = x[:arcs], x[arcs:], z[:arcs], z[arcs:]
        self.level, self.g = duals[0], duals[1 : 1 + len(self.b)]
        self.f = duals[1 + len(self.b) :].reshape(self.f.shape)
        return float(np.abs(wanted - matrix @ x).sum()) / len(self.f)
