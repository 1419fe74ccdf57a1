"""The result of `solve` on traced arrays. Each field reads the plain result, and knows its own gradient."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from monge.autodiff.call import Call
from monge.autodiff.envelope import Solved, add_cost_gradient, mass_gradient
from monge.autodiff.gradients import CostGradients, Differentiable, Gradients
from monge.autodiff.implicit import Adjoint, Conditional
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, batch_indices, member_of, to_numpy
from monge.core.checks import Shape
from monge.geometry import Geometry, Points, as_geometry
from monge.geometry.derivatives import pair_gradients
from monge.geometry.protocol import COLUMNS, ROWS
from monge.transport.result import Transport

# Adds one member's gradients, from its cotangent. Those in the masses are returned, if it has any.
Rule = Callable[[Solved, Array, CostGradients], list[Array] | None]


def _by_member(result: Transport, value: Any, rule: Rule) -> Differentiable:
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


def _value(solved: Solved, cotangent: Array, costs: CostGradients) -> list[Array]:
    add_cost_gradient(costs, solved, float(cotangent))
    return [cotangent * mass_gradient(solved, side) for side in (ROWS, COLUMNS)]


def _is_constant(solved: Solved) -> bool:
    """Whether the plan stands still as the costs move."""
    if not solved.solution.coupling.eps and min(solved.rho) < np.inf:
        raise NotImplementedError("with rho and eps=0, only the value has a gradient")
    return not solved.solution.coupling.eps


def _finished(adjoint: Adjoint, costs: CostGradients) -> list[Array]:
    masses = adjoint.finish()
    costs.add_pairs(adjoint.solved.solution.coupling.geometry, itertools.chain(*adjoint.costs))
    return masses


def _cost(solved: Solved, cotangent: Array, costs: CostGradients) -> list[Array]:
    coupling, weight = solved.solution.coupling, float(cotangent)
    if _is_constant(solved):
        return _value(solved, cotangent, costs)
    adjoint = Adjoint(solved)
    means = [weight * given.operator.mean_cost(given.h) for given in adjoint.given]
    adjoint.add_sum(means, lambda i, j: weight * coupling.geometry.pair_costs(i, j), weight)
    return _finished(adjoint, costs)


def _bilinear(solved: Solved, left: Array, right: Array, costs: CostGradients) -> list[Array] | None:
    """For the trace of leftᵀ P right. An exact plan has a gradient of zero in the costs, and none in the masses."""
    if _is_constant(solved):
        return None
    adjoint = Adjoint(solved)
    means = [np.vecdot(left, adjoint.given[ROWS].mean(right)), np.vecdot(right, adjoint.given[COLUMNS].mean(left))]
    adjoint.add_sum(means, lambda i, j: sum(u[i] * v[j] for u, v in zip(left.T, right.T, strict=True)))
    return _finished(adjoint, costs)


def _total(solved: Solved, cotangent: Array, costs: CostGradients) -> list[Array] | None:
    return _bilinear(
        solved, np.full((len(solved.masses[ROWS]), 1), cotangent), np.ones((len(solved.masses[COLUMNS]), 1)), costs
    )


def _entries(solved: Solved, cotangent: Array, costs: CostGradients) -> list[Array] | None:
    coupling = solved.solution.coupling
    if _is_constant(solved):
        return None
    adjoint, logs, means = Adjoint(solved), coupling.geometry.costs_at(coupling.eps) / -coupling.eps, []
    for given, exponents, values in zip(adjoint.given, (logs, logs.T), (cotangent, cotangent.T), strict=True):
        means.append(np.vecdot(np.exp(exponents + given.h + np.nan_to_num(given.minima, posinf=0)[:, None]), values))
    adjoint.add_sum(means, lambda i, j: cotangent[i, j])
    return _finished(adjoint, costs)


def _conditional_means(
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
    return _finished(adjoint, costs), in_values


def _pulled(result: Transport, values: ArrayLike, side: int) -> Differentiable:
    means, array, batch = result._means(values, side), to_numpy("values", values)[0], result._batch_shape
    own_axes = len(batch) * (
        array.shape[: len(batch) + len(result._shapes[1 - side])] == batch + result._shapes[1 - side]
    )

    def rule(solved: Solved, cotangent: Array, costs: CostGradients) -> list[Array] | None:
        index = costs.index[:own_axes]
        flat = array[index].reshape(len(solved.masses[1 - side]), -1)
        masses, gradient = _conditional_means(solved, side, flat, cotangent, costs)
        costs.gradients.member("values", array.shape, array.ndim - own_axes, index)[:] += gradient.reshape(
            array[index].shape
        )
        return masses

    return _by_member(result, means, rule)


def _mapped(result: Transport, points: ArrayLike | None) -> Differentiable:
    def rule(solved: Solved, cotangent: Array, costs: CostGradients) -> list[Array] | None:
        geometry: Any = solved.solution.coupling.geometry
        moved = None if points is None else geometry.with_points(points, ROWS)
        if getattr(geometry, "points", geometry).curved or (moved and moved.batch_shape):
            raise NotImplementedError("map has no gradient on the sphere, or at a batch of new points; use `pull`")
        masses, gradient = _conditional_means(solved, ROWS, geometry.positions(COLUMNS), cotangent, costs, moved)
        costs.add(COLUMNS, gradient)
        return masses

    return _by_member(result, result.map(points), rule)


def _product(result: Transport, values: ArrayLike, side: int, first: bool) -> Differentiable:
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

    return _by_member(result, values @ plan.T if first else plan @ values, rule)


class _Traced:
    def __init__(self, call: Call) -> None:
        self._call = call

    @property
    def _geometry(self) -> Geometry:
        return as_geometry(self._call.outline["geometry"])

    def _output(
        self, subject: str, read: Callable[..., Any], trailing: Callable[[], Shape] = tuple, **options: Any
    ) -> Any:
        return self._call.output(subject, read, lambda: self._call.batch_shape() + trailing(), **options)


class TracedPlan(_Traced):
    """A `Plan` whose products and entries carry gradients."""

    __array_ufunc__ = None

    def __init__(self, call: Call, side: int = ROWS) -> None:
        self._call, self._side = call, side

    @property
    def shape(self) -> Shape:
        return self._call.batch_shape() + self._geometry.shape[:: 1 - 2 * self._side]

    @property
    def T(self) -> "TracedPlan":
        return TracedPlan(self._call, 1 - self._side)

    def __matmul__(self, values: ArrayLike) -> Any:
        def read(result: Transport, values: ArrayLike) -> Differentiable:
            return _product(result, values, self._side, False)

        return self._output("the plan", read, lambda: (self.shape[-2], *np.shape(values)[1:][-1:]), values=values)

    def __rmatmul__(self, values: ArrayLike) -> Any:
        def read(result: Transport, values: ArrayLike) -> Differentiable:
            return _product(result, values, 1 - self._side, True)

        return self._output("the plan", read, lambda: (*np.shape(values)[-2:-1], self.shape[-1]), values=values)

    def sum(self, axis: int | None = None) -> Any:
        if axis not in (None, 0, 1, -1, -2):
            raise ValueError(f"axis must be None, 0, 1, -1 or -2, which count within each plan, not {axis!r}")
        plan = self.T if axis in (0, -2) else self
        return TracedTransport(self._call).mass if axis is None else plan @ np.ones(plan.shape[-1], np.float32)

    def toarray(self) -> Any:
        def read(result: Transport) -> Differentiable:
            if self._side == ROWS:
                return _by_member(result, result.plan.toarray(), _entries)
            return _by_member(
                result, result.plan.T.toarray(), lambda one, weights, costs: _entries(one, weights.T, costs)
            )

        return self._output("the plan", read, lambda: self.shape[-2:])


def _field(name: str, rule: Rule) -> Any:
    return property(lambda self: self._output(name, lambda result: _by_member(result, getattr(result, name), rule)))


def report(name: str, kind: type) -> Any:
    """A field that tells how the solver did, and carries no gradient."""
    return property(lambda self: self._output(name, lambda result: getattr(result, name), kind=kind, constant=True))


class TracedTransport(_Traced):
    """A `Transport` whose fields are traced arrays."""

    value, cost, mass = _field("value", _value), _field("cost", _cost), _field("mass", _total)
    error, converged, n_iter = report("error", float), report("converged", bool), report("n_iter", int)

    def __getattr__(self, name: str) -> Any:
        if hasattr(Transport, name) and not name.startswith("_") and not hasattr(TracedTransport, name):
            raise NotImplementedError(f"{name} cannot be differentiated or traced; solve on detached arrays for it")
        raise AttributeError(name)

    @property
    def eps(self) -> Any:
        return self._call.arguments.get("eps", 0)

    @property
    def gap(self) -> Any:
        return None if self._call.outline.get("eps", 0) else report("gap", float).fget(self)

    @property
    def f(self) -> Any:
        return self._output("f", lambda result: result.f, lambda: self._geometry.shapes[ROWS])

    @property
    def g(self) -> Any:
        return self._output("g", lambda result: result.g, lambda: self._geometry.shapes[COLUMNS])

    @property
    def plan(self) -> TracedPlan:
        return TracedPlan(self._call)

    def _means(self, values: ArrayLike, side: int) -> Any:
        def trailing() -> Shape:
            shape, bins, batch = np.shape(values), self._geometry.shapes[1 - side], self._call.batch_shape()
            return (
                self._geometry.shapes[side]
                + shape[len(batch + bins if shape[: len(batch + bins)] == batch + bins else bins) :]
            )

        return self._output(
            "a conditional mean", lambda result, values: _pulled(result, values, side), trailing, values=values
        )

    def push(self, values: ArrayLike) -> Any:
        return self._means(values, COLUMNS)

    def pull(self, values: ArrayLike) -> Any:
        return self._means(values, ROWS)

    def map(self, points: ArrayLike | None = None) -> Any:
        def trailing() -> checks.Shape:
            geometry: Any = self._geometry
            bins = geometry.shapes[ROWS] if points is None else np.shape(points)[:2][:1]
            return bins + geometry.from_positions(np.ones((1, geometry.positions(COLUMNS).shape[-1]))).shape[1:]

        return self._output("map", _mapped, trailing, points=points)


def traced_transport(call: Call) -> TracedTransport:
    call.start()
    return TracedTransport(call)
