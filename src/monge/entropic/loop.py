"""The one scaling loop: stages of falling eps, accelerated sweeps within each, and Newton steps where they stall."""

import math
from collections.abc import Callable

import numpy as np

from monge.core.arrays import Array
from monge.core.iteration import Control
from monge.entropic.anderson import Anderson
from monge.entropic.annealing import plan_stages
from monge.entropic.newton import BACKTRACKS, Newton
from monge.entropic.pair import Pair
from monge.entropic.problem import Problem, Sweep
from monge.geometry.protocol import FULL_ACCURACY

# The error at which a stage hands over to the next: on the problem as posed, and on a cheaper, coarser one.
LOOSE, LOOSE_COARSE = 2e-2, 3e-3
# The workspace may err by this share of a stage's tolerance, and the measured error leaves room for twice that.
NOISE_SHARE = 0.1
# Progress is judged over this many sweeps. Newton takes over if it predicts more than `WORTH_NEWTON` still to come.
WINDOW, WORTH_NEWTON = 30, 250
# The fewest passes without progress after which a stage gives up.
PATIENCE = 1500
# A warm start with a larger error than this is no help.
USELESS_START = 0.7

# Called with a problem after a sweep. It raises if the dual objective shows that there is no feasible plan.
Watch = Callable[[Pair], None]


class _Stage:
    """The iteration at one eps on one geometry."""

    def __init__(
        self,
        problem: Problem,
        tol: float,
        control: Control,
        limit: float,
        span: tuple[float, float],
        watch: Watch | None,
    ) -> None:
        self.problem, self.control, self.limit, self.span, self.watch = problem, control, limit, span, watch
        self.tol = tol * (1 - 2 * NOISE_SHARE)
        self.first = self.error = self.lowest = self.mark = math.inf
        self.began = self.marked = control.n_iter
        self.best: Array | None = None

    def spend(self) -> None:
        self.control.n_iter += 1
        if self.control.report:
            goal, (start, share) = max(self.tol, 1e-16), self.span
            done = (
                1.0 if self.lowest <= goal else max(0.0, 1 - math.log(self.lowest / goal) / math.log(self.first / goal))
            )
            self.control.tell(self.error, self.problem.eps, start + share * (done if self.first < math.inf else 0))

    def sweep(self, state: Array) -> Sweep:
        sweep = self.problem.sweep(state)
        self.error = error = float(sweep.errors[0] if len(state) == 1 else sweep.errors.max())
        if error < self.lowest:
            self.lowest, self.best, self.first = error, state, error if self.best is None else self.first
            if error < 0.95 * self.mark:
                self.mark, self.marked = error, self.control.n_iter
        self.spend()
        return sweep

    @property
    def over(self) -> bool:
        n_iter = self.control.n_iter
        if self.tol == 0:
            return n_iter >= self.limit
        patience = max(PATIENCE, self.marked - self.began)
        return self.error <= self.tol or n_iter >= self.limit or n_iter - self.marked > patience

    def _accelerate(self, state: Array, may_stall: bool) -> tuple[Array, Sweep]:
        """Sweep until the stage is over or, with `may_stall`, until Newton steps would be faster."""
        anderson, before = Anderson(*state.shape, self.tol), math.inf
        while True:
            for _ in range(WINDOW):
                sweep = self.sweep(state)
                if self.over:
                    return state, sweep
                state = anderson.step(state, sweep)
                del sweep
            if may_stall and WINDOW * math.log(self.lowest / self.tol) > WORTH_NEWTON * math.log(before / self.lowest):
                state = state if self.best is None else self.best
                return state, self.sweep(state)
            before = self.lowest

    def _newton(self, problem: Pair, state: Array) -> tuple[Array, Sweep]:
        problem.tune(problem.eps, FULL_ACCURACY)
        newton = Newton(problem, self.sweep, self.spend)
        while True:
            sweep = self.sweep(state)
            if self.watch:
                self.watch(problem)
            if self.over:
                return state, sweep
            budget = self.limit - self.control.n_iter - 1
            state = newton.step(state, sweep, budget) if budget > BACKTRACKS + 1 else sweep.update

    def _one_by_one(self, problem: Pair, state: Array, errors: Array) -> tuple[Array, Sweep]:
        """Finish the stalled problems of a batch. They count as running side by side."""
        state, began, ended = state.copy(), self.control.n_iter, self.control.n_iter
        for k in np.flatnonzero(errors > self.tol):
            self.control.n_iter, member = began, problem.member(k)
            member.eps = problem.eps
            stage = _Stage(member, self.tol / 2, self.control, self.limit - 1, (self.span[0], 0), self.watch)
            state[k] = stage._newton(member, state[k : k + 1])[0]
            ended = max(ended, self.control.n_iter)
        self.control.n_iter = ended
        return state, self.sweep(state)

    def run(self, state: Array) -> Sweep:
        problem = self.problem
        has_newton = isinstance(problem, Pair) and problem.anneals and self.tol > 0
        state, sweep = self._accelerate(state, has_newton)
        if isinstance(problem, Pair) and self.limit - self.control.n_iter > 1 and not self.over:
            state, sweep = (
                self._newton(problem, state) if len(state) == 1 else self._one_by_one(problem, state, sweep.errors)
            )
        if self.best is not None and not self.error <= self.lowest:
            sweep = problem.sweep(self.best)
        return sweep


def scale(
    problem: Problem,
    eps: float,
    control: Control,
    start: tuple[Array, float] | None = None,
    watch: Watch | None = None,
    accuracy: float = 1.0,
) -> Array:
    """Solve the problem at `eps`, and return each member's error. The result is read from the problem.

    `start` is a state and the eps that it is for. `accuracy` caps the relative error of the final workspace.
    """
    if start is not None:
        problem.tune(max(start[1], eps), NOISE_SHARE * LOOSE)
        state = problem.cooled(start[0], start[1] / problem.eps)
        if not problem.sweep(state).errors.max() < USELESS_START:
            start = None
    levels, stages = plan_stages(problem, eps, None if start is None else start[1])
    if start is None:
        state = levels[-1].problem.start()
    else:
        state = problem.cooled(start[0], start[1] / stages[0].eps)
    sizes = [levels[depth].problem.size * (1 if depth == 0 and value > eps else 4) for value, depth in stages]
    done = 0.0
    for k, (value, depth) in enumerate(stages):
        current, last = levels[depth].problem, k == len(stages) - 1
        tol = control.tol if last else max(control.tol, LOOSE_COARSE if depth else LOOSE)
        current.tune(value, max(FULL_ACCURACY, min(accuracy if last else 1, NOISE_SHARE * tol * (1 + 1e-9))))
        # Under `max_iter`, the earlier stages share half of it.
        limit = control.max_iter if last else control.max_iter * (k + 1) / (2 * len(stages) - 2) - 0.5
        if last or control.n_iter < limit:
            stage = _Stage(current, tol, control, limit, (done, sizes[k] / sum(sizes)), watch)
            state, _, errors = stage.run(state)
        elif stages[k + 1].depth < depth:
            current.sweep(state)
        if not last:
            if stages[k + 1].depth < depth:
                coarsening = levels.pop().coarsening
                assert coarsening is not None
                state = current.refined(state, coarsening)
            state = levels[-1].problem.cooled(state, value / stages[k + 1].eps)
        done += sizes[k] / sum(sizes)
    return errors
