"""Conditional gradient on a small quadratic transport problem, from many starts, without a return to Python.

The gradient at a plan P is G = linear + Σ_t firsts_tᵀ P seconds_t, and the value is a constant plus <P, G + linear> / 2.
"""

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.dense import solve
from monge.kernels.cpu.tiles import Array


@kernel
def line_search(slope: float, change: float, floor: float) -> tuple[float, float]:
    """The best step along a parabola that starts at this slope and has changed so much at 1, and what the step gains."""
    curvature = change - slope
    step = max(0.0, -slope / (2 * curvature)) if curvature > max(-slope / 2, floor) else 1.0
    return step, -change if step == 1 else -step * (slope + step * curvature)


@helper
def _move_vertex(costs: Array, supply: Array, firsts: Array, seconds: Array, vertex: Array, gradient: Array) -> bool:
    """Replace the vertex by the best one for the costs. Its gradient follows, from the rows that changed."""
    (n, m), (tails, heads, flows, _) = costs.shape, solve(costs, supply)[1]
    total, fresh, line = supply[:n].sum(), np.zeros((n, m)), np.empty(m)
    if flows.sum() != total:
        return False
    for arc in range(len(flows)):
        if flows[arc]:
            fresh[tails[arc], heads[arc] - n] = flows[arc] / total
    for i in range(n):
        for term in range(len(firsts)):
            line[:], changed = 0, False
            for j in range(m):
                change = fresh[i, j] - vertex[i, j]
                if change != 0:
                    changed = True
                    for column in range(m):
                        line[column] += change * seconds[term, j, column]
            for row in range(n if changed else 0):
                weight = firsts[term, i, row]
                for column in range(m):
                    gradient[row, column] += weight * line[column]
        for j in range(m):
            vertex[i, j] = fresh[i, j]
    return True


@helper
def _dot(left: Array, right: Array) -> float:
    total, first, second = 0.0, left.reshape(left.size), right.reshape(right.size)
    for at in range(len(first)):
        total += first[at] * second[at]
    return total


@helper
def _blend(values: Array, target: Array, step: float) -> None:
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            values[i, j] = (1 - step) * values[i, j] + step * target[i, j]


@kernel
def descend(
    constant: float,
    linear: Array,
    firsts: Array,
    seconds: Array,
    supply: Array,
    tol: float,
    floor: float,
    limit: int,
    starts: Array,
    plans: Array,
    values: Array,
    start: int,
    stop: int,
) -> None:
    """From the best vertex for each cost in `starts`, step until the gain is under `tol` of the value, or under `floor`.

    `plans` must be finite. Where the simplex fails on a start, that plan stays, with an infinite value.
    """
    for k in range(start, stop):
        plan, vertex, at_vertex, gradient = plans[k], np.zeros(linear.shape), linear.copy(), starts[k].copy()
        values[k] = np.inf
        for count in range(limit + 1):
            if not _move_vertex(gradient, supply, firsts, seconds, vertex, at_vertex):
                break
            value, step, gain = constant + (_dot(vertex, at_vertex) + _dot(vertex, linear)) / 2, 1.0, np.inf
            if count:
                step, gain = line_search(_dot(vertex, gradient) - _dot(plan, gradient), value - values[k], floor)
            if gain > 0:
                _blend(plan, vertex, step)
                _blend(gradient, at_vertex, step)
                values[k] = values[k] - gain if count else value
            if gain <= max(tol * abs(values[k]), floor):
                break
