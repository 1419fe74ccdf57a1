"""Triangle meshes."""

from functools import cached_property
from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike
from monge.geometry.network import Network, shortest_edges
from monge.geometry.protocol import Entries

# Geodesics are exact across this many rings of triangles, and across all of a mesh with this few vertices.
RINGS, FEW_VERTICES = 6, 400
# A triangle whose height is under this share of its longest side is crossed only along its sides.
SLIVER = 1e-6


class Mesh(Network):
    """The vertices of a surface, with the cost `geodesic distance ** p`. Multiply a density by `areas` for its masses.

    Args:
        vertices: positions (n, 3), or (n, 2) in the plane.
        faces: the three vertices of each triangle, (f, 3), counted from 0.
        p: the power of the distance.
        distance: "geodesic" computes all n² distances, at the first use. "heat" (p=2, eps > 0) takes the heat kernel
            as the Gibbs kernel, which is another cost but needs only about linear memory.

    >>> square = Mesh([[0, 0], [3, 0], [3, 4], [0, 4]], [[0, 1, 2], [0, 2, 3]], p=1)
    >>> square.toarray()[1].round(9), square.areas
    (array([3., 0., 4., 5.]), array([4., 2., 4., 2.]))
    """

    _dimension = 2

    def __init__(self, vertices: ArrayLike, faces: ArrayLike, *, p: float = 2, distance: str = "geodesic") -> None:
        self.vertices, self.style = checks.finite("vertices", vertices, copy=True)
        corners, _ = checks.finite("faces", faces)
        if self.vertices.shape[1:] not in ((2,), (3,)):
            raise ValueError(f"vertices must have shape (n, 3) or (n, 2), not {self.vertices.shape}")
        if corners.shape[1:] != (3,) or not len(corners):
            raise ValueError(f"faces must be triangles, of shape (f, 3), not {corners.shape}")
        n = len(self.vertices)
        strange = (corners < 0) | (corners >= n) | (corners % 1 != 0)
        checks.refuse_where("faces", corners, strange, f"it must be a vertex's index, from 0 to {n - 1}")
        self.faces = corners.astype(np.int64)
        ranked = np.sort(self.faces, 1)
        self._triangles = np.unique(ranked[(np.diff(ranked) > 0).all(1)], axis=0)
        if not len(self._triangles):
            raise ValueError("faces has no triangle with three different vertices")
        self._positions = np.pad(self.vertices - self.vertices.mean(0), ((0, 0), (0, 3 - self.vertices.shape[1])))
        tails, heads = self._triangles[:, [0, 0, 1]].ravel(), self._triangles[:, [1, 2, 2]].ravel()
        self._sides = tails, heads, np.linalg.norm(self._positions[tails] - self._positions[heads], axis=1)
        super().__init__(n, shortest_edges(n, *self._sides), p, distance)

    def __repr__(self) -> str:
        return f"Mesh({self.shape[0]} vertices, {len(self.faces)} faces, p={self.p:g}, distance={self.distance!r})"

    @cached_property
    def _face_areas(self) -> Array:
        first, second, third = self._positions[self._triangles.T]
        return np.linalg.norm(np.cross(second - first, third - first), axis=1) / 2

    @property
    def areas(self) -> Any:
        """A third of the area of the triangles around each vertex."""
        return self.style.wrap(np.bincount(self._triangles.ravel(), self._face_areas.repeat(3), self.shape[0]) / 3)

    @cached_property
    def _diffusion(self) -> tuple[Any, Array]:
        """The intrinsic Delaunay Laplacian has no negative weight on any mesh, so its heat kernel is positive."""
        from robust_laplacian import mesh_laplacian
        from scipy.sparse import coo_array

        used, triangles = np.unique(self._triangles, return_inverse=True)
        laplacian, masses = mesh_laplacian(self._positions[used], triangles.reshape(-1, 3))
        listed, areas = laplacian.tocoo(), np.full(self.shape[0], masses.diagonal().mean())
        areas[used] = masses.diagonal()
        return coo_array((listed.data, (used[listed.row], used[listed.col])), self.shape), areas

    def _sound_triangles(self) -> Array:
        """Those that exact geodesics can cross: no slivers, and none on an edge that has more than two."""
        tails, heads, lengths = self._sides
        _, edge, counts = np.unique(tails * self.shape[0] + heads, return_inverse=True, return_counts=True)
        thick = 2 * self._face_areas > SLIVER * lengths.reshape(-1, 3).max(1) ** 2
        return self._triangles[thick & (counts[edge].reshape(-1, 3).max(1) <= 2)]

    @cached_property
    def _shortcuts(self) -> Entries:
        """Exact geodesics between vertices a few rings apart. Longer ones are chains of these."""
        from igl import exact_geodesic
        from scipy.sparse import csr_array

        n, triangles = self.shape[0], self._sound_triangles()
        corners = np.ones(triangles.size, bool), (triangles.ravel(), np.arange(len(triangles)).repeat(3))
        patches = around = csr_array(corners, (n, len(triangles)))
        touching = around.T @ around
        for _ in range(RINGS - 1 if n > FEW_VERTICES else n):
            patches, before = patches @ touching, patches.nnz
            if patches.nnz == before:
                break
        positions = self._positions / (unit := self._sides[2].mean())  # its tolerances are absolute
        found = [self._sides]
        for source in np.flatnonzero(np.diff(patches.indptr)):
            patch = triangles[patches.indices[patches.indptr[source] : patches.indptr[source + 1]]]
            near, local = np.unique(patch, return_inverse=True)
            ends = {"VS": np.flatnonzero(near == source), "VT": np.flatnonzero(near > source)}
            if len(ends["VT"]):
                lengths = unit * exact_geodesic(positions[near], local.reshape(-1, 3), **ends)
                found.append((np.full(len(lengths), source), near[ends["VT"]], lengths))
        tails, heads, lengths = (np.concatenate(parts) for parts in zip(*found, strict=True))
        # A vertex that the patch does not reach gets a length that is zero or huge.
        straight = np.linalg.norm(self._positions[tails] - self._positions[heads], axis=1)
        reached = (lengths >= straight * (1 - 1e-6)) & (lengths < 1e30 * unit)
        return shortest_edges(n, tails[reached], heads[reached], lengths[reached])
