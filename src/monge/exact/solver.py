"""One exact problem: picks the method, and turns its integers into a certified solution."""

import math
from typing import Any, NamedTuple

import numpy as np

from monge.core.arrays import Array
from monge.core.errors import NO_PLAN
from monge.exact.bipartite import Bipartite, InfeasibleError, Start, fits_whole, twins
from monge.exact.coupling import SparseCoupling
from monge.exact.flow import min_cost_flow
from monge.exact.line import sort_orders
from monge.exact.units import Units, to_units
from monge.geometry.coupling import Solution
from monge.geometry.protocol import COLUMNS, ROWS, Entries, Geometry, Spatial
from monge.kernels.cpu import line

# The share of the mass that rounding alone may leave without a route, in float64 and in float32.
DUST, NARROW_DUST = 4e-15, 1e-6


class _Found(NamedTuple):
    """A plan in units, its cost, and potentials that are feasible on every pair."""

    plan: Entries
    cost: float
    f: Array
    g: Array
    pivots: int = 0
    flow: Any = None


def _refuse(share: float) -> ValueError:
    return ValueError(
        f"{NO_PLAN}: the pairs that the geometry allows leave {100 * share:.3g}% of the mass without a route. "
        "Allow more pairs, or move less with mass"
    )


def _on_a_line(x: Array, y: Array, p: float, units: Units) -> _Found:
    by_x, by_y = sort_orders(x, y)
    rows, columns, flows, costs, *ranked = line.staircase(x[by_x], units.a[by_x], y[by_y], units.b[by_y], p)
    f, g = np.empty(len(x)), np.empty(len(y))
    f[by_x], g[by_y] = ranked
    return _Found((by_x[rows], by_y[columns], flows), float(costs @ flows), f, g)


def _along_edges(edges: Entries, units: Units, dust: float) -> _Found:
    network, plan = min_cost_flow(units.a, units.b, edges)
    if network.stranded() > dust * units.moved:
        raise _refuse(network.stranded() / units.moved)
    tails, heads, flows, lengths = network.basis()
    return _Found(
        plan, float(lengths @ flows), network.potential, -network.potential, network.pivots, (tails, heads, flows)
    )


def extended(geometry: Geometry, side: int, known: Array, values: Array, other: Array, cap: float) -> Array:
    """A side's potential on all its bins: the c-transform of the other side's on the empty ones."""
    potential = np.full(geometry.shape[side], np.inf)
    potential[known] = values
    if len(known) < len(potential):
        empty = np.flatnonzero(potential == np.inf)
        part = geometry.take(empty, None) if side == ROWS else geometry.take(None, empty)
        minima = np.minimum(part.cheapest(side, other, 1)[0], cap)
        potential[empty] = np.where(minima < np.inf, minima, 0)
    return potential


def _by_simplex(geometry: Geometry, units: Units, start: Start | None, dust: float) -> _Found:
    used = [None if np.count_nonzero(masses) == len(masses) else np.flatnonzero(masses) for masses in units[:2]]
    part = geometry.take(*used)
    rows, columns = (np.arange(n) if some is None else some for some, n in zip(used, part.shape, strict=True))
    if start is not None and fits_whole(part, start):
        start = None
    elif start is None and part.shape == geometry.shape and (matched := twins(part, units)):
        start = matched
    elif not fits_whole(part, start) and part.merges and (start is None or isinstance(part, Spatial)):
        by_row, by_column = part.nearby_order(ROWS), part.nearby_order(COLUMNS)
        part, rows, columns = part.take(by_row, by_column), rows[by_row], columns[by_column]
    if start is not None:
        places = np.full(geometry.shape[ROWS], -1, np.int32), np.full(geometry.shape[COLUMNS], -1, np.int32)
        places[ROWS][rows], places[COLUMNS][columns] = np.arange(len(rows)), np.arange(len(columns))
        i, j = places[ROWS][start.rows], places[COLUMNS][start.columns]
        start = Start(start.f[rows], i[np.minimum(i, j) >= 0], j[np.minimum(i, j) >= 0])
    level = Bipartite(part, Units(units.a[rows], units.b[columns], *units[2:]), dust)
    try:
        level.solve(start)
    except InfeasibleError as error:
        raise _refuse(error.args[0]) from None
    tails, heads, flows, costs = level.basis
    if level.partial:
        real = np.maximum(tails, heads) < level.n + level.m
        tails, heads, flows = tails[real], heads[real], flows[real]
        costs = costs[real]
    caps = (level.f.max(), level.g.max()) if level.partial else (np.inf, np.inf)
    g = np.full(geometry.shape[COLUMNS], -np.inf)
    g[columns] = level.g
    f = extended(geometry, ROWS, rows, level.f, g, caps[ROWS])
    g = extended(geometry, COLUMNS, columns, level.g, f, caps[COLUMNS])
    return _Found((rows[tails], columns[heads - level.n], flows), float(costs @ flows), f, g, level.pivots)


def solve_exact(
    geometry: Geometry,
    a: Array,
    b: Array,
    mass: float | None = None,
    start: Start | None = None,
    narrow: bool = False,
) -> Solution:
    """Without `mass`, b is scaled to the total of a. `narrow` says that the masses were rounded to float32."""
    units, dust = to_units(a, b, mass), NARROW_DUST if narrow else DUST
    if units.moved == 0:
        raise ValueError(f"mass is {mass}, which is lost in rounding beside totals of {a.sum()} and {b.sum()}")
    whole = mass is None or units.moved == units.a.sum() == units.b.sum()
    if whole and (ends := geometry.convex_line()):
        found = _on_a_line(*ends, units)
    elif whole and (edges := geometry.edges()):
        found = _along_edges(edges, units, dust)
    else:
        # Only a matrix can hold bans. Between points, even the lightest mass travels however far it must.
        found = _by_simplex(geometry, units, start, 0.0 if isinstance(geometry, Spatial) else dust)

    (rows, columns, flows), f, g = found.plan, found.f, found.g
    dual_f, dual_g = units.a @ f, units.b @ g
    if not whole:  # the mass that stays behind does not count
        dual_f, dual_g = (w @ (v - v.max()) + units.moved * v.max() for w, v in ((units.a, f), (units.b, g)))
    if found.flow is None:  # this constant gives both sides the same mean; a graph keeps g = -f
        shift = (dual_g - dual_f) / (2 * units.moved)
        f, g = f + shift, g - shift
    cost, carrying = float(found.cost * units.size), flows > 0
    if not math.isfinite(cost):
        raise ValueError("the cost of the plan overflows; scale the costs or the masses down")
    plan = rows[carrying], columns[carrying], flows[carrying] * units.size
    coupling = SparseCoupling(geometry, plan, cost, (f, g), np.inf if whole else f.max())
    error, gap = 2 * (units.moved - int(flows.sum())) / units.moved, max(0.0, cost - (dual_f + dual_g) * units.size)
    flow = found.flow and (*found.flow[:2], found.flow[2] * units.size)
    return Solution(coupling, cost, units.moved * units.size, f, g, error, found.pivots, gap, (rows, columns), flow)
