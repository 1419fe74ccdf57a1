"""Soft minima, weighted means and plan entries, computed tile by tile with nothing stored.

Each kernel takes a list of tiles to work on, and writes to the rows that they hold.
"""

from typing import Any

import numpy as np

from monge.kernels.cpu.compiler import helper, inlined, kernel
from monge.kernels.cpu.elementary import LN2, exp, log, rough_exp2
from monge.kernels.cpu.pruning import LEVELS, Sieve, leads, new_sieve, rounding_of_leads, sift
from monge.kernels.cpu.simd import Vector, any_above, lanes_above, load, maximum, splat, store, trailing_zeros, widen
from monge.kernels.cpu.tiles import NOTHING, TILE, Array, Tiles, costs, exponents, largest

# Columns at a time, so that their exponents stay in the first-level cache.
CHUNK = 64
# What rounding in float32 does to an exponent of size 1.
NARROW_ROUNDING = 1e-7
LARGEST = float(np.finfo(float).max)
# Evenly spread over (0, 1), in a scattered order.
DICE_BITS = 15
DICE = np.resize((np.random.RandomState(0).permutation(2**DICE_BITS) + 0.5) / 2**DICE_BITS, 2**DICE_BITS + TILE)


@inlined
def _narrow_term(rows: Array, local: Array, dimension: int, k: Any) -> Vector:
    """Each row's 2 ** (level_k + row · column_k), with the levels in the last line of `local`."""
    exponent = load(rows, 0, TILE) * local[0, k] + local[np.uint64(len(local) - 1), k]
    exponent += load(rows, TILE, TILE) * local[1, k]
    exponent += load(rows, 2 * TILE, TILE) * local[2, k]
    for axis in range(3, dimension):
        exponent += load(rows, axis * TILE, TILE) * local[axis, k]
    return rough_exp2(exponent)


@helper
def _narrow_softmin(rows: Array, local: Array, dimension: int, count: int, out: Array) -> None:
    """`out` comes from `_localise`."""
    total = splat(0.0, out, TILE)
    for first in range(0, count, CHUNK):
        partial = splat(0.0, rows, TILE)
        for k in range(np.uint64(first), np.uint64(min(first + CHUNK, count))):
            partial += _narrow_term(rows, local, dimension, k)
        total += widen(partial)
    store(out, 0, 0.0 - (load(out, 0, TILE) + log(total)))


@helper
def _narrow_means(
    rows: Array, local: Array, dimension: int, values: Array, chosen: Array, count: int, sums: Array
) -> None:
    """For up to three channels. They are shifted and scaled, so that float32 rounds only their spread."""
    near, origin = np.zeros((CHUNK, 3), np.float32), values[chosen[0]]
    total, sums[:], unit = splat(0.0, sums, TILE), 0, 1e-300
    for k in range(count):
        for channel in range(len(origin)):
            unit = max(unit, abs(values[np.uint64(chosen[k]), channel] - origin[channel]))
    for first in range(0, count, CHUNK):
        length = min(CHUNK, count - first)
        for k in range(length):
            for channel in range(len(origin)):
                near[k, channel] = (values[np.uint64(chosen[first + k]), channel] - origin[channel]) / unit
        weight = s0 = s1 = s2 = splat(0.0, rows, TILE)
        for k in range(length):
            term = _narrow_term(rows, local, dimension, np.uint64(first + k))
            weight, s0, s1, s2 = weight + term, s0 + term * near[k, 0], s1 + term * near[k, 1], s2 + term * near[k, 2]
        total += widen(weight)
        for channel in range(len(origin)):
            store(
                sums,
                channel * TILE,
                load(sums, channel * TILE, TILE) + widen(s0 if channel == 0 else s1 if channel == 1 else s2),
            )
    for channel in range(len(origin)):
        store(sums, channel * TILE, load(sums, channel * TILE, TILE) / total * unit + origin[channel])


@helper
def _narrow_room(sieve: Sieve, wanted: bool, m: int) -> tuple[Array, Array]:
    padded = max(3, len(sieve.centre)) if wanted else 0
    return np.zeros((padded, TILE), np.float32), np.zeros((padded + 1, m), np.float32)


@helper
def _localise(
    tiles: Tiles, rate: float, sieve: Sieve, tile: int, accuracy: float, rows: Array, local: Array, out: Array
) -> bool:
    """Write float32 coordinates centred on a tile, and say whether they keep the exponents small enough.

    Exponents are counted from that of the best column, which goes to `out`. So the largest in each row is at least 0.
    """
    count, values, dimension = sieve.counts[LEVELS], sieve.values[LEVELS], len(sieve.centre)
    lead, levels, best = sieve.scratch, local[-1], leads(sieve, LEVELS, rate)
    top, deepest = lead[best], 0.0
    for k in range(count):
        levels[k], deepest = (lead[k] - top) / LN2, max(deepest, top - lead[k])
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
    store(out, 0, offset)
    # A term that matters is the sum of a level and a product. At a tile's corner, two huge ones can cancel.
    rounding = max(4 * highest + 20, deepest) * NARROW_ROUNDING + rounding_of_leads(sieve, LEVELS, best, rate)
    return highest <= 75 and rounding <= 4 * accuracy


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
    rows, local = _narrow_room(sieve, narrow, len(h))
    terms, result = np.empty(CHUNK * TILE), np.empty(TILE)
    for tile in which[start:stop]:
        chosen, count = sift(sieve, tiles, eps, cut, tile)
        if narrow and count and _localise(tiles, tiles.factor / eps, sieve, tile, accuracy, rows, local, result):
            _narrow_softmin(rows, local, len(sieve.centre), count, result)
        else:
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


@helper
def _wide_means(
    tiles: Tiles, eps: float, h: Array, tile: int, values: Array, chosen: Array, count: int, buffers: Array, sums: Array
) -> None:
    terms, prices, tops = buffers[0], buffers[1], buffers[2]
    shift, total, sums[:] = splat(NOTHING, sums, TILE), splat(1e-300, sums, TILE), 0
    for first in range(0, count, CHUNK):
        length, columns = min(CHUNK, count - first), chosen[first:]
        exponents(tiles, eps, h, tile, columns, length, terms, tops)
        raised = maximum(load(tops, 0, TILE), shift)
        kept, shift = exp(shift - raised), raised
        total *= kept
        for k in range(length):
            term = exp(load(terms, k * TILE, TILE) - shift)
            store(terms, k * TILE, term)
            total += term
        for channel in range(len(sums)):
            partial = load(sums, channel * TILE, TILE) * kept
            for k in range(length if values.shape[1] else 0):
                partial += load(terms, k * TILE, TILE) * values[np.uint64(columns[k]), channel]
            store(sums, channel * TILE, partial)
        if values.shape[1] == 0:
            costs(tiles, tile, columns, length, prices)
            for at in range(0, length * TILE, TILE):  # a forbidden pair has no weight and an infinite cost
                price = 0.0 - maximum(load(prices, at, TILE) * -tiles.factor, -LARGEST)
                store(sums, 0, load(sums, 0, TILE) + load(terms, at, TILE) * price)
    for channel in range(len(sums)):
        store(sums, channel * TILE, load(sums, channel * TILE, TILE) / total)


@kernel
def mean(
    tiles: Tiles, eps: float, h: Array, values: Array, accuracy: float, which: Array, out: Array, start: int, stop: int
) -> None:
    """Each row's mean of `values` (m, k) under the weights exp(h_j - C_ij / eps); its mean cost when k = 0."""
    sieve, cut = new_sieve(tiles, h), cut_for(accuracy, len(h))
    narrow = sieve.active and accuracy > 10 * NARROW_ROUNDING and 0 < values.shape[1] <= 3
    (rows, local), buffers, sums = (
        _narrow_room(sieve, narrow, len(h)),
        np.empty((3, CHUNK * TILE)),
        np.empty((out.shape[1], TILE)),
    )
    for tile in which[start:stop]:
        chosen, count = sift(sieve, tiles, eps, cut, tile)
        if narrow and count and _localise(tiles, tiles.factor / eps, sieve, tile, accuracy, rows, local, buffers[0]):
            _narrow_means(rows, local, len(sieve.centre), values, chosen, count, sums)
        else:
            _wide_means(tiles, eps, h, tile, values, chosen, count, buffers, sums)
        for channel in range(len(sums)):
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
def place_in_dice(first: int, second: int) -> np.int64:
    """A place in `DICE`, with a tile's worth after it, that seems random for each pair of numbers."""
    mixed = (np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(((mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)) >> np.uint64(64 - DICE_BITS))


@kernel
def entries(
    tiles: Tiles, eps: float, h: Array, least: Array, thin: bool, cut: float, which: Array, start: int, stop: int
) -> tuple[Array, Array]:
    """The (row, column) pairs whose share of their row exceeds `least[row]`, and those shares.

    With `thin`, a smaller share is raised to that, as often as keeps its mean.
    """
    sieve, found = new_sieve(tiles, h), 0
    terms, minima, floors = np.empty(CHUNK * TILE), np.empty(2 * TILE), np.empty(TILE)
    pairs, shares = np.empty((CHUNK * TILE, 2), np.int32), np.empty((CHUNK * TILE, 1))
    for tile in which[start:stop]:
        chosen, count = sift(sieve, tiles, eps, cut, tile)
        _wide_softmin(tiles, eps, h, tile, chosen, count, terms, minima)
        rows = tiles.order[tile * TILE :]
        for lane in range(TILE):
            padding = tile * TILE + lane >= len(least)
            floors[lane] = np.inf if padding else least[rows[lane]]
        for first in range(0, count, CHUNK):
            length, columns = min(CHUNK, count - first), chosen[first:]
            _weights(tiles, eps, h, tile, columns, length, minima, terms)
            if found + length * TILE > len(pairs):
                pairs, shares = doubled(pairs), doubled(shares)
            for k in range(length):
                bar = load(floors, 0, TILE)
                if thin:
                    bar = bar * load(DICE, place_in_dice(tile, columns[k]), TILE)
                lanes = lanes_above(load(terms, k * TILE, TILE), bar)
                while lanes:
                    lane, lanes = trailing_zeros(lanes), lanes & (lanes - 1)
                    pairs[found, 0], pairs[found, 1] = rows[lane], columns[k]
                    shares[found, 0], found = max(terms[k * TILE + lane], floors[lane]), found + 1
    return pairs[:found], shares[:found, 0]
