"""The result of `solve` on traced arrays. Each field reads the plain result, and hands it to its rule."""

from collections.abc import Callable
from typing import Any

import numpy as np

from monge.autodiff.call import Call
from monge.autodiff.gradients import Differentiable
from monge.core import checks
from monge.core.arrays import ArrayLike
from monge.core.checks import Shape
from monge.geometry import Geometry, as_geometry
from monge.geometry.protocol import COLUMNS, ROWS
from monge.transport.result import Transport
from monge.transport.rules import (
    Rule,
    by_member,
    conditional_means,
    cost_rule,
    entries_rule,
    mapped,
    plan_product,
    total_rule,
    value_rule,
)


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
            return plan_product(result, values, self._side, False)

        return self._output("the plan", read, lambda: (self.shape[-2], *np.shape(values)[1:][-1:]), values=values)

    def __rmatmul__(self, values: ArrayLike) -> Any:
        def read(result: Transport, values: ArrayLike) -> Differentiable:
            return plan_product(result, values, 1 - self._side, True)

        return self._output("the plan", read, lambda: (*np.shape(values)[-2:-1], self.shape[-1]), values=values)

    def sum(self, axis: int | None = None) -> Any:
        if axis not in (None, 0, 1, -1, -2):
            raise ValueError(f"axis must be None, 0, 1, -1 or -2, which count within each plan, not {axis!r}")
        plan = self.T if axis in (0, -2) else self
        return TracedTransport(self._call).mass if axis is None else plan @ np.ones(plan.shape[-1], np.float32)

    def toarray(self) -> Any:
        def read(result: Transport) -> Differentiable:
            if self._side == ROWS:
                return by_member(result, result.plan.toarray(), entries_rule)
            return by_member(
                result, result.plan.T.toarray(), lambda one, weights, costs: entries_rule(one, weights.T, costs)
            )

        return self._output("the plan", read, lambda: self.shape[-2:])


def _field(name: str, rule: Rule) -> Any:
    return property(lambda self: self._output(name, lambda result: by_member(result, getattr(result, name), rule)))


def report(name: str, kind: type) -> Any:
    """A field that tells how the solver did, and carries no gradient."""
    return property(lambda self: self._output(name, lambda result: getattr(result, name), kind=kind, constant=True))


class TracedTransport(_Traced):
    """A `Transport` whose fields are traced arrays."""

    value, cost, mass = _field("value", value_rule), _field("cost", cost_rule), _field("mass", total_rule)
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
            "a conditional mean",
            lambda result, values: conditional_means(result, values, side),
            trailing,
            values=values,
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

        return self._output("map", mapped, trailing, points=points)


def traced_transport(call: Call) -> TracedTransport:
    call.start()
    return TracedTransport(call)
