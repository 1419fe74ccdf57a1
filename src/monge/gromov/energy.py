"""The distortion of a plan between two spaces, plus any cost of features, and its gradient as a geometry.

A plan's summary is affine in it, and is all that the gradient needs.
"""

from functools import reduce
from typing import Any

import numpy as np

from monge.core.arrays import Array, Style
from monge.geometry import Geometry, Points
from monge.geometry.coupling import Solution
from monge.geometry.matrix import DenseMatrix
from monge.geometry.protocol import COLUMNS, ROWS
from monge.gromov.plans import SparsePlan, plan_times
from monge.gromov.spaces import CloudSpace, Space

# An energy under this share of its scale is zero.
ZERO = 1e-12


class Energy:
    """alpha times the distortion, plus 1 - alpha times the features' cost. Its summary is the gradient itself."""

    def __init__(self, x: Space, y: Space, features: Geometry | None, alpha: float) -> None:
        self.x, self.y, self.features, self.alpha = x, y, features, alpha
        self.scale = alpha * float(x.masses @ x.squares + y.masses @ y.squares)
        self.constant, self.floor = self.scale, ZERO * self.scale + 1e-300
        self._linear: Any = 0.0 if features is None or isinstance(self, CloudEnergy) else (1 - alpha) * features.dense()
        self._latest: tuple[Any, Array] | None = None

    def take(self, bins: tuple[Array, Array], masses: tuple[Array, Array]) -> "Energy":
        x, y = (space.take(*part) for space, *part in zip((self.x, self.y), bins, masses, strict=True))
        return type(self)(x, y, self.features and self.features.take(*bins), self.alpha)

    def _crossed(self, plan: Any) -> Array:
        """The gradient less its constant part, from the rows of the plan that have entries."""
        weight, terms = self._terms()
        if isinstance(plan, np.ndarray):
            return reduce(np.add, (first.T @ (weight * plan @ second) for first, second in terms))
        rows, places = np.unique(plan.rows, return_inverse=True)
        part = SparsePlan(places, plan.columns, weight * plan.masses, (len(rows), plan.shape[1]))
        return reduce(np.add, (first[rows].T @ plan_times(part, second) for first, second in terms))

    def _terms(self) -> tuple[float, list[tuple[Array, Array]]]:
        """A weight, and the pairs A and B for which the gradient has that multiple of Aᵀ P B."""
        first, second = self.x.costs, self.y.costs
        if self.x.symmetric and self.y.symmetric:
            return -4 * self.alpha, [(first, second)]
        return -2 * self.alpha, [(first, second), (first.T, second.T)]

    def as_tables(self) -> tuple[Array, Array, Array]:
        """`linear`, `firsts` and `seconds`, as the compiled descent takes them."""
        weight, terms = self._terms()
        firsts, seconds = (np.array(side) for side in zip(*terms, strict=True))
        return self._linear + np.zeros((len(self.x.masses), len(self.y.masses))), weight * firsts, seconds

    def evaluate(self, plan: Any) -> tuple[Array, float]:
        """The summary and the energy. Late in a descent, few rows change from one sparse plan to the next."""
        if not isinstance(plan, SparsePlan):
            summary = self._crossed(plan := plan.dense()) + self._linear
            return summary, self.constant + float(np.vdot(plan, summary + self._linear)) / 2
        before, earlier = self._latest or (None, self._linear)
        summary = self._crossed(plan if before is None else plan.combined(1, before, -1))
        summary += earlier
        self._latest, linear = (plan, summary), 0.0 if self.features is None else self._linear[plan[:2]]
        return summary, self.constant + float(plan.masses @ (summary[plan[:2]] + linear)) / 2

    def of_product(self) -> Array:
        """The summary of the plan that pairs the bins at random."""
        means = ((self.x.times(self.x.masses, turn), self.y.times(self.y.masses, turn)) for turn in (False, True))
        return self._linear - 2 * self.alpha * sum(first[:, None] * second for first, second in means)

    def tables(self, summaries: Array) -> Array:
        """The gradients at several summaries, as matrices, up to terms in one bin."""
        return summaries

    def gradient(self, summary: Array) -> tuple[Geometry, Array]:
        """The gradient up to terms in one bin, and the rows' terms that differ from one summary to another."""
        return DenseMatrix(summary, Style()), np.zeros(len(summary))

    def distance(self, first: Array, second: Array) -> float:
        """The root mean square of what changes in the gradient."""
        change, a, b = first - second, self.x.masses, self.y.masses
        change -= (change @ b)[:, None]
        change -= a @ change
        return float(np.sqrt(np.einsum("ij,ij,i,j", change, change, a, b)))

    def with_entropy(
        self, summary: Array, found: Array, energy: float, solution: Solution, tol: float
    ) -> tuple[float, float, float]:
        """The value of the plan solved for a summary, what a descent adds to it, and the doubt in that sum."""
        value = energy + solution.value - solution.coupling.cost
        return value, 0.0, tol * (abs(value) + solution.coupling.eps) + 1e-13 * self.scale

    def true_gradient(self, plan: Any, side: int, other: int) -> Array:
        """The whole gradient between one side's bins and one bin of the other."""
        own, partner = (self.x, self.y) if side == ROWS else (self.y, self.x)
        unit, found = (
            (np.arange(len(partner.masses)) == other).astype(float),
            2 * (own.squares + partner.squares[other]),
        )
        for turn in False, True:
            found -= 2 * own.times(plan_times(plan, partner.times(unit, not turn)[:, None], side)[:, 0], turn)
        pairs = (np.arange(len(found)), np.full(len(found), other))[:: 1 - 2 * side]
        return self.alpha * found + (
            0 if self.features is None else (1 - self.alpha) * self.features.pair_costs(*pairs)
        )


class CloudEnergy(Energy):
    """For centred clouds the energy is a constant less 8 |xᵀ P y|² and 4 sᵀ P t, with s and t the squared norms.

    So its gradient is an inner product of short vectors, which is a squared distance up to terms in one bin.
    """

    x: CloudSpace
    y: CloudSpace

    def __init__(self, x: CloudSpace, y: CloudSpace, features: Any, alpha: float) -> None:
        super().__init__(x, y, features, alpha)
        a, b = x.masses, y.masses
        # Only the product of the two sides' norms counts, so both get the same size, which is zero if either's is.
        norms = x.norms - a @ x.norms, y.norms - b @ y.norms
        spreads = np.sqrt([a @ norms[ROWS] ** 2, b @ norms[COLUMNS] ** 2])
        spreads = np.maximum(spreads, [1e-6 * np.abs(own).max() for own in norms])  # or an empty bin could fly off
        size = np.sqrt(2 * alpha * spreads.prod())
        self.fixed = [size / (spread or 1) * own[:, None] for own, spread in zip(norms, spreads, strict=True)]
        self.constant -= 8 * alpha * (a @ x.norms) * (b @ y.norms)
        if features is not None:
            u, v = (np.sqrt((1 - alpha) * features._factor) * features.embedded(side) for side in (ROWS, COLUMNS))
            self.constant += np.square(a @ u - b @ v).sum()
            u, v = u - a @ u, v - b @ v
            self.constant += a @ np.square(u).sum(1) + b @ np.square(v).sum(1)
            self.fixed = [np.column_stack(pair) for pair in zip(self.fixed, (u, v), strict=True)]

    def evaluate(self, plan: Any) -> tuple[Array, float]:
        d, moved = self.y.x.shape[1], plan_times(plan, np.column_stack([self.y.x, self.fixed[COLUMNS]]))
        summary = np.einsum("ik,il->kl", self.x.x, moved[:, :d])
        linear = np.einsum("ik,ik", self.fixed[ROWS], moved[:, d:])
        return summary, self.constant - 8 * self.alpha * float(np.square(summary).sum()) - 2 * float(linear)

    def of_product(self) -> Array:
        return np.zeros((self.x.x.shape[1], self.y.x.shape[1]))

    def tables(self, summaries: Array) -> Array:
        return self.x.x @ (-16 * self.alpha * summaries) @ self.y.x.T - 2 * self.fixed[ROWS] @ self.fixed[COLUMNS].T

    def as_tables(self) -> tuple[Array, Array, Array]:
        x, y = self.x.x, self.y.x
        return self.tables(self.of_product()), (-16 * self.alpha * x @ x.T)[None], (y @ y.T)[None]

    def gradient(self, summary: Array) -> tuple[Geometry, Array]:
        left, sizes, right = np.linalg.svd(8 * self.alpha * summary, full_matrices=False)
        u = np.column_stack([self.x.x @ (left * np.sqrt(sizes)), self.fixed[ROWS]])
        v = np.column_stack([self.y.x @ (right.T * np.sqrt(sizes)), self.fixed[COLUMNS]])
        return Points(u, v), np.square(u).sum(1)

    def distance(self, first: Array, second: Array) -> float:
        moved = self.x.x @ (16 * self.alpha * (first - second))
        return float(np.sqrt(abs(np.vdot(moved.T * self.x.masses @ moved, self.y.x.T * self.y.masses @ self.y.x))))

    def with_entropy(
        self, summary: Array, found: Array, energy: float, solution: Solution, tol: float
    ) -> tuple[float, float, float]:
        """The sum is smooth in the summary, with a gradient along the residual, and errs only to second order."""
        lifted: Any = solution.coupling.geometry
        norms = self.x.masses @ np.square(lifted.x).sum(1) + self.y.masses @ np.square(lifted.y).sum(1)
        height, above = (
            self.constant + solution.value - norms + 8 * self.alpha * np.square(summary).sum(),
            8 * self.alpha * np.square(found - summary).sum(),
        )
        return height - above, above, (10 * tol**2 + 1e-13) * self.scale + tol / 5 * solution.coupling.eps


def energy_of(x: Space, y: Space, features: Geometry | None, alpha: float) -> Energy:
    quadratic = features is None or (isinstance(features, Points) and features.quadratic)
    if isinstance(x, CloudSpace) and isinstance(y, CloudSpace) and quadratic:
        return CloudEnergy(x, y, features, alpha)
    return Energy(x, y, features, alpha)
