"""`assign`: the cheapest one-to-one matching."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from monge.core.arrays import Array, batch_indices, stack
from monge.core.errors import NO_PLAN
from monge.core.memory import require_memory
from monge.exact.bipartite import Start, ordinary_size
from monge.exact.solver import solve_exact
from monge.geometry import Geometry, as_geometry
from monge.geometry.matrix import DenseMatrix
from monge.kernels.cpu import matching

# Up to this many pairs, the Hungarian method is the faster. With many columns to spare, its paths stay short.
SMALL, LOPSIDED = 400**2, 2**21
# Beyond this many rows, that holds only if its start matches this share of them.
ALWAYS, PROMISING = 100, 0.45
# Entries read between pauses.
SLICE = 50_000_000
# The auction's bid increment falls by this factor, to this share of the costs' range.
AUCTION_FACTOR, AUCTION_FINEST = 6.0, 1e-7


def _by_rows(rows: Array, columns: Array) -> Array:
    return np.array([rows, columns], np.int64).take(rows.argsort(), 1)


def _simplex(geometry: Geometry, start: Start | None = None) -> Array:
    n, m = geometry.shape
    solution = solve_exact(geometry, np.ones(n), np.ones(m), None if n == m else min(n, m), start)
    return _by_rows(*next(solution.coupling.entries(np.zeros(n)))[:2])


def _wide(geometry: Geometry) -> tuple[Array, bool]:
    """The dense costs with no more rows than columns, which may be the caller's own, and whether that took a
    transposition.
    """
    require_memory(16 * geometry.shape[0] * geometry.shape[1], "this method's dense cost matrix", "Leave method out.")
    costs, tall = (
        geometry.costs if isinstance(geometry, DenseMatrix) else geometry.dense(),
        geometry.shape[0] > geometry.shape[1],
    )
    return np.ascontiguousarray(costs.T if tall else costs), tall


def _hungarian(geometry: Geometry, only_if_fast: bool = False) -> Array:
    costs, tall = _wide(geometry)
    n, m = costs.shape
    f, g, owners, partners, step = np.zeros(n), np.zeros(m), np.full(m, -1), np.full(n, -1), SLICE // costs.size + 1
    if n == m:
        matched = matching.reduce_columns(costs, f, g, owners, partners)
        if only_if_fast and n > ALWAYS and matched < PROMISING * n:
            return _simplex(DenseMatrix(costs, geometry.style))
    for first in range(0, n, step):
        if not matching.hungarian(costs, f, g, owners, partners, first, min(first + step, n)):
            raise ValueError(f"{NO_PLAN}: the pairs that the geometry allows do not match all of the smaller side")
    return _by_rows(partners, np.arange(n)) if tall else np.array([np.arange(n), partners])


def _auction(geometry: Geometry) -> Array:
    """An auction ends within its last increment of the optimum, so the simplex finishes from its matching."""
    costs, tall = _wide(geometry)
    lowest = min(costs.min(), np.finfo(float).max)
    (n, m), spread = costs.shape, ordinary_size(np.append(geometry.typical_costs(), lowest) - lowest)
    costs = costs - lowest
    g, eps = np.zeros(m), spread
    while eps > AUCTION_FINEST * spread:
        owners, waiting, count, eps = np.full(m, -1), np.arange(m), m, eps / AUCTION_FACTOR
        while count:
            count = matching.auction(costs, 4 * spread, eps, g, owners, waiting, count, SLICE // m + 1)
    columns = np.flatnonzero(owners < n)
    if tall:
        return _simplex(geometry, Start(g, columns, owners[columns]))
    return _simplex(geometry, Start((np.minimum(costs, 4 * spread) - g).min(1), owners[columns], columns))


def _by_size(geometry: Geometry) -> Array:
    shorter, longer = sorted(geometry.shape)
    small = shorter * longer <= (LOPSIDED if longer > 4 * shorter else SMALL) and not geometry.convex_line()
    return _hungarian(geometry, True) if small else _simplex(geometry)


_METHODS: dict[str | None, Callable[[Geometry], Array]] = {
    None: _by_size,
    "simplex": _simplex,
    "hungarian": _hungarian,
    "auction": _auction,
}


def assign(geometry: Any, *, method: Literal["simplex", "hungarian", "auction"] | None = None) -> tuple[Any, Any]:
    """The rows, in order, and the columns of the cheapest matching of all of the smaller side.

    Every method is exact. By default small problems take the Hungarian method, and others the simplex.
    The Hungarian method and the auction build the dense cost matrix.

    >>> assign([[4, 1, 3], [2, 0, 5]])
    (array([0, 1]), array([1, 0]))
    """
    if method not in _METHODS:
        raise ValueError(f"method must be None, 'simplex', 'hungarian' or 'auction', not {method!r}")
    geometry = as_geometry(geometry, copy=False, exact=True)
    matchings = [_METHODS[method](geometry.member(index)) for index in batch_indices(geometry.batch_shape)]
    stacked = stack(matchings, geometry.batch_shape)
    return geometry.style.move(stacked[..., 0, :]), geometry.style.move(stacked[..., 1, :])
