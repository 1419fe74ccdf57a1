"""Reading the inputs of a barycenter: their costs, masses and weights."""

import sys
from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, merge_styles
from monge.geometry import Geometry, Grid, Points, as_geometry
from monge.geometry.bundle import Bundle, Costs
from monge.geometry.clouds import read_each
from monge.geometry.protocol import COLUMNS, ROWS


def read_weights(weights: ArrayLike | None, count: int, of: str = "measures") -> tuple[Array, Style]:
    """Weights (batch..., K), scaled to total 1."""
    if weights is not None and np.shape(weights)[-1:] != (count,):
        raise ValueError(f"weights has shape {tuple(np.shape(weights))}, but there are {count} {of}")
    shares, totals, style = checks.masses("weights", weights, (count,))
    return shares / totals[..., None], style


def support_of(costs: Costs) -> Array | None:
    """The coordinates of the barycenter's bins, if they have any."""
    first = getattr(costs.of_input(0), "paths", costs.of_input(0))
    first = first.points if isinstance(first, Grid) else first
    return first.x if isinstance(first, Points) else getattr(first, "vertices", None)


def _is_list_of_costs(geometry: Any) -> bool:
    if not isinstance(geometry, list | tuple) or not geometry:
        return False
    first, sparse = geometry[0], sys.modules.get("scipy.sparse")
    return isinstance(first, Geometry) or bool(sparse and sparse.issparse(first)) or np.ndim(first) > 1


def _bundle(geometries: Any, measures: Any, exact: bool) -> tuple[Costs, Array, Style]:
    members = [as_geometry(geometry, exact=exact) for geometry in geometries]
    first = support_of(members[0])
    for s, member in enumerate(members):
        if member.shape[ROWS] != members[0].shape[ROWS]:
            raise ValueError(
                f"geometry[{s}] has {member.shape[ROWS]} rows and geometry[0] has {members[0].shape[ROWS]}, but the "
                "rows of each are the barycenter's bins"
            )
        if first is not None and (own := support_of(member)) is not None and not np.array_equal(own, first):
            raise ValueError(f"geometry[{s}] has other points x than geometry[0], but x is the barycenter's support")
    each, styles = read_each("measures", measures, [member.shapes[COLUMNS] for member in members], "geometries")
    shape = checks.batch_shape(**{f"measures[{s}]": masses.shape[:-1] for s, masses in enumerate(each)})
    bundle = Bundle(members)
    padded = np.zeros((*shape, len(each), bundle.shape[COLUMNS]))
    for s, masses in enumerate(each):
        padded[..., s, : masses.shape[-1]] = masses
    shared = all(member is members[0] for member in members)
    return members[0] if shared else bundle, padded, merge_styles(*styles)


def read_inputs(geometry: Any, measures: ArrayLike, exact: bool) -> tuple[Costs, Array, Style]:
    """The costs, the masses (batch..., K, m), and the masses' style."""
    if _is_list_of_costs(geometry):
        return _bundle(geometry, measures, exact)
    shared = as_geometry(geometry, exact=exact)
    if measures is None or (flat := checks.masses("measures", measures, shared.shapes[COLUMNS]))[0].ndim < 2:
        raise ValueError(f"measures must be a sequence of measures, each of shape {shared.shapes[COLUMNS]}")
    return shared, flat[0], flat[2]
