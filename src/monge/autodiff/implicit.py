"""Gradients of what depends on an entropic plan, by differentiating the conditions that its potentials meet.

Potentials here are divided by eps. Each is a damped soft minimum of the other, whose derivative is a conditional mean.
So one linear system of the size of the masses takes the place of a record of the iterations.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from monge.autodiff.envelope import STEEPEST, Solved
from monge.autodiff.gradients import CostGradients
from monge.autodiff.linear import Map, solve_linear
from monge.core.arrays import Array
from monge.entropic.coupling import minima_under
from monge.entropic.problem import log_of
from monge.entropic.sparsifier import Sparsifier
from monge.geometry import Points
from monge.geometry.derivatives import Product, product_slopes, takes_moments
from monge.geometry.operators import ROUGH_ACCURACY
from monge.geometry.protocol import COLUMNS, ROWS, Entries, Geometry

# A cotangent of the plan, read at some pairs.
Pairwise = Callable[[Array, Array], Any] | Product


class Conditional:
    """The law of the other side's bins given each bin of one side, which may be a set of new points."""

    def __init__(self, solved: Solved, side: int, geometry: Geometry | None = None) -> None:
        coupling = solved.solution.coupling
        self.geometry, self.eps, self.side = geometry or coupling.geometry, coupling.eps, side
        self.h, self.potential = solved.logs(1 - side), solved.potentials[1 - side] / self.eps
        self.accuracy = solved.accuracy / 100
        crowded = self.geometry.crowded(self.eps)
        self.operator = self.geometry.gibbs(self.eps, self.accuracy, int(not crowded))[side]
        self.rough = self.geometry.gibbs(self.eps, ROUGH_ACCURACY)[side] if crowded else None
        self.minima = minima_under(self.operator, self.h, self.geometry.shape[side])

    def mean(self, values: Array, roughly: bool = False) -> Array:
        operator = self.rough if self.rough and roughly else self.operator
        return operator.mean(self.h, values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

    def spread(self, values: Array) -> Array:
        """The transpose of `mean`, for each unit of the other side's mass."""
        flat = values.reshape(len(values), -1)
        sizes = np.where(self.minima < np.inf, np.abs(flat).max(1), 0)
        if not sizes.any():
            return np.zeros((len(self.h), *values.shape[1:]))
        back, h = (
            self.geometry.gibbs(self.eps, self.accuracy)[1 - self.side],
            log_of(sizes) + np.where(sizes > 0, self.minima, 0),
        )
        totals = np.exp(np.minimum(self.potential - minima_under(back, h, len(self.h)), 10 * STEEPEST))
        return (totals[:, None] * back.mean(h, flat / (sizes[:, None] + 1e-300))).reshape(-1, *values.shape[1:])

    def weighted(self, coefficient: Pairwise) -> Iterator[Entries]:
        """The conditional shares times a coefficient of (own bin, other bin), as rows and columns."""
        for own, other, shares in self.operator.entries(self.h, np.full(len(self.minima), self.accuracy)):
            pairs = (own, other) if self.side == ROWS else (other, own)
            yield *pairs, shares * coefficient(own, other)


class Adjoint:
    """Collects the direct dependence of a result on the plan, then adds what passes through the potentials."""

    def __init__(self, solved: Solved) -> None:
        if solved.total_variation:
            raise NotImplementedError("under penalty='tv' only the value has a gradient")
        self.solved, self.eps = solved, solved.solution.coupling.eps
        self.given = Conditional(solved, ROWS), Conditional(solved, COLUMNS)
        # A relaxed plan can be too faint for a float, and its conditional means still move. So it counts in this unit.
        logs = solved.log_fill(ROWS), solved.log_fill(COLUMNS)
        level = min(0.0, logs[ROWS][solved.masses[ROWS] > 0].max())
        self.faintness, self.fills = math.exp(level), [np.exp(np.minimum(own - level, STEEPEST)) for own in logs]
        self.marginals = [masses * fill for masses, fill in zip(solved.masses, self.fills, strict=True)]
        # Gradients in the masses, with the potentials held; in the log of the unit; and in the costs.
        self.masses, self.unit = [np.zeros(len(masses)) for masses in solved.masses], 0.0
        self.costs: list[Iterator[Entries]] = []
        # The G of `add_sum`, and its multiple of the cost.
        self.cotangent: Pairwise = Product(*(np.empty((len(masses), 0)) for masses in solved.masses))
        self.direct = 0.0

    def add_sum(self, means: list[Array], cotangent: Pairwise, direct: float = 0.0) -> None:
        """For Σ P_ij G_ij, given G and its conditional means. `direct` is the multiple of the cost in G."""
        for side in ROWS, COLUMNS:
            self.masses[side] += self.faintness * self.fills[side] * means[side]
        self.unit -= self.faintness * self.marginals[ROWS] @ means[ROWS]
        self.cotangent, self.direct = cotangent, direct

    def add_means(self, given: Conditional, values: Array, cotangent: Array) -> tuple[Array, Iterator[Entries]]:
        """For conditional means of `values`. Return the gradients in those and in the costs of `given`."""
        values, other = values - values[given.h.argmax()], 1 - given.side
        centres = np.vecdot(cotangent, given.mean(values))
        spread = given.spread(np.column_stack([cotangent, centres]))
        self.masses[other] += np.vecdot(spread[:, :-1], values) - spread[:, -1]

        def coefficient(own: Array, partners: Array) -> Array:
            return (centres[own] - Product(cotangent, values)(own, partners)) / self.eps

        return self.solved.masses[other][:, None] * spread[:, :-1], given.weighted(coefficient)

    def _spare(self, side: int) -> Array:
        potential = self.solved.potentials[side]
        return (potential >= potential.max() - 1e-12 * self.eps) & self.solved.partial

    def _respond(self, side: int, change: Array) -> Array:
        """The change of a potential with its soft minimum. Bins with mass to spare move together."""
        spare, weights = self._spare(side), self.marginals[side] + 1e-300
        if spare.any():
            change = np.where(spare, np.average(change[spare], weights=weights[spare]), change)
        return change / (1 + self.eps / self.solved.rho[side])

    def _preconditioner(self, damping: float, centred: Map) -> Map:
        """The bins with mass to spare are as good as held still."""
        rows, masses, sparsifier = (
            self.given[ROWS],
            self.marginals[ROWS] + 1e-30 * self.marginals[ROWS].max(),
            Sparsifier(),
        )
        i, j, shares = sparsifier.sample(rows.operator, rows.h, self.marginals[ROWS] > 0)
        slack = [self.eps / rho + self._spare(side) for side, rho in enumerate(self.solved.rho)]
        ground = np.append(masses * (damping + slack[ROWS]), self.marginals[COLUMNS] * slack[COLUMNS])
        inverse = sparsifier.inverse(i, len(masses) + j, shares * masses[i], ground)
        return lambda residual: centred(inverse(masses * centred(residual))) + residual - centred(residual)

    def _add_costs(self, into: CostGradients, multipliers: tuple[Array, Array]) -> None:
        """The gradient in a cost is the plan's entry, times its two multipliers less the cotangent, over eps."""
        geometry, cotangent = self.given[ROWS].geometry, self.cotangent
        first, second = multipliers[ROWS] + self.faintness * self.direct * self.eps, multipliers[COLUMNS]
        if (
            isinstance(geometry, Points)
            and isinstance(cotangent, Product)
            and takes_moments(geometry, self.eps, cotangent.left.shape[1] + 2)
        ):
            left = np.column_stack([first, np.ones(len(first)), -self.faintness * cotangent.left]) / self.eps
            weights = Product(left, np.column_stack([np.ones(len(second)), second, cotangent.right]))
            for side in filter(into.wants, (ROWS, COLUMNS)):
                slopes = product_slopes(geometry, side, self.eps, self.given[side].h, weights)
                into.add(side, self.marginals[side][:, None] * slopes)
        else:

            def multiple(i: Array, j: Array) -> Array:
                return self.marginals[ROWS][i] * (first[i] + second[j] - self.faintness * cotangent(i, j)) / self.eps

            self.costs.append(self.given[ROWS].weighted(multiple))
        into.add_pairs(geometry, itertools.chain(*self.costs))

    def finish(self, into: CostGradients) -> list[Array]:
        """Add the gradients in the costs, and return those in the masses."""
        (rows, columns), solved = self.given, self.solved
        used = [marginal > 1e-250 for marginal in self.marginals]
        pushes = [
            np.divide(self.masses[k], self.fills[k], out=np.zeros(len(used[k])), where=used[k]) for k in (ROWS, COLUMNS)
        ]
        tol = 10 * solved.accuracy

        def apply(first: Array, roughly: bool = False) -> Array:
            back = rows.mean(self._respond(COLUMNS, columns.mean(first, roughly)), roughly)
            return (2 + tol / 1e3) * first - self._respond(ROWS, back) - centred(first)

        def centred(values: Array) -> Array:  # balanced potentials are free up to a constant
            return values - np.average(values, weights=self.marginals[ROWS]) * (min(solved.rho) == math.inf)

        target = self._respond(ROWS, pushes[ROWS] - rows.mean(self._respond(COLUMNS, pushes[COLUMNS])))
        first = solve_linear(
            apply,
            partial(self._preconditioner, tol / 1e3, centred),
            centred(target),
            self.marginals[ROWS],
            max(tol / 10, 1e-13),
            nearly=partial(apply, roughly=True) if rows.rough else None,
        )
        first = self._respond(ROWS, np.where(used[ROWS], first, 0)) * (1 + self.eps / solved.rho[ROWS])
        multipliers = first, self._respond(COLUMNS, pushes[COLUMNS] - columns.mean(first))
        for side in ROWS, COLUMNS:
            own = multipliers[side]
            self.masses[1 - side] -= self.fills[1 - side] * self.given[1 - side].mean(own)
            self.masses[side] -= self.fills[side] * (own[self._spare(side)][0] if solved.partial else 0)
            self.unit += self.marginals[side] @ own
        self._add_costs(into, multipliers)
        limit = math.exp(STEEPEST)
        return [
            np.clip(found + self.unit / (2 * masses.sum()), -limit, limit)
            for found, masses in zip(self.masses, solved.masses, strict=True)
        ]
