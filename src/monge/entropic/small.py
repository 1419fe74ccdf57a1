"""A start that leaves the loop one sweep to confirm, for problems so small that Python would take most of the time."""

import numpy as np

from monge.core.arrays import Array
from monge.core.iteration import Control
from monge.entropic.annealing import hottest_for, ladder_from
from monge.entropic.pair import Pair
from monge.entropic.problem import Problem
from monge.entropic.rules import Capped
from monge.geometry.protocol import Geometry
from monge.kernels.cpu import small_dual

# The most multiplications for a Hessian.
MOST_WORK = 2**20
# The passes that it may take. Under a lower `max_iter` than twice the fewest, it is not tried.
FEWEST_PASSES, MOST_PASSES = 50, 400


def solved_start(problem: Problem, eps: float, control: Control, start: tuple[Array, float] | None) -> Array | None:
    if type(problem) is not Pair or problem.batch > 1 or problem.clipped or isinstance(problem.rows, Capped):
        return None
    geometry, most = problem.geometry, int(min(control.max_iter / 2, MOST_PASSES))
    n, m = geometry.shape
    if n * m * min(n, m) > MOST_WORK or most < FEWEST_PASSES or control.tol == 0:
        return None
    if not isinstance(geometry, Geometry) or geometry.depends_on_eps or geometry.device:
        return None
    costs, rules = geometry.dense(), (problem.rows, problem.columns)
    if n > m:
        costs, rules, start = np.ascontiguousarray(costs.T), rules[::-1], None
    ladder = np.array(ladder_from(start[1] if start else hottest_for(problem, eps), eps))
    f = np.zeros(len(costs)) if start is None else start[0][0] * (start[1] / ladder[0])
    (log_a, log_b), rho = (rule.log_mass[0] for rule in rules), (rules[0].rho, rules[1].rho)
    solved, passes, g = small_dual.solve(costs, log_a, log_b, rho, ladder, control.tol / 3, most, f)
    control.n_iter += passes
    return (g if n > m else f)[None] if solved else None
