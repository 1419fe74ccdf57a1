"""Many small exact problems against one measure, without a return to Python between them.

The table has a row for each bin of the other measures and a column for each bin of the one, padded as in `guessing`.
"""

from typing import NamedTuple

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.dense import finish, new_arcs
from monge.kernels.cpu.guessing import LANES, guess, row_transform
from monge.kernels.cpu.simd import highest_lane, load
from monge.kernels.cpu.tiles import Array

# Each measure's total, in the simplex's integers.
TOTAL = 2**60
# Beyond this many pairs, the solver that needs no table is faster.
MOST_PAIRS = 2**19


class Measures(NamedTuple):
    """The rows of a sparse matrix, each of total 1."""

    starts: Array
    bins: Array
    masses: Array


@helper
def _units(masses: Array, sign: int, out: Array) -> None:
    left, heaviest = TOTAL, 0
    for i in range(len(masses)):
        out[i] = sign * np.int64(masses[i] * TOTAL)
        left, heaviest = left - sign * out[i], i if masses[i] > masses[heaviest] else heaviest
    out[heaviest] += sign * left


@kernel
def solve_each(table: Array, b: Array, others: Measures, chosen: Array, ceiling: float) -> tuple[Array, Array]:
    """The cost to each chosen measure, and potentials on the table's columns.

    A cost above `ceiling` may be only a lower bound. NaN leaves a problem to the general solver.
    """
    values, potentials = np.empty(len(chosen)), np.zeros((len(chosen), table.shape[1]))
    # Allocated once: Dask's workers hand freed memory straight back to the system, which slows each reuse.
    longest = 0
    for one in chosen:
        longest = max(longest, min(others.starts[one + 1] - others.starts[one], MOST_PAIRS // len(b)))
    arcs, scratch = new_arcs(longest * len(b)), np.empty((longest, table.shape[1]), np.float32)
    for k in range(len(chosen)):
        first, last = others.starts[chosen[k]], others.starts[chosen[k] + 1]
        rows, a, f, g = others.bins[first:last], others.masses[first:last], np.empty(last - first), potentials[k]
        values[k] = np.nan
        if len(a) * len(b) <= MOST_PAIRS:
            bound, eps = guess(table, rows, a, b, ceiling, f, g, scratch[: len(a)])
            values[k] = bound
            if not ceiling < bound < np.inf:
                supply = np.empty(len(a) + len(b), np.int64)
                _units(a, 1, supply[: len(a)])
                _units(b, -1, supply[len(a) :])
                values[k] = finish(table, rows, supply, f, g, eps, arcs)[0]
        if np.isnan(values[k]):
            g[:] = 0
    return values, potentials


@kernel
def raise_bounds(table: Array, b: Array, potentials: Array, others: Measures, chosen: Array, bounds: Array) -> None:
    """A potential on the one measure, with its c-transform, bounds the cost to every other. It takes up to `LANES`."""
    every, row = np.arange(len(table), dtype=np.int32), np.empty(len(table))
    transforms, offsets = np.zeros((len(table), LANES)), np.full(LANES, -np.inf)
    for lane in range(len(potentials)):
        row_transform(table, every, potentials[lane], row)
        offsets[lane] = 0
        for j in range(len(b)):
            offsets[lane] += potentials[lane, j] * b[j]
        for i in range(len(row)):
            transforms[i, lane] = min(row[i], 1e300)
    for k in chosen:
        totals = load(offsets, 0, LANES)
        for at in range(others.starts[k], others.starts[k + 1]):
            totals += load(transforms, others.bins[np.uint64(at)] * LANES, LANES) * others.masses[np.uint64(at)]
        bounds[k] = max(bounds[k], highest_lane(totals))
