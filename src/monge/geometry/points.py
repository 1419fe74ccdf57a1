"""Point clouds."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from monge.core import checks, devices, pool, tracing
from monge.core.arrays import Array, ArrayLike, Style, align_columns, column_names, member_of
from monge.geometry import metrics
from monge.geometry.derivatives import traced_output
from monge.geometry.merging import FEWEST_TO_MERGE, PRODUCT_DIMENSION, MergedPoints, Support
from monge.geometry.offload import DeviceCosts
from monge.geometry.operators import CACHED_PAIRS, Blockwise, Shared, Streamed, can_share, matrix_tiles, tiled_operator
from monge.geometry.protocol import COLUMNS, FULL_ACCURACY, ROWS, Coarsening, Gibbs, Operator, Spatial
from monge.kernels.cpu import tiles
from monge.kernels.cpu.gram import squared_distances
from monge.kernels.cpu.ordering import kd_order
from monge.kernels.cpu.pruning import MOST_DIMENSIONS
from monge.kernels.cpu.tiles import TILE, Tiles

# Distances that are slow to compute are kept, up to this many.
KEPT_PAIRS = 2**26
# Pairs count in a sum up to about this many times eps.
REACH = 30

_NO_MATRIX = np.empty(0)


def read_points(name: str, points: ArrayLike) -> tuple[Array, Style, bool]:
    """Coordinates (batch..., n, d), their style, and whether they came as plain numbers on a line."""
    if isinstance(points, list | tuple) and len({len(item) for item in points if getattr(item, "ndim", 0) > 1}) > 1:
        raise ValueError(f"{name} holds clouds of different sizes; `monge.pad` makes them one batch")
    array, style = checks.finite(name, points, copy=True)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(
            f"{name} must hold at least one point, as (n, d) or as (n,) on a line, not shape {array.shape}"
        )
    return array[:, None] if array.ndim == 1 else array, style, array.ndim == 1


def _stand_in(points: ArrayLike) -> ArrayLike:
    if isinstance(points, list | tuple) and tracing.is_traced(points):
        raise NotImplementedError("a list of traced arrays must be stacked into one, or padded with `monge.pad`")
    return np.ones(points.shape) if tracing.library_of(points) else points


class Points(Spatial):
    """Two point clouds, with the cost `metric(x_i, y_j) ** p`.

    Args:
        x: points (n, d), numbers (n,) on a line, or a batch (B, n, d).
        y: the same for the other side; None means x.
        metric: "euclidean", "cityblock", "chebyshev", "cosine", "sphere" (the angle), "haversine" (latitude and
            longitude in degrees, giving km), or a function from blocks (k, d) and (l, d) to distances (k, l).
        p: the power of the distance.

    >>> Points([0, 1], [0, 3]).toarray()
    array([[0., 9.],
           [1., 4.]])
    """

    def __init__(
        self, x: ArrayLike, y: ArrayLike | None = None, *, metric: metrics.MetricOption = "euclidean", p: float = 2
    ) -> None:
        self.metric, self.p = metric, checks.number("p", p)
        if tracing.is_traced(x) or tracing.is_traced(y):
            self.traced_arrays = {"x": x} if y is None else {"x": x, "y": y}
            x, y = (_stand_in(points) for points in (x, y))
        self._names = column_names(x)
        points, self.style, self._plain_numbers = read_points("x", x)
        self._metric = metrics.find_metric(metric, points.shape[-1])
        first = second = Support(points, self._metric.embed("x", points))
        if y is not None:
            second, style = self._cloud("y", y, points.shape[-1])
            self.style = self.style.merge(style)
        self._adopt(first, second)

    def _cloud(self, name: str, values: ArrayLike, dimension: int) -> tuple[Support, Style]:
        points, style, _ = read_points(name, align_columns(name, values, self._names))
        if points.shape[-1] != dimension:
            raise ValueError(f"{name} has points in {points.shape[-1]} dimensions, but x has them in {dimension}")
        return Support(points, self._metric.embed(name, points)), style

    def _adopt(self, first: Support, second: Support) -> None:
        self._clouds = first, second
        self._cache: dict[int | str, Any] = {}
        self.x, self.y = first.points, second.points
        n, m = self.shape = self.x.shape[-2], self.y.shape[-2]
        self.shapes = (n,), (m,)
        single = self.x.ndim == self.y.ndim == 2
        self.batch_shape = () if single else checks.batch_shape(x=self.x.shape[:-2], y=self.y.shape[:-2])

    def _between(self, first: Support, second: Support) -> "Points":
        other = object.__new__(type(self))  # `copy.copy` would take most of the time
        vars(other).update(vars(self))
        other._adopt(first, second)
        return other

    def __repr__(self) -> str:
        return f"Points(x={self.x.shape}, y={self.y.shape}, metric={self.metric!r}, p={self.p:g})"

    @property
    def _power(self) -> float:
        return self._metric.power * self.p

    @property
    def _factor(self) -> float:
        return float(self._metric.unit**self.p)

    @property
    def quadratic(self) -> bool:
        """Whether the cost is a multiple of the squared distance between the embedded points."""
        return self._metric.base == tiles.SQUARED and self._power == 1

    @property
    def curved(self) -> bool:
        return self._metric.curved

    @property
    def shared_support(self) -> bool:
        return self.x is self.y or np.array_equal(self.x, self.y)

    @property
    def symmetric(self) -> bool:
        return self.shared_support and not callable(self.metric)

    def indefinite_reason(self) -> str | None:
        return metrics.indefinite_reason(self._metric, self.p)

    def member(self, index: checks.Shape) -> "Points":
        if not self.batch_shape:
            return self
        clouds = [Support(member_of(c.points, 2, index), member_of(c.embedded, 2, index)) for c in self._clouds]
        return self._between(*clouds)

    def halves(self) -> tuple["Points", "Points"]:
        first, second = self._clouds
        return (self, self) if first is second else (self._between(first, first), self._between(second, second))

    def with_points(self, points: ArrayLike, side: int) -> "Points":
        clouds = list(self._clouds)
        clouds[side], style = self._cloud("points", points, self.x.shape[-1])
        other = self._between(*clouds)
        other.style = self.style.merge(style)
        return other

    def positions(self, side: int) -> Array:
        return self._clouds[side].embedded if self.curved else self._clouds[side].points

    def from_positions(self, means: Array) -> Array:
        return self._metric.restore(means) if self.curved else means[..., 0] if self._plain_numbers else means

    def with_power(self, p: float) -> "Points":
        other = self._between(*self._clouds)
        other.p = p
        return other

    def on(self, device: devices.Device | None) -> "Points":
        if device == self.device or callable(self.metric):
            return self
        other = self._between(*self._clouds)
        other.device = device
        return other

    def sent(self, members: Sequence["Points"]) -> DeviceCosts:
        """The costs of clouds like these, as one batch on the device."""
        assert self.device
        x, y = (np.array([member.embedded(side) for member in members]) for side in (ROWS, COLUMNS))
        return DeviceCosts(self.device, self._metric.base, x, y, self._power, self._factor)

    def detached(self) -> "Points":
        return Points(**self.traced_arrays or {}, metric=self.metric, p=self.p)

    @property
    def scale(self) -> Any:
        """The mean cost, for choosing `eps` and `rho`. It carries no gradient."""
        return traced_output(self, lambda plain: plain.scale, (), True) if self.traced_arrays else super().scale

    def toarray(self) -> Any:
        return traced_output(self, Points.toarray, self.shape, False) if self.traced_arrays else super().toarray()

    def embedded(self, side: int) -> Array:
        return self._clouds[side].embedded

    # The cost, laid out for the kernels

    @property
    def _precomputed(self) -> bool:
        return callable(self.metric) or (self._metric.base == tiles.SQUARED and self.x.shape[-1] >= PRODUCT_DIMENSION)

    def _bases(self, rows: slice = slice(None), columns: slice = slice(None)) -> Array:
        x, y = self._clouds[ROWS].embedded[rows], self._clouds[COLUMNS].embedded[columns]
        if not callable(self.metric):
            return squared_distances(x, y)
        # In blocks, as a metric that broadcasts takes d times the memory of its result.
        step = max(1, 2**22 // y.size)
        return np.concatenate([metrics.call_metric(self.metric, x[i : i + step], y) for i in range(0, len(x), step)])

    def _tiles(self, side: int) -> Tiles:
        if side not in self._cache:
            self._cache[side] = self._lay_out(side)
        return self._cache[side]

    def _lay_out(self, side: int) -> Tiles:
        if self._precomputed:
            if "bases" not in self._cache:
                self._cache["bases"] = self._bases()
            transposed = side == COLUMNS or (self.x is self.y and self.symmetric)  # the faster way to read a matrix
            return matrix_tiles(self._cache["bases"], transposed, self._power, self._factor)
        return self._by_coordinates(side)

    def _by_coordinates(self, side: int) -> Tiles:
        own, other = self._clouds[side], self._clouds[1 - side]
        # The order lets tiles skip columns, which gains nothing if there are few.
        order, rows = tiles.pack_rows(
            own.embedded, own.order if len(other.points) > TILE else np.arange(len(own.points))
        )
        return Tiles(
            self._metric.base, self._power, self._factor, order, rows, other.embedded.T.copy(), _NO_MATRIX, 0, 0
        )

    def _block_operator(self, side: int, eps: float, accuracy: float, start: int, stop: int) -> Operator:
        bases = self._bases(rows=slice(start, stop)) if side == ROWS else self._bases(columns=slice(start, stop))
        layout = matrix_tiles(bases, side == COLUMNS, self._power, self._factor)
        return Streamed(layout, (stop - start, self.shape[1 - side]), eps, accuracy)

    def gibbs(self, eps: float, accuracy: float = FULL_ACCURACY, batch: int = 0) -> Gibbs:
        if self.device:
            if "sent" not in self._cache:
                self._cache["sent"] = self.sent([self])
            return self._cache["sent"].gibbs(eps, accuracy, lambda: self.on(None).gibbs(eps, accuracy, batch))
        return Gibbs(self._operator(ROWS, eps, accuracy, batch), self._operator(COLUMNS, eps, accuracy, batch))

    def _operator(self, side: int, eps: float, accuracy: float, batch: int) -> Operator:
        shape = self.shape[side], self.shape[1 - side]
        if self._precomputed and self.sweep_pairs > KEPT_PAIRS:
            return Blockwise(partial(self._block_operator, side, eps, accuracy), shape)
        if batch > 1 and self.shares_kernel(eps):
            return Shared(self._tiles(side), shape, eps, accuracy, self.highest_cost())
        return tiled_operator(self._tiles(side), shape, eps, accuracy, batch)

    def _pricer(self, side: int) -> Operator:
        """One side is laid out at a time, as putting a large cloud in order can take longer than the search."""
        return self._operator(side, 1.0, FULL_ACCURACY, 0)

    def crowded(self, eps: float) -> bool:
        if self.device or not (self.quadratic and self.merges and self.sweep_pairs > CACHED_PAIRS):
            return False
        near = min(np.mean(half.typical_costs() < REACH * eps) for half in self.halves())
        return bool(near * self.sweep_pairs > CACHED_PAIRS / 6)

    def shares_kernel(self, eps: float) -> bool:
        return bool(self.device) or (can_share(self.shape, 0, eps) and can_share(self.shape, self.highest_cost(), eps))

    def dense(self) -> Array:
        costs, layout = np.empty(self.shape), self._tiles(ROWS)
        pool.run(tiles.fill_costs, len(layout.rows), costs.size * (2 + len(layout.columns) / 8), layout, costs)
        return costs

    def row_blocks(self) -> Any:
        first, second = self._clouds
        step = max(TILE, 2**22 // len(second.points))
        for start in range(0, len(first.points), step):
            yield self._between(first.take(slice(start, start + step)), second).dense()

    def mean_cost(self) -> float:
        if not self.quadratic:
            return float(sum(block.sum() for block in self.row_blocks())) / (self.shape[0] * self.shape[1])
        x, y = (cloud.embedded for cloud in self._clouds)
        return self._factor * float(x.var(0).sum() + y.var(0).sum() + np.square(x.mean(0) - y.mean(0)).sum())

    def typical_costs(self) -> Array:
        if self._precomputed:
            costs = self._between(*(c.take(np.s_[:: len(c.points) // TILE + 1]) for c in self._clouds)).dense().ravel()
        else:
            costs = tiles.sample_costs(self._tiles(ROWS), self.shape[COLUMNS])
        if not costs.max() < 1e300:
            raise ValueError(f"the distances to the power p={self.p:g} overflow; scale the points down")
        return costs

    def highest_cost(self) -> float:
        if "highest" not in self._cache:
            self._cache["highest"] = max(float(block.max()) for block in self.row_blocks())
        return self._cache["highest"]

    def neighbour_eps(self) -> float:
        first = self._clouds[ROWS]
        probes = self._between(first.take(np.s_[:: len(first.points) // 4096 + 1]), first)
        nearest = np.concatenate([block.min(1, where=block > 0, initial=np.inf) for block in probes.row_blocks()])
        nearest = nearest[nearest < np.inf] ** (1 / self.p)
        return float(1.5 * np.median(nearest)) ** self.p if len(nearest) else 1.0

    def take(self, rows: Array | None, columns: Array | None) -> "Points":
        if rows is None and columns is None:
            return self
        return self._between(
            *(c if i is None else c.take(i) for c, i in zip(self._clouds, (rows, columns), strict=True))
        )

    @property
    def merges(self) -> bool:
        return self._clouds[ROWS].embedded.shape[1] <= MOST_DIMENSIONS

    def nearby_order(self, side: int) -> Array:
        return kd_order(self._clouds[side].embedded, 2)

    def merged(self, a: Array, b: Array, sizes: tuple[int, int]) -> tuple["Points", "Points"]:
        for cloud in self._clouds:
            cloud.order = np.arange(len(cloud.points))
        # A centroid may be no valid point of a sphere, or of the user's own metric.
        first, second = (
            cloud.take(np.s_[::size]) if self.curved or callable(self.metric) else cloud.centroids(masses, size)
            for cloud, masses, size in zip(self._clouds, (a, b), sizes, strict=True)
        )
        return self._between(first, second), self._between(self._clouds[ROWS], second)

    def convex_line(self) -> tuple[Array, Array, float] | None:
        return (self.x[:, 0], self.y[:, 0], self.p) if self.on_a_line and self.p >= 1 else None

    @property
    def on_a_line(self) -> bool:
        return self.x.shape[-1] == 1 and self._metric.name == "euclidean"

    def coarser(self) -> Coarsening | None:
        if not (self.quadratic and self.merges):
            return None
        return MergedPoints(self) if max(self.shape) >= FEWEST_TO_MERGE else None
