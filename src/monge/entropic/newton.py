"""Damped Newton steps on the dual, for a plan so close to falling apart that sweeps stall.

The Hessian is the Laplacian of the plan, read as a graph between rows and columns. Conjugate gradients apply it
through the workspace's weighted means, and a factored sample of the plan's entries preconditions them.
"""

from collections.abc import Callable

import numpy as np

from monge.core.arrays import Array
from monge.entropic.conjugate import conjugate_gradients
from monge.entropic.pair import Pair
from monge.entropic.problem import Sweep
from monge.entropic.rules import Enforced
from monge.entropic.sparsifier import Sparsifier
from monge.geometry.operators import ROUGH_ACCURACY

CG_STEPS = 30
BACKTRACKS = 8


class _Side:
    """A marginal near the current state: its masses, and the unknowns that its rule leaves free."""

    def __init__(self, rule: Enforced, potential: Array, masses: Array) -> None:
        self.nodes, self.masses, self.damping = rule.nodes(potential), masses + 1e-280, rule.dampings(potential)
        self.totals = self.gather(1.0) + 1e-280

    def gather(self, values: Array | float) -> Array:
        return np.bincount(self.nodes, self.masses * values, len(self.nodes))

    def respond(self, change: Array) -> Array:
        """The change of the potential when its soft minima change."""
        return self.damping * (self.gather(change) / self.totals)[self.nodes]


class Newton:
    """Steps for a single problem. `sweep` is the problem's own, counted; `spend` counts any other pass."""

    def __init__(self, problem: Pair, sweep: Callable[[Array], Sweep], spend: Callable[[], None]) -> None:
        self.problem, self.sweep, self.spend = problem, sweep, spend
        self.reach = 10.0  # how far a part of the plan that has come loose may move, in units of eps
        self.sparsifier, geometry = Sparsifier(), problem.geometry
        # A step's direction needs few digits.
        self.gibbs = geometry.gibbs(problem.eps, ROUGH_ACCURACY) if geometry.crowded(problem.eps) else problem.gibbs

    def _preconditioner(self, rows: _Side, columns: _Side, h: Array, ground: Array) -> Callable[[Array], Array]:
        i, j, shares = self.sparsifier.sample(self.gibbs.rows, h, self.problem.rows.masses[0] > 0)
        grounds = np.concatenate([ground, columns.totals * (1 / columns.damping - 1)])
        return self.sparsifier.inverse(rows.nodes[i], len(ground) + columns.nodes[j], shares * rows.masses[i], grounds)

    def _direction(self, state: Array, error: float, steps: int) -> Array:
        problem = self.problem
        h_rows, h_columns = state + problem.rows.log_mass[0], problem.g[0] + problem.columns.log_mass[0]
        log_rows, log_columns = h_rows - problem.row_minima[0], h_columns - problem.column_minima[0]
        top, gap = log_rows.max(), (problem.f[0] - state) / problem.rows.damping
        rows = _Side(problem.rows, problem.f[0], np.exp(log_rows - top))
        columns = _Side(problem.columns, problem.g[0], np.exp(log_columns - top))
        gradient = np.expm1(np.minimum(gap, 10))
        damping = 1e-14 + error / self.reach
        ground = rows.totals * (1 / rows.damping - 1 + damping) + damping * rows.gather(np.maximum(gradient, 0))

        def hessian(values: Array) -> Array:
            self.spend()
            change = values[rows.nodes]
            answer = columns.respond(self.gibbs.columns.mean(h_rows, change[:, None])[:, 0])
            return rows.gather(change - self.gibbs.rows.mean(h_columns, answer[:, None])[:, 0]) + ground * values

        precondition = self._preconditioner(rows, columns, h_columns, ground)
        return conjugate_gradients(hessian, precondition, rows.gather(gradient), steps)[rows.nodes]

    def step(self, state: Array, sweep: Sweep, budget: float) -> Array:
        """The state after one Newton step and one sweep, in at most `budget` passes. `sweep` is that of `state`."""
        error, objective = sweep.errors[0], self.problem.objective()[0]
        noise = 1e-14 * (1 + np.abs(state + self.problem.shift).max(where=self.problem.rows.masses > 0, initial=0))
        noise += self.problem.accuracy / 100
        direction = self._direction(state[0], error, int(min(CG_STEPS, budget - BACKTRACKS)))
        for backtracks in range(BACKTRACKS):
            trial = self.sweep(state + direction / 3**backtracks)
            gain = self.problem.objective()[0] - objective
            if gain > noise or (gain > -noise and trial.errors[0] < error):
                self.reach *= 4 if backtracks == 0 else 1 / 2**backtracks
                self.reach = min(max(self.reach, 0.1), 1e12)
                return trial.update
        self.reach = max(self.reach / 100, 0.1)
        return sweep.update
