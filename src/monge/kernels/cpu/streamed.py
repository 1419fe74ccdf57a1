"""Soft minima, weighted means and plan entries, computed tile by tile with nothing stored.

Each kernel takes a list of tiles to work on, and writes to the rows that they hold.
"""

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.elementary import LN2, exp, log, rough_exp2
from monge.kernels.cpu.pruning import LEVELS, Sieve, leads, new_sieve, sift
from monge.kernels.cpu.simd import any_above, load, maximum, splat, store, widen
from monge.kernels.cpu.tiles import NOTHING, TILE, Array, Tiles, costs, exponents, largest

# Columns at a time, so that their exponents stay in the first-level cache.
CHUNK = 64
# What rounding in float32 does to an exponent of size 1.
NARROW_ROUNDING = 1e-7


@helper
def _narrow_sum(rows: Array, local: Array, dimension: int, count: int, out: Array) -> None:
    """Each row's sum of 2 ** (level_k + row · column_k), with the levels in the last line of `local`."""
    total, levels = splat(0.0, out, TILE), local[-1]
    for first in range(0, count, CHUNK):
        partial = splat(0.0, rows, TILE)
        for k in range(np.uint64(first), np.uint64(min(first + CHUNK, count))):
            exponent = load(rows, 0, TILE) * local[0, k] + levels[k]
            exponent += load(rows, TILE, TILE) * local[1, k]
            exponent += load(rows, 2 * TILE, TILE) * local[2, k]
            for axis in range(3, dimension):
                exponent += load(rows, axis * TILE, TILE) * local[axis, k]
            partial += rough_exp2(exponent)
        total += widen(partial)
    store(out, 0, total)


@helper
def _narrow_softmin(
    tiles: Tiles, rate: float, sieve: Sieve, tile: int, accuracy: float, rows: Array, local: Array, out: Array
) -> bool:
    """A tile's soft minima in float32, if coordinates centred on it keep the exponents small enough for that.

    Exponents are counted from that of the best column, so the largest in each row is at least 0.
    """
    count, values, dimension = sieve.counts[LEVELS], sieve.values[LEVELS], len(sieve.centre)
    lead, levels, best = sieve.scratch, local[-1], leads(sieve, LEVELS, rate)
    top = lead[best]
    for k in range(count):
        levels[k] = (lead[k] - top) / LN2
    offset = splat(top, out, TILE)
    for axis in range(dimension):
        y, best_y, narrow, slope = values[axis], values[axis, best], local[axis], 2 * rate * sieve.radius[axis]
        for k in range(count):
            narrow[k] = y[k] - best_y
            lead[k] += slope * abs(y[k] - best_y)
        u = load(tiles.rows, (tile * dimension + axis) * TILE, TILE) - sieve.centre[axis]
        store(rows, axis * TILE, u * (2 * rate / LN2))
        offset += u * rate * (2 * (best_y - sieve.centre[axis]) - u)
    highest = largest(lead, count) - top
    # A term that matters is the sum of a level and a product, each about this large at most.
    if highest > 75 or (4 * highest + 20) * NARROW_ROUNDING > 4 * accuracy:
        return False
    _narrow_sum(rows, local, dimension, count, out)
    store(out, 0, 0.0 - (offset + log(load(out, 0, TILE))))
    return True


@helper
def _wide_softmin(
    tiles: Tiles, eps: float, h: Array, tile: int, chosen: Array, count: int, terms: Array, out: Array
) -> None:
    shift, total = splat(NOTHING, out, TILE), splat(0.0, out, TILE)
    for first in range(0, count, CHUNK):
        length = min(CHUNK, count - first)
        exponents(tiles, eps, h, tile, chosen[first:], length, terms, out)
        if any_above(load(out, 0, TILE), shift - 60.0):
            raised = maximum(load(out, 0, TILE), shift)
            total, shift = total * exp(shift - raised), raised
            for k in range(length):
                total += exp(load(terms, k * TILE, TILE) - shift)
    store(out, 0, 0.0 - (shift + log(total)))


@helper
def cut_for(accuracy: float, m: int) -> float:
    """How far under a row's largest term all m others could lie and together stay below `accuracy`."""
    return log(m / accuracy)


@kernel
def softmin(
    tiles: Tiles, eps: float, h: Array, accuracy: float, which: Array, out: Array, start: int, stop: int
) -> None:
    """out_i = -log sum_j exp(h_j - C_ij / eps), to within `accuracy`."""
    sieve, cut = new_sieve(tiles, h), cut_for(accuracy, len(h))
    narrow = sieve.active and accuracy > 10 * NARROW_ROUNDING
    padded = max(3, len(sieve.centre)) if narrow else 0
    rows, local = np.zeros((padded, TILE), np.float32), np.zeros((padded + 1, len(h)), np.float32)
    terms, result = np.empty(CHUNK * TILE), np.empty(TILE)
    for tile in which[start:stop]:
        chosen, count = sift(sieve, tiles, eps, cut, tile)
        rate = tiles.factor / eps
        if not (narrow and count and _narrow_softmin(tiles, rate, sieve, tile, accuracy, rows, local, result)):
            _wide_softmin(tiles, eps, h, tile, chosen, count, terms, result)
        for lane in range(TILE):
            out[tiles.order[tile * TILE + lane]] = result[lane]


@helper
def _weights(
    tiles: Tiles, eps: float, h: Array, tile: int, chosen: Array, count: int, minima: Array, out: Array
) -> None:
    """The share of each column in each row, given the rows' soft minima."""
    exponents(tiles, eps, h, tile, chosen, count, out, minima[TILE:])
    for k in range(count):
        store(out, k * TILE, exp(load(out, k * TILE, TILE) + load(minima, 0, TILE)))


@kernel
def mean(
    tiles: Tiles, eps: float, h: Array, values: Array, accuracy: float, which: Array, out: Array, start: int, stop: int
) -> None:
    """Each row's mean of `values` (m, k) under the weights exp(h_j - C_ij / eps); its mean cost when k = 0."""
    sieve, cut, width = new_sieve(tiles, h), cut_for(accuracy, len(h)), values.shape[1]
    terms, prices, minima = np.empty(CHUNK * TILE), np.empty(CHUNK * TILE), np.empty(2 * TILE)
    sums = np.empty((out.shape[1], TILE))
    for tile in which[start:stop]:
        chosen, count = sift(sieve, tiles, eps, cut, tile)
        _wide_softmin(tiles, eps, h, tile, chosen, count, terms, minima)
        sums[:] = 0
        total = splat(1e-300, terms, TILE)
        for first in range(0, count, CHUNK):
            length, columns = min(CHUNK, count - first), chosen[first:]
            _weights(tiles, eps, h, tile, columns, length, minima, terms)
            for k in range(length):
                total += load(terms, k * TILE, TILE)
            for channel in range(width):
                partial = load(sums, channel * TILE, TILE)
                for k in range(length):
                    partial += load(terms, k * TILE, TILE) * values[np.uint64(columns[k]), channel]
                store(sums, channel * TILE, partial)
            if width == 0:
                costs(tiles, tile, columns, length, prices)
                for at in range(length * TILE):
                    if terms[at] > 0:  # a forbidden pair has no weight and an infinite cost
                        sums[0, at % TILE] += terms[at] * prices[at] * tiles.factor
        for channel in range(len(sums)):
            store(sums, channel * TILE, load(sums, channel * TILE, TILE) / total)
            for lane in range(TILE):
                out[tiles.order[tile * TILE + lane], channel] = sums[channel, lane]


@helper
def doubled(array: Array) -> Array:
    larger = np.empty((2 * len(array), array.shape[1]), array.dtype)
    for i in range(len(array)):
        for k in range(array.shape[1]):
            larger[i, k] = array[i, k]
    return larger


@helper
def keep(share: float, least: float, thin: bool, row: int, column: int) -> float:
    """A share of at least `least`, as it is. Under that, 0; or with `thin`, `least` as often as keeps the mean."""
    if share > least or not thin:
        return share if share > least else 0.0
    mixed = (np.uint64(row) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(column)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
    return least if (mixed >> np.uint64(11)) * 2.0**-53 * least < share else 0.0


@kernel
def entries(
    tiles: Tiles, eps: float, h: Array, least: Array, thin: bool, cut: float, which: Array, start: int, stop: int
) -> tuple[Array, Array]:
    """The (row, column) pairs whose share of their row passes `keep` with `least[row]`, and those shares."""
    sieve, found = new_sieve(tiles, h), 0
    terms, minima, floors = np.empty(CHUNK * TILE), np.empty(2 * TILE), np.empty(TILE)
    pairs, shares = np.empty((CHUNK * TILE, 2), np.int32), np.empty((CHUNK * TILE, 1))
    for tile in which[start:stop]:
        chosen, count = sift(sieve, tiles, eps, cut, tile)
        _wide_softmin(tiles, eps, h, tile, chosen, count, terms, minima)
        rows = tiles.order[tile * TILE :]
        for lane in range(TILE):
            padding = tile * TILE + lane >= len(least)
            floors[lane] = np.inf if padding else least[rows[lane]] * (1e-6 if thin else 1.0)
        for first in range(0, count, CHUNK):
            length, columns = min(CHUNK, count - first), chosen[first:]
            _weights(tiles, eps, h, tile, columns, length, minima, terms)
            if found + length * TILE > len(pairs):
                pairs, shares = doubled(pairs), doubled(shares)
            for k in range(length):
                if not any_above(load(terms, k * TILE, TILE), load(floors, 0, TILE)):
                    continue
                for lane in range(TILE):
                    if terms[k * TILE + lane] > floors[lane]:
                        shares[found, 0] = keep(terms[k * TILE + lane], least[rows[lane]], thin, rows[lane], columns[k])
                        pairs[found, 0], pairs[found, 1] = rows[lane], columns[k]
                        found += shares[found, 0] > 0
    return pairs[:found], shares[:found, 0]
