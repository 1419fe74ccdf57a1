"""Coarse-grid correction. A sweep mends errors only as wide as the blur; the earlier, coarser stages mend the rest.

On wide errors a sweep acts like eps times a Laplacian that hardly depends on eps. So a stage at four times the eps, on
a grid twice as coarse, has the same slow modes, and finds them with a quarter of the cells in a quarter of the sweeps.
"""

import numpy as np

from monge.core.arrays import Array
from monge.entropic.problem import Problem, Sweep
from monge.geometry.protocol import ROWS, Coarsening

SWEEPS, COARSEST_SWEEPS = 2, 5
# Sweeps are linearised by differences, with steps of this size on average and at most.
STEP, LONGEST_STEP = 1e-2, 0.3


class Rung:
    """A finished stage, with the coarsening that leads to it from the next stage's geometry."""

    def __init__(
        self, problem: Problem, state: Array, update: Array, coarsening: Coarsening, below: "Rung | None"
    ) -> None:
        self.problem, self.coarsening, self.below = problem, coarsening, below
        # Where a coarser grid has the same eps, this one has nothing to add.
        self.idle = below is not None and below.problem.eps == problem.eps
        if not self.idle:
            self.state, self.base, self.masses = state, problem.potentials(update), problem.marginal()

    def _response(self, change: Array) -> Array:
        """How the update moves when the state does."""
        state = self.state.copy()
        self.problem.potentials(state)[:] += change
        return self.problem.potentials(self.problem.sweep(state).update) - self.base

    def _later_steps(self, imbalance: Array, masses: Array, eps: float) -> Array:
        """The sum of the steps that would follow one that moved `imbalance` of the `masses`, on the finer grid."""
        imbalance, masses = self.coarsening.restrict(imbalance, ROWS), self.coarsening.restrict(masses, ROWS)
        if self.idle and self.below:
            return self.coarsening.interpolate(self.below._later_steps(imbalance, masses, eps), 1)
        batch, step = self.problem.batch, imbalance / (np.maximum(masses, self.masses) + 1e-300)
        sizes = np.sqrt(
            (step * imbalance).reshape(batch, -1).sum(1, keepdims=True) * batch / len(step) / masses.sum(1)[:, None]
        )
        sizes = sizes / STEP + 1e-300
        step, total = np.clip(step / sizes, -LONGEST_STEP, LONGEST_STEP), np.zeros(step.shape)
        for _ in range(SWEEPS if self.below else COARSEST_SWEEPS):
            step = self._response(step)
            total += step
        if self.below:
            total += self.below._later_steps(step * self.masses, self.masses, self.problem.eps)
        return self.coarsening.interpolate(total * (sizes * self.problem.eps / eps), 1)

    def correct(self, fine: Problem, sweep: Sweep) -> None:
        """Add to the update what many more sweeps would."""
        masses = fine.marginal()
        imbalance = fine.potentials(sweep.residual) * np.sqrt(masses)
        fine.potentials(sweep.update)[:] += self._later_steps(imbalance, masses, fine.eps)
