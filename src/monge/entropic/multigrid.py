"""Coarse-grid correction. A sweep mends errors only as wide as the blur; the earlier, coarser stages mend the rest.

On wide errors a sweep acts like eps times a Laplacian that hardly depends on eps. So a stage at four times the eps, on
a grid twice as coarse, has the same slow modes, and finds them with a quarter of the cells in a quarter of the sweeps.
"""

from typing import Self

from monge.core import devices, pool
from monge.core.arrays import Array
from monge.entropic.problem import Problem, Sweep
from monge.geometry.protocol import ROWS, Coarsening

SWEEPS, COARSEST_SWEEPS = 2, 3
# Sweeps are linearised by differences, with steps of this size on average and at most.
STEP, LONGEST_STEP = 1e-2, 0.3


class Rung:
    """A finished stage, with the coarsening that leads to it from the next stage's geometry."""

    def __init__(
        self, problem: Problem, state: Array, update: Array, coarsening: Coarsening, below: Self | None
    ) -> None:
        self.eps: float = problem.eps
        self.coarsening, self.below = coarsening, below
        # Where a coarser grid has the same eps, this one has nothing to add.
        self.idle = below is not None and below.eps == problem.eps
        if not self.idle:
            self.problem, self.state = problem, state
            self.base, self.masses = problem.potentials(update), problem.marginal()

    def _response(self, change: Array) -> Array:
        """How the update moves when the state does."""
        state = self.state + 0
        self.problem.potentials(state)[:] += change
        return self.problem.potentials(self.problem.sweep(state).update) - self.base

    def _later_steps(self, imbalance: Array, masses: Array) -> Array:
        """The sum of the steps that would follow one that moved `imbalance` of the `masses`."""
        if self.idle and self.below:
            return self.below._from_above(imbalance, masses, self.eps)
        xp = devices.namespace(masses)
        batch, step = self.problem.batch, imbalance / (xp.maximum(masses, self.masses) + 1e-300)
        squares = self.problem.team.mean(xp.vecdot(step, imbalance).reshape(batch, -1)) / masses.sum(1)
        # Rounded, so that the steps do not depend on the order of that sum.
        sizes = xp.exp(xp.round(32 * xp.log(squares + 1e-300)) / 64)[:, None] / STEP
        step, total = (step / sizes).clip(-LONGEST_STEP, LONGEST_STEP), xp.zeros_like(step)
        for _ in range(SWEEPS if self.below else COARSEST_SWEEPS):
            step = self._response(step)
            total += step
        if self.below:
            total += self.below._from_above(step * self.masses, self.masses, self.eps)
        return total * sizes

    def _from_above(self, imbalance: Array, masses: Array, eps: float) -> Array:
        steps = self._later_steps(self.coarsening.restrict(imbalance, ROWS), self.coarsening.restrict(masses, ROWS))
        return self.coarsening.interpolate(steps * (self.eps / eps), 1)

    def correct(self, fine: Problem, sweep: Sweep) -> None:
        """Add to the update what many more sweeps would: `_from_above` in slices, to spare memory."""
        masses, residual, update = fine.marginal(), fine.potentials(sweep.residual), fine.potentials(sweep.update)
        roots, time = fine.xp.broadcast_to(fine.xp.sqrt(masses), update.shape), 0 if fine.device else 2 * update.size

        def restrict(start: int, stop: int) -> Array:
            return self.coarsening.restrict(residual[start:stop] * roots[start:stop], ROWS)

        def add(start: int, stop: int) -> None:
            update[start:stop] += self.coarsening.interpolate(steps[start:stop], 1)

        imbalance = fine.xp.concat(pool.run(restrict, len(update), time))
        steps = self._later_steps(imbalance, self.coarsening.restrict(masses, ROWS)) * (self.eps / fine.eps)
        pool.run(add, len(update), time)
