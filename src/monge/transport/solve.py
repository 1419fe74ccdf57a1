"""`solve`: optimal transport between two measures."""

import math
from typing import Any, Literal

import numpy as np

from monge.autodiff.call import traceable
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, batch_indices, member_of
from monge.core.iteration import Control, ProgressOption, default_tolerance
from monge.entropic.solver import Request, solve_entropic
from monge.exact.bipartite import Start
from monge.exact.solver import solve_exact
from monge.geometry import Geometry, as_geometry
from monge.geometry.bundle import placed
from monge.geometry.coupling import Solution
from monge.geometry.masses import read_masses
from monge.geometry.protocol import ROWS
from monge.transport.result import Transport
from monge.transport.traced import traced_transport
from monge.transport.unbalanced import solve_unbalanced


def _rounding(narrow: bool) -> float:
    """How far totals may differ and still count as equal. In float64 it allows for masses once held in float32."""
    return 2e-5 if narrow else 2e-7


def equal_within(a: Array, b: Array, narrow: bool) -> Array:
    return np.abs(a - b) <= _rounding(narrow) * a


def _check_equal_totals(a: Array, b: Array, narrow: bool) -> None:
    unequal = ~equal_within(a, b, narrow)
    if unequal.any():
        index = tuple(np.argwhere(unequal)[0])
        raise ValueError(
            f"{checks.place('a', index)} has total {member_of(a, 0, index):.9g} and {checks.place('b', index)} has "
            f"total {member_of(b, 0, index):.9g}, so no plan has both as marginals. Scale them to one total, relax the "
            "marginals with rho, or move only a part with mass"
        )


def _moved_mass(mass: Array, most: Array, rounding: float) -> Array:
    mass, most = np.broadcast_arrays(mass, most)
    checks.refuse_where("mass", mass, mass <= 0, "it must be positive")
    rule = "no feasible plan moves more than the smaller of the totals of a and b"
    checks.refuse_where("mass", mass, mass > most * (1 + rounding), rule)
    return np.asarray(np.minimum(mass, most))


def _starts(init: Any, geometry: Geometry, shape: checks.Shape, eps: float) -> list[tuple[Array, float]]:
    if isinstance(init, Transport):
        f, eps = init._gather(lambda solution: solution.f.reshape(init._shapes[ROWS])), init.eps or eps
    elif isinstance(init, tuple | list) and len(init) == 2:
        f, _ = checks.finite("init[0]", init[0])
    else:
        raise ValueError("init must be an earlier result or a pair of potentials (f, g)")
    f = checks.flatten("init's potential f", f, geometry.shapes[ROWS])
    if checks.batch_shape(problem=shape, init=f.shape[:-1]) != shape:
        raise ValueError(f"init is a batch of shape {f.shape[:-1]}, but the problem's is {shape}")
    return [(member_of(f, 1, index), eps) for index in np.ndindex(shape)]


def _solve_exactly(request: Request, init: Any, narrow: bool, control: Control) -> list[Solution]:
    indices, solutions = batch_indices(request.batch_shape), []
    for k, index in enumerate(indices):
        start = None
        if request.starts is not None:
            same = isinstance(init, Transport) and init._shapes == request.geometry.shapes
            basis = init._solutions[k % len(init._solutions)].basis if same else None
            start = Start(request.starts[k][0], *basis) if basis else Start(request.starts[k][0])
        a, b = member_of(request.a, 1, index), member_of(request.b, 1, index)
        mass = None if request.mass is None else float(member_of(request.mass, 0, index))
        control.begin(k, 1, len(indices))
        if min(request.rho) < math.inf:
            solutions.append(
                solve_unbalanced(request.geometry.member(index), a, b, request.rho, request.total_variation)
            )
        else:
            solutions.append(solve_exact(request.geometry.member(index), a, b, mass, start, narrow))
        control.n_iter = solutions[-1].n_iter
        control.tell(solutions[-1].error, 0.0, 1.0)
    return solutions


@traceable(traced_transport)
def solve(
    geometry: Any,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    eps: float = 0,
    rho: float | tuple[float, float] | None = None,
    penalty: Literal["kl", "tv"] = "kl",
    mass: ArrayLike | None = None,
    init: Transport | tuple[ArrayLike, ArrayLike] | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Transport:
    """Find the plan P that minimises <P, C> + eps KL(P | R), where R = a ⊗ b / sqrt(|a| |b|).

    Args:
        geometry: `Points`, a `Grid`, a `Graph`, a `Mesh`, or a dense or sparse cost matrix.
        a, b: the masses of the source and the target; uniform with total 1 by default. Leading axes are a batch.
        eps: the weight of the entropy, in the cost's units; `geometry.scale` is the mean cost. 0 is exact transport,
            which always runs to the optimum and takes no notice of `tol` and `max_iter`.
        rho: relax the marginals, with penalties rho KL(P1 | a) + rho KL(Pᵀ1 | b). In a pair, `inf` enforces a side.
        penalty: "tv" takes rho times the L1 distance in place of each KL.
        mass: move exactly this much, with marginals at most a and b.
        init: an earlier result or its potentials (f, g), to start from.
        tol: the error to reach; 1e-6, or 1e-4 if the inputs are float32.
        max_iter: stop after this many iterations, with a `ConvergenceWarning` if tol is not met.
        progress: True for a bar on stderr, or a function to call with a `Progress` after each iteration.

    >>> import monge
    >>> result = monge.solve(monge.Points([0, 1, 2.5], [0.5, 2]), eps=1)
    >>> print(f"{result.value:.4f} {result.cost:.4f}")
    0.8179 0.4358
    """
    eps, penalties = checks.number("eps", eps, zero=True), checks.penalties(rho)
    geometry = as_geometry(geometry, exact=eps == 0)
    moved = None if mass is None else checks.finite("mass", mass)[0]
    (source, target), totals, narrow, style, shape = read_masses(
        geometry, a, b, mass=() if moved is None else moved.shape
    )
    if moved is not None:
        if rho is not None:
            raise ValueError("give rho (relaxed marginals) or mass (partial transport), not both")
        moved = _moved_mass(moved, np.minimum(*totals), _rounding(narrow))
    elif min(penalties) == math.inf and (a is not None or b is not None):
        _check_equal_totals(*totals, narrow)
    if penalty not in ("kl", "tv") or (penalty == "tv" and rho is None):
        raise ValueError(f"penalty must be 'kl' or 'tv', and goes with rho; it is {penalty!r}")
    starts = None if init is None else _starts(init, geometry, shape, eps)
    geometry = placed(geometry, style, math.prod(shape)) if eps else geometry
    request = Request(
        geometry, source, target, shape, eps, penalties, moved, starts=starts, total_variation=penalty == "tv"
    )
    with Control(default_tolerance(style) if tol is None else tol, max_iter, progress) as control:
        if eps == 0:
            solutions = _solve_exactly(request, init, narrow, control)
            control.tol, control.max_iter = math.inf if min(penalties) == math.inf else 1e-6, math.inf
        else:
            solutions = solve_entropic(request, control)
    result = Transport(solutions, shape, style, control.tol, request)
    control.conclude(result, [solution.error for solution in solutions])
    return result
