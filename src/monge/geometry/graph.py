"""Graphs, with the cost of the shortest path."""

import sys
from functools import cached_property
from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, to_numpy
from monge.core.memory import require_memory
from monge.geometry.matrix import DenseMatrix
from monge.geometry.protocol import Entries


class Graph(DenseMatrix):
    """The nodes of an undirected graph, with the cost `shortest path ** p`. Nodes with no path between are forbidden.

    `lengths` is a square `scipy.sparse` matrix, with each edge stored in either direction or in both. Exact transport
    with p=1 is a flow on the edges. Everything else computes all the shortest paths, which takes n² memory.
    """

    def __init__(self, lengths: Any, *, p: float = 2, distance: str = "geodesic") -> None:
        sparse = sys.modules.get("scipy.sparse")
        if not (sparse and sparse.issparse(lengths)):
            raise ValueError("lengths must be a scipy.sparse matrix, in which an entry that is not stored is no edge")
        if lengths.ndim != 2 or lengths.shape[0] != lengths.shape[1] or lengths.shape[0] == 0:
            raise ValueError(f"lengths must be a square matrix, not one of shape {lengths.shape}")
        if distance != "geodesic":
            raise ValueError(f"distance must be 'geodesic', not {distance!r}")
        self.p, n, listed = checks.number("p", p), lengths.shape[0], lengths.tocoo()
        self._set_shapes((n,), (n,))
        values, self.style = to_numpy("lengths", listed.data)
        for bad in np.flatnonzero(~(values >= 0))[:1]:
            place = f"lengths[{listed.row[bad]}, {listed.col[bad]}]"
            raise ValueError(f"{place} is {values[bad]}: a length must be a number and not negative")
        low, high = np.minimum(listed.row, listed.col), np.maximum(listed.row, listed.col)
        _, firsts, edge = np.unique(low.astype(np.int64) * n + high, return_index=True, return_inverse=True)
        for bad in np.flatnonzero(~np.isclose(values, values[firsts][edge], 1e-6, 0) & (low != high))[:1]:
            raise ValueError(
                f"lengths gives the edge between {low[bad]} and {high[bad]} as both {values[firsts[edge[bad]]]} and "
                f"{values[bad]}, but the graph is undirected"
            )
        kept = firsts[(low != high)[firsts] & (values[firsts] < np.inf)]
        self._edges = low[kept].astype(np.int32), high[kept].astype(np.int32), values[kept]

    def __repr__(self) -> str:
        return f"Graph({self.shape[0]} nodes, {len(self._edges[2])} edges, p={self.p:g})"

    def edges(self) -> Entries | None:
        return self._edges if self.p == 1 else None

    @cached_property
    def costs(self) -> Array:  # type: ignore[override]
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import dijkstra

        require_memory(9 * self.shape[0] ** 2, "the table of shortest paths", "Exact transport with p=1 needs none.")
        distances = dijkstra(csr_array((self._edges[2], self._edges[:2]), self.shape), directed=False)
        return np.power(distances, self.p, out=distances)

    @property
    def symmetric(self) -> bool:
        return True

    def indefinite_reason(self) -> str:
        return "the Gibbs kernel of shortest paths is not known to be positive definite"

    def neighbour_eps(self) -> float:
        lengths = self._edges[2][self._edges[2] > 0]
        return float(1.5 * np.median(lengths)) ** self.p if len(lengths) else 1.0
