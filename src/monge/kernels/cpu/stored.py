"""The Gibbs kernel in memory, with the potentials absorbed, so that an iteration needs no `exp` per pair.

Each tile keeps only the columns that matter to one of its rows. The same layout is thus dense at large eps and sparse
at small eps. Every product checks that the potentials have not drifted far enough for a dropped term to count.
"""

from typing import NamedTuple

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.elementary import exp_as, log
from monge.kernels.cpu.pruning import new_sieve, sift
from monge.kernels.cpu.simd import any_above, load, maximum, splat, store, widen
from monge.kernels.cpu.tiles import NOTHING, TILE, Array, Tiles, exponents, largest

# Terms added in the kernel's own width before the sum moves to float64.
BLOCK = 16
NOT_STORED = -1


class Stored(NamedTuple):
    """weights[tile, k, lane] = exp(absorbed[j] - C_ij / eps - shifts[tile, lane]), for j = columns[tile, k]."""

    weights: Array
    columns: Array
    counts: Array  # columns kept by each tile, or NOT_STORED where they did not fit
    shifts: Array
    absorbed: Array
    order: Array


@kernel
def build(tiles: Tiles, eps: float, cut: float, stored: Stored, start: int, stop: int) -> tuple[int, int]:
    """Store the terms within `cut` of the largest in their row. Count the columns kept and the tiles with none."""
    h, room, weights = stored.absorbed, stored.columns.shape[1], stored.weights
    sieve = new_sieve(tiles, h)
    terms = np.empty((min(len(h), 2 * room) if sieve.active else len(h)) * TILE)
    for tile in range(start, stop):
        chosen, count = sift(sieve, tiles, eps, cut, tile)
        stored.counts[tile] = NOT_STORED
        if count * TILE > len(terms):
            continue
        exponents(tiles, eps, h, tile, chosen, count, terms, stored.shifts[tile])
        shift, kept, columns = maximum(load(stored.shifts, tile * TILE, TILE), NOTHING), 0, stored.columns[tile]
        for k in range(count):
            exponent = load(terms, k * TILE, TILE) - shift
            if any_above(exponent, -cut):
                if kept < room:
                    store(weights, (tile * room + kept) * TILE, exp_as(exponent, weights))
                    columns[kept] = chosen[k]
                kept += 1
        if kept <= room:
            stored.counts[tile] = kept
    total = missing = 0
    for kept in stored.counts[start:stop]:
        total, missing = total + max(kept, 0), missing + (kept <= 0)
    return total, missing


@helper
def _scalings(potential: Array, log_mass: Array, absorbed: Array, out: Array) -> tuple[float, float]:
    """Write exp(h - absorbed - drift), where the drift makes its largest 1. Return the drift and the sum."""
    changes = np.empty(len(out))
    for j in range(len(out)):
        changes[j] = potential[j] + log_mass[j] - absorbed[j]
    drift, total = largest(changes, len(out)), 0.0
    for j in range(len(out)):
        out[j] = exp_as(changes[j] - drift, out)
        total += out[j]
    # A bin that was empty when the kernel was built has no entries, so no sum can be trusted once it fills.
    return drift, total if drift < np.inf else np.inf


@helper
def _sum(weights: Array, at: int, columns: Array, count: int, scaling: Array, out: Array) -> None:
    total = splat(0.0, out, TILE)
    for first in range(0, count, BLOCK):
        partial = splat(1e-37, weights, TILE)  # keeps the sum out of the slow subnormal range
        for k in range(first, min(first + BLOCK, count)):
            partial += load(weights, (at + k) * TILE, TILE) * scaling[np.uint64(columns[np.uint64(k)])]
        total += widen(partial)
    store(out, 0, total)


@kernel
def softmin(
    weights: Array,
    columns: Array,
    counts: Array,
    shifts: Array,
    absorbed: Array,
    order: Array,
    least: float,
    stale: Array,
    potential: Array,
    log_mass: Array,
    out: Array,
    k: int,
    start: int,
    stop: int,
) -> int:
    """Problem k's soft minima, from the fields of `Stored`, passed singly as that is quicker to call.

    Tiles with a sum under `least` times that of the scalings are marked `stale` and counted. Their rows of `out`
    mean nothing.
    """
    sums, scaling, failures = np.empty(TILE), np.empty(len(absorbed), weights.dtype), 0
    drift, scaled = _scalings(potential[k], log_mass[k % len(log_mass)], absorbed, scaling)
    for tile in range(start, stop):
        _sum(weights, tile * columns.shape[1], columns[tile], counts[tile], scaling, sums)
        total = load(sums, 0, TILE)
        stale[tile] = counts[tile] <= 0 or any_above(least * scaled, total)
        failures += stale[tile]
        store(sums, 0, (0.0 - drift) - load(shifts, tile * TILE, TILE) - log(total))
        for lane in range(TILE):
            out[k, np.uint64(order[tile * TILE + lane])] = sums[lane]
    return failures


@kernel
def mean(stored: Stored, h: Array, values: Array, out: Array, start: int, stop: int) -> None:
    """Each row's weighted mean of `values` (m, k). It sums in float64, so that a constant is its own mean."""
    room, sums, scaling = stored.columns.shape[1], np.empty(TILE), np.empty(len(h))
    _scalings(h, np.zeros(len(h)), stored.absorbed, scaling)
    for tile in range(start, stop):
        columns = stored.columns[tile]
        for channel in range(values.shape[1]):
            total, partial = splat(1e-300, sums, TILE), splat(0.0, sums, TILE)
            for k in range(stored.counts[tile]):
                column = np.uint64(columns[k])
                weight = widen(load(stored.weights, (tile * room + k) * TILE, TILE)) * scaling[column]
                total += weight
                partial += weight * values[column, channel]
            store(sums, 0, partial / total)
            for lane in range(TILE):
                out[stored.order[tile * TILE + lane], channel] = sums[lane]


@kernel
def batch_scalings(potential: Array, log_mass: Array, lift: float, out: Array, tops: Array) -> None:
    """exp(h - top) for each problem, to be multiplied by a plain kernel whose largest entry is exp(lift)."""
    zeros = np.zeros(out.shape[1])
    for k in range(len(out)):
        tops[k] = _scalings(potential[k], log_mass[k % len(log_mass)], zeros, out[k])[0] - lift


@kernel
def batch_minima(sums: Array, tops: Array, shifts: Array, order: Array, out: Array) -> None:
    for k in range(len(out)):
        for lane in range(out.shape[1]):
            out[k, np.uint64(order[lane])] = -shifts[lane] - tops[k] - log(np.float64(sums[k, lane]))


@kernel
def plain_kernel(tiles: Tiles, eps: float, lift: float, out: Array, shifts: Array, start: int, stop: int) -> None:
    """out[j, lane] = exp(lift - C_ij / eps - shifts[lane]), with the shift that makes each row's largest exp(lift)."""
    m = len(out)
    terms, zeros, every = np.empty(m * TILE), np.zeros(m), np.arange(m, dtype=np.int32)
    for tile in range(start, stop):
        exponents(tiles, eps, zeros, tile, every, m, terms, shifts[tile * TILE :])
        shift = load(shifts, tile * TILE, TILE) - lift
        for j in range(m):
            store(out, j * out.shape[1] + tile * TILE, exp_as(load(terms, j * TILE, TILE) - shift, out))
