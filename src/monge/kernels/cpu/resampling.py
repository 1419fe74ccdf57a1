"""Moving values between a grid and one twice as coarse, and from scattered positions onto a grid."""

import numpy as np

from monge.kernels.cpu.compiler import kernel
from monge.kernels.cpu.tiles import Array


@kernel
def halve(values: Array) -> Array:
    """Add up pairs of cells along the middle axis of (outer, n, inner)."""
    outer, n, inner = values.shape
    out = np.empty((outer, (n + 1) // 2, inner))
    for line in range(outer):
        if inner == 1:
            for i in range(n // 2):
                out[line, i, 0] = values[line, 2 * i, 0] + values[line, 2 * i + 1, 0]
        else:
            for i in range(n // 2):
                for k in range(inner):
                    out[line, i, k] = values[line, 2 * i, k] + values[line, 2 * i + 1, k]
        for k in range(inner if n % 2 else 0):
            out[line, n // 2, k] = values[line, n - 1, k]
    return out


@kernel
def double(values: Array, n: int, order: int) -> Array:
    """Interpolate onto n cells along the middle axis, by parabolas (order 2) or by lines that level off (order 1)."""
    outer, coarse, inner = values.shape
    out, weights, firsts = np.empty((outer, n, inner)), np.empty((n, 3)), np.empty(n, np.uint64)
    for i in range(n):
        middle = min(max(i // 2, 1), coarse - 2)
        u = (i - 0.5) / 2 - middle
        firsts[i] = middle - 1
        if order == 2:
            weights[i, 0], weights[i, 1], weights[i, 2] = u * (u - 1) / 2, 1 - u * u, u * (u + 1) / 2
        else:
            u = min(max(u, -1.0), 1.0)
            weights[i, 0], weights[i, 1], weights[i, 2] = max(-u, 0.0), 1 - abs(u), max(u, 0.0)
    one, two = np.uint64(1), np.uint64(2)
    for line in range(outer):
        for i in range(n):
            at, left, centre, right = firsts[i], weights[i, 0], weights[i, 1], weights[i, 2]
            if inner == 1:
                out[line, i, 0] = (
                    left * values[line, at, 0] + centre * values[line, at + one, 0] + right * values[line, at + two, 0]
                )
                continue
            for k in range(inner):
                out[line, i, k] = (
                    left * values[line, at, k] + centre * values[line, at + one, k] + right * values[line, at + two, k]
                )
    return out


@kernel
def deposit(rows: Array, columns: Array, masses: Array, t: float, shape: Array, out: Array) -> None:
    """Add each mass at the fraction t of the way between two flat cells, shared among the cells around that place."""
    dimension = len(shape)
    cells, shares = np.empty(2**dimension, np.int64), np.empty(2**dimension)
    for at in range(len(masses)):
        row, column, stride, corners = rows[at], columns[at], 1, 1
        cells[0], shares[0] = 0, masses[at]
        for axis in range(dimension - 1, -1, -1):
            n = shape[axis]
            position = row % n + t * (column % n - row % n)
            below = min(int(position), n - 1)
            beyond = position - below
            for corner in range(corners):
                cells[corner] += below * stride
                cells[corners + corner] = cells[corner] + (stride if below < n - 1 else 0)
                shares[corners + corner] = shares[corner] * beyond
                shares[corner] *= 1 - beyond
            row, column, stride, corners = row // n, column // n, stride * n, 2 * corners
        for corner in range(corners):
            out[cells[corner]] += shares[corner]
