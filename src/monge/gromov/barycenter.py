"""The mean of several spaces (Peyré, Cuturi and Solomon, 2016)."""

import math
from typing import Any, NamedTuple

import numpy as np

from monge.barycenters.inputs import read_weights
from monge.core import checks
from monge.core.arrays import ArrayLike, merge_styles
from monge.core.iteration import Control, ProgressOption
from monge.geometry import as_geometry
from monge.geometry.clouds import read_each
from monge.geometry.protocol import ROWS
from monge.gromov.descent import LONGEST
from monge.gromov.energy import Energy
from monge.gromov.plans import plan_times
from monge.gromov.solve import descend
from monge.gromov.spaces import MatrixSpace, as_space


class GromovBarycenter(NamedTuple):
    costs: Any  # (size, size)
    masses: Any
    value: Any  # the weighted mean of the values of `gromov_wasserstein` to the inputs
    error: float
    converged: bool
    n_iter: int


def gromov_barycenter(
    geometries: Any,
    masses: Any = None,
    weights: ArrayLike | None = None,
    *,
    size: int | None = None,
    eps: float = 0,
    tol: float = 1e-5,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> GromovBarycenter:
    """Costs among `size` bins of equal mass that are nearest to the given spaces, as a local minimum.

    By default it has as many bins as the input of the largest weight, from which it starts. It alternates plans and
    averages of the costs, until that gains less than `tol` of the value even from fresh starts.
    """
    if not isinstance(geometries, list | tuple) or not geometries:
        raise ValueError("geometries must be a list with the costs within each space")
    given, eps = [as_geometry(geometry, exact=True) for geometry in geometries], checks.number("eps", eps, zero=True)
    (each, styles), (shares, style) = (
        read_each("masses", masses, [g.shapes[ROWS] for g in given], "geometries"),
        read_weights(weights, len(given), "geometries"),
    )
    if shares.ndim > 1 or any(g.batch_shape or b.ndim > 1 for g, b in zip(given, each, strict=True)):
        raise ValueError("gromov_barycenter takes no batch axes")
    spaces = [as_space(f"geometries[{s}]", given[s], each[s] / each[s].sum()) for s in np.flatnonzero(shares)]
    shares = shares[shares > 0]
    first = spaces[int(shares.argmax())]
    size = len(first.masses) if size is None else checks.count("size", size)
    a, bins = np.full(size, 1 / size), np.searchsorted(np.cumsum(first.masses), (np.arange(size) + 0.5) / size)
    costs: Any = first.between(bins, bins)
    found, value, afresh = list[Any](), math.inf, True
    with Control(tol, max_iter, progress) as control:
        while True:
            energies, inner = (
                [Energy(MatrixSpace(costs, a), space, None, 1.0) for space in spaces],
                max(control.tol / 10, 1e-9),
            )
            tries = [[local.plan for local in found]] * bool(found) + [[None] * len(spaces)] * afresh
            found = [
                min(
                    (descend(energy, eps, start, Control(inner, None, False), False) for start in starts),
                    key=lambda local: local.value,
                )
                for energy, *starts in zip(energies, *tries, strict=True)
            ]
            before, value, control.n_iter = value, float(shares @ [local.value for local in found]), control.n_iter + 1
            error = max(0.0, before - value) / (abs(value) + 1e-7 * energies[0].scale + 1e-300)
            control.tell(error, eps, 1 - 0.8**control.n_iter)
            if (0 < control.tol >= error and afresh) or control.n_iter >= min(control.max_iter, LONGEST):
                break
            afresh = error <= control.tol
            costs = size**2 * sum(
                w * plan_times(local.plan, plan_times(local.plan, space.costs.T).T)
                for w, local, space in zip(shares, found, spaces, strict=True)
            )
            costs = (costs + costs.T) / 2 if all(space.symmetric for space in spaces) else costs
    style = merge_styles(style, *styles, *(geometry.style for geometry in given))
    result = GromovBarycenter(**style.wrap_each(costs=costs, masses=a, value=max(value, 0)), **control.outcome(error))
    control.conclude(result, [error])
    return result
