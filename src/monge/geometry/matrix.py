"""Costs given as a matrix, dense or sparse."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from monge.core import checks, pool
from monge.core.arrays import Array, ArrayLike, Style, member_of, to_numpy
from monge.core.devices import Device
from monge.geometry.offload import DeviceCosts
from monge.geometry.operators import Shared, can_share, matrix_tiles, tiled_operator
from monge.geometry.protocol import COLUMNS, FULL_ACCURACY, ROWS, Entries, Geometry, Gibbs
from monge.kernels.cpu import pricing, sparse, tiles
from monge.kernels.cpu.ordering import kd_order

SAMPLE = 1024
# Neighbours are sought where both sides have this many bins. They exist if a few directions explain most of the costs.
FEWEST_TO_EMBED, LANDMARKS, DIRECTIONS, EXPLAINED = 1000, 32, 4, 0.9
COST_RULE = "a cost must be finite, or +inf to forbid the pair"


def _sample(costs: Array) -> Array:
    # An odd stride, which seldom falls in step with the rows.
    sample = costs[:: 1 if len(costs) <= 4 * SAMPLE else 1 + len(costs) // SAMPLE // 2 * 2]
    sample = sample[sample < np.inf]
    return sample if len(sample) else np.zeros(1)


class _Matrix(Geometry):
    """What dense and sparse matrices have in common. `costs` holds the entries."""

    costs: Array

    @cached_property
    def _extremes(self) -> tuple[float, float]:
        flat = self.costs.reshape(-1)
        lows, highs = zip(*pool.run(tiles.extremes, len(flat), len(flat) / 4, flat), strict=True)
        return min(lows), max(highs)

    def mean_cost(self) -> float:
        return float(self.costs.mean(where=self.costs < np.inf))

    def typical_costs(self) -> Array:
        return _sample(self.costs.reshape(-1))

    def highest_cost(self) -> float:
        return float(self.costs.max(where=self.costs < np.inf, initial=-np.inf))

    def halves(self) -> tuple[Geometry, Geometry]:
        if self.shape[0] != self.shape[1]:
            raise ValueError(
                f"the cost matrix has shape {self.shape}. Each measure is compared with itself too, which takes a "
                "square matrix on one shared support, or Points"
            )
        return self, self

    @staticmethod
    def _eps_from(nearest: Array) -> float:
        nearest = nearest[nearest < np.inf]
        return 1.5 * float(np.median(nearest)) if len(nearest) else 1.0


class DenseMatrix(_Matrix):
    def __init__(self, costs: Array, style: Style, device: Device | None = None) -> None:
        self.costs, self.style, self.device, self.batch_shape = costs, style, device, costs.shape[:-2]
        self._set_shapes(costs.shape[-2:-1], costs.shape[-1:])

    @classmethod
    def checked(cls, matrix: ArrayLike, copy: bool) -> Self:
        geometry = cls(*to_numpy("geometry", matrix, copy=copy))
        costs = geometry.costs
        if costs.ndim < 2 or costs.size == 0:
            raise ValueError(f"geometry must be Points, a Grid or a cost matrix, not an array of shape {costs.shape}")
        if not geometry._extremes[0] > -np.inf:
            checks.refuse_where("geometry", costs, ~(costs > -np.inf), COST_RULE)
        return geometry

    @property
    def may_forbid(self) -> bool:
        return self._extremes[1] == np.inf

    @cached_property
    def symmetric(self) -> bool:
        return self.shape[0] == self.shape[1] and np.array_equal(self.costs, self.costs.mT)

    def dense(self) -> Array:
        return self.costs.copy()

    def member(self, index: checks.Shape) -> Geometry:
        return DenseMatrix(member_of(self.costs, 2, index), self.style, self.device) if self.batch_shape else self

    def on(self, device: Device | None) -> Geometry:
        return self if device == self.device else DenseMatrix(self.costs, self.style, device)

    def pair_costs(self, rows: Array, columns: Array) -> Array:
        return self.costs[rows, columns]

    def take(self, rows: Array | None, columns: Array | None) -> Geometry:
        if columns is None:
            return self if rows is None else DenseMatrix(self.costs.take(rows, 0), self.style)
        picks = np.arange(self.shape[ROWS]) if rows is None else rows
        costs = np.empty((len(picks), len(columns)))
        pool.run(tiles.pick_entries, len(costs), 2 * costs.size, self.costs, picks, columns, costs)
        return DenseMatrix(costs, self.style)

    @cached_property
    def _embeddings(self) -> tuple[Array, Array] | None:
        """Coordinates for both sides, from their costs to a few landmarks, if the matrix behaves like a distance."""
        if min(self.shape) <= FEWEST_TO_EMBED:
            return None
        rows, columns = (np.arange(LANDMARKS) * n // LANDMARKS for n in self.shape)
        parts = self.costs[:, columns], self.costs[rows].T
        # A ban in all but name must not enter a first basis.
        if self.may_forbid or not 0 < np.ptp(self._extremes) < 100 * np.ptp(np.percentile(parts[ROWS][rows], [10, 90])):
            return None
        x, y = ((part - part.mean(1, keepdims=True)) / np.ptp(self._extremes) for part in parts)
        left, sizes, right = np.linalg.svd(x[rows] - x[rows].mean(0))
        if not np.square(sizes[:DIRECTIONS]).sum() > EXPLAINED * np.square(sizes).sum():
            return None
        scales = 1 / np.sqrt(sizes[:DIRECTIONS] + 1e-3 * sizes[0])
        return x @ right[:DIRECTIONS].T * scales, y @ left[:, :DIRECTIONS] * scales

    @property
    def merges(self) -> bool:
        return self._embeddings is not None

    def nearby_order(self, side: int) -> Array:
        assert self._embeddings
        return kd_order(self._embeddings[side], 2)

    def merged(self, a: Array, b: Array, sizes: tuple[int, int]) -> tuple[Geometry, Geometry]:
        across = self.take(None, np.arange(0, len(b), sizes[COLUMNS]))
        return across.take(np.arange(0, len(a), sizes[ROWS]), None), across

    def shares_kernel(self, eps: float) -> bool:
        spread = self._extremes[1] - self._extremes[0]
        return bool(self.device) or can_share(self.shape, spread, eps, self.costs.nbytes)

    @cached_property
    def _tiles(self) -> Any:
        return (matrix_tiles(self.costs, False), self.shape), (matrix_tiles(self.costs, True), self.shape[::-1])

    @cached_property
    def _sent(self) -> DeviceCosts | None:
        return self.device and DeviceCosts(self.device, tiles.MATRIX, self.costs[None], None)

    def gibbs(self, eps: float, accuracy: float = FULL_ACCURACY, batch: int = 0) -> Gibbs:
        if self.device and self._sent:
            return self._sent.gibbs(eps, accuracy, lambda: self.on(None).gibbs(eps, accuracy, batch))
        spread = self._extremes[1] - self._extremes[0]
        if batch > 1 and self.shares_kernel(eps):
            rows, columns = (Shared(layout, shape, eps, accuracy, spread) for layout, shape in self._tiles)
            return Gibbs(rows, rows if self.symmetric else columns)
        return Gibbs(
            *(tiled_operator(layout, shape, eps, accuracy, batch, self.costs.nbytes) for layout, shape in self._tiles)
        )

    def neighbour_eps(self) -> float:
        above = self.costs - self.costs.min(1, keepdims=True, where=self.costs < np.inf, initial=self.highest_cost())
        return self._eps_from(above.min(1, where=above > 0, initial=np.inf))


class _SparseOperator:
    def __init__(self, matrix: Any, eps: float) -> None:
        self.matrix, self.eps = matrix, eps
        self.shares = np.empty(matrix.nnz)

    def _weigh(self, h: Array, out: Array) -> None:
        matrix = self.matrix
        args = matrix.indptr, matrix.indices, matrix.data, self.eps, h, self.shares, out
        pool.run(sparse.softmin, len(out), 6 * matrix.nnz + 20 * len(out), *args)

    def _weights(self, h: Array) -> Any:
        self._weigh(h, np.empty(self.matrix.shape[0]))
        return type(self.matrix)((self.shares, self.matrix.indices, self.matrix.indptr), self.matrix.shape)

    def softmin(self, potential: Array, log_mass: Array, out: Array) -> None:
        for h, row in zip(potential + log_mass, out, strict=True):
            self._weigh(h, row)

    def mean(self, h: Array, values: Array) -> Array:
        return self._weights(h) @ values

    def mean_cost(self, h: Array) -> Array:
        return self._weights(h).multiply(self.matrix).sum(1)

    def entries(self, h: Array, least: Array, thin: bool = False) -> Iterator[Entries]:
        weights = self._weights(h).tocoo(copy=True)
        sparse.keep_shares(weights.row, weights.col, weights.data, least, thin)
        kept = weights.data > 0
        yield weights.row[kept], weights.col[kept], weights.data[kept]

    def cheapest(self, potential: Array, count: int, below: Array) -> tuple[Array, Entries]:
        matrix, n = self.matrix, len(below)
        best, prices, minima = np.empty((n, count), np.int32), np.empty((n, count)), np.empty(n)
        args = matrix.indptr, matrix.indices, matrix.data, potential, below, best, prices, minima
        pool.run(sparse.cheapest, n, 2 * matrix.nnz, *args)
        return minima, pricing.listed(best, prices)

    @cached_property
    def _places(self) -> Any:
        """Where each cost is stored, counted from 1."""
        matrix = self.matrix
        return type(matrix)((np.arange(1, matrix.nnz + 1), matrix.indices, matrix.indptr), matrix.shape)

    def pair_costs(self, outputs: Array, inputs: Array) -> Array:
        places, costs = (
            self._places[outputs, inputs] if len(outputs) else np.empty(0, int),
            np.full(len(outputs), np.inf),
        )
        costs[places > 0] = self.matrix.data[places[places > 0] - 1]
        return costs


class SparseMatrix(_Matrix):
    def __init__(self, matrix: Any) -> None:
        from scipy.sparse import csr_array

        if matrix.ndim != 2 or 0 in matrix.shape:
            raise ValueError(f"geometry must be a matrix with rows and columns, not one of shape {matrix.shape}")
        listed = matrix.tocoo(copy=True)
        listed.sum_duplicates()
        costs, self.style = to_numpy("geometry", listed.data)
        for bad in np.flatnonzero(~(costs > -np.inf))[:1]:
            raise ValueError(f"geometry[{listed.row[bad]}, {listed.col[bad]}] is {costs[bad]}: {COST_RULE}")
        allowed = costs < np.inf
        self.matrix = csr_array((costs[allowed], (listed.row[allowed], listed.col[allowed])), matrix.shape)
        self.costs = self.matrix.data
        self._set_shapes(matrix.shape[:1], matrix.shape[1:])

    @property
    def may_forbid(self) -> bool:
        return True

    @cached_property
    def _transposed(self) -> Any:
        return self.matrix.T.tocsr()

    @cached_property
    def symmetric(self) -> bool:
        parts = "indptr", "indices", "data"
        return all(np.array_equal(getattr(self.matrix, part), getattr(self._transposed, part)) for part in parts)

    def dense(self) -> Array:
        dense, listed = np.full(self.shape, np.inf), self.matrix.tocoo()
        dense[listed.coords] = listed.data
        return dense

    def take(self, rows: Array | None, columns: Array | None) -> Geometry:
        if rows is None and columns is None:
            return self
        matrix = self.matrix if rows is None else self.matrix[rows]
        return SparseMatrix(matrix if columns is None else matrix[:, columns])

    def gibbs(self, eps: float, accuracy: float = FULL_ACCURACY, batch: int = 0) -> Gibbs:
        return Gibbs(_SparseOperator(self.matrix, eps), _SparseOperator(self._transposed, eps))

    def neighbour_eps(self) -> float:
        rows, lowest, nearest = self.matrix.tocoo().row, np.full(self.shape[0], np.inf), np.full(self.shape[0], np.inf)
        np.minimum.at(lowest, rows, self.costs)
        above = self.costs - lowest[rows]
        np.minimum.at(nearest, rows[above > 0], above[above > 0])
        return self._eps_from(nearest)
