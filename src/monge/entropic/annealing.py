"""The stages of a solve: eps falls by a constant factor, and each stage runs on the coarsest geometry that will do."""

import math
from typing import NamedTuple

import numpy as np

from monge.entropic.problem import Problem
from monge.geometry.protocol import Coarsening
from monge.kernels.cpu.marginals import mean_excess

FACTOR = 4.0
# The first stage has an eps of at least this share of the costs' spread.
FIRST_SHARE = 1 / 30
# A cost this many times eps above the cheapest is a ban in all but name, and does not set the scale.
BAN = 1e12


class Level(NamedTuple):
    problem: Problem
    coarsening: Coarsening | None  # the one that made it from the next finer level


class Stage(NamedTuple):
    eps: float
    depth: int  # of its level; 0 is the problem as posed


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
