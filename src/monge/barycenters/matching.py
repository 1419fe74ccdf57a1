"""Starts for a free barycenter: each input in turn is matched to the mean of the others, under the squared distance.

That is exact descent on the multi-marginal cost. Matching to the mean of all, as the classical iteration does, pulls
each atom towards the partner that it already has, and stops in a worse minimum.
"""

from typing import Any

import numpy as np

from monge.core.arrays import Array
from monge.core.iteration import Control
from monge.exact.solver import solve_exact
from monge.geometry import Points
from monge.geometry.coupling import Solution
from monge.kernels.cpu.ordering import kd_order

# Lighter atoms come from rounding.
SLIVER = 1e-14


def equal_parts(points: Array, masses: Array, size: int) -> Array:
    """The centres of `size` compact parts of equal mass."""
    order = kd_order(points, 1)
    shares = np.append(0, np.cumsum(masses[order]))
    moments = np.vstack([np.zeros(points.shape[1]), np.cumsum(masses[order, None] * points[order], 0)])
    cuts = np.linspace(0, shares[-1], size + 1)
    return np.column_stack([np.diff(np.interp(cuts, shares, axis)) for axis in moments.T]) * size / shares[-1]


class Matching:
    """Atoms that each have a partner in every input matched so far. The inputs are centred, so their mean is too."""

    def __init__(self, points: list[Array], masses: list[Array], weights: Array, x: Array, a: Array) -> None:
        self.points, self.masses, self.weights, self.x, self.a = points, masses, weights, x, a
        self.matched = np.zeros(len(weights), bool)
        self.partners: Any = [None] * len(weights)

    def _partner(self, s: int) -> Array:
        return self.partners[s]

    def _others(self, s: int) -> tuple[Array, float]:
        """The mean of the other inputs' partners, and its share in the mean with this input's."""
        rest = self.weights[self.matched & (np.arange(len(self.weights)) != s)].sum()
        own = self.weights[s] / rest if self.matched[s] and rest else 0.0
        return self.x + own * (self.x - self._partner(s)) if own else self.x, rest / (rest + self.weights[s])

    def _solve(self, s: int, x: Array) -> Solution:
        # The atoms move too far between matches for the old basis to beat a coarse-to-fine start.
        return solve_exact(Points(x, self.points[s]), self.a, self.masses[s])

    def rematch(self, s: int) -> None:
        others, share = self._others(s)
        self.partners[s] = self._solve(s, others).coupling.mean(self.points[s], 0)
        self.x, self.matched[s] = share * others + (1 - share) * self.partners[s], True

    def sweep(self, order: Array) -> float:
        """Rematch the inputs, and return the cost. Each partner is taken to stand for the points that it averages."""
        for s in order:
            self.rematch(s)
        inputs = zip(self.weights, self.masses, self.points, strict=True)
        return float(sum(w * b @ np.vecdot(y, y) for w, b, y in inputs) - self.a @ np.vecdot(self.x, self.x))


class Splitting(Matching):
    """An atom that is sent to several points splits, and atoms with the same partners merge. So masses are free."""

    def __init__(self, points: list[Array], masses: list[Array], weights: Array, first: int) -> None:
        super().__init__(points, masses, weights, points[first], masses[first])
        self.matched[first], self.partners = True, np.zeros((len(self.a), len(weights)), np.int32)
        self.partners[:, first] = np.arange(len(self.a))
        # Sums of these tell tuples apart.
        self.codes = np.random.default_rng(0).integers(2**63, size=len(weights), dtype=np.uint64) * 2 + 1

    def _partner(self, s: int) -> Array:
        return self.points[s][self.partners[:, s]]

    def rematch(self, s: int) -> None:
        others, share = self._others(s)
        self.partners[:, s] = 0
        _, firsts, which = np.unique(self.partners.view(np.uint32) @ self.codes, return_index=True, return_inverse=True)
        self.a = np.bincount(which, self.a)
        rows, columns, masses = self._solve(s, others[firsts]).coupling.plan  # type: ignore[attr-defined]
        rows, columns, self.a = firsts[rows[masses > SLIVER]], columns[masses > SLIVER], masses[masses > SLIVER]
        self.partners = self.partners[rows]
        self.partners[:, s], self.matched[s] = columns, True
        self.x = share * others[rows] + (1 - share) * self._partner(s)


def settle(matching: Matching, order: Array, tol: float, control: Control) -> None:
    """Match every input, and again until a sweep gains less than `tol`."""
    value, gain = matching.sweep(order[~matching.matched[order]]), np.inf
    while gain > tol * value > 0 and len(order) > 1 and control.n_iter < control.max_iter - 1:
        before, value = value, matching.sweep(order)
        gain, control.n_iter = before - value, control.n_iter + 1
        control.tell(gain / max(value, 1e-300), 0.0, 1 - 1 / (1 + control.n_iter / 4))
