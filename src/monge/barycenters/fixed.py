"""`barycenter`: the average of measures on a fixed support."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

from monge.autodiff.call import traceable
from monge.barycenters.dual import Dual
from monge.barycenters.exact import exact_average
from monge.barycenters.inputs import read_inputs, read_weights, support_of
from monge.barycenters.penalties import read_penalty
from monge.barycenters.primal import Primal
from monge.barycenters.result import Average, Barycenter
from monge.barycenters.sharded import read_lazily, sharded_average
from monge.barycenters.smoothed import Pose, smoothed_average
from monge.barycenters.traced import TracedBarycenter
from monge.core import checks
from monge.core.arrays import ArrayLike, member_of, merge_styles
from monge.core.iteration import Control, ProgressOption
from monge.entropic.barycentric import Barycentric
from monge.geometry.bundle import Bundle, Costs, placed
from monge.geometry.protocol import ROWS, Spatial
from monge.losses.sinkhorn import require_definite, single_penalty

DEFAULT_TOLERANCE = 1e-4
# The relative gap that an exact barycenter must reach by default, and the one that it tries for.
EXACT_TOLERANCE, EXACT_AIM = 1e-6, 1e-10


def _debiases(costs: Costs, debias: bool | None, rho: tuple[float, float]) -> bool:
    members = costs.members if isinstance(costs, Bundle) else [costs]
    if debias is None:
        alike = len({(member.p, getattr(member, "metric", None)) for member in members}) == 1
        return all(member.indefinite_reason() is None for member in members) and alike and rho[0] == rho[1]
    for member in members if debias else []:
        require_definite(member, "the divergence that debias=True minimises")
        single_penalty(rho)
        if not isinstance(member, Spatial) and not (member.symmetric and member is members[0]):
            raise ValueError("debias=True needs Points, or one symmetric matrix for the barycenter and all the inputs")
        if (member.p, getattr(member, "metric", None)) != (members[0].p, getattr(members[0], "metric", None)):
            raise ValueError("debias=True needs the same metric and p in every geometry")
    return bool(debias)


def _choose(method: str | None, exact: bool, penalised: bool, debias: bool | None, relaxed: bool) -> str:
    """The method to run, after refusing the options that do not go together."""
    if method not in (None, "projections", "primal", "dual"):
        raise ValueError(f"method must be None, 'projections', 'primal' or 'dual', not {method!r}")
    if exact:
        if relaxed:
            raise NotImplementedError("rho needs a positive eps; leave eps out for a sharp default")
        if method or penalised or debias:
            raise ValueError("eps=0 is the exact linear program, which takes no method, penalty or debias")
        return "exact"
    if penalised and method not in (None, "dual"):
        raise ValueError(f"total_variation and upper_bound need method='dual', not {method!r}")
    chosen = method or ("dual" if penalised else "projections")
    if chosen != "projections" and (debias or relaxed):
        subject = f"method={method!r}" if method else "a penalised barycenter"
        raise ValueError(f"{subject} is balanced and undebiased, so it takes neither rho nor debias=True")
    return chosen


@traceable(TracedBarycenter)
def barycenter(
    geometry: Any,
    measures: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    eps: float | None = None,
    debias: bool | None = None,
    rho: float | tuple[float, float] | None = None,
    method: Literal["projections", "primal", "dual"] | None = None,
    total_variation: float | None = None,
    upper_bound: ArrayLike | None = None,
    init: Barycenter | None = None,
    client: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Barycenter:
    """The measure nearest to the inputs in the weighted mean of transport costs.

    Args:
        geometry: the barycenter sits on its rows and the inputs on its columns. A list gives each input its own.
        measures: the K inputs, (K, *shape). Without `rho` each is scaled to total 1. More leading axes are a batch.
            With a list of geometries, a list of masses, in which None is uniform.
        weights: (K,), scaled to total 1; equal by default. Several rows give one barycenter each.
        eps: the weight of the entropy, in the cost's units; by default (1.5 h) ** p for neighbours h apart.
            0 is the exact linear program.
        debias: True minimises Sinkhorn divergences, which undoes the blur. False minimises <P, C> - eps H(P).
            None debiases where the Gibbs kernel is known to be positive definite and the method allows it.
        rho: relax the marginals by KL penalties, so that totals count. A pair is (barycenter, inputs).
        method: "projections", the scaling loop, is the default and the fastest. "primal" descends on the masses, and
            "dual" on the potentials. Those two are undebiased.
        total_variation: add this times the sum of abs(a_i - a_j) over neighbouring bins. It takes the dual method.
        upper_bound: the most mass that a bin may hold, as a number or an array. It takes the dual method.
        init: an earlier entropic result for as many inputs on this geometry, to start from.
        client: a Dask `Client`, whose workers each keep some of the inputs. `measures` may then be a Dask array.
        tol: the error to reach; 1e-4 by default. With eps=0 it is the relative gap, and 1e-6 by default.
        max_iter, progress: as for `solve`.

    >>> import monge
    >>> int(monge.barycenter(monge.Grid(9), np.eye(9)[[1, 7]]).masses.argmax())
    4
    """
    eps, rho = None if eps is None else checks.number("eps", eps, zero=True), checks.penalties(rho)
    balanced, penalised = min(rho) == math.inf, total_variation is not None or upper_bound is not None
    chosen = _choose(method, eps == 0, penalised, debias, not balanced)
    if client is not None and (chosen != "projections" or init is not None):
        raise ValueError("client runs the default method, so it takes no eps=0, method, penalty or init")
    lazy = client is not None and hasattr(measures, "dask")
    costs, inputs, style = read_lazily(geometry, measures) if lazy else read_inputs(geometry, measures, eps == 0)
    shares, weight_style = read_weights(weights, inputs.shape[-2])
    shape = checks.batch_shape(geometry=costs.batch_shape, measures=inputs.shape[:-2], weights=shares.shape[:-1])
    if init is not None and not (isinstance(init, Barycenter) and init._batch_shape in ((), shape)):
        raise ValueError("init must be an earlier result of barycenter, single or with the same batch axes")
    debiased = chosen == "projections" and _debiases(costs, debias, rho)
    pose: Pose = partial(Primal if chosen == "primal" else Barycentric, debias=debiased, rho=rho)
    if chosen == "dual":
        pose = partial(Dual, penalty=read_penalty(costs, total_variation, upper_bound))

    style = merge_styles(costs.style, style, weight_style)
    costs = costs if eps == 0 or client is not None else placed(costs, style, inputs.shape[-2])
    averages: list[Average] = []
    with Control(
        (EXACT_TOLERANCE if eps == 0 else DEFAULT_TOLERANCE) if tol is None else tol, max_iter, progress
    ) as control:
        for k, index in enumerate(np.ndindex(shape)):
            control.begin(k, 1, math.prod(shape))
            member, masses, own = costs.member(index), member_of(inputs, 2, index), member_of(shares, 1, index)
            if not own.all():
                member = member.among(own > 0) if isinstance(member, Bundle) else member
                masses, own = masses[own > 0, : member.shape[1]], own[own > 0]
            if eps == 0:
                average = exact_average(member, masses, own, control, EXACT_AIM if tol is None else control.tol)
            elif client is not None:
                average = sharded_average(
                    client, member, masses, own, eps or member.neighbour_eps(), pose, balanced, control
                )
            else:
                start, blur = init._averages[k % len(init._averages)] if init else None, eps or member.neighbour_eps()
                average = smoothed_average(member, masses, own, blur, pose, balanced, start, control)
            averages.append(average)
    result = Barycenter(averages, costs.shapes[ROWS], partial(support_of, costs), shape, style, debiased, control.tol)
    control.conclude(result, [average.error for average in averages])
    return result
