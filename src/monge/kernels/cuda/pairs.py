# mypy: allow-untyped-defs
"""The streamed soft minimum and weighted means. A program owns some rows, and keeps their running largest exponent."""

from typing import Any

import torch
import triton
import triton.language as tl

from monge.kernels.cpu import tiles
from monge.kernels.cuda.launching import launch
from monge.kernels.reference import pairs as plain
from monge.kernels.reference.pairs import Pairs

MATRIX, SQUARED, CITYBLOCK = map(tl.constexpr, (tiles.MATRIX, tiles.SQUARED, tiles.CITYBLOCK))
SOFTMIN, VALUES, COST, SLOPE = map(tl.constexpr, (plain.SOFTMIN, plain.VALUES, plain.COST, plain.SLOPE))
# From this many coordinates or channels on, float32 products go to the tensor cores.
PRODUCT_SIZE = 12


@triton.jit
def _by_product(x, y, rows, columns, n, m, DIMENSION: tl.constexpr):
    """Plain TF32 would keep 10 bits of each coordinate; three such products keep about all of float32's."""
    products = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
    own_norms, other_norms = tl.zeros(rows.shape, tl.float32), tl.zeros(columns.shape, tl.float32)
    for first in range(0, DIMENSION, 32):
        axes = first + tl.arange(0, 32).to(tl.int64)
        own = tl.load(x + axes[None, :] * n + rows[:, None], axes[None, :] < DIMENSION, 0.0)
        other = tl.load(y + axes[:, None] * m + columns[None, :], axes[:, None] < DIMENSION, 0.0)
        products = tl.dot(own, other, products, input_precision="tf32x3")
        own_norms += tl.sum(own * own, 1)
        other_norms += tl.sum(other * other, 0)
    return own_norms[:, None] + other_norms[None, :] - 2 * products


@triton.jit
def _by_differences(x, y, rows, columns, n, m, BASE: tl.constexpr, DIMENSION: tl.constexpr):
    bases = tl.zeros((rows.shape[0], columns.shape[0]), x.dtype.element_ty)
    own, other = x + rows, y + columns
    for _ in tl.range(DIMENSION, loop_unroll_factor=4):
        gap = tl.load(own)[:, None] - tl.load(other)[None, :]
        if BASE == SQUARED:
            bases += gap * gap
        elif BASE == CITYBLOCK:
            bases += tl.abs(gap)
        else:
            bases = tl.maximum(bases, tl.abs(gap))
        own += n
        other += m
    return bases


@triton.jit(do_not_specialize=["blocks"])
def _stream(
    x, y, h, values, settings, minima, means, n, m, channels, blocks, x_step, y_step, row_stride, column_stride,
    BASE: tl.constexpr, POWER: tl.constexpr, DIMENSION: tl.constexpr, TASK: tl.constexpr, GRAM: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    problem = (tl.program_id(0) // blocks).to(tl.int64)
    x, y, h = x + problem * x_step, y + problem * y_step, h + problem * m
    # Lanes past an end repeat the last entry, so that coordinates need no masks.
    rows = tl.minimum(tl.program_id(0) % blocks * ROWS + tl.arange(0, ROWS), n - 1)
    lanes, first_channel = tl.arange(0, CHANNELS), tl.program_id(1).to(tl.int64) * CHANNELS
    power, rate = tl.load(settings), tl.load(settings + 1)
    top = tl.full((ROWS,), float("-inf"), x.dtype.element_ty)
    total, sums = tl.zeros((ROWS,), tl.float64), tl.zeros((ROWS, CHANNELS), tl.float64)
    for start in range(0, m, COLUMNS):
        places = start + tl.arange(0, COLUMNS)
        columns = tl.minimum(places, m - 1)
        if BASE == MATRIX:
            bases = tl.load(x + rows[:, None].to(tl.int64) * row_stride + columns[None, :].to(tl.int64) * column_stride)
        elif GRAM:
            bases = _by_product(x, y, rows, columns, n, m, DIMENSION)
        else:
            bases = _by_differences(x, y, rows, columns, n, m, BASE, DIMENSION)
        if POWER == 1:
            costs = bases
        elif POWER == 0.5:
            costs = tl.sqrt(bases)
        else:
            costs = tl.where(bases > 0, tl.exp(power * tl.log(tl.where(bases > 0, bases, 1.0))), 0.0)
        exponents = tl.load(h + places, places < m, float("-inf"))[None, :] - rate * costs
        highest = tl.maximum(top, tl.max(exponents, 1))
        shift = tl.where(highest > float("-inf"), highest, 0.0)
        weights, fade, top = tl.exp(exponents - shift[:, None]), tl.exp(top - shift), highest
        total = total * fade + tl.sum(weights, 1)
        if TASK != SOFTMIN:
            sums *= fade[:, None]
        if TASK == COST:
            sums += tl.sum(weights * tl.where(weights > 0, costs, 0.0), 1)[:, None]
        elif TASK == VALUES and CHANNELS >= 16:
            wanted = tl.minimum(first_channel + lanes, channels - 1)
            sums += tl.dot(weights, tl.load(values + wanted[None, :] * m + columns[:, None]), input_precision="tf32x3")
        elif TASK != SOFTMIN:
            if TASK == SLOPE:
                weights *= 2 * power * costs / tl.where(bases > 0, bases, 1.0)
            for lane in range(CHANNELS):
                channel = tl.minimum(first_channel + lane, channels - 1)
                terms = tl.load(values + channel * m + columns)[None, :]
                if TASK == SLOPE:
                    sum_ = tl.sum(weights * (tl.load(x + channel * n + rows)[:, None] - terms), 1)
                else:
                    sum_ = tl.sum(weights * terms, 1)
                sums += tl.where(lanes[None, :] == lane, sum_[:, None], 0.0)
    total = tl.maximum(total, 1.0)
    tl.store(minima + problem * n + rows, -top - tl.log(total))
    if TASK != SOFTMIN:
        outputs = means + (problem * n + rows[:, None]) * channels + first_channel + lanes[None, :]
        tl.store(outputs, sums / total[:, None], first_channel + lanes[None, :] < channels)


def stream(pairs: Pairs, h: Any, task: int = plain.SOFTMIN, values: Any = None) -> tuple[Any, Any]:
    """Means are for a single problem."""
    if pairs.base == tiles.ANGLE:
        return plain.stream(pairs, h, task, values)
    x, (batch, m), matrix, narrow = pairs.x, h.shape, pairs.base == tiles.MATRIX, h.dtype == torch.float32
    y, (dimension, n) = x if matrix else pairs.y, (0, x.shape[1]) if matrix else x.shape[1:]
    values = values.T.contiguous() if task == plain.VALUES else y[0]
    channels = len(values) if task in (plain.VALUES, plain.SLOPE) else 1
    by_product = narrow and task == plain.VALUES and channels >= PRODUCT_SIZE
    lanes = min(64 if by_product else 16 if task == plain.SLOPE else 8, triton.next_power_of_2(channels))
    # Cancellation in a product would spoil the root of a small distance.
    gram = narrow and (pairs.base, pairs.power) == (tiles.SQUARED, 1) and dimension >= PRODUCT_SIZE
    rows, columns = (64, 64) if gram or by_product else (32, 128 if narrow else 64)
    blocks, minima = triton.cdiv(n, rows), h.new_empty((batch, n), dtype=torch.float64)
    means = minima if task == plain.SOFTMIN else minima.new_empty((batch, n, channels))
    launch(
        _stream, (batch * blocks, triton.cdiv(channels, lanes)), x, y, h.contiguous(), values, pairs.settings, minima,
        means, n, m, channels, blocks, x.stride(0) * (len(x) > 1), y.stride(0) * (len(y) > 1), *x.stride()[1:],
        BASE=pairs.base, POWER=pairs.power if pairs.power in (1, 0.5) else 0, DIMENSION=dimension, TASK=task, GRAM=gram,
        ROWS=rows, COLUMNS=columns, CHANNELS=lanes,
    )  # fmt: skip
    return minima, None if task == plain.SOFTMIN else means
