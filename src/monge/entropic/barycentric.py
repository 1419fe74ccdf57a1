"""Plans from several measures that must agree on their other marginal, the barycenter."""

import math

import numpy as np

from monge.core.arrays import Array
from monge.core.devices import solve_small
from monge.core.team import ALONE, Team
from monge.entropic.conjugate import conjugate_gradients
from monge.entropic.feasibility import reachable
from monge.entropic.problem import Problem, Sweep, log_of
from monge.entropic.rules import rule_for
from monge.geometry.bundle import Costs
from monge.geometry.protocol import COLUMNS, ROWS, Coarsening
from monge.kernels import marginals

# The multiple of the high frequencies that `precondition` adds, and the passes that pick them out.
BOLD, MILD = (4.0, 2), (1.5, 1)
FEW_INPUTS = 200


class Barycentric(Problem):
    """Plan s is d_i b_sj exp(w_si + g_sj - C_ij / eps), with the barycenter on the rows.

    The state is the potentials w. Without debiasing d = 1. With it, log d is one more row of the state, and
    d_i d_j exp(-C_ij / eps) is the plan from the barycenter to itself (Janati, Cuturi and Gramfort, 2020).
    """

    batch = 1

    def __init__(
        self,
        geometry: Costs,
        measures: Array,
        weights: Array,
        debias: bool,
        rho: tuple[float, float],
        team: Team = ALONE,
    ) -> None:
        self.geometry, self.weights, self.debias, self.rho = geometry, weights, debias, rho
        self.creeps, self.team = debias, team
        self.inputs, self.n = len(weights), geometry.shape[0]
        self.size = (self.inputs + debias) * self.n
        self.log_mass, self.totals = log_of(measures), measures.sum(1, keepdims=True)
        self.g, self.log_barycenter = np.empty(measures.shape), np.empty(self.n)
        self._zeros = np.zeros((1, self.n))
        # Where some input cannot send mass, an enforced barycenter has none.
        self.usable, self.log_open = np.ones(self.n, bool), self._zeros
        self._blocks = rho[ROWS] == math.inf and bool(team.combine(geometry.may_forbid, np.maximum))
        if self._blocks:
            for s, row in enumerate(measures):
                self.usable &= reachable(geometry.of_input(s), row[: geometry.of_input(s).shape[COLUMNS]], ROWS)
            self.usable = team.combine(self.usable, np.minimum)
            self.log_open = np.where(self.usable, 0.0, -np.inf)[None]

    @property
    def whole_size(self) -> int:
        return (self.team.rows + self.debias) * self.n if self.team.rows else self.size

    def tune(self, eps: float, accuracy: float) -> None:
        self.eps, self.gibbs = eps, self.geometry.gibbs(eps, accuracy, self.inputs)
        self.own = self.geometry.of_input(0).halves()[ROWS].gibbs(eps, accuracy, 1).rows if self.debias else None
        self.slack, self.input_slack = (eps / (eps + rho) for rho in self.rho)

    def split(self, state: Array) -> tuple[Array, Array]:
        """The potentials w, and log d."""
        rows = state.reshape(-1, self.n)
        return rows[: self.inputs], rows[self.inputs :] if self.debias else self._zeros

    def _groups(self) -> list[slice]:
        """The inputs, a few at a time, so that neither the temporaries nor the number of calls is large."""
        step = self.inputs if self.device else max(1, 2**16 // len(self.g[0]))
        return [slice(first, first + step) for first in range(0, self.inputs, step)]

    def _reference(self, s: int | slice) -> Array:
        """The log of input s over its reference measure. That counts bins, or for a divergence is b / sqrt(|b|)."""
        return 0.5 * self.xp.log(self.totals[s]) if self.debias else self.xp.nan_to_num(self.log_mass[s], neginf=0)

    def sweep(self, state: Array) -> Sweep:
        self.state = state
        update = self.xp.empty_like(state)
        (w, log_d), (minima, own_minima) = self.split(state), self.split(update)
        log_d = log_d + self.log_open if self._blocks else log_d
        self.gibbs.columns.softmin(w, log_d, self.g)
        if self.geometry.may_forbid:
            self.g = self.xp.where(self.g == np.inf, 0.0, self.g)  # nothing reaches these bins, and they are empty
        if self.input_slack:
            self.g *= 1 - self.input_slack
            for some in self._groups():
                self.g[some] -= self.input_slack * self._reference(some)
        self.gibbs.rows.softmin(self.g, self.log_mass, minima)
        if self.own is not None:
            self.own.softmin(self._zeros, log_d, own_minima)
        old, new = state.reshape(-1, self.n), update.reshape(-1, self.n)
        residual, self.total, errors = marginals.agree(
            old, new, self.weights, self.slack, self.log_barycenter, self.team
        )
        if self.slack or self.input_slack:
            self._balance(minima)
        return Sweep(update, residual.reshape(1, -1), errors)

    def _balance(self, w: Array) -> None:
        """Shift the new potentials so that each plan's two sides ask for the same total, by one Newton step.

        Sweeps alone close only eps / rho of that gap at a time.
        """
        xp, (softness, input_softness) = self.xp, (self.eps / rho for rho in self.rho)
        masses, asked = self.marginal()[0], xp.empty_like(self.weights)
        for some in self._groups():
            potential = self.g[some] + self._reference(some)
            asked[some] = marginals.log_totals(self.log_mass[some], potential, -input_softness)
        asked = self.weights * xp.exp(asked.clip(None, 600))
        # Each input's share of the barycenter's mass in each bin.
        shares = self.weights[:, None] * xp.exp((-softness * w).clip(None, 200))
        given, combine = shares @ masses, self.team.combine
        shifts = self._solve_shifts(shares, masses, self.slack * given + input_softness * asked, given - asked)
        shifts -= combine(given @ shifts) / (combine(given.sum()) + 1e-300)
        steepest = combine(abs(shifts).max(), np.maximum) * (self.slack + input_softness)
        shifts *= (self.total < 1e100) / steepest.clip(1, None)
        w += (1 - self.slack) * shifts[:, None]
        if self.slack:
            w += xp.log1p(combine(xp.expm1(-self.slack * shifts) @ shares) / combine(shares.sum(0))) / softness

    def _solve_shifts(self, shares: Array, masses: Array, diagonal: Array, target: Array) -> Array:
        """The Hessian couples every two inputs, so many of them, or a team, only multiply by it."""
        weighted, combine = (1 - self.slack) * shares * masses, self.team.combine
        diagonal = diagonal + 1e-14 * (own := self.xp.vecdot(weighted, shares)) + 1e-300
        if self.team.size == 1 and (self.inputs <= FEW_INPUTS or self.device):
            return solve_small(weighted @ shares.T + self.xp.diag(diagonal), target)
        return conjugate_gradients(
            lambda shifts: weighted @ combine(shifts @ shares) + diagonal * shifts,
            lambda residual: residual / (diagonal + own),
            target,
            20,
            self.team,
        )

    def precondition(self, sweep: Sweep, boldly: bool) -> None:
        """The step of d fades with the kernel's spectrum, so add a multiple of its high frequencies.

        Under a wide blur, a bold multiple overshoots where an input is more spread out than the barycenter.
        """
        if self.own is None or self._blocks:
            return
        log_d, new = self.split(self.state)[1], self.split(sweep.update)[1]
        step, minima, (multiple, passes) = 2 * (new - log_d), self.xp.empty_like(new), BOLD if boldly else MILD
        unmoved, step = log_d - self.log_barycenter + step, step.clip(-0.1, 0.1)
        for _ in range(passes):
            self.own.softmin(0.1 * step, log_d, minima)
            step += 10 * (minima - unmoved)
        new += multiple * step

    def marginal(self) -> Array:
        return self.xp.exp(self.log_barycenter.clip(None, 200))[None]  # an extrapolation can overshoot

    def potentials(self, state: Array) -> Array:
        return self.split(state)[0]

    def masses(self) -> Array:
        """The barycenter found by the latest sweep."""
        if max(self.slack, self.input_slack) == 0:
            return (masses := np.exp(self.log_barycenter)) / masses.sum()
        if not self.debias:
            return np.exp(self.log_barycenter)
        # Here `log_barycenter` is the relaxed marginal of the plan from the barycenter to itself.
        scaled = np.exp(self.slack * self.split(self.state)[1][0] + (1 - self.slack) * self.log_barycenter)
        return scaled * scaled.sum() ** (self.slack / (2 - self.slack))

    def objective(self) -> float:
        """The dual objective; with debiasing, short of the inputs' transport to themselves."""
        value, softness = self.weights.sum(), self.eps / self.rho[COLUMNS]
        if self.own is not None:
            log_d, minima = self.split(self.state)[1] + self.log_open, np.empty((1, self.n))
            self.own.softmin(self._zeros, log_d, minima)
            value = (
                value * math.exp(marginals.log_totals(log_d, minima, -1.0)[0]) + self.weights @ self.totals[:, 0]
            ) / 2
        for some in self._groups():
            rule = rule_for(np.exp(self.log_mass[some]), self.rho[COLUMNS])
            rule.tune(self.eps)
            duals = (1 + softness) * rule.dual(self.g[some] + self._reference(some))
            value += self.weights[some] @ (duals - self.totals[some, 0])
        return self.eps * float(self.team.combine(value))

    def _log_scalings(self) -> Array:
        return np.add(*self.split(self.state))

    def vet_plans(self) -> None:
        if self.geometry.depends_on_eps:
            for s, (w, h) in enumerate(zip(self._log_scalings(), self.g + self.log_mass, strict=True)):
                self.geometry.of_input(s).vet_plan(w, h, self.eps)

    def coarsened(self, coarsening: Coarsening) -> "Barycentric":
        """It is solved by sweeps, whatever the method on the finest geometry."""
        measures = np.concatenate(
            [coarsening.restrict(np.exp(self.log_mass[some]), COLUMNS) for some in self._groups()]
        )
        return Barycentric(coarsening.geometry, measures, self.weights, self.debias, self.rho, self.team)

    def refined(self, state: Array, coarsening: Coarsening) -> Array:
        w, log_d = self.split(state)
        fine = coarsening.prolong(w, self.eps, self.g + self.log_mass)
        if self.debias:
            fine_d = coarsening.interpolate(log_d, 1)
            fine = self.xp.concat([fine, fine_d - math.log(fine_d.shape[1] / self.n)])
        return fine.reshape(1, -1)
