"""Squared distances in many dimensions, from a matrix product."""

import numpy as np

from monge.core import pool
from monge.kernels.cpu.compiler import kernel
from monge.kernels.cpu.separable import GROUP, LANES, multiply
from monge.kernels.cpu.simd import load, store
from monge.kernels.cpu.tiles import Array

# Under this share of the two squared norms, the product has lost too many digits to cancellation.
CANCELLED = 1e-3
# Up to this dimension our own product wins, as BLAS's threads spin for a while after theirs and slow the next kernels.
OWN_PRODUCT = 256


@kernel
def _complete(x: Array, y: Array, x_norms: Array, y_norms: Array, products: Array, start: int, stop: int) -> None:
    for i in range(start, stop):
        row, close = products[i], 0
        for j in range(len(y)):
            row[j] = x_norms[i] + y_norms[j] - 2 * row[j]
            close += row[j] < CANCELLED * (x_norms[i] + y_norms[j])
        for j in range(len(y) if close else 0):
            if row[j] < CANCELLED * (x_norms[i] + y_norms[j]):
                total = 0.0
                for axis in range(x.shape[1]):
                    total += (x[i, axis] - y[j, axis]) ** 2
                row[j] = total


@kernel
def _multiply_and_complete(
    near_x: Array,
    panels: Array,
    x: Array,
    y: Array,
    x_norms: Array,
    y_norms: Array,
    products: Array,
    start: int,
    stop: int,
) -> None:
    """`panels` is the other side, packed as (block, axis, lane). The last block overlaps the one before."""
    (blocks, dimension, _), m = panels.shape, products.shape[1]
    rows, sums = np.zeros((dimension, 4 * GROUP)), np.empty((GROUP, LANES))
    for first in range(start, stop, 4 * GROUP):
        count = min(4 * GROUP, stop - first)
        for row in range(count):
            for axis in range(dimension):
                rows[axis, row] = near_x[first + row, axis]
        entries = rows.reshape(rows.size)
        for block in range(blocks):
            for group in range(0, count, GROUP):
                multiply(panels, block * dimension * LANES, dimension, entries, group, 4 * GROUP, 0.0, sums)
                for row in range(min(GROUP, count - group)):
                    place = (first + group + row) * m + min(block * LANES, m - LANES)
                    store(products, place, load(sums, row * LANES, LANES))
        _complete(x, y, x_norms, y_norms, products, first, first + count)


def squared_distances(x: Array, y: Array) -> Array:
    # Centring takes as long as a small product, so it is kept for points far from the origin.
    few = min(8, len(x), len(y))
    far = np.square(x[:few]).sum() > 30 * np.square(x[:few] - y[-few:]).sum()
    near_x, near_y = (x - (centre := x.mean(0)), y - centre) if far else (x, y)
    norms = np.vecdot(near_x, near_x), np.vecdot(near_y, near_y)
    if x.shape[1] > OWN_PRODUCT or min(len(x), len(y)) < 100:
        products = near_x @ near_y.T
        pool.run(_complete, len(x), products.size, x, y, *norms, products)
        return products
    firsts, products = np.minimum(np.arange(0, len(y), LANES), len(y) - LANES), np.empty((len(x), len(y)))
    panels = np.ascontiguousarray(near_y[firsts[:, None] + np.arange(LANES)].mT)
    time = products.size * (1 + x.shape[1] / 30)
    pool.run(_multiply_and_complete, len(x), time, near_x, panels, x, y, *norms, products)
    return products
