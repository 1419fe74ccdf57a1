"""Soft minima on a grid so small that its whole kernel fits the range of float64: one exp and one log for each cell."""

import numpy as np

from monge.kernels.cpu.compiler import kernel
from monge.kernels.cpu.elementary import exp, log
from monge.kernels.cpu.separable import GROUP, LANES, multiply
from monge.kernels.cpu.simd import load, store
from monge.kernels.cpu.tiles import NOTHING, Array, largest

# The log of the largest weight. The kernel may span this along each axis, and `RANGE` along all together.
LIFT, RANGE = 680.0, 1320.0
# Cells whose exponentials are taken together.
WIDE = 32


def pack_tables(shape: tuple[int, ...], rates: Array, power: int) -> Array:
    """Each axis's kernel, as (axis, block of outputs, input, lane)."""
    places = np.arange(-(-max(shape) // LANES) * LANES)
    gaps = np.abs(places.reshape(-1, 1, LANES) - places[:, None]) ** power
    return np.exp(-np.minimum(rates[:, None, None, None] * gaps, 700))


@kernel
def softmin(source: Array, addend: Array, shape: Array, tables: Array, out: Array, start: int, stop: int) -> None:
    """For rows of `source + addend`, either of which repeats if it has fewer than `out`."""
    cells = out.shape[1]
    room = cells + (GROUP + 1) * tables.shape[2]
    values, spare, sums = np.zeros(room), np.zeros(room), np.empty((GROUP, LANES))
    for k in range(start, stop):
        first, second, result = source[k % len(source)], addend[k % len(addend)], out[k]
        for i in range(cells):
            values[i] = first[i] + second[i]
        shift = max(largest(values, cells), NOTHING) - LIFT
        for i in range(0, cells, WIDE):
            store(values, i, exp(load(values, i, WIDE) - shift))
        # Each pass sums over the first axis and makes it the last. Later stores overwrite what the padding spills.
        for axis, n in enumerate(shape):
            for line in range(0, cells // n, GROUP):
                for block in range((n - 1) // LANES, -1, -1):
                    first_weight = (axis * tables.shape[1] + block) * tables.shape[2] * LANES
                    multiply(tables, first_weight, n, values, line, cells // n, 1e-307, sums)  # keeps the sums normal
                    for row in range(GROUP):
                        store(spare, (line + row) * n + block * LANES, load(sums, row * LANES, LANES))
            values, spare = spare, values
        for i in range(0, cells, WIDE):
            store(values, i, -shift - log(load(values, i, WIDE)))
        for i in range(cells):
            result[i] = values[i]
