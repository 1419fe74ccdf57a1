"""From a start to a local minimum: conditional gradient, or with entropy mirror descent."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from monge.core import pool
from monge.core.arrays import Array
from monge.core.iteration import Control
from monge.entropic.solver import Request, solve_entropic
from monge.exact.bipartite import Start
from monge.exact.solver import solve_exact
from monge.exact.units import to_units
from monge.geometry import Geometry
from monge.geometry.coupling import Solution
from monge.gromov.energy import CloudEnergy, Energy
from monge.gromov.plans import SparsePlan
from monge.kernels.cpu import distortion

# A basis is kept while the gradient moves by less than this share of the energy's scale.
WARM = 3e-3
# The steps that shape the next entropic one; fewer where a summary is large.
MEMORY, SHORT_MEMORY, FEW_ENTRIES = 30, 3, 2**19
# The share by which a lengthened step may move the gradient, and the most steps without progress.
LONGEST_STEP, PATIENCE = 0.3, 200
SHORTEST_STEP = 1e-3
LONGEST, SMALL_STEPS = 3000, 30


class Local(NamedTuple):
    value: float  # with the entropy
    energy: float
    summary: Array
    plan: Any
    solution: Any  # of the last linear problem, once a step has been taken
    error: float


def _vertex(energy: Energy, geometry: Geometry, start: Start | None) -> tuple[Solution, SparsePlan]:
    solution = solve_exact(geometry, energy.x.masses, energy.y.masses, start=start)
    rows, columns, masses = solution.coupling.plan  # type: ignore[attr-defined]
    return solution, SparsePlan(rows, columns, masses, geometry.shape)


def at_plan(energy: Energy, plan: SparsePlan, error: float = math.inf) -> Local:
    summary, value = energy.evaluate(plan)
    return Local(value, value, summary, plan, None, error)


def first_plan(energy: Energy, costs: Geometry) -> Local:
    return at_plan(energy, _vertex(energy, costs, None)[1])


def settle_small(energy: Energy, starts: Array, tol: float) -> Iterator[Local]:
    """Where conditional gradient leads from each of several matrices of costs, the best first."""
    a, b, (values, errors) = energy.x.masses, energy.y.masses, np.empty((2, len(starts)))
    units, plans = to_units(a, b), np.empty(starts.shape)
    plans[:] = a[:, None] * b
    args = energy.constant, *energy.as_tables(), np.concatenate([units.a, -units.b]), tol, energy.floor, SMALL_STEPS
    pool.run(distortion.descend, len(starts), 100 * starts.size, *args, starts, plans, values, errors)
    return (at_plan(energy, SparsePlan.of(plans[k]), errors[k]) for k in values.argsort())


def conditional_gradient(energy: Energy, current: Local) -> Iterator[Local]:
    """The plan after each step. Its error is the share of the value that the last step gained."""
    latest, floor = None, energy.floor
    while True:
        (geometry, offsets), start, plan = energy.gradient(current.summary), None, current.plan
        if latest is not None and (
            not isinstance(energy, CloudEnergy) or energy.distance(current.summary, latest[0]) < WARM * energy.scale
        ):
            start = Start(latest[1] + offsets, *current.solution.basis or ())
        solution, vertex = _vertex(energy, geometry, start)
        latest, (summary, value) = (current.summary, solution.f - offsets), energy.evaluate(vertex)
        slope = solution.value - plan.masses @ geometry.pair_costs(plan.rows, plan.columns)
        step, gain = distortion.line_search(slope, value - current.value, floor)
        if step < 1:
            vertex, value = plan.combined(1 - step, vertex, step), current.value - gain
            summary = current.summary + step * (summary - current.summary)
        error = gain / abs(value) if gain > floor and value else float(gain > floor)
        current = (
            Local(value, value, summary, vertex, solution, error)
            if gain > 0
            else current._replace(solution=solution, error=0.0)
        )
        yield current


def settle(energy: Energy, start: Local, control: Control, limit: float) -> Local:
    for current in conditional_gradient(energy, start):
        control.n_iter += 1
        control.tell(current.error, 0.0, 1 - 0.9**control.n_iter)
        if 0 < control.tol >= current.error or control.n_iter >= limit:
            break
    return current


def _quasi_newton(residual: Array, history: list[tuple[Array, Array]]) -> Array:
    """L-BFGS, from pairs of a move of the summary and the fall of its residual."""
    step, shares = residual.copy(), []
    for move, fall in reversed(history):
        shares.append(np.vdot(move, step) / np.vdot(move, fall))
        step -= shares[-1] * fall
    for (move, fall), share in zip(history, reversed(shares), strict=True):
        step += (share - np.vdot(fall, step) / np.vdot(move, fall)) * move
    return step


def mirror_descent(energy: Energy, summary: Array, eps: float, control: Control, limit: float = LONGEST) -> Local:
    """Each plan is the entropic optimum for a gradient, from warm potentials and only as tightly as the step needs.

    The error is the share by which a plain step would move the gradient. Steps are lengthened by the curvature seen so
    far, and one that raises the value is undone and tried shorter.
    """
    a, b, unit = energy.x.masses, energy.y.masses, max(eps, energy.scale / 4)
    f: Array | None = None
    best, base, residual, step, height, doubt = None, summary, 0 * summary, 0 * summary, math.inf, 0.0
    history, error, pace, lowest, marked = list[tuple[Array, Array]](), 1.0, 1.0, math.inf, 0
    while True:
        (geometry, offsets), tol = (
            energy.gradient(summary := base + pace * step),
            max(min(error, 0.3) / 100, control.tol / 30, 1e-12),
        )
        starts = None if f is None else [(f + offsets, max(eps, energy.distance(summary, base) / 4))]
        solution = solve_entropic(Request(geometry, a, b, (), eps, starts=starts), Control(tol, None, False))[0]
        (found, cost), control.n_iter = energy.evaluate(solution.coupling), control.n_iter + 1
        value, above, noise = energy.with_entropy(summary, found, cost, solution, tol)
        if best is not None and value + above > height + noise + doubt:
            pace, history = pace / 4, history if pace > 0.1 else []
            # If even so short a step fails, the base seemed lower than it is, as its solve was loose.
            height, lowest = (height, lowest) if pace > SHORTEST_STEP else (math.inf, math.inf)
        else:
            error, f = max(energy.distance(found, summary) / unit, solution.error), solution.f - offsets
            move, fall = summary - base, residual - (found - summary)
            curved = np.vdot(move, fall) > 0
            history = (
                [*history, (move, fall)][-(MEMORY if summary.size < FEW_ENTRIES else SHORT_MEMORY) :] if curved else []
            )
            best, base, residual, height, doubt = (
                Local(value, cost, found, solution.coupling, solution, error),
                summary,
                found - summary,
                value + above,
                noise,
            )
            # Where the way curves down, as off a saddle, each step is thrice the last.
            step = _quasi_newton(residual, history) * (
                1 if curved else max(1, 3 * np.linalg.norm(move) / (np.linalg.norm(residual) or 1))
            )
            pace = min(1.0, 4 * pace, max(LONGEST_STEP, error) * unit / (energy.distance(base + step, base) + 1e-300))
            lowest, marked = (value, control.n_iter) if value + noise < lowest else (lowest, marked)
        control.tell_error(error, eps)
        if 0 < control.tol >= error or control.n_iter >= limit or (control.tol and control.n_iter > marked + PATIENCE):
            return best
