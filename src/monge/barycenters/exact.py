"""One exact barycenter on a fixed support: the closed form on a line, and otherwise the linear program."""

import math
from functools import partial

import numpy as np

from monge.barycenters.line import fixed_on_a_line
from monge.barycenters.program import Guess, solve_program
from monge.barycenters.result import Average
from monge.barycenters.smoothed import refuse_stranded_inputs
from monge.core.arrays import Array
from monge.core.iteration import Control
from monge.entropic import loop
from monge.entropic.barycentric import Barycentric
from monge.geometry.bundle import Bundle, Costs
from monge.geometry.protocol import COLUMNS, ROWS

# The effort spent on the entropic guess, and its eps as a share of the default.
GUESS_TOLERANCE, GUESS_ITERATIONS, GUESS_SHARPNESS = 3e-3, 200, 0.25


def _guess(costs: Costs, measures: Array, weights: Array) -> Guess:
    problem = Barycentric(costs, measures, weights, False, (math.inf, math.inf))
    refuse_stranded_inputs(problem, measures)
    # Bins that nearly coincide must not make eps tiny beside the costs.
    levels = np.unique(costs.typical_costs())
    eps = max(GUESS_SHARPNESS * costs.neighbour_eps(), 1e-5 * (levels[len(levels) // 10] - levels[0]))
    loop.scale(problem, eps, Control(GUESS_TOLERANCE, GUESS_ITERATIONS, False))
    f = np.where(problem.usable, eps * problem.potentials(problem.state), -np.inf)
    return Guess(problem.masses(), f, eps)


def exact_average(costs: Costs, measures: Array, weights: Array, control: Control, aim: float) -> Average:
    totals = measures.sum(1, keepdims=True)
    total, measures = float(weights @ totals[:, 0]), measures / totals
    each = [costs.of_input(s) for s in range(len(weights))]
    masses = [row[: cost.shape[COLUMNS]] for row, cost in zip(measures, each, strict=True)]
    lines = [line for cost in each if (line := cost.convex_line())]
    if len(lines) == len(each) and len({p for _, _, p in lines}) == 1:
        found, value = fixed_on_a_line(lines[0][0], [y for _, y, _ in lines], masses, weights, lines[0][2])
        return Average(found, total, 0.0, 0.0, 0, partial(float, value), gap=0.0)
    if not (isinstance(costs, Bundle) or costs.may_forbid) and np.abs(measures - measures[0]).sum(1).max() < 1e-15:
        # Equal inputs leave the program as degenerate as can be, and each bin simply takes its cheapest row.
        minima, (columns, rows, _) = costs.cheapest(COLUMNS, np.zeros(costs.shape[ROWS]), 1)
        found = np.bincount(rows, measures[0, columns], costs.shape[ROWS])
        return Average(found, total, 0.0, 0.0, 0, partial(float, minima @ measures[0]), gap=0.0)
    best = solve_program(each, masses, weights, _guess(costs, measures, weights), control, aim)
    return Average(best.masses, total, 0.0, best.error, control.n_iter, partial(float, best.value), gap=best.gap)


def exact_potentials(costs: Costs, measures: Array, weights: Array) -> Array:
    """The gradient of the optimum in the measures, which have total 1. The plans' own potentials would not be it."""
    kept, found = np.flatnonzero(weights).tolist(), np.zeros(measures.shape)
    each = [costs.of_input(s) for s in kept]
    masses = [measures[s, : cost.shape[COLUMNS]] for s, cost in zip(kept, each, strict=True)]
    among = costs.among(weights > 0) if isinstance(costs, Bundle) else costs
    guess = _guess(among, measures[kept, : among.shape[COLUMNS]], weights[kept])
    best = solve_program(each, masses, weights[kept], guess, Control(1e-6, None, False), 1e-10)
    for s, cost, f in zip(kept, each, best.potentials, strict=True):
        g = cost.cheapest(COLUMNS, np.where(f < np.inf, f, -np.inf), 1)[0]
        found[s, : len(g)] = weights[s] * np.where(g < np.inf, g, 0)
    return found
