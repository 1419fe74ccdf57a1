"""Quantiles and ranks in several dimensions (Chernozhukov, Galichon, Hallin and Henry, 2017)."""

from typing import Any

import numpy as np

from monge.continuous.sampled import semidiscrete_sampled
from monge.continuous.semidiscrete import read_targets, semidiscrete
from monge.core import checks
from monge.core.arrays import ArrayLike
from monge.geometry import Grid, Points
from monge.geometry.protocol import ROWS


class Quantiles:
    """The optimal map from the uniform distribution on the unit cube to a sample, and the way back.

    On a line these are the usual quantiles and mid-ranks. Up to three dimensions the map is exact; beyond, it is
    `semidiscrete_sampled`. Further keywords go to the solver, whose result is `transport`.

    >>> Quantiles([30, 10, 20, 20]).ranks.round(6)
    array([0.875, 0.125, 0.5  , 0.5  ])
    """

    def __init__(self, points: ArrayLike, masses: ArrayLike | None = None, **options: Any) -> None:
        self._sample, b, self._style = read_targets(points, masses)
        distinct, owners = np.unique(self._sample.x, axis=0, return_inverse=True)
        dimension, b = distinct.shape[1], np.bincount(owners, b)
        if dimension <= 3:
            cube = Grid((1,) * dimension, origin=0.5)
            self.transport = semidiscrete(cube, np.ones(cube.dimensions), distinct[b > 0], b[b > 0], **options)
        else:
            self.transport = semidiscrete_sampled(
                lambda n, random: random.random((n, dimension)), distinct[b > 0], b[b > 0], **options
            )
        self._ranks = self._sample.with_points(self.transport.centroids, 1)
        self._heights = Points(self.transport.centroids, distinct[b > 0]).cheapest(ROWS, self.transport.potential, 1)[0]
        # The rank of each point of the sample: the centroid of its cell.
        self.ranks = self.rank(self._sample.x)

    def rank(self, points: ArrayLike) -> Any:
        """The rank of the sample point that each new one stands in for. The map is cyclically monotone."""
        geometry = self._ranks.with_points(points, ROWS)
        found = geometry.y[geometry.cheapest(ROWS, self._heights, 1)[1][1]]
        return self._style.wrap(self._sample.from_positions(found))

    def quantile(self, levels: ArrayLike) -> Any:
        """The sample point at each place in the unit cube."""
        places = checks.fractions("levels", levels)
        return self._style.wrap(self._sample.from_positions(self.transport.map(places)))
