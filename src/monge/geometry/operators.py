"""Operators that need no structure in the cost: streamed, stored, shared by a batch, or made in blocks."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from monge.core import pool
from monge.core.arrays import Array
from monge.geometry.protocol import Entries, Operator
from monge.kernels.cpu import stored, streamed, tiles
from monge.kernels.cpu.pruning import MOST_DIMENSIONS
from monge.kernels.cpu.tiles import TILE, Tiles

# Bytes of stored kernel in each direction, for a whole batch.
STORAGE = 2**28
# A float32 kernel gives sums this accurate.
NARROW_ACCURACY = 1e-7
# Past this many pairs a stored kernel leaves the cache, and streaming in float32 is as fast as reading it.
CACHED_PAIRS = 2**25
# The widest range of C / eps whose plain kernel stays within float32, and within float64.
NARROW_RANGE, WIDE_RANGE = 60.0, 650.0
BLOCK_ENTRIES = 2**22

_NO_COORDINATES = np.empty((0, 0))


def matrix_tiles(matrix: Array, transposed: bool, power: float = 1.0, factor: float = 1.0) -> Tiles:
    """Tiles over the rows of a C-ordered matrix, or over its columns."""
    n, m = matrix.shape
    order, rows = tiles.pack_rows(_NO_COORDINATES, np.arange(m if transposed else n))
    strides = (1, m) if transposed else (m, 1)
    return Tiles(tiles.MATRIX, power, factor, order, rows, _NO_COORDINATES, matrix.reshape(-1), *strides)


def _prunes(layout: Tiles) -> bool:
    return layout.base == tiles.SQUARED and layout.power == 1 and len(layout.columns) <= MOST_DIMENSIONS


class Streamed:
    """Computes every term afresh, so it takes no memory and is right for any potentials."""

    def __init__(self, layout: Tiles, shape: tuple[int, int], eps: float, accuracy: float) -> None:
        self.tiles, self.shape, self.eps, self.accuracy = layout, shape, eps, accuracy
        self.every = np.arange(len(layout.rows))
        self.tile_time = TILE * shape[1] * (0.5 if _prunes(layout) else 2 + len(layout.columns) / 8)

    def stream(self, h: Array, which: Array, out: Array) -> None:
        args = self.tiles, self.eps, h, self.accuracy, which, out
        pool.run(streamed.softmin, len(which), len(which) * self.tile_time, *args)

    def softmin(self, potential: Array, log_mass: Array, out: Array) -> None:
        for h, row in zip(potential + log_mass, out, strict=True):
            self.stream(h, self.every, row)

    def stream_mean(self, h: Array, values: Array, which: Array, out: Array) -> Array:
        args = self.tiles, self.eps, h, np.ascontiguousarray(values), min(self.accuracy, NARROW_ACCURACY), which, out
        pool.run(streamed.mean, len(which), len(which) * self.tile_time * (3 + values.shape[1] / 8), *args)
        return out

    def mean(self, h: Array, values: Array) -> Array:
        return self.stream_mean(h, values, self.every, np.empty((self.shape[0], values.shape[1])))

    def mean_cost(self, h: Array) -> Array:
        return self.stream_mean(h, np.empty((len(h), 0)), self.every, np.empty((self.shape[0], 1)))[:, 0]

    def entries(self, h: Array, least: Array, thin: bool = False) -> Iterator[Entries]:
        wanted = self.every[least[self.tiles.order].reshape(-1, TILE).min(1) < 1]
        cut = min(745.0, math.log(len(h)) + 10 - math.log(max(least.min(), 1e-320)))
        step = max(1, BLOCK_ENTRIES // (TILE * len(h)))
        while len(wanted):
            which, wanted = wanted[:step], wanted[step:]
            args = self.tiles, self.eps, h, least, thin, cut, which
            found = pool.run(streamed.entries, len(which), 3 * len(which) * self.tile_time, *args)
            pairs, shares = (np.concatenate(parts) for parts in zip(*found, strict=True))
            step = max(1, min(4 * step, step * BLOCK_ENTRIES // (len(shares) + 1)))
            yield pairs[:, 0], pairs[:, 1], shares


class _Absorbed:
    """One problem's stored kernel. It is rebuilt when streaming its stale tiles has cost as much as that would."""

    def __init__(self, owner: Streamed, dtype: type, room: int) -> None:
        count, m = len(owner.every), owner.shape[1]
        weights, columns = np.empty((count, room, TILE), dtype), np.empty((count, room), np.int32)
        shifts = np.empty((count, TILE))
        self.kernel = stored.Stored(weights, columns, np.empty(count, np.int64), shifts, np.empty(m), owner.tiles.order)
        self.scaling, self.stale = np.empty(m, dtype), np.empty(count, bool)
        # The margin lets the potentials drift. It is wider where a rebuild must visit every pair.
        self.cut = math.log(m / owner.accuracy) + (8 if _prunes(owner.tiles) else 30)
        self.least = math.exp(-self.cut) / owner.accuracy
        self.debt, self.unstored, self.time, self.drift = count, 0, 0.0, 0.0

    def _rebuild(self, owner: Streamed, h: Array) -> None:
        self.kernel.absorbed[:] = h
        count = len(self.stale)
        pool.run(stored.build, count, count * owner.tile_time, owner.tiles, owner.eps, self.cut, self.kernel)
        counts = self.kernel.counts
        self.debt, self.unstored = 0, np.count_nonzero(counts <= 0)
        self.time = int(counts.sum()) * self.scaling.itemsize * 1.5

    def softmin(self, owner: Streamed, potential: Array, log_mass: Array, out: Array) -> None:
        weights, columns, counts, shifts, absorbed, order = self.kernel
        if fresh := self.debt >= len(counts):
            self._rebuild(owner, potential + log_mass)
        self.drift, total = stored.scalings(potential, log_mass, absorbed, self.scaling)
        args = weights, columns, counts, shifts, order, self.scaling, self.drift, self.least * total, self.stale, out
        stale = sum(pool.run(stored.softmin, len(counts), self.time, *args))
        if stale:
            self.debt += 3 * (stale - self.unstored)
            if self.debt >= len(counts) and not fresh:
                self.softmin(owner, potential, log_mass, out)
            else:
                owner.stream(potential + log_mass, owner.every[self.stale], out)


class Stored(Streamed):
    """Keeps a kernel for each problem of the batch, and streams the tiles that do not fit or have gone stale."""

    def __init__(self, layout: Tiles, shape: tuple[int, int], eps: float, accuracy: float, batch: int) -> None:
        super().__init__(layout, shape, eps, accuracy)
        self.dtype = np.float32 if accuracy >= NARROW_ACCURACY else np.float64
        column_bytes = TILE * (4 if self.dtype is np.float32 else 8) + 4
        self.room = max(1, min(shape[1], STORAGE // (batch * len(self.every) * column_bytes)))
        self.kernels: list[_Absorbed] = []

    def softmin(self, potential: Array, log_mass: Array, out: Array) -> None:
        while len(self.kernels) < len(out):
            self.kernels.append(_Absorbed(self, self.dtype, self.room))
        for k in range(len(out)):
            self.kernels[k].softmin(self, potential[k], log_mass[k % len(log_mass)], out[k])

    def mean(self, h: Array, values: Array) -> Array:
        self.softmin(h[None], np.zeros((1, len(h))), np.empty((1, self.shape[0])))
        kept, out = self.kernels[0], np.empty((self.shape[0], values.shape[1]))
        args = kept.kernel, h, kept.drift, np.ascontiguousarray(values), out
        pool.run(stored.mean, len(self.every), 2 * kept.time * values.shape[1], *args)
        return self.stream_mean(h, values, self.every[kept.stale], out) if kept.stale.any() else out


class Shared(Streamed):
    """One plain kernel for a whole batch, applied as a matrix product. The range of C / eps must fit a float."""

    @cached_property
    def _kernel(self) -> tuple[Array, Array, float]:
        """exp((lowest_i - C_ij) / eps + lift), the rows' offsets, and the lift that keeps products normal."""
        exponents = np.empty(self.shape)
        pool.run(tiles.fill_costs, len(self.every), len(self.every) * self.tile_time, self.tiles, exponents)
        lowest = exponents.min(1)
        exponents -= lowest[:, None]
        exponents /= -self.eps
        narrow = self.accuracy >= 10 * NARROW_ACCURACY and exponents.min() >= -NARROW_RANGE
        lift = NARROW_RANGE if narrow else WIDE_RANGE
        exponents += lift
        return np.exp(exponents, out=exponents).astype(np.float32 if narrow else np.float64), lowest / self.eps, lift

    def softmin(self, potential: Array, log_mass: Array, out: Array) -> None:
        kernel, offsets, lift = self._kernel
        scaling, tops = np.empty(potential.shape, kernel.dtype), np.empty(len(out))
        stored.batch_scalings(potential, log_mass, lift, scaling, tops)
        stored.batch_minima(scaling @ kernel.T, tops, offsets, out)


def tiled_operator(layout: Tiles, shape: tuple[int, int], eps: float, accuracy: float, batch: int) -> Streamed:
    """Streamed or stored, whichever is faster."""
    streams_fast = _prunes(layout) and accuracy > 10 * NARROW_ACCURACY and shape[0] * shape[1] > CACHED_PAIRS
    # With no room for a tile's own neighbours, nothing would fit.
    if batch == 0 or streams_fast or batch * shape[0] * min(shape[1], 4 * TILE) * 4 > STORAGE:
        return Streamed(layout, shape, eps, accuracy)
    return Stored(layout, shape, eps, accuracy, batch)


def can_share(shape: tuple[int, int], cost_range: float, eps: float) -> bool:
    return cost_range <= WIDE_RANGE * eps and 8 * shape[0] * shape[1] <= STORAGE


class Blockwise:
    """For a cost that Python computes and memory cannot hold: `make(start, stop)` gives the operator of some rows."""

    def __init__(self, make: Callable[[int, int], Operator], shape: tuple[int, int]) -> None:
        step = max(1, BLOCK_ENTRIES // (TILE * shape[1])) * TILE
        self.make, self.spans = make, [(start, min(start + step, shape[0])) for start in range(0, shape[0], step)]

    def softmin(self, potential: Array, log_mass: Array, out: Array) -> None:
        for start, stop in self.spans:
            part = np.empty((len(out), stop - start))
            self.make(start, stop).softmin(potential, log_mass, part)
            out[:, start:stop] = part

    def mean(self, h: Array, values: Array) -> Array:
        return np.concatenate([self.make(*span).mean(h, values) for span in self.spans])

    def mean_cost(self, h: Array) -> Array:
        return np.concatenate([self.make(*span).mean_cost(h) for span in self.spans])

    def entries(self, h: Array, least: Array, thin: bool = False) -> Iterator[Entries]:
        for start, stop in self.spans:
            for rows, columns, shares in self.make(start, stop).entries(h, least[start:stop], thin):
                yield rows + start, columns, shares
