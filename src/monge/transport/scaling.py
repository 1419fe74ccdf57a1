"""Scaling the rows and columns of a non-negative matrix to given sums."""

import math
import sys
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, merge_styles
from monge.core.iteration import Control, ProgressOption, default_tolerance
from monge.entropic.coupling import EntropicCoupling
from monge.entropic.problem import log_of
from monge.entropic.solver import Request, solve_entropic
from monge.geometry import as_geometry
from monge.geometry.matrix import SparseMatrix
from monge.transport.solve import equal_within

# The projective diameter is exact up to this many operations, and bounded from above beyond it.
EXACT_DIAMETER = 10**8
ENTRY_RULE = "entries must be finite and not negative"


@dataclass(frozen=True)
class Scaling:
    """`matrix` is diag(u) A diag(v), of the kind that A was: dense or sparse."""

    matrix: Any
    log_u: Any  # in logs, because scalings easily overflow
    log_v: Any
    converged: bool
    error: float  # the L1 violation of the sums, relative to their total
    n_iter: int
    _coupling: EntropicCoupling = field(repr=False)
    _sums: tuple[Array, Array] = field(repr=False)

    @cached_property
    def _diameter(self) -> float:
        geometry, (n, m) = self._coupling.geometry, self._coupling.geometry.shape
        if isinstance(geometry, SparseMatrix) and geometry.matrix.nnz < n * m:
            return math.inf
        return _projective_diameter(-geometry.dense()[np.ix_(*(sums > 0 for sums in self._sums))])

    @property
    def contraction(self) -> float:
        """A shrinks Hilbert's projective metric by this factor, or more; 1 if it has a zero."""
        return math.tanh(self._diameter / 4)

    @property
    def bound(self) -> float:
        """No entry of log(matrix) lies further than this from its limit (Franklin and Lorenz, 1989); inf if A has a
        zero.
        """
        mismatch = max(
            np.ptp(log_of(self._coupling.marginal(side)[sums > 0] / sums[sums > 0]))
            for side, sums in enumerate(self._sums)
        )
        return float(mismatch + 1e-15) * (1 + math.exp(self._diameter / 2)) / 2 if self._diameter < 1400 else math.inf


def _projective_diameter(logs: Array) -> float:
    """The largest log(A_ik A_jl / (A_jk A_il))."""
    if not logs.min() > -np.inf:
        return math.inf
    logs = logs if logs.shape[0] <= logs.shape[1] else logs.T
    if len(logs) * logs.size > 2 * EXACT_DIAMETER:
        return 2 * float(np.ptp(logs - logs.mean(0), axis=1).max())
    return max(float(np.ptp(logs[i:] - row, axis=1).max()) for i, row in enumerate(logs))


def read_non_negative(name: str, matrix: ArrayLike) -> tuple[Any, Style]:
    """A matrix in float64, as a NumPy array or a new `coo_array`."""
    sparse = sys.modules.get("scipy.sparse")
    if sparse and sparse.issparse(matrix):
        entries = sparse.coo_array(matrix, copy=True)
        entries.sum_duplicates()
        for bad in np.flatnonzero(~((entries.data >= 0) & (entries.data < np.inf)))[:1]:
            raise ValueError(f"{name}[{entries.row[bad]}, {entries.col[bad]}] is {entries.data[bad]}: {ENTRY_RULE}")
        entries.data, style = checks.finite(name, entries.data)
        return entries, style
    entries, style = checks.finite(name, matrix)
    if entries.ndim != 2 or entries.size == 0:
        raise ValueError(f"{name} must have rows and columns, not shape {entries.shape}")
    checks.refuse_where(name, entries, entries < 0, ENTRY_RULE)
    return entries, style


def scale_matrix(
    matrix: ArrayLike,
    row_sums: ArrayLike | None = None,
    column_sums: ArrayLike | None = None,
    *,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Scaling:
    """Find u and v for which diag(u) A diag(v) has the given sums, with a bound on the distance to the exact answer.

    By default the rows sum to 1 and the columns share the rows' total equally, so a square matrix becomes bistochastic.

    >>> scale_matrix([[1, 2], [2, 1]]).matrix.round(4)
    array([[0.3333, 0.6667],
           [0.6667, 0.3333]])
    """
    entries, style = read_non_negative("matrix", matrix)
    # The cost whose Gibbs kernel it is, at eps = 1.
    dense = isinstance(entries, np.ndarray)
    costs: Any = -log_of(entries) if dense else type(entries)((-log_of(entries.data), entries.coords), entries.shape)
    n, m = entries.shape
    a, a_total, a_style = checks.masses("row_sums", row_sums, (n,))
    b, b_total, b_style = checks.masses("column_sums", column_sums, (m,))
    if a.ndim > 1 or b.ndim > 1:
        raise ValueError(f"row_sums and column_sums must have shapes {(n,)} and {(m,)}, not {a.shape} and {b.shape}")
    total = float(a_total if row_sums is not None else b_total if column_sums is not None else n)
    if (
        row_sums is not None
        and column_sums is not None
        and not equal_within(a_total, b_total, a_style.narrow or b_style.narrow)
    ):
        raise ValueError(f"row_sums add up to {a_total:.9g} and column_sums to {b_total:.9g}; no matrix has both")
    a, b, style = a * (total / a_total), b * (total / b_total), merge_styles(style, a_style, b_style)
    with Control(default_tolerance(style) if tol is None else tol, max_iter, progress) as control:
        request = Request(as_geometry(costs, copy=False), a, b, (), 1.0, accuracy=0, names=("row_sums", "column_sums"))
        (solution,) = solve_entropic(request, control)

    coupling = solution.coupling
    assert isinstance(coupling, EntropicCoupling)
    log_u, log_v = coupling.logs
    balance = (log_v[b > 0].mean() - log_u[a > 0].mean()) / 2
    if dense:
        scaled = style.wrap(coupling.dense())
    else:
        data = style.wrap(np.exp(log_u[entries.row] + log_v[entries.col] - costs.data))
        scaled = type(entries)((data, entries.coords), entries.shape).tocsr()
    factors, error = (style.wrap(log_u + balance), style.wrap(log_v - balance)), float(solution.error)
    result = Scaling(scaled, *factors, error <= control.tol, error, solution.n_iter, coupling, (a, b))
    control.conclude(result, [error])
    return result
