"""The normal equations of the barycenter's linear program: a Laplacian for each input, tied together by the masses.

The unknowns are a number for the total, one for each input's bin, and one for each pair of barycenter bin and input.
Only SciPy's BLAS is called, as NumPy's has a thread pool of its own that would compete with it.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from monge.core.arrays import Array

# Added to each diagonal entry, as a share of it. Refinement removes the error that this makes.
RIDGE = 1e-11


def _cholesky(matrix: Array, diagonal: Array) -> Array:
    """The factor of a matrix that is positive definite but for rounding. `diagonal` sets the size of the ridge."""
    from scipy.linalg.lapack import dpotrf

    ridge = RIDGE / 1e3
    while True:
        matrix.flat[:: len(matrix) + 1] += ridge * diagonal
        factor, failed = dpotrf(matrix, lower=True, clean=False)
        if not failed:
            return factor
        if (ridge := 100 * ridge) > 1:
            raise FloatingPointError("the normal equations are singular")


class NormalEquations:
    """A D Aᵀ, factored. `weights` (K n, M) holds D on the arcs, with input s in rows s n.. and columns starts[s]..

    `ties` is D on the masses. In each input the larger side is eliminated, and the smaller is a dense block.
    """

    def __init__(self, weights: Any, ties: Array, starts: Array) -> None:
        from scipy.linalg import blas, lapack

        self.n, self.inputs, self.bins = len(ties), len(starts) - 1, starts[-1]
        self.rows_kept = self.n * self.inputs < self.bins
        row_starts = np.arange(self.inputs + 1) * self.n
        arcs = (weights.T if self.rows_kept else weights).tocsr()
        self.kept: Array
        gone, self.kept = (starts, row_starts) if self.rows_kept else (row_starts, starts)
        self.arcs, self.back = arcs, arcs.T
        self.degrees = (1 + RIDGE) * (arcs @ np.ones(arcs.shape[1]))
        own = (1 + RIDGE) * (self.back @ np.ones(arcs.shape[0]))
        owners = np.repeat(np.arange(arcs.shape[0]), np.diff(arcs.indptr))
        roots = self.degrees**-0.5
        scaled, self.factors = arcs.data * roots[owners], []
        coupling = np.zeros((self.n, self.n), order="F")
        for (first, last), (low, high) in zip(pairwise(gone), pairwise(self.kept), strict=True):
            block, mine = np.zeros((last - first, high - low), order="F"), slice(arcs.indptr[first], arcs.indptr[last])
            block[owners[mine] - first, arcs.indices[mine] - low] = scaled[mine]
            schur, diagonal = blas.dsyrk(-1.0, block, trans=True, lower=True), own[low:high]
            diagonal[diagonal.argmax()] *= 2  # grounds the constant that moves between the two sides
            schur.flat[:: len(schur) + 1] += diagonal
            self.factors.append(factor := _cholesky(schur, diagonal))
            if self.rows_kept:
                coupling += lapack.dpotri(factor, lower=True)[0]
            else:
                block *= roots[first:last, None]
                block = blas.dtrsm(1.0, factor, block, side=1, lower=True, trans_a=True, overwrite_b=True)
                blas.dsyrk(1.0, block, 1.0, coupling, lower=True, overwrite_c=True)
        coupling.flat[:: self.n + 1] += 1 / ties + (0 if self.rows_kept else self._by_bin(1 / self.degrees))
        self.coupling = _cholesky(coupling, coupling.diagonal().copy())
        self.spread = lapack.dpotrs(self.coupling, np.ones(self.n), lower=True)[0]

    def _by_bin(self, values: Array) -> Array:
        return values.reshape(self.inputs, self.n).sum(0)

    def _laplacians(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        from scipy.linalg.lapack import dpotrs

        gone, kept = (columns, rows) if self.rows_kept else (rows, columns)
        kept = kept - self.back @ (gone / self.degrees)
        for factor, (low, high) in zip(self.factors, pairwise(self.kept), strict=True):
            kept[low:high] = dpotrs(factor, kept[low:high], 1)[0]
        gone = (gone - self.arcs @ kept) / self.degrees
        return (kept, gone) if self.rows_kept else (gone, kept)

    def solve(self, target: Array) -> Array:
        from scipy.linalg.lapack import dpotrs

        columns, rows = target[1 : 1 + self.bins], target[1 + self.bins :]
        masses = dpotrs(self.coupling, -self._by_bin(self._laplacians(rows, columns)[0]), 1)[0]
        level = (target[0] - masses.sum()) / self.spread.sum()
        rows, columns = self._laplacians(rows + np.tile(masses + level * self.spread, self.inputs), columns)
        return np.concatenate([[level], columns, rows])
