"""Regular grids: histograms, images and volumes."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from monge.core import checks, devices
from monge.core.arrays import Array, ArrayLike
from monge.geometry import metrics
from monge.geometry.offload import DeviceSeparable
from monge.geometry.points import Points
from monge.geometry.protocol import FULL_ACCURACY, ROWS, Coarsening, Entries, Gibbs, Operator, Spatial
from monge.geometry.separable import Separable
from monge.kernels.cpu import resampling
from monge.kernels.reference import grid as plain

# An axis shorter than this is not halved.
SHORTEST_TO_HALVE = 12
# A separable pass takes about as long for each cell as this many pairs of a cloud.
WINDOW = 16


def _per_axis(name: str, values: ArrayLike, dimension: int) -> Array:
    array, _ = checks.finite(name, values)
    if array.shape not in ((), (dimension,)):
        raise ValueError(f"{name} must be one number, or one for each of the {dimension} axes, not shape {array.shape}")
    return np.full(dimension, array)


class Grid(Spatial):
    """Cells with centres `origin + index * spacing`, and the cost `metric ** p` between them.

    Masses have the grid's shape. The metrics are those of `Points`. The cost of an iteration is proportional to the
    number of cells for euclidean with p=2 and for cityblock with p=1; other costs are treated as `Points`.

    >>> Grid((3,), spacing=0.5).toarray()[0]
    array([0.  , 0.25, 1.  ])
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        *,
        spacing: ArrayLike = 1.0,
        origin: ArrayLike = 0.0,
        metric: metrics.MetricOption = "euclidean",
        p: float = 2,
    ) -> None:
        if np.ndim(shape) > 1 or np.size(shape) == 0:
            raise ValueError(
                f"shape must be the number of cells along each axis, not an array of shape {np.shape(shape)}"
            )
        self.dimensions = tuple(checks.count("each entry of shape", n) for n in np.atleast_1d(shape).tolist())
        self._set_shapes(self.dimensions, self.dimensions)
        self.spacing = _per_axis("spacing", spacing, len(self.dimensions))
        checks.refuse_where("spacing", self.spacing, self.spacing <= 0, "it must be positive")
        self.origin = _per_axis("origin", origin, len(self.dimensions))
        self.metric, self.p = metric, checks.number("p", p)
        self._metric = metrics.find_metric(metric, len(self.dimensions))
        line = len(self.dimensions) == 1
        self._separable = (self._metric.name, self.p) in (("euclidean", 2), ("euclidean" if line else "cityblock", 1))

    def __repr__(self) -> str:
        where = f"spacing={self.spacing.tolist()}, origin={self.origin.tolist()}"
        return f"Grid({self.dimensions}, {where}, metric={self.metric!r}, p={self.p:g})"

    def _points_at(self, cells: Array) -> Points:
        centres = self.origin + np.column_stack(np.unravel_index(cells, self.dimensions)) * self.spacing
        points = Points(centres[:, 0] if len(self.dimensions) == 1 else centres, metric=self.metric, p=self.p)
        points.style = self.style
        return points.on(self.device)

    @property
    def sweep_pairs(self) -> float:
        return WINDOW * len(self.dimensions) * self.shape[0] if self._separable else super().sweep_pairs

    def on(self, device: devices.Device | None) -> "Grid":
        if device == self.device or callable(self.metric) or (self._separable and device and not device.wide):
            return self
        other = copy.copy(self)
        other.device = device
        vars(other).pop("points", None)
        return other

    @cached_property
    def points(self) -> Points:
        """The same geometry as a cloud of cell centres, in C order."""
        return self._points_at(np.arange(self.shape[0]))

    @property
    def symmetric(self) -> bool:
        return not callable(self.metric)

    def mean_cost(self) -> float:
        if not self._separable:
            return self.points.mean_cost()
        n = np.array(self.dimensions, float)
        return float(self.spacing**self.p @ ((n * n - 1) / (6 if self.p == 2 else 3 * n)))

    def dense(self) -> Array:
        return self.points.dense()

    def _as_points(self, eps: float, accuracy: float) -> Operator:
        return self.points.gibbs(eps, accuracy).rows

    def gibbs(self, eps: float, accuracy: float = FULL_ACCURACY, batch: int = 0) -> Gibbs:
        if not self._separable:
            return self.points.gibbs(eps, accuracy, batch)
        args = self.dimensions, self.spacing, int(self.p), eps, accuracy, partial(self._as_points, eps, accuracy)
        operator = DeviceSeparable(self.device, *args) if self.device else Separable(*args)
        return Gibbs(operator, operator)

    def _pricer(self, side: int) -> Operator:
        return self.points._pricer(ROWS if self.symmetric else side)

    def shares_kernel(self, eps: float) -> bool:
        return self._separable or self.points.shares_kernel(eps)

    def typical_costs(self) -> Array:
        if self._separable:
            return np.array([0, 2 * self.mean_cost()])
        return self._points_at(np.random.default_rng(0).integers(self.shape[0], size=32)).typical_costs()

    def highest_cost(self) -> float:
        return self.points.highest_cost()

    def neighbour_eps(self) -> float:
        if self._metric.name not in ("euclidean", "cityblock", "chebyshev"):
            return self.points.neighbour_eps()
        spacings = [h for h, n in zip(self.spacing, self.dimensions, strict=True) if n > 1]
        return float(1.5 * max(spacings, default=1.0)) ** self.p

    def halves(self) -> tuple["Grid", "Grid"]:
        return self, self

    def indefinite_reason(self) -> str | None:
        return metrics.indefinite_reason(self._metric, self.p)

    def positions(self, side: int) -> Array:
        return self.points.positions(side)

    def from_positions(self, means: Array) -> Array:
        return self.points.from_positions(means)

    def with_points(self, points: ArrayLike, side: int) -> Points:
        return self.points.with_points(points, side)

    def take(self, rows: Array | None, columns: Array | None) -> Points:
        return self.points.take(rows, columns)

    def convex_line(self) -> tuple[Array, Array, float] | None:
        return self.points.convex_line() if len(self.dimensions) == 1 else None

    @property
    def on_a_line(self) -> bool:
        return len(self.dimensions) == 1 and self._metric.name == "euclidean"

    def edges(self) -> Entries | None:
        return self._steps() if (self._metric.name, self.p) == ("cityblock", 1) else None

    def neighbours(self) -> tuple[Array, Array]:
        return self._steps()[:2]

    def _steps(self) -> Entries:
        cells = np.arange(self.shape[0], dtype=np.int32).reshape(self.dimensions)
        starts = [np.delete(cells, -1, axis).reshape(-1) for axis in range(cells.ndim)]
        counts, strides = [len(some) for some in starts], np.array(cells.strides, np.int32) // cells.itemsize
        lower = np.concatenate(starts)
        return lower, lower + np.repeat(strides, counts), np.repeat(self.spacing, counts)

    def coarser(self) -> Coarsening | None:
        if self._metric.name not in ("euclidean", "cityblock", "chebyshev"):
            return None
        long = [axis for axis, n in enumerate(self.dimensions) if n >= SHORTEST_TO_HALVE]
        axes = [axis for axis in long if self.spacing[axis] < 1.5 * self.spacing[long].min()]
        return _HalvedGrid(self, axes) if axes else None


class _HalvedGrid:
    corrects = True

    def __init__(self, fine: Grid, axes: list[int]) -> None:
        self.fine, self.axes = fine.dimensions, axes
        shape = [(n + 1) // 2 if axis in axes else n for axis, n in enumerate(self.fine)]
        spacing = fine.spacing * [2 if axis in axes else 1 for axis in range(len(shape))]
        self.geometry: Any = Grid(shape, spacing=spacing, metric=fine.metric, p=fine.p).on(fine.device)
        self.resolution = 0.99 * float(spacing[axes].max()) ** fine.p

    def restrict(self, masses: Array, side: int) -> Array:
        values, kernels = masses, resampling if devices.on_host(masses) else plain
        for axis in self.axes:
            values = kernels.halve(values.reshape(-1, self.fine[axis], math.prod(self.fine[axis + 1 :])))
        return values.reshape(len(masses), -1)

    def interpolate(self, values: Array, order: int) -> Array:
        fine, kernels = (np.ascontiguousarray(values), resampling) if devices.on_host(values) else (values, plain)
        coarse = self.geometry.dimensions
        for axis in reversed(self.axes):
            lines = fine.reshape(-1, coarse[axis], math.prod(self.fine[axis + 1 :]))
            fine = kernels.double(lines, self.fine[axis], order)
        return fine.reshape(len(values), -1)

    def prolong(self, potential: Array, eps: float, h: Array) -> Array:
        return self.interpolate(potential, 2)
