"""Graphs, with the cost of the shortest path."""

import sys
from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from monge.core import checks, pool
from monge.core.arrays import Array, to_numpy
from monge.core.memory import require_memory
from monge.geometry.heat import Heat
from monge.geometry.matrix import DenseMatrix
from monge.geometry.protocol import Entries, Geometry
from monge.kernels.cpu import paths
from monge.kernels.cpu.ordering import kd_order

# With more nodes than this, `scale` is estimated from the paths that start at `SAMPLED` of them.
MOST_TO_AVERAGE, SAMPLED = 2000, 32


def shortest_edges(n: int, tails: Array, heads: Array, lengths: Array) -> Entries:
    """Each undirected edge once, at its least length, and no loops."""
    ranked = np.argsort(lengths, kind="stable")
    low, high, lengths = np.minimum(tails, heads)[ranked], np.maximum(tails, heads)[ranked], lengths[ranked]
    firsts = np.unique(low.astype(np.int64) * n + high, return_index=True)[1]
    kept = firsts[(low != high)[firsts] & (lengths[firsts] < np.inf)]
    return low[kept].astype(np.int32), high[kept].astype(np.int32), lengths[kept]


class Network(DenseMatrix):
    """What graphs and meshes share: nodes, edges between neighbours, and distances along paths or by heat flow."""

    _dimension = 0  # of the nodes' masses in `_diffusion`

    def __init__(self, n: int, edges: Entries, p: float, distance: str) -> None:
        self.p, self.distance, self._edges = checks.number("p", p), distance, edges
        self._set_shapes((n,), (n,))
        if distance not in ("geodesic", "heat"):
            raise ValueError(f"distance must be 'geodesic' or 'heat', not {distance!r}")
        if distance == "heat" and self.p != 2:
            raise ValueError(f"the heat kernel stands for the squared distance, so p must be 2, not {p!r}")

    @abstractmethod
    def _diffusion(self) -> tuple[Any, Array]:
        """The Laplacian, and the nodes' masses."""

    @cached_property
    def _shortcuts(self) -> Entries:
        """The edges that shortest paths are made of."""
        return self._edges

    @cached_property
    def solved_as(self) -> Geometry:
        return Heat(self, self._diffusion, self._dimension) if self.distance == "heat" else self

    def edges(self) -> Entries | None:
        return self._shortcuts if self.p == 1 else None

    def neighbours(self) -> tuple[Array, Array]:
        return self._edges[:2]

    def _adjacency(self, edges: Entries) -> Any:
        from scipy.sparse import csr_array

        return csr_array((np.tile(edges[2], 2), (np.append(*edges[:2]), np.append(*edges[1::-1]))), self.shape)

    def _from_landmarks(self, count: int) -> Array:
        """The distances along the edges from a few nodes."""
        from scipy.sparse.csgraph import dijkstra

        return dijkstra(self._adjacency(self._edges), indices=np.random.default_rng(0).choice(self.shape[0], count))

    @cached_property
    def costs(self) -> Array:  # type: ignore[override]
        n, advice = self.shape[0], "Exact transport with p=1 needs none, and nor does distance='heat'."
        require_memory(9 * n * n, "the table of shortest paths", advice)
        edges, costs = self._adjacency(self._shortcuts), np.empty(self.shape)
        sources = kd_order(np.nan_to_num(self._from_landmarks(6).T.copy(), posinf=-1e100), paths.LANES)
        args = edges.indptr.astype(np.int64), edges.indices.astype(np.int32), edges.data, sources, costs
        pool.run(paths.shortest_paths, n, n * (n + edges.nnz), *args, multiple=paths.LANES)
        return costs if self.p == 1 else np.power(costs, self.p, out=costs)

    def mean_cost(self) -> float:
        if self.shape[0] <= MOST_TO_AVERAGE:
            return super().mean_cost()
        costs = self._from_landmarks(SAMPLED) ** self.p
        return float(costs.mean(where=costs < np.inf))

    @property
    def symmetric(self) -> bool:
        return True

    def indefinite_reason(self) -> str:
        return "the Gibbs kernel of geodesic distances is not known to be positive definite. Use distance='heat'"

    def neighbour_eps(self) -> float:
        lengths = self._edges[2][self._edges[2] > 0]
        return float(1.5 * np.median(lengths)) ** self.p if len(lengths) else 1.0


class Graph(Network):
    """The nodes of an undirected graph, with the cost `shortest path ** p`. Nodes with no path between are forbidden.

    `lengths` is a square `scipy.sparse` matrix, with each edge stored in either direction or in both. Exact transport
    with p=1 is a flow on the edges. Other geodesic problems compute all the shortest paths, which takes n² memory.
    `distance="heat"` (p=2, eps > 0) takes the heat kernel as the Gibbs kernel, with edges weighted 1 / length².
    """

    def __init__(self, lengths: Any, *, p: float = 2, distance: str = "geodesic") -> None:
        sparse = sys.modules.get("scipy.sparse")
        if not (sparse and sparse.issparse(lengths)):
            raise ValueError("lengths must be a scipy.sparse matrix, in which an entry that is not stored is no edge")
        if lengths.ndim != 2 or lengths.shape[0] != lengths.shape[1] or lengths.shape[0] == 0:
            raise ValueError(f"lengths must be a square matrix, not one of shape {lengths.shape}")
        n, listed = lengths.shape[0], lengths.tocoo()
        values, self.style = to_numpy("lengths", listed.data)
        low, high = np.minimum(listed.row, listed.col), np.maximum(listed.row, listed.col)
        for bad in np.flatnonzero(~(values >= 0) | ((values == 0) & (low != high) & (distance == "heat")))[:1]:
            rule = "positive for the heat kernel" if values[bad] == 0 else "a number and not negative"
            raise ValueError(f"lengths[{listed.row[bad]}, {listed.col[bad]}] is {values[bad]}: a length must be {rule}")
        _, firsts, edge = np.unique(low.astype(np.int64) * n + high, return_index=True, return_inverse=True)
        for bad in np.flatnonzero(~np.isclose(values, values[firsts][edge], 1e-6, 0) & (low != high))[:1]:
            raise ValueError(
                f"lengths gives the edge between {low[bad]} and {high[bad]} as both {values[firsts[edge[bad]]]} and "
                f"{values[bad]}, but the graph is undirected"
            )
        super().__init__(n, shortest_edges(n, low, high, values), p, distance)

    def __repr__(self) -> str:
        return f"Graph({self.shape[0]} nodes, {len(self._edges[2])} edges, p={self.p:g}, distance={self.distance!r})"

    def _diffusion(self) -> tuple[Any, Array]:
        from scipy.sparse.csgraph import laplacian

        return laplacian(self._adjacency((*self._edges[:2], self._edges[2] ** -2.0))), np.ones(self.shape[0])
