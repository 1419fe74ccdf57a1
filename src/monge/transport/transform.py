"""The soft c-transform."""

from typing import Any, Literal

import numpy as np

from monge.core import checks
from monge.core.arrays import ArrayLike, member_of, merge_styles, stack
from monge.entropic.coupling import soft_minimum
from monge.entropic.problem import log_of
from monge.geometry import as_geometry
from monge.geometry.protocol import COLUMNS, ROWS


def c_transform(
    geometry: Any,
    potential: ArrayLike,
    masses: ArrayLike | None = None,
    *,
    eps: float,
    onto: Literal["source", "target"] = "source",
) -> Any:
    """f_i = -eps log sum_j masses_j exp((potential_j - C_ij) / eps): the best answer to the other side's potential.

    `potential` and `masses` (uniform with total 1 by default) are on the side opposite to `onto`.

    >>> import monge
    >>> monge.c_transform(monge.Points([0, 1], [3]), [2.0], eps=0.1)
    array([7., 2.])
    """
    if onto not in ("source", "target"):
        raise ValueError(f"onto must be 'source' or 'target', not {onto!r}")
    geometry, eps, side = as_geometry(geometry), checks.number("eps", eps), ROWS if onto == "source" else COLUMNS
    values, style = checks.finite("potential", potential)
    values = checks.flatten("potential", values, geometry.shapes[1 - side])
    weights, _, mass_style = checks.masses("masses", masses, geometry.shapes[1 - side])
    shape = checks.batch_shape(geometry=geometry.batch_shape, potential=values.shape[:-1], masses=weights.shape[:-1])
    h = values / eps + log_of(weights)
    minima = [soft_minimum(geometry.member(index), eps, member_of(h, 1, index), side) for index in np.ndindex(shape)]
    return merge_styles(geometry.style, style, mass_style).wrap(
        eps * stack(minima, shape).reshape(shape + geometry.shapes[side])
    )
