"""Anderson acceleration: the next state mixes the latest updates so that their residuals cancel."""

import math

import numpy as np

from monge.core import pool
from monge.core.arrays import Array
from monge.entropic.problem import Problem, Sweep
from monge.kernels.cpu import mixing
from monge.kernels.cpu.sums import in_two_parts
from monge.kernels.reference.mixing import Mixer

USUAL_SLOTS, FEWEST_SLOTS = 11, 4
# A history that stays in cache costs little, so small problems get a longer one.
SMALL, SMALL_SLOTS = 2**13, 20
# On large problems the history shrinks to this many bytes.
HISTORY = 600e6


def history_slots(size: int) -> int:
    return SMALL_SLOTS if size <= SMALL else max(FEWEST_SLOTS, min(USUAL_SLOTS, int(HISTORY / (8 * size))))


def history_bytes(size: int) -> int:
    return 8 * size * history_slots(size)


class Anderson:
    """Each problem of a batch has its own history, and stands still once it meets `tol`."""

    def __init__(self, problem: Problem, tol: float) -> None:
        batch, size, self.team = problem.batch, problem.size, problem.team
        self.slots, self.tol = history_slots(batch * problem.whole_size), tol
        self.residuals = np.empty((batch, self.slots, size), np.float32)
        self.moves = np.empty((batch, self.slots - 1, size), np.float32)
        self.gram, self.lowest = np.empty((batch, self.slots, self.slots)), np.empty(batch)
        self.depths, self.newest = np.zeros(batch, np.int64), 0
        self.previous: Array | None = None
        self.time, self.potentials = batch * size * (3 + 0.5 * self.slots), problem.potentials
        # A problem that creeps magnifies rounding, so it takes the same steps with a team as without.
        self.sliced = batch == 1 and (self.time > 2 * pool.WORTH_SHARING or self.team.size > 1 or problem.creeps)

    def forget(self) -> None:
        self.depths[:], self.previous = 0, None

    def step(self, state: Array, sweep: Sweep) -> Array:
        previous = sweep.update if self.previous is None else self.previous
        self.previous, self.newest = sweep.update, self.newest + 1
        if self.sliced:
            return self._step_in_slices(sweep, previous)
        out = np.empty(state.shape)
        history = self.residuals, self.moves, self.gram, self.lowest, self.depths, self.newest
        pool.run(mixing.mix, len(state), self.time, state, *sweep, self.tol, previous, *history, out)
        return out

    def _step_in_slices(self, sweep: Sweep, previous: Array) -> Array:
        depth = mixing.judge(sweep.errors[0], self.tol, self.lowest, self.depths, 0, self.slots)
        if depth <= 0:
            return previous
        update, moves = sweep.update[0], self.moves[0]
        out = np.empty(previous.shape) if previous is sweep.update else previous  # free once it is recorded
        width = self.potentials(previous).shape[1]
        products = np.empty((len(update) // width * math.ceil(width / mixing.BLOCK), depth))
        args = sweep.residual[0], update, previous[0], self.residuals[0], moves, self.newest, width, products
        pool.run(mixing.record, len(products), self.time, *args)
        multiples = mixing.coefficients(self.gram[0], self._total(products), self.newest)
        pool.run(mixing.extrapolate, len(update), self.time, update, moves, multiples, self.newest, out[0])
        return out

    def _total(self, products: Array) -> Array:
        """The sum over all blocks, which is the same however they are shared out."""
        scale = math.ldexp(1, -math.frexp(self.team.combine(np.abs(products).max(), np.maximum))[1])
        return (
            self.team.combine(in_two_parts(np.full(len(products), scale), products, 0, products.shape[1])).sum(0)
            / scale
        )


class DeviceAnderson:
    def __init__(self, state: Array, tol: float) -> None:
        self.mixer = Mixer(state, history_slots(state.shape[0] * state.shape[1]) - 1, tol)
        self.forget = self.mixer.forget

    def step(self, state: Array, sweep: Sweep) -> Array:
        return self.mixer.step(state, *sweep)
