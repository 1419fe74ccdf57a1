"""`barycenter`: the average of measures on a fixed support."""

import math
from functools import partial
from typing import Any

import numpy as np

from monge.barycenters.result import Average, Barycenter
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, member_of, merge_styles
from monge.core.iteration import Control, ProgressOption
from monge.core.memory import require_memory
from monge.entropic import feasibility, loop
from monge.entropic.anderson import history_bytes
from monge.entropic.barycentric import Barycentric
from monge.entropic.solver import solve_entropic
from monge.geometry import Geometry, as_geometry
from monge.geometry.protocol import COLUMNS, ROWS, Spatial
from monge.losses.sinkhorn import against_itself, require_definite, single_penalty

DEFAULT_TOLERANCE = 1e-4


def _debiases(geometry: Geometry, debias: bool | None, rho: tuple[float, float]) -> bool:
    if debias is None:
        return geometry.symmetric and geometry.indefinite_reason() is None and rho[0] == rho[1]
    if debias:
        require_definite(geometry, "the divergence that debias=True minimises")
        single_penalty(rho)
        if not geometry.symmetric:
            shared = "Points(x), with no y" if isinstance(geometry, Spatial) else "a symmetric matrix"
            raise ValueError(f"debias=True needs the barycenter and the inputs on one support: {shared}")
    return bool(debias)


def _value(
    objective: float, unit: float, own: tuple[Geometry, Array, Array, float, tuple[float, float]] | None
) -> float:
    """The value in the caller's unit of mass. The inputs' own terms are solved only if it is asked for."""
    if own is not None:
        geometry, log_mass, weights, eps, rho = own
        with Control(1e-6, None, False) as control:
            solutions = solve_entropic(against_itself(geometry, np.exp(log_mass), eps, rho), control)
        objective -= weights @ [solution.value for solution in solutions] / 2
    return unit * objective


def _average(
    geometry: Geometry,
    measures: Array,
    weights: Array,
    eps: float,
    debias: bool,
    rho: tuple[float, float],
    init: Average | None,
    control: Control,
) -> Average:
    if not weights.all():
        measures, weights = measures[weights > 0], weights[weights > 0]
    totals, size = measures.sum(1, keepdims=True), (len(weights) + debias) * geometry.shape[ROWS]
    require_memory(16 * measures.size + 36 * size + history_bytes(size), "this barycenter", "Use a coarser geometry.")
    total, balanced = float(weights @ totals[:, 0]), min(rho) == math.inf
    # Equation 81 depends on the unit of mass, so the unit is fixed: the inputs' mean total.
    problem = Barycentric(geometry, measures / (totals if balanced else total), weights, debias, rho)
    if geometry.may_forbid and rho[COLUMNS] == math.inf:
        reached = feasibility.reachable(geometry, problem.usable, COLUMNS)
        feasibility.refuse_stranded("measures", measures, reached)
    start = (init.state, init.eps) if init is not None and init.state.size == size else None
    error = float(loop.scale(problem, eps, control, start)[0])
    unit, own = 1.0 if balanced else total, (geometry, problem.log_mass, weights, eps, rho) if debias else None
    value = partial(_value, problem.objective(), unit, own)
    return Average(unit * problem.masses(), total, eps, error, control.n_iter, value, problem.state)


def barycenter(
    geometry: Any,
    measures: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    eps: float | None = None,
    debias: bool | None = None,
    rho: float | tuple[float, float] | None = None,
    method: str | None = None,
    init: Barycenter | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Barycenter:
    """The measure nearest to the inputs in the weighted mean of entropic transport costs.

    Args:
        geometry: the barycenter sits on its rows and the inputs on its columns.
        measures: the K inputs, (K, *shape). Without `rho` each is scaled to total 1. More leading axes are a batch.
        weights: (K,), scaled to total 1; equal by default. Several rows give one barycenter each.
        eps: the weight of the entropy, in the cost's units; by default (1.5 h) ** p for neighbours h apart.
        debias: True minimises Sinkhorn divergences, which undoes the blur. False minimises <P, C> - eps H(P).
            None debiases where the Gibbs kernel is known to be positive definite.
        rho: relax the marginals by KL penalties, so that totals count. A pair is (barycenter, inputs).
        method: None or "projections", the scaling loop.
        init: an earlier result for as many inputs on this geometry, to start from.
        tol: the error to reach; 1e-4 by default.
        max_iter, progress: as for `solve`.

    >>> import monge
    >>> int(monge.barycenter(monge.Grid(9), np.eye(9)[[1, 7]]).masses.argmax())
    4
    """
    geometry, penalties = as_geometry(geometry), checks.penalties(rho)
    if method not in (None, "projections"):
        raise ValueError(f"method must be None or 'projections', not {method!r}")
    if eps is not None and (eps := checks.number("eps", eps, zero=True)) == 0:
        raise NotImplementedError("the exact barycenter (eps=0) is not built yet; leave eps out for a sharp default")
    if measures is None or (flat := checks.masses("measures", measures, geometry.shapes[COLUMNS]))[0].ndim < 2:
        raise ValueError(f"measures must be a sequence of measures, each of shape {geometry.shapes[COLUMNS]}")
    inputs, _, style = flat
    if weights is not None and np.shape(weights)[-1:] != inputs.shape[-2:-1]:
        raise ValueError(f"weights has shape {tuple(np.shape(weights))}, but there are {inputs.shape[-2]} measures")
    shares, share_totals, weight_style = checks.masses("weights", weights, inputs.shape[-2:-1])
    shares, debiased = shares / share_totals[..., None], _debiases(geometry, debias, penalties)
    shape = checks.batch_shape(geometry=geometry.batch_shape, measures=inputs.shape[:-2], weights=shares.shape[:-1])
    if init is not None and not (isinstance(init, Barycenter) and init._batch_shape in ((), shape)):
        raise ValueError("init must be an earlier result of barycenter, single or with the same batch axes")

    averages: list[Average] = []
    with Control(DEFAULT_TOLERANCE if tol is None else tol, max_iter, progress) as control:
        for k, index in enumerate(np.ndindex(shape)):
            control.begin(k, 1, math.prod(shape))
            member, start = geometry.member(index), init._averages[k % len(init._averages)] if init else None
            given = member_of(inputs, 2, index), member_of(shares, 1, index)
            averages.append(
                _average(member, *given, eps or member.neighbour_eps(), debiased, penalties, start, control)
            )
    result = Barycenter(
        averages, geometry, shape, merge_styles(geometry.style, style, weight_style), debiased, control.tol
    )
    control.conclude(result, [average.error for average in averages])
    return result
