"""One entropic barycenter on a fixed support."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from monge.barycenters.result import Average
from monge.core.arrays import Array
from monge.core.iteration import Control
from monge.core.memory import require_memory
from monge.core.team import ALONE, Team
from monge.entropic import feasibility, loop
from monge.entropic.anderson import history_bytes
from monge.entropic.barycentric import Barycentric
from monge.entropic.solver import solve_entropic
from monge.geometry.bundle import Costs
from monge.geometry.protocol import COLUMNS, ROWS, Geometry
from monge.losses.sinkhorn import against_itself

# From costs, measures and weights to the problem of one method.
Pose = Callable[..., Barycentric]


def _value(
    objective: float, unit: float, own: tuple[Costs, Array, Array, float, tuple[float, float]] | None, team: Team
) -> float:
    """The value in the caller's unit of mass. The inputs' own terms are solved only if it is asked for."""
    if own is not None:
        costs, log_mass, weights, eps, rho = own
        each = ((costs.of_input(s), row) for s, row in enumerate(log_mass))
        values: list[float] = []
        with Control(1e-6, None, False) as control:
            for cost, logs in [(costs, log_mass)] if isinstance(costs, Geometry) else each:
                request = against_itself(cost.halves()[COLUMNS], np.exp(logs[..., : cost.shape[COLUMNS]]), eps, rho)
                values += [solution.value for solution in solve_entropic(request, control)]
        objective -= float(team.combine(weights @ values)) / 2
    return unit * objective


def refuse_stranded_inputs(problem: Barycentric, measures: Array) -> None:
    costs = problem.geometry
    if costs.may_forbid and problem.rho[COLUMNS] == math.inf:
        reached = np.ones(measures.shape, bool)
        for s, row in enumerate(reached):
            row[: costs.of_input(s).shape[COLUMNS]] = feasibility.reachable(costs.of_input(s), problem.usable, COLUMNS)
        feasibility.refuse_stranded("measures", measures, reached)


def smoothed_average(
    costs: Costs,
    measures: Array,
    weights: Array,
    eps: float,
    pose: Pose,
    balanced: bool,
    init: Average | None,
    control: Control,
    team: Team = ALONE,
) -> Average:
    totals, size = measures.sum(1, keepdims=True), (len(weights) + 1) * costs.shape[ROWS]
    require_memory(16 * measures.size + 36 * size + history_bytes(size), "this barycenter", "Use a coarser geometry.")
    total = float(team.combine(weights @ totals[:, 0]))
    # Equation 81 depends on the unit of mass, so the unit is fixed: the inputs' mean total.
    problem = pose(costs, measures / (totals if balanced else total), weights)
    refuse_stranded_inputs(problem, measures)
    start = (init.state, init.eps) if init and init.state is not None and init.state.size == problem.size else None
    error = float(loop.scale(problem, eps, control, start)[0])
    problem.vet_plans()
    own = (costs, problem.log_mass, weights, eps, problem.rho) if problem.debias else None
    unit = 1.0 if balanced else total
    value = partial(_value, problem.objective(), unit, own, team)
    return Average(unit * problem.masses(), total, eps, error, control.n_iter, value, state=problem.state)
