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
from monge.kernels.reference import grid

if TYPE_CHECKING:
    from monge.geometry.points import Points

# From this dimension on, a matrix product is the faster way to squared distances.
PRODUCT_DIMENSION = 24
# Points merged into one by each coarsening, and the fewest that are worth merging.
MERGED, FEWEST_TO_MERGE = 4, 500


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
        """The centroids of small k-d cells, each point's cell, and the mean squared distance to its centroid."""
        n = len(self.points)
        if n < FEWEST_TO_MERGE:
            return self, np.arange(n), 0.0
        parents, coarse = np.empty(n, np.int64), self.take(self.order).centroids(np.ones(n), MERGED)
        parents[self.order] = np.arange(n) // MERGED
        return coarse, parents, float(np.square(self.embedded - coarse.embedded[parents]).sum() / n)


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
        if self.geometry.shape[ROWS] == masses.shape[1]:
            return masses
        return grid.halve(grid.halve(masses[:, self._sent[1], None]))[:, :, 0]

    @cached_property
    def _sent(self) -> tuple[Array, Array]:
        """On the device: each row's parent, and the rows in the order of their parents."""
        return self.geometry.device.put(self.parents[ROWS]), self.geometry.device.put(np.argsort(self.parents[ROWS]))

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
