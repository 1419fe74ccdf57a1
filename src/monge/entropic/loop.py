"""The one scaling loop: stages of falling eps, accelerated sweeps within each, and Newton steps where they stall."""

import math
from collections.abc import Callable

import numpy as np

from monge.core import devices
from monge.core.arrays import Array
from monge.core.iteration import Control
from monge.entropic.anderson import Anderson, DeviceAnderson
from monge.entropic.annealing import NOISE_SHARE, TIGHTEST, Level, Stage, plan_stages, with_tolerances
from monge.entropic.momentum import Momentum
from monge.entropic.multigrid import Rung
from monge.entropic.newton import BACKTRACKS, Newton
from monge.entropic.pair import Pair
from monge.entropic.problem import Problem, Sweep
from monge.entropic.small import solved_start
from monge.geometry.protocol import FULL_ACCURACY

# Progress is judged over this many sweeps. A stage has stalled if that predicts more than `STALLED` still to come.
WINDOW, STALLED = 30, 250
# The same for a problem that creeps, while it has corrections: what they leave is for momentum.
IMPATIENT = 8, 20
# The corrected sweeps that such a problem gets under a wide blur, before momentum takes over.
SHORT_WINDOW = 6
# The fewest passes without progress after which a stage gives up, on the first descent and on a thorough one.
PATIENCE, LONG_PATIENCE = 1500, 15000
# A stall under this error is put down to rounding.
ROUNDING = 1e-10
# A warm start with a larger error than this is no help.
USELESS_START = 0.7
# The most sweeps that a device runs between two looks at the error.
MOST_UNSEEN = 8

# Called with a problem after a sweep. It raises if the dual objective shows that there is no feasible plan.
Watch = Callable[[Pair], None]


class Iteration:
    """The iteration at one eps on one geometry. It ends when `control.n_iter` reaches `limit`, at the latest."""

    def __init__(
        self, problem: Problem, tol: float, limit: float, control: Control, watch: Watch | None = None
    ) -> None:
        self.problem, self.control, self.limit, self.watch = problem, control, limit, watch
        self.tol = tol * (1 - 2 * NOISE_SHARE)
        self.first = self.error = self.lowest = self.mark = math.inf
        self.began = self.marked = control.n_iter
        self.patience = PATIENCE
        self.best: Array | None = None
        self.rough = False  # whether Newton steps make do with the workspace's accuracy
        self.stalled = False  # whether sweeps have been given up for them
        self.span = (0.0, 0.0)  # where this stage starts in the progress report, and its share

    def spend(self) -> None:
        self.control.n_iter += 1
        if self.control.report:
            goal, done = max(self.tol, 1e-16), 0.0
            if self.lowest < math.inf:
                done = 1 if self.lowest <= goal else math.log(self.first / self.lowest) / math.log(self.first / goal)
            self.control.tell(self.error, self.problem.eps, self.span[0] + self.span[1] * done)

    def sweep(self, state: Array) -> Sweep:
        sweep = self.problem.sweep(state)
        self.error = error = sweep.errors.item() if len(state) == 1 else float(sweep.errors.max())
        if error < self.lowest:
            self.lowest, self.best, self.first = error, state, error if self.best is None else self.first
            if error < 0.95 * self.mark:
                self.mark, self.marked = error, self.control.n_iter
        self.spend()
        return sweep

    def over(self) -> bool:
        n_iter = self.control.n_iter
        if n_iter >= self.limit or self.tol == 0:
            return n_iter >= self.limit
        return self.error <= self.tol or (
            n_iter - self.marked > self.patience and 2 * self.marked < n_iter + self.began
        )

    def _astray(self) -> bool:
        """Whether the error is far above its lowest. It cannot pass 2 however far a balanced plan strays."""
        return not self.error < min(30 * self.lowest, max(1.0, 2 * self.lowest))

    def _unseen_sweeps(self) -> int:
        """How many sweeps may pass before the next look at the error, which makes the host wait for the device.

        That is about half of those that the stage still needs, at its rate so far.
        """
        if not self.problem.device:
            return 0
        needed = 2 * MOST_UNSEEN if self.tol == 0 else 2.0
        if self.first > self.lowest > self.tol > 0:
            needed = (
                (self.control.n_iter - self.began)
                * math.log(self.lowest / self.tol)
                / math.log(self.first / self.lowest)
            )
        return int(min(max(needed / 2, 1), MOST_UNSEEN, self.limit - self.control.n_iter - 1))

    def _accelerate(self, start: list[Array], rung: Rung | None, has_newton: bool) -> tuple[Array, Sweep]:
        """Sweep until the stage is over, or until Newton steps would be faster.

        Corrections and extrapolations can overshoot, and plain sweeps cannot. So a run that goes astray returns to its
        best state, drops the corrections, and takes ever more plain sweeps before it extrapolates again.
        """
        problem, state, before = self.problem, start.pop(), math.inf
        accelerator: Anderson | DeviceAnderson | Momentum
        accelerator = DeviceAnderson(state, self.tol) if problem.device else Anderson(problem, self.tol)
        strays = plain = retreats = unseen = 0
        sharp = rung is not None and rung.eps > problem.eps
        creeps = problem.creeps and rung is not None and not sharp
        while True:
            window, stalled = IMPATIENT if problem.creeps and rung else (WINDOW, STALLED)
            for _ in range(SHORT_WINDOW if creeps and rung else window):
                if unseen > 0:
                    sweep, unseen = problem.sweep(state), unseen - 1
                    self.spend()
                else:
                    sweep = self.sweep(state)
                    if self.over():
                        return state, sweep
                    strays, unseen = strays + 1 if self._astray() and not plain else 0, self._unseen_sweeps()
                if strays > 2 and self.best is not None:
                    state, rung, strays, plain, retreats = self.best, None, 0, 4 << retreats, retreats + 1
                    accelerator.forget()
                elif plain:
                    state, plain = sweep.update, plain - 1
                else:
                    if not retreats and (rung or isinstance(accelerator, Momentum)):
                        problem.precondition(sweep, boldly=sharp and rung is not None)
                    if rung:
                        rung.correct(problem, sweep)
                    state = accelerator.step(state, sweep)
                del sweep
            if self.best is None or self.tol == 0:
                continue
            if creeps or window * math.log(self.lowest / self.tol) > stalled * math.log(before / self.lowest):
                if has_newton:
                    return self.best, self.sweep(self.best)
                if not isinstance(accelerator, Momentum) and len(state) == 1:
                    state, rung, accelerator = self.best, None, Momentum(problem)
            before = self.lowest

    def _newton(self, problem: Pair, state: Array) -> tuple[Array, Sweep]:
        if not self.rough:
            problem.tune(problem.eps, FULL_ACCURACY)
        if not problem.clipped:  # a constant changes no plan, so extrapolation can grow one that swamps the digits
            state = state - state[0, problem.rows.masses[0].argmax()]
        self.stalled = True
        newton = Newton(problem, self.sweep, self.spend)
        while True:
            sweep = self.sweep(state)
            if self.watch:
                self.watch(problem)
            if self.over():
                return state, sweep
            budget = self.limit - self.control.n_iter - 1
            state = newton.step(state, sweep, budget) if budget > BACKTRACKS + 1 else sweep.update

    def _one_by_one(self, problem: Pair, state: Array, errors: Array) -> tuple[Array, Sweep]:
        """Finish the stalled problems of a batch. They count as running side by side."""
        state, began, ended = state.copy(), self.control.n_iter, self.control.n_iter
        for k in np.flatnonzero(errors > self.tol):
            self.control.n_iter, member = began, problem.member(int(k))
            alone = Iteration(member, self.tol / 2, self.limit - 1, self.control, self.watch)
            state[k] = alone._newton(member, state[k : k + 1])[0]
            ended = max(ended, self.control.n_iter)
        self.control.n_iter = ended
        return state, self.sweep(state)

    def _finish_on_host(self, problem: Pair, state: Array, errors: Array) -> tuple[Array, Sweep]:
        """A Newton step factors a sparse matrix, so only its products with the kernel stay on a device."""
        if device := problem.device:
            problem.move(None)
            state, errors = devices.move(state, None), devices.move(errors, None)
        state, sweep = self._newton(problem, state) if len(state) == 1 else self._one_by_one(problem, state, errors)
        if not device:
            return state, sweep
        problem.move(device)
        state, self.best = device.put(state), None if self.best is None else device.put(self.best)
        return state, problem.sweep(state)

    def run(self, start: list[Array], rung: Rung | None) -> tuple[Array, Sweep]:
        """The best state found and its sweep, which is the problem's latest.

        The first state is taken out of `start`, so that no caller keeps that much memory alive.
        """
        problem = self.problem
        if problem.approach and self.limit - self.control.n_iter > 1:
            self.limit -= 1  # for the sweep that reads the result
            start.append(problem.approach(start.pop(), self))
            self.limit += 1
        has_newton = isinstance(problem, Pair) and problem.anneals and not problem.geometry.depends_on_eps
        if self.stalled:
            sweep = self.sweep(state := start.pop())
        else:
            state, sweep = self._accelerate(start, rung, has_newton and self.tol > 0)
        if isinstance(problem, Pair) and self.limit - self.control.n_iter > 1 and not self.over():
            state, sweep = self._finish_on_host(problem, state, sweep.errors)
        if self.best is not None and not self.error <= self.lowest:
            return self.best, problem.sweep(self.best)
        return state, sweep


def _begin(
    problem: Problem, eps: float, control: Control, start: tuple[Array, float] | None
) -> tuple[list[Level], list[Stage], Array]:
    """The levels, the stages and the first state. A start that proves to be far off is dropped."""
    if (state := solved_start(problem, eps, control, start)) is not None:
        return [Level(problem, None)], [Stage(eps, 0)], state
    if start is not None:
        problem.tune(max(start[1], eps), NOISE_SHARE * TIGHTEST)
        if problem.sweep(problem.cooled(start[0], start[1] / problem.eps)).errors.max() < USELESS_START:
            levels, stages = plan_stages(problem, eps, start[1])
            return levels, stages, problem.cooled(start[0], start[1] / stages[0].eps)
    levels, stages = plan_stages(problem, eps, None)
    return levels, stages, levels[-1].problem.start()


def _descend(
    problem: Problem,
    eps: float,
    control: Control,
    start: tuple[Array, float] | None,
    watch: Watch | None,
    accuracy: float,
    thorough: bool,
) -> Array:
    levels, stages, *carried = _begin(problem, eps, control, start)
    stages = with_tolerances(levels, stages, control, accuracy, thorough)
    efforts = [levels[depth].problem.size * (4 if (value, depth) == (eps, 0) else 1) for value, depth, *_ in stages]
    rung, stalled, device = None, False, problem.geometry.device
    # Potentials need float64. Without it, and for the other methods, only the products go to the device.
    if device := device if device and device.wide and not problem.approach else None:
        carried.append(device.put(carried.pop()))
        for level in levels:
            level.problem.move(device)
    for k, (value, depth, tol, rough) in enumerate(stages):
        current, last = levels[depth].problem, k == len(stages) - 1
        current.tune(value, max(FULL_ACCURACY, min(accuracy if last else 1, NOISE_SHARE * tol * (1 + 1e-9))))
        # Under `max_iter`, the earlier stages share half of it.
        limit = control.max_iter if last else control.max_iter * (k + 1) / (2 * len(stages) - 2) - 0.5
        iteration = Iteration(current, tol, limit, control, watch)
        iteration.patience = LONG_PATIENCE if thorough else PATIENCE
        iteration.rough, iteration.stalled = rough, last and stalled
        iteration.span = sum(efforts[:k]) / sum(efforts), efforts[k] / sum(efforts)
        if control.n_iter < limit:
            state, sweep = iteration.run(carried, rung)
        else:
            sweep = current.sweep(state := carried.pop())
        errors, stalled = sweep.errors, rough and iteration.stalled
        if last:
            break
        coarsening, following = levels[depth].coarsening, stages[k + 1]
        if coarsening and following.depth < depth:
            if coarsening.corrects and current.anneals:
                rung = Rung(current, state, sweep.update, coarsening, rung)
            state = current.refined(sweep.update, coarsening)
            del levels[depth]
        else:
            state = sweep.update
        carried.append(levels[following.depth].problem.cooled(state, value / following.eps))
        del state, sweep
    if device:
        problem.move(None)
    return devices.move(errors, None)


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
    errors = _descend(problem, eps, control, start, watch, accuracy, thorough=False)
    if isinstance(problem, Pair) or errors[0] <= max(control.tol, ROUNDING) or control.n_iter >= control.max_iter:
        return errors
    # A small imbalance that a loose stage let through can be out of reach at a small eps without Newton steps.
    return _descend(problem, eps, control, None, watch, accuracy, thorough=True)
