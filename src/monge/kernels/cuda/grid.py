# mypy: allow-untyped-defs
"""The separable pass on a grid. A program owns a tile of outputs on some neighbouring lines.

The cost is convex, so the inputs that matter to an output move right as the output does. Those for a whole tile
therefore lie between the first that matters to its first output and the last that matters to its last, however far the
mass travels. Finding them takes no exponentials.
"""

from typing import Any

import triton
import triton.language as tl

from monge.kernels.cuda.launching import launch

LINES, TILE = 16, 32


@triton.jit
def _cost(gap, rate, POWER: tl.constexpr):
    size = tl.abs(gap).to(tl.float64)
    return rate * (size * size if POWER == 2 else size)


@triton.jit
def _read(starts, places, n, stride):
    return tl.load(starts[:, None] + places[None, :].to(tl.int64) * stride, places[None, :] < n, float("-inf"))


@triton.jit
def _window(starts, first, last, n, stride, rate, cut, POWER: tl.constexpr, TILE: tl.constexpr):
    left = tl.full((starts.shape[0], TILE), float("-inf"), tl.float64)
    right = left
    for start in range(0, n, TILE):
        places = start + tl.arange(0, TILE)
        inputs = _read(starts, places, n, stride)
        left = tl.maximum(left, inputs - _cost(places - first, rate, POWER)[None, :])
        right = tl.maximum(right, inputs - _cost(places - last, rate, POWER)[None, :])
    # The margin covers rounding, which differs where the compiler fuses a product and a sum.
    left_top, right_top = tl.max(left, 1)[:, None], tl.max(right, 1)[:, None]
    left_bar, right_bar = left_top - cut - 1e-14 * tl.abs(left_top), right_top - cut - 1e-14 * tl.abs(right_top)
    low, high = tl.full(left.shape, 2**31 - 1, tl.int32), tl.full(left.shape, -1, tl.int32)
    for start in range(0, n, TILE):
        places = start + tl.arange(0, TILE)
        inputs = _read(starts, places, n, stride)
        early = inputs - _cost(places - first, rate, POWER)[None, :] > left_bar
        late = inputs - _cost(places - last, rate, POWER)[None, :] > right_bar
        low, high = tl.where(early, tl.minimum(low, places[None, :]), low), tl.where(late, places[None, :], high)
    return tl.min(low), tl.max(high) + 1


@triton.jit(do_not_specialize=["lines", "n", "tiles"])
def _convolve(
    source, out, settings, lines, n, stride, tiles,
    POWER: tl.constexpr, NARROW: tl.constexpr, LINES: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    line = tl.minimum((tl.program_id(0) // tiles).to(tl.int64) * LINES + tl.arange(0, LINES), lines - 1)
    offsets, first = line // stride * n * stride + line % stride, tl.program_id(0) % tiles * TILE
    starts, places, rate = source + offsets, first + tl.arange(0, TILE), tl.load(settings)
    low, high = _window(starts, first, first + TILE - 1, n, stride, rate, tl.load(settings + 1), POWER, TILE)
    top = tl.full((LINES, TILE), float("-inf"), tl.float64)
    for j in range(low, high):
        column = tl.load(starts + tl.cast(j, tl.int64) * stride)[:, None]
        top = tl.maximum(top, column - _cost(places - j, rate, POWER)[None, :])
    # Only the difference from the largest exponent is small enough for float32.
    shift, total = tl.where(top > float("-inf"), top, 0.0), tl.zeros((LINES, TILE), tl.float64)
    for j in range(low, high):
        column = tl.load(starts + tl.cast(j, tl.int64) * stride)[:, None]
        exponents = column - _cost(places - j, rate, POWER)[None, :] - shift
        total += tl.exp(exponents.to(tl.float32) if NARROW else exponents)
    targets = out + offsets[:, None] + places[None, :].to(tl.int64) * stride
    tl.store(targets, top + tl.log(tl.maximum(total, 0.5)), places[None, :] < n)


def convolve(values: Any, power: int, settings: Any, narrow: bool) -> Any:
    (outer, n, inner), out = values.shape, values.new_empty(values.shape)
    tiles, lines = triton.cdiv(n, TILE), min(LINES, triton.next_power_of_2(outer * inner))
    launch(
        _convolve, (tiles * triton.cdiv(outer * inner, lines),), values.contiguous(), out, settings, outer * inner, n,
        inner, tiles, POWER=power, NARROW=narrow, LINES=lines, TILE=TILE,
    )  # fmt: skip
    return out
