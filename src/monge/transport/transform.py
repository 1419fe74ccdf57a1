"""c-transforms, hard and soft, and the Legendre transform."""

from typing import Any, Literal

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, member_of, merge_styles, stack
from monge.entropic.coupling import soft_minimum
from monge.entropic.problem import log_of
from monge.geometry import Geometry, Grid, Points, as_geometry
from monge.geometry.protocol import COLUMNS, ROWS


def _transform(geometry: Geometry, potential: Array, masses: Array, eps: float, side: int) -> Array:
    if eps == 0:
        return geometry.cheapest(side, np.where(masses > 0, potential, -np.inf), 1)[0]
    return eps * soft_minimum(geometry, eps, potential / eps + log_of(masses), side)


def c_transform(
    geometry: Any,
    potential: ArrayLike,
    masses: ArrayLike | None = None,
    *,
    eps: float = 0,
    onto: Literal["source", "target"] = "source",
) -> Any:
    """f_i = -eps log sum_j masses_j exp((potential_j - C_ij) / eps): the best answer to the other side's potential.

    At eps = 0 it is the least C_ij - potential_j over the bins that have mass.

    `potential` and `masses` (uniform with total 1 by default) are on the side opposite to `onto`.

    >>> import monge
    >>> monge.c_transform(monge.Points([0, 1], [3]), [2.0], eps=0.1)
    array([7., 2.])
    """
    if onto not in ("source", "target"):
        raise ValueError(f"onto must be 'source' or 'target', not {onto!r}")
    eps, side = checks.number("eps", eps, zero=True), ROWS if onto == "source" else COLUMNS
    geometry = as_geometry(geometry, exact=eps == 0)
    values, style = checks.finite("potential", potential)
    values = checks.flatten("potential", values, geometry.shapes[1 - side])
    weights, _, mass_style = checks.masses("masses", masses, geometry.shapes[1 - side])
    shape = checks.batch_shape(geometry=geometry.batch_shape, potential=values.shape[:-1], masses=weights.shape[:-1])
    minima = [
        _transform(geometry.member(index), member_of(values, 1, index), member_of(weights, 1, index), eps, side)
        for index in np.ndindex(shape)
    ]
    style = merge_styles(geometry.style, style, mass_style)
    return style.wrap(stack(minima, shape).reshape(shape + geometry.shapes[side]))


def legendre_transform(support: Grid | ArrayLike, values: ArrayLike, slopes: Grid | ArrayLike) -> Any:
    """The largest <x, y> - values(x) over the points x of `support`, for each y of `slopes`.

    Each of the two is a `Grid` or an array of points. Leading axes of `values` are a batch.

    >>> legendre_transform([-1, 0, 2], [1, 0, 4], [0, 3])
    array([0., 2.])
    """
    geometry = Points(*(given.positions(ROWS) if isinstance(given, Grid) else given for given in (support, slopes)))
    if geometry.batch_shape:
        raise ValueError("support and slopes must each be one set of points; only values may have batch axes")
    given, wanted = (
        g.dimensions if isinstance(g, Grid) else n for g, n in zip((support, slopes), geometry.shapes, strict=True)
    )
    heights, style = checks.finite("values", values)
    heights, x, y, rows = checks.flatten("values", heights, given), geometry.x, geometry.y, []
    for height in heights.reshape(-1, len(x)):
        # |x - y|² - (|x|² - 2 values) is least at the same x.
        best = geometry.cheapest(COLUMNS, np.square(x).sum(1) - 2 * height, 1)[1][1]
        rows.append(np.vecdot(x[best], y) - height[best])
    return style.wrap(np.reshape(rows, heights.shape[:-1] + wanted))
