"""Clouds in k-d order, and the coarser ones that merging neighbours makes."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from monge.core import devices
from monge.core.arrays import Array
from monge.geometry.operators import CACHED_PAIRS
from monge.geometry.protocol import COLUMNS, ROWS
from monge.kernels.cpu.ordering import kd_order
from monge.kernels.cpu.tiles import TILE

if TYPE_CHECKING:
    from monge.geometry.points import Points

# From this dimension on, a matrix product is the faster way to squared distances.
PRODUCT_DIMENSION = 24
# Points merged into one by each coarsening, and the fewest that are worth merging.
MERGED, FEWEST_TO_MERGE = 4, 500
# A cell is wide if it has this many times the median scatter, and is in the widest quarter.
WIDE = 4


class Support:
    """One side's points, with what is computed from them alone."""

    def __init__(self, points: Array, embedded: Array) -> None:
        self.points, self.embedded = points, embedded

    @cached_property
    def order(self) -> Array:
        n, dimension = self.embedded.shape
        if n <= 2 * TILE or dimension >= PRODUCT_DIMENSION:
            return np.arange(n)
        return kd_order(self.embedded, MERGED if n >= FEWEST_TO_MERGE else TILE)

    def take(self, index: Any) -> "Support":
        points = np.ascontiguousarray(self.points[index])
        return Support(points, points if self.embedded is self.points else np.ascontiguousarray(self.embedded[index]))

    def centroids(self, masses: Array, size: int) -> "Support":
        """The centres of mass of runs of points. Runs of a k-d order are in k-d order."""
        starts = np.arange(0, len(masses), size)
        centres = np.add.reduceat(self.embedded * masses[:, None], starts) / np.add.reduceat(masses, starts)[:, None]
        coarse = Support(centres, centres)
        coarse.order = np.arange(len(centres))
        return coarse

    @cached_property
    def merged(self) -> tuple["Support", Array, float]:
        """The centroids of small k-d cells, each point's cell, and the mean squared distance to its centroid.

        The points of the widest cells stay single. Else a few outliers would set the resolution of the whole cloud.
        """
        n = len(self.points)
        if n < FEWEST_TO_MERGE:
            return self, np.arange(n), 0.0
        parents, coarse = np.empty(n, np.int64), self.take(self.order).centroids(np.ones(n), MERGED)
        parents[self.order] = np.arange(n) // MERGED
        gaps = self.embedded - coarse.embedded.take(parents, 0)
        scatters = np.bincount(parents, np.einsum("ij,ij->i", gaps, gaps))
        ranked = np.sort(scatters)
        if ranked[1] == 0 and (copies := self._merged_copies()):  # the last cell may be one point, with no scatter
            return *copies, 0.0
        narrow = scatters <= max(WIDE * ranked[len(ranked) // 2], ranked[3 * len(ranked) // 4])
        if len(single := np.flatnonzero(~narrow[parents])):
            centres = np.concatenate([coarse.embedded[narrow], self.embedded[single]])
            coarse, parents = Support(centres, centres), (np.cumsum(narrow) - 1)[parents]
            parents[single] = np.arange(len(centres) - len(single), len(centres))
        return coarse, parents, float(scatters[narrow].sum() / n)

    def _merged_copies(self) -> tuple["Support", Array] | None:
        """Cells that hold only copies of one point, and each point's cell, if that halves the cloud."""
        order = np.lexsort(self.embedded.T)
        starts, parents = np.arange(len(order)) % MERGED == 0, np.empty(len(order), np.int64)
        starts[1:] |= np.diff(self.embedded[order], axis=0).any(1)
        centres, parents[order] = self.embedded[order[starts]], np.cumsum(starts) - 1
        return (Support(centres, centres), parents) if 2 * len(centres) < len(order) else None


class MergedPoints:
    def __init__(self, fine: "Points") -> None:
        clouds, self.parents, scatters = zip(*(cloud.merged for cloud in fine._clouds), strict=True)
        self.geometry: Any = fine._between(*clouds)
        self.corrects = fine.shape[0] * fine.shape[1] > CACHED_PAIRS
        self.across = fine._between(fine._clouds[ROWS], clouds[COLUMNS])
        self.resolution = 4 * fine._factor * max(scatters) / clouds[ROWS].embedded.shape[1]

    def restrict(self, masses: Array, side: int) -> Array:
        if devices.on_host(masses):
            return np.array([np.bincount(self.parents[side], row) for row in masses])
        _, members, present = self._sent
        return (masses[:, members] * present).sum(2)

    @cached_property
    def _sent(self) -> list[Array]:
        """On the device: each row's parent, a table of each parent's rows, and which places in that table are used."""
        parents, places = self.parents[ROWS], np.arange(MERGED)
        sizes = np.bincount(parents)[:, None]
        members = np.argsort(parents).take(sizes.cumsum(0) - sizes + places, mode="clip")
        return [self.geometry.device.put(array) for array in (parents, members, 1.0 * (places < sizes))]

    def interpolate(self, values: Array, order: int) -> Array:
        return values.take(self.parents[ROWS], axis=1) if devices.on_host(values) else values[:, self._sent[0]]

    def prolong(self, potential: Array, eps: float, h: Array) -> Array:
        """A point differs from its centroid as its soft minimum does."""
        xp = devices.namespace(h)
        coarse, fine = (
            xp.empty_like(potential),
            xp.empty((len(h), self.across.shape[0]), dtype=h.dtype, device=h.device),
        )
        for geometry, out in (self.geometry, coarse), (self.across, fine):
            geometry.gibbs(eps, 1e-4).rows.softmin(h, xp.zeros_like(h[:1]), out)
        return fine + self.interpolate(potential - coarse, 1)
