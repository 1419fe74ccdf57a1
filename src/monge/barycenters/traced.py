"""The result of `barycenter` on traced arrays."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from monge.autodiff.barycentric import Linearised
from monge.autodiff.call import Call
from monge.autodiff.envelope import Solved, add_cost_gradient, mass_gradient
from monge.autodiff.gradients import CostGradients, Differentiable, Gradients
from monge.barycenters.exact import exact_potentials
from monge.barycenters.inputs import read_inputs
from monge.barycenters.result import Average, Barycenter
from monge.core import checks
from monge.core.arrays import Array, batch_indices, member_of
from monge.core.iteration import Control
from monge.entropic.barycentric import Barycentric
from monge.entropic.solver import Request, solve_entropic
from monge.exact.solver import solve_exact
from monge.geometry import Geometry
from monge.geometry.bundle import placed
from monge.geometry.protocol import COLUMNS, ROWS
from monge.losses.sinkhorn import against_itself
from monge.transport.traced import report

BALANCED = math.inf, math.inf
# Stands for the log of an empty bin's mass, where the entropy's slope is infinite.
LOG_OF_EMPTY = -60.0
# An input whose own error is this many times the tolerance is solved again for a gradient.
LAG = 30


class _Member(NamedTuple):
    """One barycenter of a batch. Its measures and weights have total 1."""

    geometry: Any
    measures: Array
    weights: Array
    average: Average
    debiased: bool
    tol: float
    costs: CostGradients | None  # None where each input has its own

    def linearised(self) -> Linearised:
        problem = Barycentric(self.geometry, self.measures, self.weights, self.debiased, BALANCED)
        problem.tune(self.average.eps, 1e-14)
        problem.sweep(state := np.array(self.average.state))
        at, eps = Linearised(problem, self.tol), self.average.eps
        # The error counts each input by its weight, so a light one may be far from its own optimum.
        lagging = (
            np.flatnonzero(np.abs(at.fills - 1) @ at.masses > LAG * at.tol) if self.average.error <= self.tol else ()
        )
        for s in lagging:
            geometry, w = self.geometry.of_input(s), at.w[s]
            request = Request(geometry, at.masses, self.measures[s, : geometry.shape[COLUMNS]], (), eps)
            f = solve_entropic(request, Control(at.tol, None, False))[0].f / eps
            moves = np.nan_to_num(f + problem.log_barycenter - problem.split(state)[1][0] - w, posinf=0, neginf=0)
            w += moves - at.masses @ moves
        if not len(lagging):
            return at
        problem.sweep(state)
        return Linearised(problem, self.tol)


# From a member and its cotangent to the gradients in its measures and its weights.
Rule = Callable[[_Member, Array], tuple[Array, Array]]


def _exact_value(member: _Member, cotangent: Array) -> tuple[Array, Array]:
    values = []
    for s, (weight, row) in enumerate(zip(member.weights, member.measures, strict=True)):
        geometry = member.geometry.of_input(s)
        masses = member.average.masses, row[: geometry.shape[COLUMNS]]
        values.append((solution := solve_exact(geometry, *masses, narrow=True)).value)
        if member.costs:
            add_cost_gradient(member.costs, Solved(solution, masses), float(cotangent * weight))
    return cotangent * exact_potentials(member.geometry, member.measures, member.weights), cotangent * np.array(values)


def _value(member: _Member, cotangent: Array) -> tuple[Array, Array]:
    if not (eps := member.average.eps):
        return _exact_value(member, cotangent)
    at, costs, shares = member.linearised(), member.costs, float(cotangent) * member.weights
    potentials = eps * (at.problem.g + (0 if member.debiased else np.maximum(at.problem.log_mass, LOG_OF_EMPTY)))
    for s, row in enumerate(member.measures):
        if costs:
            costs.add_pairs(member.geometry, ((i, j, shares[s] * mass) for i, j, mass in at.entries(s)))
        if member.debiased:
            half = member.geometry.of_input(s).halves()[COLUMNS]
            b = row[: half.shape[COLUMNS]]
            solution = solve_entropic(against_itself(half, b, eps, BALANCED), Control(min(1e-6, at.tol), None, False))[
                0
            ]
            own = Solved(solution, (b, b), tol=at.tol)
            potentials[s, : len(b)] -= (mass_gradient(own, ROWS) + mass_gradient(own, COLUMNS)) / 2
            if costs:
                add_cost_gradient(costs, own, -shares[s] / 2, (COLUMNS, COLUMNS))
    if costs and member.debiased:
        blocks = ((i, j, -float(cotangent) / 2 * mass) for i, j, mass in at.entries(None))
        costs.add_pairs(member.geometry.halves()[ROWS], blocks, (ROWS, ROWS))
    return shares[:, None] * potentials, cotangent * (eps * at.w @ at.masses + np.vecdot(potentials, member.measures))


def _masses(member: _Member, cotangent: Array) -> tuple[Array, Array]:
    if not (eps := member.average.eps):
        raise NotImplementedError("the masses of an exact barycenter jump, and have no gradient; use a positive eps")
    at, costs = member.linearised(), member.costs
    p, means, own, q = at.adjoint(cotangent.ravel())
    for s, weight in enumerate(member.weights if costs else ()):
        blocks = ((i, j, weight / eps * mass * (means[s, j] - p[s, i])) for i, j, mass in at.entries(s))
        costs.add_pairs(member.geometry, blocks)  # type: ignore[union-attr]
    if costs and member.debiased:
        blocks = ((i, j, mass * own[i] / eps) for i, j, mass in at.entries(None))
        costs.add_pairs(member.geometry.halves()[ROWS], blocks, (ROWS, ROWS))
    return member.weights[:, None] * means, at.w @ q


def _by_member(result: Barycenter, arguments: dict[str, Any], value: Any, rule: Rule | None) -> Differentiable:
    """Without a rule, the value is `total`."""

    def pull(cotangent: Array, gradients: Gradients) -> None:
        for option in "rho", "total_variation", "upper_bound":
            if rule and arguments.get(option) is not None:
                raise NotImplementedError(f"a barycenter with {option} has no gradient")
        geometry, measures, _ = read_inputs(arguments["geometry"], arguments["measures"], False)
        weights = checks.masses("weights", arguments.get("weights"), measures.shape[-2:-1])[0]
        if isinstance(arguments["geometry"], list | tuple) and measures.ndim > 2:
            raise NotImplementedError("a batch of measures on a list of geometries has no gradient")
        for index, average in zip(batch_indices(result._batch_shape), result._averages, strict=True):
            given, shares = member_of(measures, 2, index), member_of(weights, 1, index)
            totals, shares = given.sum(1, keepdims=True), shares / shares.sum()
            costs = CostGradients(gradients, geometry, index) if isinstance(geometry, Geometry) else None
            if rule:
                posed = (
                    placed(geometry.member(index), geometry.style, len(given))
                    if average.eps
                    else geometry.member(index)
                )
                member = _Member(posed, given / totals, shares, average, result.debiased, result._tol, costs)
                found, in_weights = rule(member, cotangent[index])
                found = (found - np.vecdot(found, member.measures)[:, None]) / totals
            else:
                found, in_weights = cotangent[index] * shares[:, None], cotangent[index] * totals[:, 0]
            gradients.member("measures", measures.shape, 2, index)[:] += found
            gradients.add_masses("weights", weights, index, in_weights, normalised=True)

    return Differentiable(value, pull)


class TracedBarycenter:
    """A `Barycenter` whose fields are traced arrays."""

    error, converged, n_iter = report("error", float), report("converged", bool), report("n_iter", int)

    def __init__(self, call: Call) -> None:
        solve = call.function

        def with_every_input(weights: Any = None, **arguments: Any) -> Barycenter:
            """The gradient in a weight of zero needs that input's potentials too."""
            if weights is not None and arguments.get("eps") != 0:
                weights = checks.masses("weights", weights, np.shape(weights)[-1:])[0].astype(
                    np.result_type(np.asarray(weights), np.float32)
                )
                weights = np.where(weights == 0, 1e-20 * weights.max(), weights)
            return solve(weights=weights, **arguments)

        self._call, call.function = call, with_every_input
        call.start()

    def _shapes(self) -> tuple[checks.Shape, checks.Shape]:
        given = self._call.outline
        geometry, measures, _ = read_inputs(given["geometry"], given["measures"], False)
        axes = {
            "geometry": geometry.batch_shape,
            "measures": measures.shape[:-2],
            "weights": np.shape(given.get("weights", 0))[:-1],
        }
        return checks.batch_shape(**axes), geometry.shapes[ROWS]

    def _output(self, name: str, read: Callable[..., Any], **options: Any) -> Any:
        return self._call.output(
            name, read, lambda: self._shapes()[0] + self._shapes()[1] * (name == "masses"), **options
        )

    def _field(self, name: str, rule: Rule | None) -> Any:
        return self._output(
            name, lambda result: _by_member(result, self._call.plain_arguments, getattr(result, name), rule)
        )

    @property
    def masses(self) -> Any:
        return self._field("masses", _masses)

    @property
    def value(self) -> Any:
        return self._field("value", _value)

    @property
    def total(self) -> Any:
        return self._field("total", None)

    def __getattr__(self, name: str) -> Any:
        """The fields that are settings, which are known once it has been solved."""
        if name not in ("eps", "debiased", "gap", "points"):
            raise AttributeError(name)
        if (result := self._call.plain_result) is None or (name == "points" and ("x",) in self._call.leaves):
            raise NotImplementedError(f"{name} cannot be traced; solve on detached arrays for it")
        return getattr(result, name)
