"""The Wasserstein-Fisher-Rao distance, also named after Hellinger and Kantorovich."""

import math
from typing import Any

import numpy as np

from monge.autodiff.call import loss
from monge.autodiff.gradients import CostGradients, Differentiable, Gradients
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, batch_indices, stack
from monge.core.iteration import Control
from monge.core.memory import require_memory
from monge.geometry import Geometry, Points, as_geometry
from monge.geometry.coupling import Solution
from monge.geometry.masses import read_masses
from monge.geometry.matrix import SparseMatrix
from monge.transport.unbalanced import solve_unbalanced

# With this share of the pairs within reach, a full table is the faster.
DENSE_SHARE = 0.2


def _angles(costs: Array, p: float, rho: float) -> Array:
    checks.refuse_where("geometry", costs, costs < 0, "a distance must not be negative")
    return costs ** (1 / p) / math.sqrt(rho)


def _within_reach(geometry: Geometry, rho: float) -> Geometry:
    from scipy.sparse import coo_array

    parts, first = [], 0
    for block in geometry.row_blocks() if isinstance(geometry, Points) else [geometry.dense()]:
        rows, columns = np.nonzero((angles := _angles(block, geometry.p, rho)) < np.pi / 2)
        parts.append((-rho * np.log1p(-np.square(np.sin(angles[rows, columns])) * (1 - 1e-16)), first + rows, columns))
        require_memory(
            100 * sum(len(part[0]) for part in parts), "the pairs within reach", "Lower rho, or coarsen the measures."
        )
        first += len(block)
    costs, rows, columns = (np.concatenate(part) for part in zip(*parts, strict=True))
    if len(costs) < DENSE_SHARE * math.prod(geometry.shape):
        return SparseMatrix(coo_array((costs, (rows, columns)), geometry.shape))
    table = np.full(geometry.shape, np.inf)
    table[rows, columns] = costs
    return as_geometry(table, copy=False)


@loss()
def wasserstein_fisher_rao(
    geometry: Any, a: ArrayLike | None = None, b: ArrayLike | None = None, *, rho: float
) -> Differentiable:
    """The exact distance between measures of any totals, when mass may both move and grow.

    Its square is unbalanced transport with penalties `rho` and the cost -rho log cos²(d / √rho). So near moves cost d²,
    no mass moves beyond d = π √rho / 2, and growing in place from a to b costs rho (√a - √b)². The geometry's distance
    d counts, and its p does not.

    >>> import monge
    >>> round(float(wasserstein_fisher_rao(monge.Points([0], [0]), [1], [9], rho=1)), 9)
    2.0
    """
    geometry, rho = as_geometry(geometry, exact=True), checks.number("rho", rho)
    given = read_masses(geometry, a, b)
    shape = given.batch_shape
    solutions: list[Solution] = []
    for index in batch_indices(shape):
        member = geometry.member(index)
        costs = _within_reach(getattr(member, "points", member), rho)
        solutions.append(solve_unbalanced(costs, *given.member(index), (rho, rho), False))
    distances = np.sqrt(np.maximum(stack([solution.value for solution in solutions], shape), 0))
    result = given.style.wrap(distances)
    Control(1e-6, None, False).conclude(result, [solution.error for solution in solutions])

    def pull(cotangent: Array, gradients: Gradients) -> None:
        for index, solution in zip(batch_indices(shape), solutions, strict=True):
            weight, member = (
                cotangent[index] / (2 * distances[index]) if distances[index] else 0.0,
                geometry.member(index),
            )
            for name, masses, potential in zip("ab", given.flat, (solution.f, solution.g), strict=True):
                gradients.add_masses(name, masses, index, -weight * rho * np.expm1(np.minimum(-potential / rho, 60)))
            if (into := CostGradients(gradients, geometry, index)).wants():
                rows, columns, flows = solution.coupling.plan  # type: ignore[attr-defined]
                angles = _angles(costs := member.pair_costs(rows, columns), member.p, rho)
                slopes = np.divide(2 * rho * np.tan(angles) * angles, member.p * costs, out=0 * costs, where=costs > 0)
                into.add_pairs(member, [(rows, columns, weight * flows * slopes)])

    return Differentiable(result, pull)
