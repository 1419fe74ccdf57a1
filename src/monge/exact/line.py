"""Exact transport on a line, by sorting."""

from collections.abc import Callable

import numpy as np

from monge.core import pool
from monge.core.arrays import Array
from monge.exact.units import to_units
from monge.kernels.cpu import line

_UNIFORM = np.empty((0, 0), np.int64)


def _both_sides(task: Callable[[Array], Array], x: Array, y: Array) -> list[Array]:
    """NumPy's sorts release the GIL, so the two sides can run side by side."""
    parts = pool.run(lambda start, stop: [task(v) for v in (x, y)[start:stop]], 2, 10 * (x.size + y.size))
    return [result for part in parts for result in part]


def sort_orders(x: Array, y: Array) -> list[Array]:
    return _both_sides(np.argsort, x, y)


def in_order(x: Array, a: Array, y: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    """Two measures with their points sorted."""
    if a.min() == a.max() and b.min() == b.max():
        x, y = _both_sides(np.sort, x, y)
        return x, a, y, b
    by_x, by_y = sort_orders(x, y)
    return x[by_x], a[by_x], y[by_y], b[by_y]


def mean_costs(x: Array, y: Array, a: Array | None, b: Array | None, p: float) -> Array:
    """W_p ** p between the rows of x (k, n) and y (k, m), whose masses (n,) and (m,) are scaled to total 1."""
    if a is None and b is None:
        (x, y), masses = _both_sides(np.sort, x, y), (_UNIFORM, _UNIFORM)
    else:
        units = to_units(np.ones(x.shape[1]) if a is None else a, np.ones(y.shape[1]) if b is None else b)
        by_x, by_y = sort_orders(x, y)
        x, y, masses = np.take_along_axis(x, by_x, 1), np.take_along_axis(y, by_y, 1), (units.a[by_x], units.b[by_y])
    out = np.empty(len(x))
    pool.run(line.monotone_costs, len(x), 3 * (x.size + y.size), x, masses[0], y, masses[1], p, out)
    return out
