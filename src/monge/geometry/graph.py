"""Graphs, with the cost of the shortest path."""

import sys
from functools import cached_property
from typing import Any

import numpy as np

from monge.core.arrays import Array, to_numpy
from monge.geometry.network import Network, shortest_edges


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

    @cached_property
    def _diffusion(self) -> tuple[Any, Array]:
        from scipy.sparse.csgraph import laplacian

        return laplacian(self._adjacency((*self._edges[:2], self._edges[2] ** -2.0))), np.ones(self.shape[0])
