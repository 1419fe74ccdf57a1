"""The result of `barycenter`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from monge.core.arrays import Array, Style, stack
from monge.core.checks import Shape
from monge.geometry import Geometry, Grid, Points
from monge.geometry.protocol import ROWS


class Average(NamedTuple):
    """One solved barycenter."""

    masses: Array
    total: float
    eps: float
    error: float
    n_iter: int
    value: Callable[[], float]
    state: Array  # to start another solve from


class Barycenter:
    """A barycenter, or a batch of them. With a batch, each field has the batch's axes first."""

    def __init__(
        self, averages: list[Average], geometry: Geometry, batch_shape: Shape, style: Style, debiased: bool, tol: float
    ) -> None:
        self._averages, self._geometry, self._batch_shape, self._style = averages, geometry, batch_shape, style
        self.debiased, self._tol = debiased, tol

    def __repr__(self) -> str:
        settings = f"shape={tuple(self.masses.shape)}, eps={self.eps}, debiased={self.debiased}"
        return f"Barycenter({settings}, converged={self.converged}, error={self.error}, n_iter={self.n_iter})"

    def _gather(self, read: Callable[[Average], Any]) -> Array:
        return stack([read(average) for average in self._averages], self._batch_shape)

    @cached_property
    def masses(self) -> Any:
        """The barycenter, in the shape of the geometry's masses. Without `rho` its total is 1."""
        return self._style.wrap(self._gather(lambda average: average.masses.reshape(self._geometry.shapes[ROWS])))

    @cached_property
    def points(self) -> Any:
        """Where the masses sit: the points x, or a grid's cell centres (cells, d) in C order. None for a matrix."""
        support = self._geometry.points if isinstance(self._geometry, Grid) else self._geometry
        return self._style.wrap(support.x.copy()) if isinstance(support, Points) else None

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
        """The weighted mean of the Sinkhorn divergences to the inputs or, undebiased, of <P, C> - eps H(P)."""
        return self._style.wrap(self._gather(lambda average: average.value()))

    @property
    def error(self) -> Any:
        """The L1 violation of the optimality conditions, relative to the barycenter's mass."""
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
    def gap(self) -> None:
        """The duality gap of an exact result. An entropic result has `error` instead."""
        return None
