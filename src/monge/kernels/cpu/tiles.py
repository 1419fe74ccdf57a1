"""Exponents h_j - C_ij / eps for a tile of rows: what the streamed and the stored kernels both start from.

A tile is `TILE` neighbouring rows, one to a vector lane, so a row's sum needs no reduction across lanes.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monge.kernels.cpu.compiler import helper, inlined, kernel
from monge.kernels.cpu.elementary import exp, log
from monge.kernels.cpu.simd import Vector, absolute, highest_lane, lanes_above, load, maximum, splat, sqrt, store

Array = NDArray[Any]

TILE = 32
MATRIX, SQUARED, CITYBLOCK, CHEBYSHEV, ANGLE = range(5)
# Stands for log 0 where a difference must not be NaN.
NOTHING = -1e30


class Tiles(NamedTuple):
    """A cost, laid out for the kernels: `factor * base(x_i, y_j) ** power`, or the entries of a matrix."""

    base: int
    power: float
    factor: float
    order: Array  # the row in each lane; the last row repeats to fill the last tile
    rows: Array  # (tiles, dimension, TILE)
    columns: Array  # (dimension, m)
    matrix: Array  # flat
    row_stride: int
    column_stride: int


@kernel
def pack_rows(points: Array, order: Array) -> tuple[Array, Array]:
    """The `order` and `rows` of `Tiles`, for points taken in the given order."""
    count, dimension = (len(order) + TILE - 1) // TILE, points.shape[1]
    lanes, rows = np.empty(count * TILE, np.int64), np.empty((count, dimension, TILE))
    for lane in range(count * TILE):
        lanes[lane] = order[min(lane, len(order) - 1)]
        for axis in range(dimension):
            rows[lane // TILE, axis, lane % TILE] = points[lanes[lane], axis]
    return lanes, rows


@helper
def largest(values: Array, count: int) -> float:
    """The largest of `values[:count]`. LLVM does not vectorise a running maximum that could meet NaN."""
    tops, whole, top = splat(-np.inf, values, 16), count // 16 * 16, -np.inf
    for at in range(0, whole, 16):
        tops = maximum(load(values, at, 16), tops)
    for at in range(whole, count):
        top = values[at] if values[at] > top else top
    return max(top, highest_lane(tops))


@kernel
def extremes(values: Array, start: int, stop: int) -> tuple[float, float]:
    """The least and the largest of some values. With a NaN among them, the least is -inf."""
    lows = highs = splat(-np.inf, values, TILE)
    whole, low, high, gaps = start + (stop - start) // TILE * TILE, np.inf, -np.inf, 0
    for at in range(start, whole, TILE):
        lows, highs = maximum(0.0 - load(values, at, TILE), lows), maximum(load(values, at, TILE), highs)
        gaps |= lanes_above(load(values, at, TILE), -np.inf) ^ (2**TILE - 1)
    for value in values[whole:stop]:
        low, high, gaps = min(low, value), max(high, value), gaps | (not value > -np.inf)
    return -np.inf if gaps else min(low, -highest_lane(lows)), max(high, highest_lane(highs))


@inlined
def squares(rows: Array, columns: Array, tile: int, column: np.uint64, sign: float) -> Vector:
    dimension, total = columns.shape[0], splat(0.0, rows, TILE)
    for axis in range(dimension):
        gap = load(rows, (tile * dimension + axis) * TILE, TILE) - sign * columns[axis, column]
        total += gap * gap
    return total


@helper
def _angles(rows: Array, columns: Array, tile: int, column: np.uint64, out: Array, at: int) -> None:
    """Angles between unit vectors, accurate near 0 and near pi: halve until the series of arctan is short."""
    tangent = sqrt(squares(rows, columns, tile, column, 1.0)) / (sqrt(squares(rows, columns, tile, column, -1.0)) + 2)
    for _ in range(2):
        tangent = tangent / (sqrt(tangent * tangent + 1.0) + 1.0)
    series = splat(0.0, rows, TILE)
    for term in range(11, -1, -1):
        series = 16.0 / (2 * term + 1) - series * tangent * tangent
    store(out, at, series * tangent)


@helper
def bases(tiles: Tiles, tile: int, chosen: Array, count: int, out: Array) -> None:
    """As `costs`, before the power."""
    rows, columns, matrix, order = tiles.rows, tiles.columns, tiles.matrix, tiles.order
    dimension = columns.shape[0]
    for k in range(count):
        column = np.uint64(chosen[k])
        if tiles.base == SQUARED:
            store(out, k * TILE, squares(rows, columns, tile, column, 1.0))
        elif tiles.base == ANGLE:
            _angles(rows, columns, tile, column, out, k * TILE)
        elif tiles.base == MATRIX:
            offset = chosen[k] * tiles.column_stride
            if tiles.row_stride == 1 and order[tile * TILE + TILE - 1] == order[tile * TILE] + TILE - 1:
                store(out, k * TILE, load(matrix, order[tile * TILE] + offset, TILE))
            else:
                for lane in range(TILE):
                    row = order[np.uint64(tile * TILE + lane)]
                    out[np.uint64(k * TILE + lane)] = matrix[np.uint64(row * tiles.row_stride + offset)]
        else:
            total = splat(0.0, rows, TILE)
            for axis in range(dimension):
                gap = absolute(load(rows, (tile * dimension + axis) * TILE, TILE) - columns[axis, column])
                total = total + gap if tiles.base == CITYBLOCK else maximum(total, gap)
            store(out, k * TILE, total)


@helper
def costs(tiles: Tiles, tile: int, chosen: Array, count: int, out: Array) -> None:
    """Write the costs from a tile to `chosen[:count]`, column after column, without their `factor`."""
    bases(tiles, tile, chosen, count, out)
    power = tiles.power
    if power == 2:
        for at in range(count * TILE):
            out[at] *= out[at]
    elif power == 0.5:
        for at in range(count * TILE):
            out[at] = np.sqrt(out[at])
    elif power != 1:
        for at in range(count * TILE):
            out[at] = exp(power * log(out[at]))


@helper
def exponents(tiles: Tiles, eps: float, h: Array, tile: int, chosen: Array, count: int, out: Array, top: Array) -> None:
    """Write h_j - C_ij / eps in the layout of `costs`, and each row's largest to `top`."""
    costs(tiles, tile, chosen, count, out)
    rate, highest = tiles.factor / eps, splat(-np.inf, out, TILE)
    for k in range(count):
        exponent = h[np.uint64(chosen[k])] - load(out, k * TILE, TILE) * rate
        store(out, k * TILE, exponent)
        highest = maximum(exponent, highest)
    store(top, 0, highest)


@kernel
def fill_costs(tiles: Tiles, out: Array, start: int, stop: int) -> None:
    """Write the rows of the cost matrix that lie in the given tiles."""
    m, chunk = out.shape[1], 64
    buffer, every = np.empty(chunk * TILE), np.arange(m, dtype=np.int32)
    for tile in range(start, stop):
        for first in range(0, m, chunk):
            count = min(chunk, m - first)
            costs(tiles, tile, every[first:], count, buffer)
            for lane in range(TILE):
                row = out[tiles.order[tile * TILE + lane], first:]
                for k in range(count):
                    row[k] = tiles.factor * buffer[np.uint64(k * TILE + lane)]


@kernel
def pick_entries(matrix: Array, rows: Array, columns: Array, out: Array, start: int, stop: int) -> None:
    for i in range(start, stop):
        row = matrix[rows[i]]
        for j in range(len(columns)):
            out[i, j] = row[np.uint64(columns[j])]


@kernel
def sample_costs(tiles: Tiles, m: int) -> Array:
    """The costs from a few tiles to a few columns, all evenly spread."""
    chosen, step = np.arange(0, m, m // 16 + 1, dtype=np.int32), len(tiles.rows) // 8 + 1
    size = len(chosen) * TILE
    out = np.empty(((len(tiles.rows) - 1) // step + 1) * size)
    for tile in range(0, len(tiles.rows), step):
        costs(tiles, tile, chosen, len(chosen), out[tile // step * size :])
    for at in range(len(out)):
        out[at] *= tiles.factor
    return out
