"""The stages of a solve: eps falls by a constant factor, and each stage runs on the coarsest geometry that will do."""

import math
from typing import NamedTuple

import numpy as np

from monge.core.iteration import Control
from monge.entropic.pair import Pair
from monge.entropic.problem import Problem
from monge.geometry.operators import ROUGH_ACCURACY
from monge.geometry.protocol import Coarsening
from monge.kernels.cpu.marginals import mean_excess

FACTOR = 4.0
# The first stage has an eps of at least this share of the costs' spread.
FIRST_SHARE = 1 / 30
# A cost this many times eps above the cheapest is a ban in all but name, and does not set the scale.
BAN = 1e12
# A stage hands over to the next at an error of one bin's mass, kept within these bounds.
TIGHTEST, LOOSEST = 3e-3, 3e-2
# The workspace may err by this share of a stage's tolerance, and the measured error leaves room for twice that.
NOISE_SHARE = 0.1
ROUGH_TOLERANCE = ROUGH_ACCURACY / NOISE_SHARE
# A coarser level is not worth solving more tightly than this.
COARSE_TOLERANCE = 1e-6


class Level(NamedTuple):
    problem: Problem
    coarsening: Coarsening | None  # the one that made it from the next finer level


class Stage(NamedTuple):
    eps: float
    depth: int  # of its level; 0 is the problem as posed
    tol: float = 0.0
    rough: bool = False  # whether even its Newton steps make do with sums in float32


def hottest_for(problem: Problem, eps: float) -> float:
    """The eps at which a cold start will do."""
    own = FIRST_SHARE * mean_excess(problem.geometry.typical_costs(), BAN * eps) if problem.anneals else eps
    return float(problem.team.combine(own, np.maximum))


def ladder_from(hottest: float, eps: float) -> list[float]:
    return [eps * FACTOR**k for k in range(math.ceil(math.log(max(hottest / eps, 1), FACTOR) - 1e-9), -1, -1)]


def plan_stages(problem: Problem, eps: float, hottest: float | None) -> tuple[list[Level], list[Stage]]:
    """Stages from about `hottest` down to `eps`. None starts cold, from coarse levels and the scale of the costs."""
    cold = hottest is None and problem.coarsens
    hottest = hottest_for(problem, eps) if hottest is None else hottest
    ladder, levels, resolutions = ladder_from(hottest, eps), [Level(problem, None)], [0.0]
    while cold and (coarsening := levels[-1].problem.geometry.coarser()) and coarsening.resolution <= ladder[0]:
        levels.append(Level(levels[-1].problem.coarsened(coarsening), coarsening))
        resolutions.append(max(coarsening.resolution, resolutions[-1]))
    stages = [Stage(value, sum(needed <= value for needed in resolutions) - 1) for value in ladder]
    stages += [Stage(eps, depth) for depth in reversed(range(stages[-1].depth))]
    # A state moves one level at a time.
    for k in range(len(stages) - 2, -1, -1):
        stages[k] = Stage(stages[k].eps, min(stages[k].depth, stages[k + 1].depth + 1))
    return levels[: stages[0].depth + 1], stages


def with_tolerances(
    levels: list[Level], stages: list[Stage], control: Control, accuracy: float, thorough: bool
) -> list[Stage]:
    """The stages, each with the error at which it ends. The last is split where most of its way can go in float32."""
    *early, last = stages
    split = min(control.tol, accuracy) < ROUGH_TOLERANCE and control.max_iter == math.inf
    split = split and levels[0].problem.geometry.crowded(last.eps)

    def handover(eps: float, problem: Problem) -> float:
        if thorough:
            return 1e-5
        # The slowest modes are those of outliers and clusters, and a coarser level has the same ones for less.
        if eps == last.eps and isinstance(problem, Pair) and problem.anneals:
            return ROUGH_TOLERANCE if problem.geometry.crowded(eps) else COARSE_TOLERANCE
        return max(TIGHTEST, min(LOOSEST, 1 / problem.whole_size))

    aims = [(eps, depth, handover(eps, levels[depth].problem)) for eps, depth, *_ in early]
    aims += [(last.eps, 0, ROUGH_TOLERANCE)] * split
    stages = [Stage(eps, depth, max(tol, control.tol), split) for eps, depth, tol in aims]
    return [*stages, Stage(last.eps, 0, control.tol)]
