"""Soft minima along one axis of a grid, in the log domain, with a few exponentials per cell at any eps.

Lines are taken `LANES` at a time. For the squared distance, each tile of outputs finds the window of inputs that
matter, wherever the potentials put it. It takes their exponentials once, with a shift and a tilt of its own, and
multiplies them by a small table that is the same for all tiles.
"""

from typing import NamedTuple

import numpy as np

from monge.kernels.cpu.compiler import helper, inlined, kernel
from monge.kernels.cpu.elementary import exp, exp_as, log
from monge.kernels.cpu.simd import Vector, absolute, any_above, load, maximum, splat, store, widen
from monge.kernels.cpu.tiles import NOTHING, Array

LANES = 8
# Outputs summed at once, each in its own register.
GROUP = 8


class Axis(NamedTuple):
    """The kernel exp(-rate * abs(i - j) ** power) on a line, for power 1 or 2."""

    power: int
    rate: float
    cut: float  # terms this far under the largest are dropped
    lift: float  # log of the largest weight, which centres the weights in the range of their float type
    table: Array  # (span, tile): exp(2 rate u v) for input v and output u, each counted from its middle


def plan_axis(n: int, power: int, rate: float, accuracy: float) -> Axis:
    """Choose the float width, the tile and the longest run of inputs whose products all stay in range."""
    cut = float(np.log(min(n, 4 + 4 / np.sqrt(rate)) / accuracy))
    window = 2 * np.sqrt(cut / rate)
    for dtype, reach in (np.float32, 85.0), (np.float64, 700.0):
        # Weights span twice the table's exponent and the cut, and the largest product adds it once more.
        exponent = (2 * reach - cut - np.log(n)) / 3
        tile = GROUP * int(np.clip(np.sqrt(20 * min(window, n)) / GROUP, 1, -(-n // GROUP)))
        while tile > GROUP and 2 * exponent / (rate * tile) < min(n, 1.5 * (tile + window)):
            tile -= GROUP
        span = int(np.clip(2 * exponent / (rate * (tile - 1)), 1, n))
        if dtype is np.float64 or (accuracy >= 1e-6 and span >= min(n, 1.3 * (tile + window))):
            break
    if power == 1:
        return Axis(power, rate, cut, 0.0, np.empty((0, GROUP)))
    table = np.exp(2 * rate * np.outer(np.arange(span) - (span - 1) / 2, np.arange(tile) - (tile - 1) / 2))
    return Axis(power, rate, cut, float(reach - exponent - np.log(n)), table.astype(dtype))


@inlined
def _log_add(left: Vector, right: Vector) -> Vector:
    return maximum(left, right) + log(exp(0.0 - absolute(left - right)) + 1.0)


@helper
def _cityblock_lines(h: Array, rate: float, out: Array) -> None:
    """One sweep each way, as the kernel is the product of its steps."""
    n, running = len(h), splat(-np.inf, h, LANES)
    for i in range(n):
        running = _log_add(running - rate, load(h, i * LANES, LANES))
        store(out, i * LANES, running)
    running = splat(-np.inf, h, LANES)
    for i in range(n - 1, -1, -1):
        running -= rate
        store(out, i * LANES, _log_add(load(out, i * LANES, LANES), running))
        running = _log_add(running, load(h, i * LANES, LANES))


@helper
def _find_windows(h: Array, axis: Axis, rough: Array, lows: Array, highs: Array) -> bool:
    """The inputs that matter at each border between tiles; False if there is none.

    Both ends of a window move forward with the output, so each border is searched between two that are known.
    """
    n, tile, borders = len(h), axis.table.shape[1], len(lows)
    middle, top = (n - 1) / 2, splat(NOTHING, h, LANES)
    for j in range(n):
        top = maximum(load(h, j * LANES, LANES), top)
    if not any_above(top, NOTHING):
        return False
    for j in range(n):
        store(rough, j * LANES, load(h, j * LANES, LANES) - top - axis.rate * (j - middle) ** 2)
    step = 1
    while 2 * step <= borders:
        step *= 2
    while step:
        for border in range(step - 1, borders, 2 * step):
            low = lows[border - step] if border >= step else 0
            high = highs[border + step] if border + step < borders else n - 1
            slope = 2 * axis.rate * (border * tile - 0.5 - middle)
            slopes, place = splat(slope, rough, LANES), splat(low - middle, rough, LANES)
            best = splat(-np.inf, rough, LANES)
            for j in range(low, high + 1):
                best = maximum(load(rough, j * LANES, LANES) + slopes * place, best)
                place += 1.0
            # The search is in float32, so allow for its rounding.
            floor = best - absolute(best) * 1e-6 - (axis.cut + 1e-6 * abs(slope) * n)
            place = splat(low - middle, rough, LANES)
            while low < high and not any_above(load(rough, low * LANES, LANES) + slopes * place, floor):
                low, place = low + 1, place + 1.0
            place = splat(high - middle, rough, LANES)
            while high > low and not any_above(load(rough, high * LANES, LANES) + slopes * place, floor):
                high, place = high - 1, place - 1.0
            lows[border], highs[border] = low, high
        step //= 2
    return True


@inlined
def multiply(
    weights: Array, first: int, count: int, entries: Array, at: int, tile: int, floor: float, sums: Array
) -> None:
    """`GROUP` columns of a flat table `tile` wide, from `at`, times the weights from `first`, plus `floor`."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(floor, weights, LANES)
    for k in range(count):
        weight, row = load(weights, first + k * LANES, LANES), np.uint64(at + k * tile)
        s0 += weight * entries[row]
        s1 += weight * entries[row + np.uint64(1)]
        s2 += weight * entries[row + np.uint64(2)]
        s3 += weight * entries[row + np.uint64(3)]
        s4 += weight * entries[row + np.uint64(4)]
        s5 += weight * entries[row + np.uint64(5)]
        s6 += weight * entries[row + np.uint64(6)]
        s7 += weight * entries[row + np.uint64(7)]
    store(sums, 0, s0)
    store(sums, LANES, s1)
    store(sums, 2 * LANES, s2)
    store(sums, 3 * LANES, s3)
    store(sums, 4 * LANES, s4)
    store(sums, 5 * LANES, s5)
    store(sums, 6 * LANES, s6)
    store(sums, 7 * LANES, s7)


@helper
def _squared_lines(h: Array, axis: Axis, lows: Array, highs: Array, weights: Array, sums: Array, out: Array) -> None:
    rate, table, (span, tile) = axis.rate, axis.table.reshape(axis.table.size), axis.table.shape
    for border in range(len(lows) - 1):
        centre, low, high = border * tile + (tile - 1) / 2, lows[border], highs[border + 1]
        for first in range(low, high + 1, span):
            count, top = min(span, high + 1 - first), splat(NOTHING, h, LANES)
            gap = splat(first - centre, h, LANES)
            for j in range(first, first + count):
                top = maximum(load(h, j * LANES, LANES) - gap * rate * gap, top)
                gap += 1.0
            gap = splat(first - centre, h, LANES)
            for k in range(count):
                exponent = load(h, (first + k) * LANES, LANES) - gap * rate * gap - top + axis.lift
                store(weights, k * LANES, exp_as(exponent, weights))
                gap += 1.0
            skipped, shift = (span - count) // 2, top - axis.lift
            tilt = 2 * (first - skipped + (span - 1) / 2 - centre)
            for group in range(0, min(tile, len(h) - border * tile), GROUP):
                multiply(weights, 0, count, table, skipped * tile + group, tile, 0.0, sums)
                for k in range(GROUP):
                    i = border * tile + group + k
                    value = log(widen(load(sums, k * LANES, LANES))) + shift + rate * (i - centre) * (tilt - i + centre)
                    store(out, i * LANES, value if first == low else _log_add(load(out, i * LANES, LANES), value))


@helper
def _side_by_side(starts: Array) -> bool:
    """The first and the last do not tell, as lines repeat to fill a group and wrap around a batch."""
    found = True
    for lane in range(LANES):
        found &= starts[lane] == starts[0] + lane
    return found


@helper
def _gather(source: Array, starts: Array, stride: int, add: bool, panel: Array) -> None:
    if _side_by_side(starts):
        for j in range(len(panel)):
            value = load(source, starts[0] + j * stride, LANES)
            store(panel, j * LANES, value + load(panel, j * LANES, LANES) if add else value)
        return
    for lane in range(LANES):
        start = starts[lane]
        for j in range(len(panel)):
            panel[j, lane] = source[np.uint64(start + j * stride)] + (panel[j, lane] if add else 0.0)


@helper
def _scatter(panel: Array, n: int, sign: float, starts: Array, stride: int, out: Array) -> None:
    if _side_by_side(starts):
        for j in range(n):
            store(out, starts[0] + j * stride, load(panel, j * LANES, LANES) * sign)
        return
    for lane in range(LANES):
        start = starts[lane]
        for j in range(n):
            out[np.uint64(start + j * stride)] = sign * panel[j, lane]


@kernel
def convolve(
    source: Array,
    addend: Array,
    n: int,
    stride: int,
    run: int,
    axis: Axis,
    sign: float,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """sign * log sum_j exp(h_j - rate * abs(i - j) ** power), along lines of n cells `stride` apart.

    The arrays are flat. h is `source + addend`, either of which repeats if it is shorter than `out`; `addend` may
    be empty, and `out` may be `source`. `start` and `stop` count groups of lines, which begin anew after each `run`.
    """
    span, tile = axis.table.shape
    h, rough, result = np.empty((n, LANES)), np.empty((n, LANES), np.float32), np.empty((n + GROUP, LANES))
    lows, highs = np.empty((n + tile - 1) // tile + 1, np.int64), np.empty((n + tile - 1) // tile + 1, np.int64)
    weights, sums = np.empty((span, LANES), axis.table.dtype), np.empty((GROUP, LANES), axis.table.dtype)
    starts, wrapped = np.empty(LANES, np.int64), np.empty(LANES, np.int64)
    groups = (run + LANES - 1) // LANES
    for group in range(start, stop):
        for lane in range(LANES):
            line = group // groups * run + min(group % groups * LANES + lane, run - 1)
            starts[lane] = line // stride * n * stride + line % stride
            wrapped[lane] = starts[lane] % len(source)
        _gather(source, wrapped, stride, False, h)
        if len(addend):
            for lane in range(LANES):
                wrapped[lane] = starts[lane] % len(addend)
            _gather(addend, wrapped, stride, True, h)
        if axis.power == 1:
            _cityblock_lines(h, axis.rate, result)
        elif _find_windows(h, axis, rough, lows, highs):
            _squared_lines(h, axis, lows, highs, weights, sums, result)
        else:
            result[:] = -np.inf
        _scatter(result, n, sign, starts, stride, out)
