"""Anderson acceleration: the next state mixes the latest updates so that their residuals cancel."""

import numpy as np

from monge.core import pool
from monge.core.arrays import Array
from monge.entropic.problem import Problem, Sweep
from monge.kernels.cpu import mixing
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
        self.time = batch * size * (3 + 0.5 * self.slots)

    def forget(self) -> None:
        self.depths[:], self.previous = 0, None

    def step(self, state: Array, sweep: Sweep) -> Array:
        previous = sweep.update if self.previous is None else self.previous
        self.previous, self.newest = sweep.update, self.newest + 1
        if len(state) == 1 and (self.time > 2 * pool.WORTH_SHARING or self.team.size > 1):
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
        args = sweep.residual[0], update, previous[0], self.residuals[0], moves, self.newest, depth
        products = self.team.combine(np.sum(pool.run(mixing.record, len(update), self.time, *args), 0))
        multiples = mixing.coefficients(self.gram[0], products, self.newest)
        pool.run(mixing.extrapolate, len(update), self.time, update, moves, multiples, self.newest, out[0])
        return out


class DeviceAnderson:
    def __init__(self, state: Array, tol: float) -> None:
        self.mixer = Mixer(state, history_slots(state.shape[0] * state.shape[1]) - 1, tol)
        self.forget = self.mixer.forget

    def step(self, state: Array, sweep: Sweep) -> Array:
        return self.mixer.step(state, *sweep)
