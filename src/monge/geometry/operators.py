"""Operators that need no structure in the cost: streamed, stored, shared by a batch, or made in blocks."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from monge.core import pool
from monge.core.arrays import Array
from monge.geometry.protocol import Entries, Operator
from monge.kernels.cpu import pricing, stored, streamed, tiles
from monge.kernels.cpu.pruning import MOST_DIMENSIONS
from monge.kernels.cpu.tiles import TILE, Tiles

# Bytes of stored kernel in each direction, for a whole batch.
STORAGE = 2**28
# A float32 kernel gives sums this accurate.
NARROW_ACCURACY = 1e-7
# Streaming in float32 gives sums this accurate.
ROUGH_ACCURACY = 1e-5
# Past this many pairs a stored kernel leaves the cache, and streaming in float32 is as fast as reading it.
CACHED_PAIRS = 2**25
# The widest range of C / eps whose plain kernel stays within float32, and within float64.
NARROW_RANGE, WIDE_RANGE = 60.0, 650.0
# Up to this many pairs, float64 costs no more.
FEW_PAIRS = 2**12
BLOCK_ENTRIES = 2**22

_NO_COORDINATES = np.empty((0, 0))


def matrix_tiles(
    matrix: Array, transposed: bool, power: float = 1.0, factor: float = 1.0, order: Array | None = None
) -> Tiles:
    """Tiles over the rows of a C-ordered matrix, or over its columns."""
    n, m = matrix.shape
    order, rows = tiles.pack_rows(_NO_COORDINATES, np.arange(m if transposed else n) if order is None else order)
    strides = (1, m) if transposed else (m, 1)
    return Tiles(tiles.MATRIX, power, factor, order, rows, _NO_COORDINATES, matrix.reshape(-1), *strides)


def _prunes(layout: Tiles) -> bool:
    return layout.base == tiles.SQUARED and layout.power == 1 and len(layout.columns) <= MOST_DIMENSIONS


def mean_by_softmin(operator: Operator, h: Array, values: Array, together: int) -> Array:
    """Values lifted above zero can join the weights in the log domain. They go a few channels at a time."""
    lowest, h = values.min(0), h[None] - h.max()
    with np.errstate(divide="ignore"):
        logs = np.ascontiguousarray(np.vstack([np.zeros(len(values)), np.log(values - lowest).T]))
    minima = np.empty(logs.shape)
    for first in range(0, len(logs), together):
        operator.softmin(logs[first : first + together], h, minima[first : first + together])
    return np.exp(minima[0] - minima[1:]).T + lowest


def batch_means(operator: Operator, potential: Array, log_mass: Array, minima: Array, values: Array) -> Array:
    """Each problem's weighted means of its row of `values`, from its soft `minima` and those of a tilted copy."""
    lift, out = 2 * np.abs(values).max(1, keepdims=True) + 1e-300, np.empty(minima.shape)
    operator.softmin(potential + np.log1p(values / lift), log_mass, out)
    return lift * np.expm1(np.subtract(minima, out, out=np.zeros(out.shape), where=out < np.inf))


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
        args = self.tiles, self.eps, h, np.ascontiguousarray(values), self.accuracy, which, out
        pool.run(streamed.mean, len(which), len(which) * self.tile_time * (3 + values.shape[1] / 8), *args)
        return out

    def mean(self, h: Array, values: Array) -> Array:
        return self.stream_mean(h, values, self.every, np.empty((self.shape[0], values.shape[1])))

    def mean_cost(self, h: Array) -> Array:
        return self.stream_mean(h, np.empty((len(h), 0)), self.every, np.empty((self.shape[0], 1)))[:, 0]

    def entries(self, h: Array, least: Array, thin: bool = False) -> Iterator[Entries]:
        wanted = self.every[least[self.tiles.order].reshape(-1, TILE).min(1) < 1]
        cut = min(745.0, math.log(len(h)) + (0 if thin else 10) - math.log(max(least.min(), 1e-320)))
        step = max(1, BLOCK_ENTRIES // (TILE * len(h)))
        while len(wanted):
            which, wanted = wanted[:step], wanted[step:]
            args = self.tiles, self.eps, h, least, thin, cut, which
            found = pool.run(streamed.entries, len(which), 3 * len(which) * self.tile_time, *args)
            pairs, shares = (np.concatenate(parts) for parts in zip(*found, strict=True))
            step = max(1, min(4 * step, step * BLOCK_ENTRIES // (len(shares) + 1)))
            yield pairs[:, 0], pairs[:, 1], shares

    def cheapest(self, potential: Array, count: int, below: Array) -> tuple[Array, Entries]:
        n = self.shape[0]
        columns, prices, minima = np.empty((n, count), np.int32), np.empty((n, count)), np.empty(n)
        time = len(self.every) * min(self.tile_time, 30_000 if _prunes(self.tiles) else np.inf)
        pool.run(pricing.cheapest, len(self.every), time, self.tiles, potential, below, columns, prices, minima)
        return minima, pricing.listed(columns, prices)

    def pair_costs(self, outputs: Array, inputs: Array) -> Array:
        return pricing.pair_costs(self.tiles, self.shape[0], outputs.astype(np.int32), inputs.astype(np.int32))


class Stored(Streamed):
    """Keeps one problem's kernel, and streams the tiles that did not fit or have gone stale.

    The kernel is rebuilt once streaming its stale tiles has cost as much as that would.
    """

    def __init__(self, layout: Tiles, shape: tuple[int, int], eps: float, accuracy: float, storage: int) -> None:
        super().__init__(layout, shape, eps, accuracy)
        count, m = len(self.every), shape[1]
        self.width = 4 if accuracy >= NARROW_ACCURACY and shape[0] * m > FEW_PAIRS else 8
        self.room = max(1, min(m, storage // (count * (TILE * self.width + 4))))
        # The margin lets the potentials drift. It is wider where a rebuild must visit every pair.
        self.cut = math.log(m / accuracy) + (8 if _prunes(layout) and shape[0] * m > FEW_PAIRS else 30)
        self.least, self.stale = math.exp(-self.cut) / accuracy, np.empty(count, bool)
        self.kernel: Any = None
        self.debt = count
        self.checked: Array | None = None  # the h that `stale` is for, as linear solvers take many means under one

    def _rebuild(self, h: Array) -> None:
        count = len(self.every)
        if self.kernel is None:
            weights = np.empty((count, self.room, TILE), np.float32 if self.width == 4 else np.float64)
            self.kernel = weights, np.empty((count, self.room), np.int32), np.empty(count, int), np.empty((count, TILE))
        self.kernel = stored.Stored._make((*self.kernel[:4], h, self.tiles.order))
        parts = pool.run(stored.build, count, count * self.tile_time, self.tiles, self.eps, self.cut, self.kernel)
        kept, self.unstored = map(sum, zip(*parts, strict=True))
        self.debt, self.time = 0, 1.5 * self.width * kept

    def _from_store(self, potential: Array, log_mass: Array, out: Array, k: int) -> int:
        """The soft minima of all but the stale tiles, which are marked and counted."""
        count, self.checked = len(self.stale), None
        if fresh := self.debt >= count:
            self._rebuild(potential[k] + log_mass[k % len(log_mass)])
        args = *self.kernel, self.least, self.stale, potential, log_mass, out, k
        if stale := sum(pool.run(stored.softmin, count, self.time, *args)):
            self.debt += 3 * (stale - self.unstored)
            if self.debt >= count and not fresh:
                return self._from_store(potential, log_mass, out, k)
        return stale

    def softmin(self, potential: Array, log_mass: Array, out: Array, k: int = 0) -> None:
        if self._from_store(potential, log_mass, out, k):
            self.stream(potential[k] + log_mass[k % len(log_mass)], self.every[self.stale], out[k])

    def mean(self, h: Array, values: Array) -> Array:
        if self.checked is None or not np.array_equal(h, self.checked):
            self._from_store(h[None], np.zeros((1, len(h))), np.empty((1, self.shape[0])), 0)
            self.checked = h.copy()
        values, out = np.ascontiguousarray(values), np.empty((self.shape[0], values.shape[1]))
        pool.run(stored.mean, len(self.every), 2 * self.time * values.shape[1], self.kernel, h, values, out)
        return self.stream_mean(h, values, self.every[self.stale], out) if self.stale.any() else out


class StoredBatch(Streamed):
    """A stored kernel for each problem of a batch."""

    def __init__(
        self, layout: Tiles, shape: tuple[int, int], eps: float, accuracy: float, batch: int, storage: int
    ) -> None:
        super().__init__(layout, shape, eps, accuracy)
        self.members = [Stored(layout, shape, eps, accuracy, storage // batch) for _ in range(batch)]

    def softmin(self, potential: Array, log_mass: Array, out: Array) -> None:
        for k, member in enumerate(self.members):
            member.softmin(potential, log_mass, out, k)


class Shared(Streamed):
    """One plain kernel for a whole batch, applied as a matrix product. The range of C / eps must fit a float."""

    def __init__(self, layout: Tiles, shape: tuple[int, int], eps: float, accuracy: float, cost_range: float) -> None:
        super().__init__(layout, shape, eps, accuracy)
        self.narrow = accuracy >= 10 * NARROW_ACCURACY and cost_range <= NARROW_RANGE * eps
        self.lift = NARROW_RANGE if self.narrow else WIDE_RANGE  # keeps products normal

    @cached_property
    def _kernel(self) -> tuple[Array, Array]:
        count, m = len(self.every), self.shape[1]
        kernel, shifts = np.empty((m, count * TILE), np.float32 if self.narrow else np.float64), np.empty(count * TILE)
        pool.run(stored.plain_kernel, count, count * TILE * m * 3, self.tiles, self.eps, self.lift, kernel, shifts)
        return kernel, shifts

    def softmin(self, potential: Array, log_mass: Array, out: Array) -> None:
        kernel, shifts = self._kernel
        scaling, tops = np.empty(potential.shape, kernel.dtype), np.empty(len(out))
        stored.batch_scalings(potential, log_mass, self.lift, scaling, tops)
        stored.batch_minima(scaling @ kernel, tops, shifts, self.tiles.order, out)


def tiled_operator(
    layout: Tiles, shape: tuple[int, int], eps: float, accuracy: float, batch: int, spare: int = 0
) -> Streamed:
    """Streamed or stored, whichever is faster. `spare` bytes raise the limit on storage."""
    storage = max(STORAGE, spare)
    streams_fast = _prunes(layout) and accuracy > 10 * NARROW_ACCURACY and shape[0] * shape[1] > CACHED_PAIRS
    # With no room for a tile's own neighbours, nothing would fit.
    if batch == 0 or streams_fast or batch * shape[0] * min(shape[1], 4 * TILE) * 4 > storage:
        return Streamed(layout, shape, eps, accuracy)
    if batch > 1:
        return StoredBatch(layout, shape, eps, accuracy, batch, storage)
    return Stored(layout, shape, eps, accuracy, storage)


def can_share(shape: tuple[int, int], cost_range: float, eps: float, spare: int = 0) -> bool:
    return cost_range <= WIDE_RANGE * eps and 8 * shape[0] * shape[1] <= max(STORAGE, spare)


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

    def cheapest(self, potential: Array, count: int, below: Array) -> tuple[Array, Entries]:
        found = []
        for start, stop in self.spans:
            minima, (rows, columns, costs) = self.make(start, stop).cheapest(potential, count, below[start:stop])
            found.append((minima, rows + start, columns, costs))
        minima, rows, columns, costs = (np.concatenate(parts) for parts in zip(*found, strict=True))
        return minima, (rows, columns, costs)

    def pair_costs(self, outputs: Array, inputs: Array) -> Array:
        costs = np.empty(len(outputs))
        for start, stop in self.spans:
            here = (outputs >= start) & (outputs < stop)
            costs[here] = self.make(start, stop).pair_costs(outputs[here] - start, inputs[here])
        return costs
