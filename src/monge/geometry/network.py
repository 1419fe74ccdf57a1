"""What graphs and meshes share: nodes, edges between neighbours, and distances along paths or by heat flow."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from monge.core import checks, pool
from monge.core.arrays import Array
from monge.core.devices import Device
from monge.core.memory import require_memory
from monge.geometry.heat import Heat
from monge.geometry.matrix import DenseMatrix
from monge.geometry.operators import matrix_tiles
from monge.geometry.protocol import Coarsening, Entries, Geometry
from monge.kernels.cpu import paths
from monge.kernels.cpu.contraction import gather_stars
from monge.kernels.cpu.ordering import kd_order

# The fewest nodes that are worth merging, and the most that merging may leave, as a share.
FEWEST_TO_MERGE, MERGED_SHARE = 300, 0.6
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
    _dimension = 0  # of the nodes' masses in `_diffusion`

    def __init__(self, n: int, edges: Entries, p: float, distance: str) -> None:
        self.p, self.distance, self._edges = checks.number("p", p), distance, edges
        self._set_shapes((n,), (n,))
        if distance not in ("geodesic", "heat"):
            raise ValueError(f"distance must be 'geodesic' or 'heat', not {distance!r}")
        if distance == "heat" and self.p != 2:
            raise ValueError(f"the heat kernel stands for the squared distance, so p must be 2, not {p!r}")

    @property
    @abstractmethod
    def _diffusion(self) -> tuple[Any, Array]:
        """The Laplacian, and the nodes' masses."""

    @cached_property
    def _shortcuts(self) -> Entries:
        """The edges that shortest paths are made of."""
        return self._edges

    @cached_property
    def solved_as(self) -> Geometry:
        return Heat(self) if self.distance == "heat" else self

    def on(self, device: Device | None) -> Geometry:
        return self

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
    def _order(self) -> Array:
        """The nodes, with neighbours together."""
        return kd_order(np.nan_to_num(self._from_landmarks(6).T.copy(), posinf=-1e100), paths.LANES)

    @cached_property
    def _tiles(self) -> Any:
        return [(matrix_tiles(self.costs, False, order=self._order), self.shape)] * 2

    @cached_property
    def costs(self) -> Array:  # type: ignore[override]
        n, advice = self.shape[0], "Exact transport with p=1 needs none, and nor does distance='heat'."
        require_memory(9 * n * n, "the table of shortest paths", advice)
        edges, costs = self._adjacency(self._shortcuts), np.empty(self.shape)
        args = edges.indptr.astype(np.int64), edges.indices.astype(np.int32), edges.data, self._order, costs
        pool.run(paths.shortest_paths, n, n * (n + edges.nnz), *args, multiple=paths.LANES)
        return costs if self.p == 1 else np.power(costs, self.p, out=costs)

    def mean_cost(self) -> float:
        return super().mean_cost() if self.shape[0] <= MOST_TO_AVERAGE else self.rough_mean_cost()

    def rough_mean_cost(self) -> float:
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

    @cached_property
    def _stars(self) -> Coarsening | None:
        if self.shape[0] < FEWEST_TO_MERGE:
            return None
        stars = _Stars(self)
        return stars if 1 < stars.geometry.shape[0] < MERGED_SHARE * self.shape[0] else None

    def coarser(self) -> Coarsening | None:
        return self._stars


class _Seeds(Network):
    """Some of a network's nodes, each standing for its neighbours."""

    def __init__(self, fine: Network, seeds: Array, parents: Array, gaps: Array) -> None:
        tails, heads, lengths = fine._edges
        edges = shortest_edges(len(seeds), parents[tails], parents[heads], gaps[tails] + lengths + gaps[heads])
        super().__init__(len(seeds), edges, fine.p, fine.distance)
        self.fine, self.seeds, self.parents, self._dimension = fine, seeds, parents, fine._dimension

    @cached_property
    def costs(self) -> Array:  # type: ignore[override]
        return self.fine.costs[np.ix_(self.seeds, self.seeds)]

    @cached_property
    def _diffusion(self) -> tuple[Any, Array]:
        """Adding up the edges between stars makes them too stiff, so smooth functions set the scale."""
        from scipy.sparse import csr_array

        (laplacian, masses), n = self.fine._diffusion, len(self.parents)
        members = csr_array((np.ones(n), (self.parents, np.arange(n))))
        coarse, smooth = members @ laplacian @ members.T, np.nan_to_num(self.fine._from_landmarks(4).T, posinf=0)
        energy = (smooth[self.seeds] * (coarse @ smooth[self.seeds])).sum()
        return coarse * ((smooth * (laplacian @ smooth)).sum() / energy if energy > 0 else 1), members @ masses


class _Stars:
    corrects = True

    def __init__(self, fine: Network) -> None:
        from scipy.sparse import csr_array, diags_array, eye_array
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        edges, n = fine._adjacency(fine._edges), fine.shape[0]
        order = reverse_cuthill_mckee(edges, symmetric_mode=True).astype(np.int64)
        seeds, parents, gaps = gather_stars(
            edges.indptr.astype(np.int64), edges.indices.astype(np.int64), edges.data, order
        )
        coarse = _Seeds(fine, seeds, parents, gaps)
        self.geometry, self.resolution = coarse.solved_as, coarse.neighbour_eps() / 1.5**fine.p
        around = csr_array((np.ones(edges.nnz), edges.indices, edges.indptr), edges.shape) + eye_array(n)
        self.spread = diags_array(1 / around.sum(1)) @ around @ csr_array((np.ones(n), (np.arange(n), parents)))

    def restrict(self, masses: Array, side: int) -> Array:
        return np.ascontiguousarray(masses @ self.spread)

    def interpolate(self, values: Array, order: int) -> Array:
        return np.ascontiguousarray(values @ self.spread.T)

    def prolong(self, potential: Array, eps: float, h: Array) -> Array:
        return self.interpolate(potential, 1)
