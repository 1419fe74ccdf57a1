"""Small positive definite systems inside kernels, where LAPACK would import SciPy."""

import numpy as np

from monge.kernels.cpu.compiler import helper
from monge.kernels.cpu.simd import load, store
from monge.kernels.cpu.tiles import Array

LANES = 16


@helper
def new_matrix(size: int) -> Array:
    """Zeros, with rows of whole vectors."""
    return np.zeros((size, (size + LANES - 1) // LANES * LANES))


@helper
def solve_definite(matrix: Array, solution: Array) -> None:
    """Turn a right-hand side into the solution. Only the matrix's upper triangle counts, and it is overwritten."""
    size, width = len(solution), matrix.shape[1]
    ratios, inverses = np.empty(size), np.empty(size)
    for j in range(size):
        left = solution[j]
        for i in range(j):
            ratios[i] = matrix[i, j] * inverses[i]
            left -= ratios[i] * solution[i]
        for at in range(j // LANES * LANES, size, LANES):
            row = load(matrix, j * width + at, LANES)
            for i in range(j):
                row -= load(matrix, i * width + at, LANES) * ratios[i]
            store(matrix, j * width + at, row)
        solution[j], inverses[j] = left, 1 / matrix[j, j]
    for i in range(size - 1, -1, -1):
        left = solution[i]
        for j in range(np.uint64(i + 1), np.uint64(size)):
            left -= matrix[i, j] * solution[j]
        solution[i] = left * inverses[i]
