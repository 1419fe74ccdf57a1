"""The result of `barycenter` and `free_barycenter`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from monge.core.arrays import Array, Style, stack
from monge.core.checks import Shape


class Average(NamedTuple):
    """One solved barycenter."""

    masses: Array
    total: float
    eps: float
    error: float
    n_iter: int
    value: Callable[[], float]
    gap: float | None = None
    state: Array | None = None  # to start another solve from


class Barycenter:
    """A barycenter, or a batch of them. With a batch, each field has the batch's axes first."""

    def __init__(
        self,
        averages: list[Average],
        shape: Shape,
        support: Callable[[], Array | None],
        batch_shape: Shape,
        style: Style,
        debiased: bool,
        tol: float,
    ) -> None:
        self._averages, self._shape, self._batch_shape, self._style = averages, shape, batch_shape, style
        self.debiased, self._tol, self._support = debiased, tol, support

    def __repr__(self) -> str:
        settings = f"shape={tuple(self.masses.shape)}, eps={self.eps}, debiased={self.debiased}"
        return f"Barycenter({settings}, converged={self.converged}, error={self.error}, n_iter={self.n_iter})"

    def _gather(self, read: Callable[[Average], Any]) -> Array:
        return stack([read(average) for average in self._averages], self._batch_shape)

    @cached_property
    def masses(self) -> Any:
        """The barycenter, in the shape of the geometry's masses. Without `rho` its total is 1."""
        return self._style.wrap(self._gather(lambda average: average.masses.reshape(self._shape)))

    @cached_property
    def points(self) -> Any:
        """Where the masses sit: atoms, points x, vertices, or cell centres in C order. None for a matrix or a graph."""
        return None if (support := self._support()) is None else self._style.wrap(support.copy())

    @property
    def total(self) -> Any:
        """The weighted mean of the inputs' totals."""
        return self._style.wrap(self._gather(lambda average: average.total))

    @property
    def eps(self) -> Any:
        """The eps that was used; one for each member if a batch of geometries had different defaults."""
        values = self._gather(lambda average: average.eps)
        return float(values.flat[0]) if np.ptp(values) == 0 else self._style.wrap(values)

    @cached_property
    def value(self) -> Any:
        """The weighted mean of <P, C> - eps H(P) to the inputs, plus any penalty; debiased, of the divergences."""
        return self._style.wrap(self._gather(lambda average: average.value()))

    @property
    def error(self) -> Any:
        """The L1 violation of the optimality conditions, relative to the mass; or the relative gap or descent."""
        return self._style.wrap(self._gather(lambda average: average.error))

    @property
    def converged(self) -> Any:
        met = self._gather(lambda average: average.error <= self._tol)
        return self._style.move(met) if self._batch_shape else bool(met)

    @property
    def n_iter(self) -> Any:
        counts = self._gather(lambda average: average.n_iter)
        return self._style.move(counts) if self._batch_shape else int(counts)

    @property
    def gap(self) -> Any:
        """How far an exact `value` lies above a proven lower bound. None where there is no such proof."""
        return None if self._averages[0].gap is None else self._style.wrap(self._gather(lambda average: average.gap))
