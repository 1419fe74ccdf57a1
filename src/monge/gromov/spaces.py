"""A measure with costs among its own bins: a matrix, or a cloud whose squared distances are never stored."""

from functools import cached_property
from typing import Any

import numpy as np

from monge.core.arrays import Array
from monge.core.memory import require_memory
from monge.geometry import Geometry, Grid, Points
from monge.geometry.protocol import ROWS

# A matrix is treated as a cloud if it is the squared distances of one in up to this many dimensions.
MOST_DIMENSIONS = 12
# Up to this many terms, NumPy has the distances before a geometry is set up.
FEW_TERMS = 4000


class _Space:
    masses: Array
    squares: Any
    times: Any

    @cached_property
    def signature(self) -> Array:
        """What each bin is like, whatever the numbering."""
        mean = self.times(self.masses)
        further = self.times(self.masses * mean) / (self.masses @ np.abs(mean) or 1)
        return np.array([mean, self.times(self.masses, True), np.sqrt(np.abs(self.squares)), further]).T


class MatrixSpace(_Space):
    def __init__(self, costs: Array, masses: Array) -> None:
        self.costs, self.masses = costs, masses

    @cached_property
    def symmetric(self) -> bool:
        return np.array_equal(self.costs, self.costs.T)

    def times(self, values: Array, transposed: bool = False) -> Array:
        return (self.costs.T if transposed else self.costs) @ values

    @cached_property
    def squares(self) -> Array:
        """For each bin, the mean squared cost to the others and from them."""
        rows = np.einsum("ij,ij,j->i", self.costs, self.costs, self.masses)
        return rows if self.symmetric else (rows + np.einsum("ij,ij,i->j", self.costs, self.costs, self.masses)) / 2

    def between(self, rows: Any, columns: Array) -> Array:
        return self.costs[:, columns][rows]

    def take(self, bins: Array, masses: Array) -> "MatrixSpace":
        return MatrixSpace(self.costs[np.ix_(bins, bins)], masses)

    def for_matching(self) -> "MatrixSpace":
        """Costs that tell far bins apart. An adjacency matrix does not, but its shortest paths do."""
        if np.count_nonzero(self.costs) > self.costs.size / 2:
            return self
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import shortest_path

        hops = shortest_path(csr_array(self.costs != 0), directed=False, unweighted=True)
        hops = np.minimum(hops, 1 + hops.max(where=hops < np.inf, initial=0))
        return MatrixSpace(hops + self.costs / (2 * np.abs(self.costs).max() or 1), self.masses)


class CloudSpace(_Space):
    symmetric = True

    def __init__(self, points: Array, masses: Array) -> None:
        self.x, self.masses = points - masses @ points, masses
        self.norms = np.square(self.x).sum(1)

    @cached_property
    def costs(self) -> Array:
        require_memory(16 * len(self.x) ** 2, "the matrix of costs", "Two clouds with squared distances need none.")
        return self.between(slice(None), np.arange(len(self.x)))

    def times(self, values: Array, transposed: bool = False) -> Array:
        return np.multiply.outer(self.norms, values.sum(0)) + self.norms @ values - 2 * self.x @ (self.x.T @ values)

    @cached_property
    def squares(self) -> Array:
        x, s, a = self.x, self.norms, self.masses
        return s * s + 2 * s * (a @ s) + a @ s**2 - 4 * x @ ((a * s) @ x) + 4 * np.vecdot(x @ (x.T * a @ x), x)

    def between(self, rows: Any, columns: Array) -> Array:
        x, y = self.x[rows], self.x[columns]
        if len(x) * y.size > FEW_TERMS:
            return Points(x, y).dense()
        return np.vecdot(gaps := x[:, None] - y, gaps)

    def take(self, bins: Array, masses: Array) -> "CloudSpace":
        return CloudSpace(self.x[bins], masses)

    def for_matching(self) -> "CloudSpace":
        return self


Space = MatrixSpace | CloudSpace


def _embedding(costs: Array, used: Array) -> Array | None:
    """Points with these squared distances, by pivoted Cholesky on their products seen from the first."""
    points, left, scale = np.zeros((len(costs), 0)), costs[0].copy(), np.abs(costs[used.argmax(), used]).max()
    while left.max() > 1e-13 * scale:
        if points.shape[1] == MOST_DIMENSIONS:
            return None
        pivot = left.argmax()
        axis = ((costs[0] + costs[0, pivot] - costs[pivot]) / 2 - points @ points[pivot]) / np.sqrt(left[pivot])
        points, left = np.column_stack([points, axis]), left - axis**2
    if not points.size or left.min() < -1e-12 * scale:
        return None
    return points if np.abs(Points(points).dense() - costs).max() <= 1e-12 * scale else None


def as_space(name: str, geometry: Geometry, masses: Array) -> Space:
    points = geometry.points if isinstance(geometry, Grid) else geometry
    if geometry.shape[0] != geometry.shape[1] or (isinstance(points, Points) and not points.shared_support):
        raise ValueError(f"{name} must hold the costs among one set of bins, as Points(x) or a square matrix does")
    if isinstance(points, Points) and points.quadratic:
        return CloudSpace(points.embedded(ROWS) * np.sqrt(points._factor), masses)
    require_memory(
        48 * geometry.shape[0] ** 2, "Gromov-Wasserstein on a matrix", "Points with p=2 need only linear memory."
    )
    if geometry.may_forbid:
        raise ValueError(
            f"{name} has costs that are infinite or not stored; for a graph, pass a dense matrix or a connected Graph"
        )
    costs = geometry.dense()
    embedded = _embedding(costs, masses > 0) if len(masses) > 4 * MOST_DIMENSIONS else None
    return MatrixSpace(costs, masses) if embedded is None else CloudSpace(embedded, masses)
