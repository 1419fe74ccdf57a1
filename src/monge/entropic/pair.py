"""Transport between two measures, and from a measure to itself."""

import math
from typing import Self

import numpy as np

from monge.core import devices
from monge.core.arrays import Array
from monge.entropic.problem import Problem, Sweep
from monge.entropic.rules import Capped, Enforced
from monge.geometry.bundle import Costs
from monge.geometry.protocol import COLUMNS, ROWS, Coarsening, Operator
from monge.kernels import marginals


class Pair(Problem):
    """One plan for each row of the masses a and b, which are scaled so that |a| |b| = 1.

    After a sweep the plan is a_i b_j exp(f_i + g_j - C_ij / eps), and the dual variables are f + shift and g - shift.
    """

    f: Array
    g: Array

    def __init__(self, geometry: Costs, rows: Enforced, columns: Enforced) -> None:
        self.geometry, self.rows, self.columns = geometry, rows, columns
        self.batch, self.size = rows.masses.shape
        self.shift, self._ones = np.zeros((self.batch, 1)), np.full(self.batch, 1.0)
        self.may_forbid, self.relaxed = geometry.may_forbid, min(rows.rho, columns.rho) < np.inf
        self.clipped = min(rows.price, columns.price) < np.inf

    def move(self, device: devices.Device | None) -> None:
        super().move(device)
        for rule in self.rows, self.columns:
            devices.move_fields(rule, device)

    def tune(self, eps: float, accuracy: float) -> None:
        self.eps, self.accuracy, self.gibbs = eps, accuracy, self.geometry.gibbs(eps, accuracy, self.batch)
        self.rows.tune(eps)
        self.columns.tune(eps)

    def _minima(self, operator: Operator, potential: Array, source: Enforced, target: Enforced) -> Array:
        minima = self.xp.empty_like(target.masses)
        operator.softmin(potential, source.log_mass, minima)
        # Where nothing reaches a bin, it is empty.
        return self.xp.where(minima == np.inf, 0.0, minima) if self.may_forbid else minima

    def _balance(self, state: Array, minima: Array) -> Array:
        """The shift between the potentials at which both sides ask for the same total.

        Sweeps alone close only eps / rho of that gap at a time. The shift stays out of the state, as it can be huge.
        """
        slack = self.columns.softness * self.columns.damping
        asked = marginals.log_totals(self.rows.log_mass, state, -self.rows.softness)
        given = marginals.log_totals(self.columns.log_mass, minima, -slack)
        return ((asked - given) / (self.rows.softness + slack))[:, None]

    def _slide(self) -> Array:
        """How far f can rise and g fall, or the reverse, before a bin meets its bound. That leaves the plan as it is.

        The dual gains the difference of the totals for each unit, a slope that sweeps would take long to climb.
        """
        xp, way = self.xp, self.xp.sign(self.rows.masses.sum(1) - self.columns.masses.sum(1))[:, None]
        rooms = (
            xp.min(xp.where(rule.masses > 0, rule.bound - sign * way * potential, math.inf), axis=1, keepdims=True)
            for rule, potential, sign in ((self.rows, self.f, 1), (self.columns, self.g, -1))
        )
        return way * xp.minimum(*rooms)

    def _compare(self, state: Array, minima: Array) -> tuple[Array, Array]:
        return marginals.compare(state, self.f, self.rows.log_marginal(self.f, minima), 1 / self.rows.damping)

    def sweep(self, state: Array) -> Sweep:
        rows, columns = self.rows, self.columns
        state = rows.potential(state) if self.clipped else state  # an extrapolation can pass the bounds
        minima = self._minima(self.gibbs.columns, state, rows, columns)
        self.g = columns.potential(minima)
        if self.relaxed:
            self.shift = self._balance(state, minima)
            self.g = self.g + self.shift * (columns.softness * columns.damping)
        self.column_minima, self.row_minima = minima, self._minima(self.gibbs.rows, self.g, columns, rows)
        self.f = rows.potential(self.row_minima)
        if self.relaxed:
            self.f = self.f - self.shift * (rows.softness * rows.damping)
        return Sweep(self.f + self._slide() if self.clipped else self.f, *self._compare(state, self.row_minima))

    def marginal(self) -> Array:
        return self.xp.exp(self.rows.log_marginal(self.f, self.row_minima))

    def moved(self) -> Array:
        """The total of each plan."""
        if isinstance(self.rows, Capped):
            return self.rows.moved
        if not (self.relaxed or self.clipped):
            return self._ones
        return np.exp(marginals.log_totals(self.rows.log_mass, self.f - self.row_minima, 1.0))

    def objective(self) -> Array:
        """The dual objective divided by eps. Its error is of second order in that of the marginals."""
        f, g = (self.f + self.shift, self.g - self.shift) if self.relaxed else (self.f, self.g)
        return self.rows.dual(f) + self.columns.dual(g) + (1 - self.moved())

    def member(self, k: int) -> Self:
        one = slice(k, k + 1)
        rows, columns = (rule.with_masses(rule.masses[one], one) for rule in (self.rows, self.columns))
        member = type(self)(self.geometry.of_input(k), rows, columns)
        member.eps = self.eps
        return member

    def coarsened(self, coarsening: Coarsening) -> Self:
        rows = self.rows.with_masses(coarsening.restrict(self.rows.masses, ROWS))
        columns = self.columns.with_masses(coarsening.restrict(self.columns.masses, COLUMNS))
        return type(self)(coarsening.geometry, rows, columns)

    def refined(self, state: Array, coarsening: Coarsening) -> Array:
        return coarsening.prolong(state, self.eps, self.g + self.columns.log_mass)


class Symmetric(Pair):
    """A measure against itself on a symmetric cost. Averaging the two potentials converges in a few sweeps."""

    anneals = False

    def sweep(self, state: Array) -> Sweep:
        self.g, self.row_minima = state, self._minima(self.gibbs.rows, state, self.rows, self.rows)
        self.f, damping = self.rows.potential(self.row_minima), self.rows.damping
        return Sweep((damping * state + self.f) / (1 + damping), *self._compare(state, self.row_minima))
