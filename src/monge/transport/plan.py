"""The plan as a linear operator."""

import math
from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, member_of, stack
from monge.core.memory import require_memory
from monge.geometry.coupling import Coupling
from monge.geometry.protocol import COLUMNS, ROWS


class Plan:
    """A transport plan of shape (n, m), or a batch of them. It takes memory only when you ask for its entries.

    The cells of a grid are numbered in C order.
    """

    __array_ufunc__ = None  # so that `array @ plan` comes here

    def __init__(self, couplings: list[Coupling], batch_shape: checks.Shape, style: Style, side: int = ROWS) -> None:
        self._couplings, self._batch_shape, self._style, self._side = couplings, batch_shape, style, side
        sizes = couplings[0].geometry.shape
        self.shape = (*batch_shape, sizes[side], sizes[1 - side])

    def __repr__(self) -> str:
        return f"Plan(shape={self.shape})"

    @property
    def T(self) -> "Plan":
        """The plan in the other direction."""
        return Plan(self._couplings, self._batch_shape, self._style, 1 - self._side)

    def _times(self, values: Array) -> Array:
        matrix = values[:, None] if values.ndim == 1 else values
        if values.ndim == 0 or matrix.shape[-2] != self.shape[-1]:
            raise ValueError(f"a plan of shape {self.shape} cannot multiply values of shape {values.shape}")
        shape = checks.batch_shape(plan=self._batch_shape, values=matrix.shape[:-2])
        numbers, products = np.arange(len(self._couplings)).reshape(self._batch_shape), []
        for index in np.ndindex(shape):
            coupling = self._couplings[int(member_of(numbers, 0, index))]
            products.append(
                coupling.marginal(self._side)[:, None] * coupling.mean(member_of(matrix, 2, index), self._side)
            )
        return stack(products, shape)[..., 0] if values.ndim == 1 else stack(products, shape)

    def __matmul__(self, values: ArrayLike) -> Any:
        array, style = checks.finite("values", values)
        return self._style.merge(style).wrap(self._times(array))

    def __rmatmul__(self, values: ArrayLike) -> Any:
        array, style = checks.finite("values", values)
        return self._style.merge(style).wrap(self.T._times(array.mT).mT if array.ndim > 1 else self.T._times(array))

    def sum(self, axis: int | None = None) -> Any:
        """Each plan's total, or its marginal: axis 1 (or -1) sums over the columns, and 0 (or -2) over the rows."""
        if axis not in (None, 0, 1, -1, -2):
            raise ValueError(f"axis must be None, 0, 1, -1 or -2, which count within each plan, not {axis!r}")
        side = 1 - self._side if axis in (0, -2) else self._side
        sums = stack([coupling.marginal(side).copy() for coupling in self._couplings], self._batch_shape)
        return self._style.wrap(sums.sum(-1) if axis is None else sums)

    def toarray(self) -> Any:
        size = 8 * math.prod(self.shape) * (2 if self._batch_shape or self._style != Style(width=8) else 1)
        require_memory(size, "the dense plan", "Use `plan @ values` or `plan.tosparse(tol)`.")
        plans = stack([coupling.dense() for coupling in self._couplings], self._batch_shape)
        return self._style.wrap(plans.mT if self._side == COLUMNS else plans)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(
            Plan(self._couplings, self._batch_shape, Style(width=self._style.width), self._side).toarray(), dtype
        )

    def tosparse(self, tol: float = 0.0) -> Any:
        """The entries above `tol`, as a `scipy.sparse.csr_array`."""
        from scipy.sparse import csr_array

        if self._batch_shape:
            raise ValueError("a sparse matrix holds one plan; pick a member of the batch, as in `result[0].plan`")
        coupling, blocks, found = self._couplings[0], [(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0))], 0
        for block in coupling.entries(np.full(coupling.geometry.shape[ROWS], checks.number("tol", tol, zero=True))):
            found += len(block[2])
            require_memory(32 * found, "the sparse plan", "Raise tol.")
            blocks.append(block)
        rows, columns, masses = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
        places = (rows, columns) if self._side == ROWS else (columns, rows)
        return csr_array((masses, places), self.shape, np.float32 if self._style.narrow else np.float64)
