"""Sums of a kernel that depends on the cost alone: -cost, or exp(-rate * cost).

The arithmetic takes the float width of the points and weights, and each chunk's sum is added up in float64.
"""

import numpy as np

from monge.kernels.cpu.compiler import inlined, kernel
from monge.kernels.cpu.elementary import exp, log
from monge.kernels.cpu.simd import Vector, inverse_sqrt, load, maximum, splat, store, widen
from monge.kernels.cpu.streamed import CHUNK
from monge.kernels.cpu.tiles import SQUARED, TILE, Array, Tiles, bases, squares


@inlined
def _over_base(base: Vector, power: float, least: float) -> Vector:
    """base ** (power - 1). Where points coincide it stays finite, and their gap of zero cancels it."""
    safe = maximum(base, least)
    return inverse_sqrt(safe) if power == 0.5 else exp(log(safe) * (power - 1))


@kernel
def sums(tiles: Tiles, rate: float, weights: Array, out: Array, half: bool, start: int, stop: int) -> None:
    """out_i = Σ_j weights_j k_ij. A rate of 0 stands for k = -cost.

    With `half` the rows are the columns, in order, and each sum is over its own tile and twice over the later ones.
    """
    every, buffer = np.arange(len(weights), dtype=np.int32), np.empty(CHUNK * TILE, weights.dtype)
    result, power, factor = np.empty(TILE), tiles.power, tiles.factor
    least = 1e-200 if weights.itemsize == 8 else 1e-30
    direct, rows, columns = tiles.base == SQUARED, tiles.rows, tiles.columns
    for tile in range(start, stop):
        total = splat(0.0, result, TILE)
        for first in range(tile * TILE if half else 0, len(weights), CHUNK):
            count, partial = min(CHUNK, len(weights) - first), splat(0.0, buffer, TILE)
            if not direct:
                bases(tiles, tile, every[first:], count, buffer)
            for k in range(count):
                column = np.uint64(first + k)
                cost = squares(rows, columns, tile, column, 1.0) if direct else load(buffer, k * TILE, TILE)
                cost = cost if power == 1 else cost * _over_base(cost, power, least)
                partial += (exp(cost * (-rate * factor)) if rate else cost) * weights[column]
                if half and first + k + 1 == min(tile * TILE + TILE, len(weights)):
                    partial = partial * 0.5
            total += widen(partial)
        store(result, 0, total * ((1 + half) * (1.0 if rate else -factor)))
        for lane in range(TILE):
            out[tiles.order[tile * TILE + lane]] = result[lane]


@kernel
def slopes(tiles: Tiles, rate: float, weights: Array, out: Array, start: int, stop: int) -> None:
    """The gradient of each of those sums in its own point, for a power of the squared distance."""
    dimension, power, rows, columns = len(tiles.columns), tiles.power, tiles.rows, tiles.columns
    pulls, totals = np.empty(CHUNK * TILE, weights.dtype), np.empty((dimension, TILE))
    least = 1e-200 if weights.itemsize == 8 else 1e-30
    for tile in range(start, stop):
        totals[:] = 0
        for first in range(0, len(weights), CHUNK):
            count = min(CHUNK, len(weights) - first)
            for k in range(count):
                base = squares(rows, columns, tile, np.uint64(first + k), 1.0)
                pull = splat(1.0, pulls, TILE) if power == 1 else _over_base(base, power, least)
                pull = pull * exp(base * pull * (-rate * tiles.factor)) * rate if rate else pull
                store(pulls, k * TILE, pull * weights[np.uint64(first + k)])
            for axis in range(dimension):
                total, own = splat(0.0, pulls, TILE), load(rows, (tile * dimension + axis) * TILE, TILE)
                for k in range(count):
                    total += load(pulls, k * TILE, TILE) * (own - columns[axis, np.uint64(first + k)])
                store(totals, axis * TILE, load(totals, axis * TILE, TILE) + widen(total))
        for lane in range(TILE):
            for axis in range(dimension):
                out[tiles.order[tile * TILE + lane], axis] = -2 * power * tiles.factor * totals[axis, lane]
