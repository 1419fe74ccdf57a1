"""Conditional gradient on a small quadratic transport problem, from many starts, without a return to Python.

At a plan P the gradient is G = linear + Σ_t firsts_tᵀ P seconds_t, and the value a constant plus <P, G + linear> / 2.
"""

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.dense import solve
from monge.kernels.cpu.tiles import Array


@kernel
def line_search(slope: float, change: float, floor: float) -> tuple[float, float]:
    """The best step along a parabola with this slope at 0 and this change at 1, and what the step gains."""
    curvature = change - slope
    step = max(0.0, -slope / (2 * curvature)) if curvature > max(-slope / 2, floor) else 1.0
    return step, -change if step == 1 else -step * (slope + step * curvature)


@helper
def _add_product(first: Array, new: Array, old: Array, second: Array, out: Array) -> None:
    """Add firstᵀ (new - old) second, from the rows that differ, four at a time."""
    (n, m), count = new.shape, 0
    lines, rows = np.zeros((n + 3, m)), np.zeros(n + 3, np.int64)
    for i in range(n):
        changed = False
        for j in range(m):
            if new[i, j] != old[i, j]:
                change, changed = new[i, j] - old[i, j], True
                for column in range(m):
                    lines[count, column] += change * second[j, column]
        rows[count], count = i, count + changed
    for k in range(0, count, 4):
        for row in range(n):
            a, b = first[rows[k], row], first[rows[k + 1], row]
            c, d = first[rows[k + 2], row], first[rows[k + 3], row]
            for j in range(m):
                out[row, j] += a * lines[k, j] + b * lines[k + 1, j] + c * lines[k + 2, j] + d * lines[k + 3, j]


@helper
def _move_vertex(costs: Array, supply: Array, firsts: Array, seconds: Array, vertex: Array, gradient: Array) -> bool:
    """Replace the vertex by the best one for the costs. Its gradient follows."""
    (n, m), (tails, heads, flows, _) = costs.shape, solve(costs, supply)[1]
    total, carried, fresh = 0, 0, np.zeros((n, m))
    for mass in supply[:n]:
        total += mass
    for flow in flows:
        carried += flow
    if carried != total:
        return False
    for arc in range(len(flows)):
        if flows[arc]:
            fresh[tails[arc], heads[arc] - n] = flows[arc] / total
    for term in range(len(firsts)):
        _add_product(firsts[term], fresh, vertex, seconds[term], gradient)
    _blend(vertex, fresh, 1.0)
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
    errors: Array,
    start: int,
    stop: int,
) -> None:
    """From the best vertex for each cost in `starts`, step until the share of the value gained, the error, is `tol`.

    `plans` must be finite. Where the simplex fails on a start, that plan stays, with an infinite value.
    """
    for k in range(start, stop):
        plan, vertex, at_vertex, gradient = plans[k], np.zeros(linear.shape), linear.copy(), starts[k].copy()
        values[k] = errors[k] = np.inf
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
            errors[k] = gain / abs(values[k]) if gain > floor else 0.0
            if errors[k] <= tol:
                break
