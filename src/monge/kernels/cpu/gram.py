"""Squared distances in many dimensions, from a matrix product."""

import numpy as np

from monge.core import pool
from monge.kernels.cpu.compiler import kernel
from monge.kernels.cpu.tiles import Array

# Under this share of the two squared norms, the product has lost too many digits to cancellation.
CANCELLED = 1e-3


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


def squared_distances(x: Array, y: Array) -> Array:
    # Centring takes as long as a small product, so it is kept for points far from the origin.
    few = min(8, len(x), len(y))
    far = np.square(x[:few]).sum() > 30 * np.square(x[:few] - y[-few:]).sum()
    near_x, near_y = (x - (centre := x.mean(0)), y - centre) if far else (x, y)
    products = near_x @ near_y.T
    norms = np.vecdot(near_x, near_x), np.vecdot(near_y, near_y)
    pool.run(_complete, len(x), products.size, x, y, *norms, products)
    return products
