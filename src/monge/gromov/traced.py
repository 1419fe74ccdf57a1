"""The gradient of a Gromov-Wasserstein value. By the envelope theorem, the plan counts as a constant."""

from typing import Any

import numpy as np

from monge.autodiff.call import Call
from monge.autodiff.envelope import weighted_entries
from monge.autodiff.gradients import CostGradients, Differentiable, Gradients
from monge.core import checks
from monge.core.arrays import Array, batch_indices
from monge.geometry import Points, as_geometry
from monge.geometry.derivatives import pull_back
from monge.geometry.protocol import COLUMNS, ROWS
from monge.gromov.plans import plan_times
from monge.gromov.result import Alignment, Matched
from monge.gromov.spaces import CloudSpace
from monge.transport.traced import report

NAMES = "geometry_x", "geometry_y"


def _add_own_costs(member: Matched, side: int, into: CostGradients, weight: float) -> None:
    """The gradient in one space's costs A is W = 2 (A ∘ a aᵀ - P B Pᵀ)."""
    own, other = (member.energy.x, member.energy.y)[:: 1 - 2 * side]
    geometry, plan, a = member.geometries[side], member.local.plan, own.masses
    if isinstance(geometry, Points) and isinstance(own, CloudSpace) and geometry.quadratic:
        values = np.column_stack([np.ones(len(a)), own.x])
        crossed = plan_times(plan, other.times(plan_times(plan, values, 1 - side)), side)
        if not other.symmetric:
            crossed = (crossed + plan_times(plan, other.times(plan_times(plan, values, 1 - side), True), side)) / 2
        sums = 2 * (a[:, None] * own.times(a[:, None] * values) - crossed)
        gradient = 4 * weight * np.sqrt(geometry._factor) * (sums[:, :1] * own.x - sums[:, 1:])
        return into.add(ROWS, pull_back(geometry, ROWS, gradient))
    pairs = 2 * weight * (own.costs * np.outer(a, a) - plan_times(plan, plan_times(plan, other.costs.T, side).T, side))
    into.add_pairs(geometry, [(*np.indices(pairs.shape).reshape(2, -1), pairs.ravel())])


def _value(result: Alignment) -> Differentiable:
    geometries, masses, features = result._request

    def pull(cotangent: Array, gradients: Gradients) -> None:
        for index, member, solution in zip(
            batch_indices(result._batch_shape), result._members, result._solutions, strict=True
        ):
            weight, alpha = float(cotangent[index]), member.energy.alpha
            for side, potential in (ROWS, solution.f), (COLUMNS, solution.g):
                gradients.add_masses("ab"[side], masses[side], index, weight * potential, normalised=True)
                if (into := CostGradients(gradients, geometries[side], index, NAMES[side])).wants():
                    _add_own_costs(member, side, into, weight * alpha)
            if features is not None and (into := CostGradients(gradients, features, index, "features")).wants():
                entries = weighted_entries(solution.coupling, 1e-12 * member.energy.x.masses, weight * (1 - alpha))
                into.add_pairs(features.member(index), entries)

    return Differentiable(result.value, pull)


class TracedAlignment:
    """An `Alignment` whose value is a traced array."""

    error, converged, n_iter = report("error", float), report("converged", bool), report("n_iter", int)

    def __init__(self, call: Call) -> None:
        self._call = call
        call.start()

    def _batch_shape(self) -> checks.Shape:
        given, shapes = self._call.outline, dict[str, checks.Shape]()
        for name, masses in zip(NAMES, "ab", strict=True):
            geometry = as_geometry(given[name])
            shapes |= {
                name: geometry.batch_shape,
                masses: np.shape(given.get(masses, 0))[: -len(geometry.shapes[ROWS])],
            }
        features = given.get("features")
        return checks.batch_shape(**shapes, features=() if features is None else as_geometry(features).batch_shape)

    def _output(self, name: str, read: Any, **options: Any) -> Any:
        return self._call.output(name, read, self._batch_shape, **options)

    @property
    def value(self) -> Any:
        return self._output("value", _value)

    @property
    def cost(self) -> Any:
        return self._output("the entropic cost", lambda result: result.cost if result.eps else _value(result))

    def __getattr__(self, name: str) -> Any:
        if hasattr(Alignment, name) and not name.startswith("_"):
            raise NotImplementedError(f"{name} cannot be differentiated or traced; solve on detached arrays for it")
        raise AttributeError(name)
