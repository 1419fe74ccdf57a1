"""The cheapest pairs under given potentials: c-transforms, and candidate arcs for the simplex."""

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.pruning import new_sieve, sift
from monge.kernels.cpu.simd import lanes_above, load, maximum, splat, store, trailing_zeros
from monge.kernels.cpu.streamed import CHUNK
from monge.kernels.cpu.tiles import TILE, Array, Tiles, costs


@helper
def _stride(count: int) -> int:
    """A step that visits all of range(count) in a scattered order."""
    step = int(0.618 * count) + 1
    while np.gcd(step, count) > 1:
        step += 1
    return step % max(count, 1)


@kernel
def cheapest(
    tiles: Tiles, potential: Array, below: Array, columns: Array, prices: Array, minima: Array, start: int, stop: int
) -> None:
    """Each row's least C_ij - potential_j, and its lowest few columns among those under `below`, with their costs.

    A row of `columns` starts with its best, and is -1 where there are too few. Pruning may miss any but the best.
    """
    sieve, k = new_sieve(tiles, potential), columns.shape[1]
    buffer, gains, floors, mixed = (
        np.empty(CHUNK * TILE),
        np.empty((TILE, k)),
        np.empty(TILE),
        np.empty(CHUNK, np.int32),
    )
    for tile in range(start, stop):
        chosen, count = sift(sieve, tiles, 1.0, 0.0, tile)
        rows, highest = tiles.order[tile * TILE :], splat(-np.inf, buffer, TILE)
        for lane in range(TILE):
            floors[lane] = -below[rows[lane]] if tile * TILE + lane < len(below) else np.inf
            for rank in range(k):
                gains[lane, rank], columns[rows[lane], rank] = floors[lane], -1
        # Sorted columns would improve a row's list at every step, and ties would all go to the first ones.
        step = _stride(count) if sieve.active else 1
        at = tile * count // len(tiles.rows)
        for first in range(0, count, CHUNK):
            length = min(CHUNK, count - first)
            for slot in range(length):
                mixed[slot], at = chosen[at], at + step - (count if at + step >= count else 0)
            costs(tiles, tile, mixed, length, buffer)
            for slot in range(length):
                column = mixed[slot]
                gain = potential[np.uint64(column)] - load(buffer, slot * TILE, TILE) * tiles.factor
                highest, lanes = maximum(gain, highest), lanes_above(gain, load(floors, 0, TILE))
                while lanes:
                    lane, lanes = trailing_zeros(lanes), lanes & (lanes - 1)
                    row, price, rank = np.uint64(rows[lane]), buffer[slot * TILE + lane] * tiles.factor, k - 1
                    value = potential[column] - price
                    while rank and gains[lane, rank - 1] < value:
                        gains[lane, rank] = gains[lane, rank - 1]
                        columns[row, rank], prices[row, rank] = columns[row, rank - 1], prices[row, rank - 1]
                        rank -= 1
                    gains[lane, rank], columns[row, rank], prices[row, rank] = value, column, price
                    floors[lane] = gains[lane, k - 1]
        store(floors, 0, 0.0 - highest)
        for lane in range(TILE):
            minima[rows[lane]] = floors[lane]


@kernel
def listed(columns: Array, prices: Array) -> tuple[Array, Array, Array]:
    """The output of `cheapest` as rows, columns and costs."""
    rows, others, values, used = (
        np.empty(columns.size, np.int32),
        np.empty(columns.size, np.int32),
        np.empty(columns.size),
        0,
    )
    for row in range(len(columns)):
        for rank in range(columns.shape[1]):
            rows[used], others[used], values[used] = row, columns[row, rank], prices[row, rank]
            used += columns[row, rank] >= 0
    return rows[:used], others[:used], values[:used]


@kernel
def pair_costs(tiles: Tiles, n: int, rows: Array, columns: Array) -> Array:
    places, buffer, out = np.empty(n, np.int64), np.empty(TILE), np.empty(len(rows))
    for place in range(n):
        places[tiles.order[place]] = place
    tile = column = -1
    for k in range(len(rows)):
        if places[rows[k]] // TILE != tile or columns[k] != column:  # a plan's entries come a tile's column at a time
            tile, column = places[rows[k]] // TILE, columns[k]
            costs(tiles, tile, columns[k:], 1, buffer)
        out[k] = buffer[places[rows[k]] % TILE] * tiles.factor
    return out
