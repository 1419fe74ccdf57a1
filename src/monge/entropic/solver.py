"""From checked arguments to solutions: scales the masses, groups a batch, and runs the scaling loop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monge.core.arrays import Array, batch_indices, member_of
from monge.core.checks import Shape
from monge.core.errors import NO_PLAN
from monge.core.iteration import Control
from monge.core.memory import require_memory
from monge.entropic import feasibility, loop
from monge.entropic.anderson import history_bytes
from monge.entropic.coupling import EntropicCoupling
from monge.entropic.pair import Pair, Symmetric
from monge.entropic.rules import Capped, Enforced, rule_for
from monge.geometry import Points
from monge.geometry.bundle import Bundle
from monge.geometry.coupling import Solution
from monge.geometry.protocol import COLUMNS, ROWS, Geometry

# Problems on one geometry run together, up to this many bins in all.
GROUP_BINS = 2**21


@dataclass
class Request:
    """Transport problems whose arguments broadcast to `batch_shape`."""

    geometry: Geometry
    a: Array
    b: Array
    batch_shape: Shape
    eps: float
    rho: tuple[float, float] = (math.inf, math.inf)
    mass: Array | None = None
    symmetric: bool = False  # a is b, on a symmetric cost
    starts: Sequence[tuple[Array, float]] | None = None  # for each member: f, and the eps that it is for
    accuracy: float = 1.0  # a cap on the relative error of the kernel's sums
    names: tuple[str, str] = ("a", "b")  # for messages
    total_variation: bool = False  # whether rho weighs that, and not KL


def _drop_stranded(request: Request, geometry: Geometry, a: Array, b: Array) -> Array:
    """Empty the bins that have no allowed partner, and return the penalty that each problem pays for them."""
    penalty = np.zeros(len(a))
    for k in range(len(a)):
        reached = feasibility.reachable(geometry, b[k], ROWS), feasibility.reachable(geometry, a[k], COLUMNS)
        for name, masses, usable, rho in zip(request.names, (a[k], b[k]), reached, request.rho, strict=True):
            if rho < math.inf:
                penalty[k] += rho * masses[~usable].sum()
            elif request.mass is None:
                feasibility.refuse_stranded(name, masses, usable)
            masses[~usable] = 0
            if masses.sum() < (1e-300 if request.mass is None else request.mass.max() * (1 - 1e-9)):
                raise ValueError(f"{NO_PLAN}: too little of {name} has an allowed pair")
    return penalty


def _solve_group(request: Request, members: range, indices: list[Shape], control: Control) -> list[Solution]:
    geometry, eps = request.geometry.member(indices[0]), request.eps
    apart = len(indices) > 1 and request.geometry.batch_shape
    costs = Bundle([request.geometry.member(index) for index in indices]) if apart else geometry
    a, b = (np.array([member_of(masses, 1, index) for index in indices]) for masses in (request.a, request.b))
    totals = a.sum(1, keepdims=True), b.sum(1, keepdims=True)
    units = np.sqrt(totals[0]) * np.sqrt(totals[1])
    penalty = _drop_stranded(request, geometry, a, b) if geometry.may_forbid else np.zeros(len(a))
    balanced = request.mass is None and min(request.rho) == math.inf
    a, b = (a / totals[0], b / totals[1]) if balanced else (a / units, b / units)
    rules: tuple[Enforced, Enforced]
    if request.mass is None:
        rules = (
            rule_for(a, request.rho[ROWS], request.total_variation),
            rule_for(b, request.rho[COLUMNS], request.total_variation),
        )
    else:
        moved = np.array([member_of(request.mass, 0, index) for index in indices]) / units[:, 0]
        rules = Capped(a, moved), Capped(b, moved)
    problem = (Symmetric if request.symmetric else Pair)(costs, *rules)
    start = None
    if request.starts is not None:
        hottest = max(request.starts[k][1] for k in members)
        start = np.array([request.starts[k][0] for k in members]) / hottest, hottest
    watch = feasibility.watch_dual if geometry.may_forbid else None
    errors = loop.scale(problem, eps, control, start, watch, request.accuracy)

    values, masses = eps * units[:, 0] * problem.objective() + penalty, units[:, 0] * problem.moved()
    shift = problem.shift
    if min(request.rho) == math.inf:  # the potentials are free up to a constant; this gives both sides the same mean
        shift = (np.vecdot(b, problem.g) / b.sum(1) - np.vecdot(a, problem.f) / a.sum(1))[:, None] / 2
    f, g = eps * (problem.f + shift), eps * (problem.g - shift)
    h, k = problem.f + problem.rows.log_mass + np.log(units), problem.g + problem.columns.log_mass
    slope, solutions = eps * problem.rows.damping, []
    for i in range(len(a)):
        geometry.vet_plan(h[i] - math.log(units[i, 0]), k[i], eps)
        rule = slope, slope * shift[i, 0], problem.rows.price if request.mass is None else f[i].max()
        coupling = EntropicCoupling(costs.of_input(i), eps, (h[i], k[i]), rule)
        solutions.append(Solution(coupling, values[i], masses[i], f[i], g[i], errors[i], control.n_iter))
    return solutions


def solve_entropic(request: Request, control: Control, part: int = 0, parts: int = 1) -> list[Solution]:
    """The solutions of the batch's members, in C order. For the progress report, this is one part of the call."""
    geometry, indices = request.geometry, batch_indices(request.batch_shape)
    bins, step = sum(geometry.shape), 1
    # On a device, one kernel also serves a batch of clouds.
    together = not geometry.batch_shape or (geometry.device and isinstance(geometry, Points))
    if len(indices) > 1 and together and geometry.shares_kernel(request.eps):
        step = min(len(indices), max(1, GROUP_BINS // bins))
    size = (16 * len(indices) + 80 * step) * bins + history_bytes(step * geometry.shape[ROWS])
    require_memory(size, "this solve", "Use a coarser geometry or a smaller batch.")
    solutions = []
    for first in range(0, len(indices), step):
        members = range(first, min(first + step, len(indices)))
        control.begin(part * len(indices) + first, len(members), parts * len(indices))
        solutions += _solve_group(request, members, indices[first : first + step], control)
    return solutions
