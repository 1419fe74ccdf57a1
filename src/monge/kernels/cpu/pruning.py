"""The columns that can matter to a tile of rows, for the squared Euclidean cost in few dimensions.

Seen from the centre c of a box of rows, the exponent of column j at row c + u is t_j + 2 rate u·(y_j - c), up to a
term of the row alone. Its lead over the best column is linear in u, so its largest value on the box is known exactly.
The test holds however far the mass travels. Nested boxes pass their survivors down, so no tile reads every column.
"""

from typing import NamedTuple

import numpy as np

from monge.kernels.cpu.compiler import helper
from monge.kernels.cpu.tiles import SQUARED, TILE, Array, Tiles, largest

MOST_DIMENSIONS = 8
LEVELS, FAN_OUT = 3, 8


class Sieve(NamedTuple):
    """Surviving columns at each level. Level 0 has all of them, and `LEVELS` those of the latest tile."""

    active: bool
    counts: Array
    boxes: Array  # the box that each level was computed for
    chosen: Array  # (levels, m)
    values: Array  # (levels, dimension + 1, m): coordinates, then h
    scratch: Array
    picks: Array
    centre: Array
    radius: Array


@helper
def new_sieve(tiles: Tiles, h: Array) -> Sieve:
    m, dimension = len(h), tiles.columns.shape[0]
    active = tiles.base == SQUARED and tiles.power == 1 and dimension <= MOST_DIMENSIONS
    room = m if active else 0
    chosen, values = np.empty((LEVELS + 1, m), np.int32), np.empty((LEVELS + 1, dimension + 1, room))
    counts, boxes, count = np.empty(LEVELS + 1, np.int64), np.empty(LEVELS + 1, np.int64), 0
    for column in range(m):
        chosen[0 if active else LEVELS, count] = column
        count += h[column] > -np.inf
    for level in range(LEVELS + 1):
        counts[level], boxes[level] = count, -1
    if active:
        for k in range(count):
            values[0, dimension, k] = h[chosen[0, k]]
            for axis in range(dimension):
                values[0, axis, k] = tiles.columns[axis, chosen[0, k]]
    picks = np.empty(room, np.uint32)
    return Sieve(active, counts, boxes, chosen, values, np.empty(room), picks, np.empty(dimension), np.empty(dimension))


@helper
def _enclose(rows: Array, start: int, stop: int, centre: Array, radius: Array) -> None:
    for axis in range(len(centre)):
        low, high = np.inf, -np.inf
        for tile in range(start, min(stop, len(rows))):
            for lane in range(TILE):
                value = rows[tile, axis, lane]
                low, high = value if value < low else low, value if value > high else high
        centre[axis], radius[axis] = (low + high) / 2, (high - low) / 2


@helper
def leads(sieve: Sieve, level: int, rate: float) -> int:
    """Write to `scratch` each survivor's exponent at the centre of the box, and return the best one's place."""
    count, values, lead = sieve.counts[level], sieve.values[level], sieve.scratch
    h = values[-1]
    for k in range(count):
        lead[k] = h[k]
    for axis in range(len(sieve.centre)):
        y, centre = values[axis], sieve.centre[axis]
        for k in range(count):
            lead[k] -= rate * (y[k] - centre) ** 2
    top = largest(lead, count)
    for k in range(count):
        if lead[k] == top:
            return k
    return 0


@helper
def rounding_of_leads(sieve: Sieve, level: int, best: int, rate: float) -> float:
    """It counts where one far point stretches the box."""
    reach = 0.0
    for axis in range(len(sieve.centre)):
        reach += (sieve.radius[axis] + abs(sieve.values[level, axis, best] - sieve.centre[axis])) ** 2
    return 1e-15 * rate * reach


@helper
def _filter(sieve: Sieve, source: int, level: int, rate: float, cut: float) -> None:
    count, dimension = sieve.counts[source], len(sieve.centre)
    values, lead, picks = sieve.values[source], sieve.scratch, sieve.picks
    best = leads(sieve, source, rate)
    floor = lead[best] - cut - rounding_of_leads(sieve, source, best, rate)
    for axis in range(dimension if count else 0):
        y, slope = values[axis], 2 * rate * sieve.radius[axis]
        best_y = y[best]
        for k in range(count):
            lead[k] += slope * abs(y[k] - best_y)
    kept = 0
    for k in range(count):
        picks[np.uint64(kept)] = k
        kept += lead[k] >= floor
    sieve.counts[level] = kept
    for axis in range(dimension + 1):
        old, new = values[axis], sieve.values[level, axis]
        for k in range(kept):
            new[k] = old[picks[k]]
    old, new = sieve.chosen[source], sieve.chosen[level]
    for k in range(kept):
        new[k] = old[picks[k]]


@helper
def sift(sieve: Sieve, tiles: Tiles, eps: float, cut: float, tile: int) -> tuple[Array, int]:
    """The columns, and their number, that hold every term within `cut` of the largest in any row of the tile."""
    source = 0
    for level in range(1, LEVELS + 1 if sieve.active else 0):
        size = FAN_OUT ** (LEVELS - level)
        if size > 1 and 2 * size > len(tiles.rows):
            continue
        if sieve.boxes[level] != tile // size:
            sieve.boxes[level] = tile // size
            _enclose(tiles.rows, tile // size * size, (tile // size + 1) * size, sieve.centre, sieve.radius)
            _filter(sieve, source, level, tiles.factor / eps, cut)
        source = level
    return sieve.chosen[LEVELS], sieve.counts[LEVELS]
