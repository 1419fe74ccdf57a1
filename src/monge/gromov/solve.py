"""`gromov_wasserstein`"""

import math
from typing import Any

import numpy as np

from monge.autodiff.call import traceable
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, batch_indices, member_of, merge_styles
from monge.core.iteration import Control, ProgressOption, default_tolerance
from monge.geometry import as_geometry
from monge.geometry.protocol import ROWS
from monge.gromov.descent import LONGEST, Local, conditional_gradient, first_plan, mirror_descent, settle
from monge.gromov.energy import Energy, energy_of
from monge.gromov.plans import SparsePlan
from monge.gromov.result import Alignment, Matched
from monge.gromov.spaces import as_space
from monge.gromov.starts import CLOSE, ROUGH, contenders, started_from
from monge.gromov.traced import NAMES, TracedAlignment
from monge.transport.result import Transport

# A start stays in the race while this many steps like its last would put it in the lead.
HOPE = 15


def _race(energy: Energy, field: list[Local], close: float) -> Local:
    runs = [(found, conditional_gradient(energy, found)) for found in field]
    for _ in range(LONGEST):
        if len(runs) == 1 or all(found.error <= close for found, _ in runs):
            break
        runs = [(next(steps) if found.error > close else found, steps) for found, steps in runs]
        lowest = min(found.value for found, _ in runs)
        runs = [run for run in runs if run[0].value - HOPE * run[0].error * abs(run[0].value) <= lowest]
    return min((found for found, _ in runs), key=lambda found: found.value)


def descend(energy: Energy, eps: float, init: Any, control: Control, potentials: bool = True) -> Local:
    """`init` is a plan to start from: a sparse one, a coupling, or None. Only a step of its own gives `potentials`."""
    limit = control.max_iter if control.max_iter < math.inf else LONGEST
    if init is None:  # with entropy, the fine differences between exact minima do not count
        start = _race(energy, contenders(energy), ROUGH if eps else CLOSE)
    if eps:
        return mirror_descent(energy, start.summary if init is None else energy.evaluate(init)[0], eps, control, limit)
    if init is not None:
        costs = energy.gradient(energy.evaluate(init)[0])[0]
        # A descent in compiled code would not count towards `max_iter`.
        start = started_from(energy, [costs])[0] if control.max_iter == math.inf else first_plan(energy, costs)
    return settle(energy, start, control, limit) if potentials or start.error > control.tol else start


def _read_init(init: Any, k: int, shape: tuple[int, int]) -> SparsePlan:
    from scipy.sparse import csr_array

    plan = (
        init[np.unravel_index(k % len(init._solutions), init._batch_shape)].plan
        if isinstance(init, Transport)
        else None
    )
    found = (
        plan.tosparse(1e-9 / max(shape))
        if plan is not None
        else csr_array(checks.masses("init", init, shape)[0].reshape(shape))
    )
    if found.shape != shape:
        raise ValueError(f"init is a plan of shape {found.shape}, but the spaces have {shape[0]} and {shape[1]} bins")
    entries = found.tocoo()
    return SparsePlan(entries.row, entries.col, entries.data.astype(float) / found.sum(dtype=float), shape)


@traceable(TracedAlignment)
def gromov_wasserstein(
    geometry_x: Any,
    geometry_y: Any,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    eps: float = 0,
    features: Any = None,
    alpha: float = 0.5,
    init: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Alignment:
    """Find a plan P that keeps the costs within two spaces: it minimises the sum of (A_ik - B_jl)² P_ij P_kl.

    The problem is not convex. The result is a local minimum, from the best of several starts.

    Args:
        geometry_x, geometry_y: the costs A and B within each space, such as `Points(x)`, a `Graph` or a square matrix.
            Two clouds with the default p=2 need only linear memory.
        a, b: the masses, each scaled to total 1; uniform by default.
        eps: the weight of KL(P | a ⊗ b), in the costs' units squared.
        features: a geometry between the two spaces, for the fused problem. That minimises `alpha` times the sum
            above, plus 1 - `alpha` times the features' cost.
        init: an earlier result or a plan, as the only start.
        tol: with eps=0, the share of the value that a step may still gain; otherwise that of the gradient.
        max_iter, progress: as for `solve`.

    >>> import monge
    >>> result = gromov_wasserstein(monge.Points([0, 1, 3]), monge.Points([[5, 3], [5, 0], [5, 2]]))
    >>> float(result.value), result.pull([0, 1, 2])
    (0.0, array([0., 2., 1.]))
    """
    eps, geometries = (
        checks.number("eps", eps, zero=True),
        [as_geometry(g, exact=True) for g in (geometry_x, geometry_y)],
    )
    read = [checks.masses(name, given, g.shapes[ROWS]) for name, given, g in zip("ab", (a, b), geometries, strict=True)]
    sizes = geometries[0].shape[ROWS], geometries[1].shape[ROWS]
    if features is not None:
        features = as_geometry(features, exact=True)
        if features.shape != sizes or features.may_forbid or checks.number("alpha", alpha, zero=True) > 1:
            raise ValueError(
                f"features must have finite costs of shape {sizes}, not {features.shape}, and alpha be at most 1"
            )
    shapes = {name: g.batch_shape for name, g in zip(NAMES, geometries, strict=True)} | {
        "a": read[0][1].shape,
        "b": read[1][1].shape,
    }
    shape, members = checks.batch_shape(**shapes, features=features.batch_shape if features else ()), []
    style = merge_styles(
        *(g.style for g in geometries), *(one[2] for one in read), features.style if features else Style()
    )
    with Control(default_tolerance(style) if tol is None else tol, max_iter, progress) as control:
        for k, index in enumerate(batch_indices(shape)):
            control.begin(k, 1, math.prod(shape))
            pair = geometries[0].member(index), geometries[1].member(index)
            masses: list[Array] = [member_of(flat / totals[..., None], 1, index) for flat, totals, _ in read]
            spaces = [as_space(*args) for args in zip(NAMES, pair, masses, strict=True)]
            energy = energy_of(
                spaces[0], spaces[1], features and features.member(index), float(alpha) if features else 1.0
            )
            local = descend(energy, eps, None if init is None else _read_init(init, k, sizes), control)
            members.append(Matched(pair, energy, local, control.n_iter))
    result = Alignment(members, shape, style, control.tol, (geometries, [one[0] for one in read], features))
    control.conclude(result, [member.local.error for member in members])
    return result
