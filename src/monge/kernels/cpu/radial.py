"""Sums of a kernel that depends on the cost alone: -cost, or exp(-rate * cost)."""

import numpy as np

from monge.kernels.cpu.compiler import kernel
from monge.kernels.cpu.elementary import exp, log
from monge.kernels.cpu.simd import load, maximum, splat, sqrt, store
from monge.kernels.cpu.streamed import CHUNK
from monge.kernels.cpu.tiles import TILE, Array, Tiles, costs, squares


@kernel
def sums(tiles: Tiles, rate: float, weights: Array, out: Array, start: int, stop: int) -> None:
    """out_i = Σ_j weights_j k_ij. A rate of 0 stands for k = -cost."""
    every, buffer = np.arange(len(weights), dtype=np.int32), np.empty(CHUNK * TILE)
    for tile in range(start, stop):
        total = splat(0.0, buffer, TILE)
        for first in range(0, len(weights), CHUNK):
            count, partial = min(CHUNK, len(weights) - first), splat(0.0, buffer, TILE)
            costs(tiles, tile, every[first:], count, buffer)
            for k in range(count):
                cost = load(buffer, k * TILE, TILE) * -tiles.factor
                partial += (exp(cost * rate) if rate else cost) * weights[np.uint64(first + k)]
            total += partial
        store(buffer, 0, total)
        for lane in range(TILE):
            out[tiles.order[tile * TILE + lane]] = buffer[lane]


@kernel
def slopes(tiles: Tiles, rate: float, weights: Array, out: Array, start: int, stop: int) -> None:
    """The gradient of each of those sums in its own point, for a power of the squared distance."""
    dimension, power, rows, columns = len(tiles.columns), tiles.power, tiles.rows, tiles.columns
    pulls, totals = np.empty(CHUNK * TILE), np.empty((dimension, TILE))
    for tile in range(start, stop):
        totals[:] = 0
        for first in range(0, len(weights), CHUNK):
            count = min(CHUNK, len(weights) - first)
            for k in range(count):
                # Where points coincide the pull stays finite, and their gap of zero cancels it.
                base = maximum(squares(rows, columns, tile, np.uint64(first + k), 1.0), 1e-200)
                cost = base if power == 1 else sqrt(base) if power == 0.5 else exp(log(base) * power)
                pull = exp(cost * (-rate * tiles.factor)) * rate if rate else splat(1.0, pulls, TILE)
                store(pulls, k * TILE, (pull if power == 1 else pull * cost / base) * weights[np.uint64(first + k)])
            for axis in range(dimension):
                total, own = load(totals, axis * TILE, TILE), load(rows, (tile * dimension + axis) * TILE, TILE)
                for k in range(count):
                    total += load(pulls, k * TILE, TILE) * (own - columns[axis, np.uint64(first + k)])
                store(totals, axis * TILE, total)
        for lane in range(TILE):
            for axis in range(dimension):
                out[tiles.order[tile * TILE + lane], axis] = -2 * power * tiles.factor * totals[axis, lane]
