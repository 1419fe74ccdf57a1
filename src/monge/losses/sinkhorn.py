"""The Sinkhorn divergence."""

import dataclasses
import math
from functools import partial
from typing import Any

import numpy as np

from monge.autodiff.call import loss
from monge.autodiff.envelope import Solved, add_cost_gradient, mass_gradient
from monge.autodiff.gradients import CostGradients, Differentiable, Gradients
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, batch_indices, member_of, stack
from monge.core.iteration import Control, ProgressOption, default_tolerance
from monge.entropic.solver import Request, solve_entropic
from monge.geometry import Geometry, Network, as_geometry
from monge.geometry.bundle import placed
from monge.geometry.coupling import Solution
from monge.geometry.masses import read_masses
from monge.geometry.protocol import COLUMNS, ROWS, Spatial

# The value can err by about tol * eps. When the three terms cancel to less than this many times that, they are solved
# again more tightly, unless the caller chose the accuracy.
CANCELLED = 100


def require_definite(geometry: Geometry, use: str) -> None:
    """Refuse a cost on which a divergence can be negative. The caller answers for a square matrix."""
    geometry.halves()
    if isinstance(geometry, Spatial | Network) and (reason := geometry.indefinite_reason()):
        raise ValueError(f"{use} can be negative here, because {reason}")


def single_penalty(rho: Any) -> tuple[float, float]:
    penalties = checks.penalties(rho)
    if penalties[0] != penalties[1]:
        raise ValueError(f"a divergence is symmetric, so rho must be one number, not {rho!r}")
    return penalties


def against_itself(geometry: Geometry, masses: Array, eps: float, rho: tuple[float, float]) -> Request:
    shape = checks.batch_shape(geometry=geometry.batch_shape, masses=masses.shape[:-1])
    return Request(geometry, masses, masses, shape, eps, rho, symmetric=geometry.symmetric)


def _solve(
    requests: list[Request], control: Control, last: list[Solution] | None = None
) -> tuple[list[list[Solution]], Array, list[float]]:
    """The solutions, the divergence short of its mass term, and all the errors. The `last` term may be known."""
    parts = [last if last and k == 2 else solve_entropic(request, control, k, 3) for k, request in enumerate(requests)]
    cross, first, second = (
        stack([solution.value for solution in part], request.batch_shape)
        for part, request in zip(parts, requests, strict=True)
    )
    return parts, cross - first / 2 - second / 2, [solution.error for part in parts for solution in part]


def _pull(
    requests: list[Request],
    parts: list[list[Solution]],
    given: tuple[Array, Array],
    tol: float,
    cotangent: Array,
    gradients: Gradients,
) -> None:
    cross = requests[0]
    for index in batch_indices(cross.batch_shape):
        masses, weight = (member_of(cross.a, 1, index), member_of(cross.b, 1, index)), float(cotangent[index])
        solutions = [
            part[member_of(np.arange(len(part)).reshape(r.batch_shape), 0, index)]
            for part, r in zip(parts, requests, strict=True)
        ]
        costs, between = (
            CostGradients(gradients, cross.geometry, index),
            Solved(solutions[0], masses, cross.rho, tol=tol),
        )
        add_cost_gradient(costs, between, weight)
        for side, name in (ROWS, "a"), (COLUMNS, "b"):
            own = Solved(solutions[1 + side], (masses[side], masses[side]), cross.rho, tol=tol)
            add_cost_gradient(costs, own, -weight / 2, (side, side))
            if name in gradients.wanted:
                found = mass_gradient(between, side) - (mass_gradient(own, ROWS) + mass_gradient(own, COLUMNS)) / 2
                found += cross.eps / 2 * (1 - math.sqrt(masses[1 - side].sum() / masses[side].sum()))
                gradients.add_masses(name, given[side], index, weight * found, normalised=cross.rho[side] == math.inf)


def _from(request: Request, solutions: list[Solution], **changes: Any) -> Request:
    return dataclasses.replace(request, starts=[(solution.f, request.eps) for solution in solutions], **changes)


def divergence(
    geometry: Any,
    a: Any,
    b: Any,
    *,
    eps: float,
    rho: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: ProgressOption = False,
    earlier: list[list[Solution]] | None = None,
) -> tuple[Differentiable, list[list[Solution]]]:
    """With its solutions, which can be the `earlier` ones of a later call that has the same target."""
    geometry, eps, penalties = as_geometry(geometry), checks.number("eps", eps), single_penalty(rho)
    require_definite(geometry, "a Sinkhorn divergence")
    given, balanced = read_masses(geometry, a, b), penalties[0] == math.inf
    (source, target), totals, _, style, shape = given.scaled() if balanced else given
    geometry, roots = placed(geometry, style, math.prod(shape)), [np.sqrt(total) for total in totals]
    mass_term, unit = eps / 2 * np.square(roots[ROWS] - roots[COLUMNS]), roots[ROWS] * roots[COLUMNS]
    left, right = geometry.halves()
    cross = Request(geometry, source, target, shape, eps, penalties)
    cross.symmetric = source.shape == target.shape and np.array_equal(source, target) and geometry.symmetric
    requests = [cross, against_itself(left, source, eps, penalties), against_itself(right, target, eps, penalties)]
    if earlier:
        requests[:2] = (_from(request, part) for request, part in zip(requests[:2], earlier, strict=False))

    with Control(default_tolerance(style) if tol is None else tol, max_iter, progress) as control:
        parts, value, errors = _solve(requests, control, earlier[2] if earlier else None)
        asked, size = control.tol, float(np.min(np.abs(value + mass_term) / unit)) / eps
        if size < CANCELLED * asked and tol is None and max_iter is None and not cross.symmetric:
            control.tol = max(1e-10, min(asked / 100, 1e-4 * size))
            again = [_from(request, part, accuracy=0) for request, part in zip(requests, parts, strict=True)]
            parts, value, errors = _solve(again, control)
            control.tol = asked
    value = value + mass_term
    result = style.wrap(np.maximum(value, 0) if isinstance(geometry, Spatial) else value)
    control.conclude(result, errors)
    return Differentiable(result, partial(_pull, requests, parts, given.flat, control.tol)), parts


@loss()
def sinkhorn_divergence(
    geometry: Any,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    eps: float,
    rho: float | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Differentiable:
    """OT(a, b) - OT(a, a) / 2 - OT(b, b) / 2, where OT is the `value` of `solve`. It is 0 when the measures are equal.

    Without `rho`, each measure is scaled to total 1. With it, totals count, and (eps / 2) (sqrt|a| - sqrt|b|)² is
    added. A square matrix is the cost on one shared support. The other arguments are those of `solve`, and `tol` and
    `max_iter` apply to each of the three terms.

    >>> import monge
    >>> print(f"{monge.sinkhorn_divergence(monge.Points([0, 1], [3, 4]), eps=0.5):.6f}")
    9.000000
    """
    return divergence(geometry, a, b, eps=eps, rho=rho, tol=tol, max_iter=max_iter, progress=progress)[0]
