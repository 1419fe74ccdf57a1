"""The gradient of each field of a `Transport`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from monge.autodiff.envelope import Solved, add_cost_gradient, mass_gradient
from monge.autodiff.gradients import CostGradients, Differentiable, Gradients
from monge.autodiff.implicit import Adjoint, Conditional
from monge.core.arrays import Array, ArrayLike, batch_indices, member_of, to_numpy
from monge.geometry import Points
from monge.geometry.derivatives import Product, cost_product, pair_gradients, takes_moments
from monge.geometry.protocol import COLUMNS, ROWS
from monge.transport.result import Transport

# Adds one member's gradients, from its cotangent. Those in the masses are returned, if it has any.
Rule = Callable[[Solved, Array, CostGradients], list[Array] | None]


def by_member(result: Transport, value: Any, rule: Rule) -> Differentiable:
    request: Any = result._request

    def pull(cotangent: Array, gradients: Gradients) -> None:
        if cotangent.shape[: len(request.batch_shape)] != request.batch_shape:
            raise NotImplementedError("a gradient needs the values or points to have no more batch axes than the plan")
        for index, solution in zip(batch_indices(request.batch_shape), result._solutions, strict=True):
            masses = member_of(request.a, 1, index), member_of(request.b, 1, index)
            solved = Solved(
                solution, masses, request.rho, request.mass is not None, result._tol, request.total_variation
            )
            found = rule(solved, cotangent[index], CostGradients(gradients, request.geometry, index))
            for name, whole, gradient in zip("ab", (request.a, request.b), found or (), strict=False):
                gradients.add_masses(name, whole, index, gradient)

    return Differentiable(value, pull)


def value_rule(solved: Solved, cotangent: Array, costs: CostGradients) -> list[Array]:
    add_cost_gradient(costs, solved, float(cotangent))
    return [cotangent * mass_gradient(solved, side) for side in (ROWS, COLUMNS)]


def _is_constant(solved: Solved) -> bool:
    """Whether the plan stands still as the costs move."""
    if not solved.solution.coupling.eps and min(solved.rho) < np.inf:
        raise NotImplementedError("with rho and eps=0, only the value has a gradient")
    return not solved.solution.coupling.eps


def cost_rule(solved: Solved, cotangent: Array, costs: CostGradients) -> list[Array]:
    if _is_constant(solved):
        return value_rule(solved, cotangent, costs)
    adjoint, weight = Adjoint(solved), float(cotangent)
    means = [weight * given.operator.mean_cost(given.h) for given in adjoint.given]
    geometry, pair_costs = adjoint.given[ROWS].geometry, adjoint.given[ROWS].operator.pair_costs
    if isinstance(geometry, Points) and takes_moments(geometry, adjoint.eps, geometry.x.shape[-1] + 4):
        left, right = cost_product(geometry)
        adjoint.add_sum(means, Product(weight * left, right), weight)
    else:
        adjoint.add_sum(means, lambda i, j: weight * pair_costs(i, j), weight)
    return adjoint.finish(costs)


def _bilinear(solved: Solved, left: Array, right: Array, costs: CostGradients) -> list[Array] | None:
    """For the trace of leftᵀ P right. An exact plan has a gradient of zero in the costs, and none in the masses."""
    if _is_constant(solved):
        return None
    adjoint = Adjoint(solved)
    means = [np.vecdot(left, adjoint.given[ROWS].mean(right)), np.vecdot(right, adjoint.given[COLUMNS].mean(left))]
    adjoint.add_sum(means, Product(left, right))
    return adjoint.finish(costs)


def total_rule(solved: Solved, cotangent: Array, costs: CostGradients) -> list[Array] | None:
    return _bilinear(
        solved, np.full((len(solved.masses[ROWS]), 1), cotangent), np.ones((len(solved.masses[COLUMNS]), 1)), costs
    )


def entries_rule(solved: Solved, cotangent: Array, costs: CostGradients) -> list[Array] | None:
    coupling = solved.solution.coupling
    if _is_constant(solved):
        return None
    adjoint, logs, means = Adjoint(solved), coupling.geometry.costs_at(coupling.eps) / -coupling.eps, []
    for given, exponents, values in zip(adjoint.given, (logs, logs.T), (cotangent, cotangent.T), strict=True):
        means.append(np.vecdot(np.exp(exponents + given.h + np.nan_to_num(given.minima, posinf=0)[:, None]), values))
    adjoint.add_sum(means, lambda i, j: cotangent[i, j])
    return adjoint.finish(costs)


def _through_means(
    solved: Solved, side: int, values: Array, cotangent: Array, costs: CostGradients, moved: Points | None = None
) -> tuple[list[Array] | None, Array]:
    """The gradients in the masses and in the values. `moved` has new points in place of the rows."""
    coupling: Any = solved.solution.coupling
    cotangent, into = cotangent.reshape(-1, values.shape[1]), costs.gradients
    if _is_constant(solved):
        if moved:
            into.arrays.setdefault("points", np.zeros(moved.x.shape))
        return None, (coupling.nearest(moved, ROWS) if moved else coupling.averaging(side)).T @ cotangent
    adjoint = Adjoint(solved)
    given = Conditional(solved, side, moved) if moved else adjoint.given[side]
    in_values, in_costs = adjoint.add_means(given, values, cotangent)
    if not moved:
        adjoint.costs.append(in_costs)
    elif "points" in into.wanted or costs.wants(COLUMNS):
        in_points, in_targets = pair_gradients(moved, in_costs)
        into.member("points", moved.x.shape, 2, ())[:] += in_points
        costs.add(COLUMNS, in_targets)
    return adjoint.finish(costs), in_values


def conditional_means(result: Transport, values: ArrayLike, side: int) -> Differentiable:
    means, array, batch = result._means(values, side), to_numpy("values", values)[0], result._batch_shape
    own_axes = len(batch) * (
        array.shape[: len(batch) + len(result._shapes[1 - side])] == batch + result._shapes[1 - side]
    )

    def rule(solved: Solved, cotangent: Array, costs: CostGradients) -> list[Array] | None:
        index = costs.index[:own_axes]
        flat = array[index].reshape(len(solved.masses[1 - side]), -1)
        masses, gradient = _through_means(solved, side, flat, cotangent, costs)
        costs.gradients.member("values", array.shape, array.ndim - own_axes, index)[:] += gradient.reshape(
            array[index].shape
        )
        return masses

    return by_member(result, means, rule)


def mapped(result: Transport, points: ArrayLike | None) -> Differentiable:
    def rule(solved: Solved, cotangent: Array, costs: CostGradients) -> list[Array] | None:
        geometry: Any = solved.solution.coupling.geometry
        moved = None if points is None else geometry.with_points(points, ROWS)
        if getattr(geometry, "points", geometry).curved or (moved and moved.batch_shape):
            raise NotImplementedError("map has no gradient on the sphere, or at a batch of new points; use `pull`")
        masses, gradient = _through_means(solved, ROWS, geometry.positions(COLUMNS), cotangent, costs, moved)
        costs.add(COLUMNS, gradient)
        return masses

    return by_member(result, result.map(points), rule)


def plan_product(result: Transport, values: ArrayLike, side: int, first: bool) -> Differentiable:
    """The plan from `side` times the values; with `first`, the values times its transpose."""
    plan, array = result.plan.T if side == COLUMNS else result.plan, to_numpy("values", values)[0]
    trailing = min(2, array.ndim)

    def columns(matrix: Array) -> Array:
        return matrix[:, None] if trailing == 1 else matrix.T if first else matrix

    def rule(solved: Solved, cotangent: Array, costs: CostGradients) -> list[Array] | None:
        if cotangent.ndim != trailing:
            raise NotImplementedError("a gradient needs the values to have no more batch axes than the plan")
        coupling, factors = (
            solved.solution.coupling,
            [columns(cotangent), columns(member_of(array, trailing, costs.index))],
        )
        target = columns(costs.gradients.member("values", array.shape, trailing, costs.index))
        target += coupling.marginal(1 - side)[:, None] * coupling.mean(factors[0], 1 - side)
        return _bilinear(solved, factors[side], factors[1 - side], costs)

    return by_member(result, values @ plan.T if first else plan @ values, rule)
