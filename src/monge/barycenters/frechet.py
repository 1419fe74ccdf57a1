"""Where an atom of a free barycenter goes: the Fréchet mean of the points that it is paired with."""

from typing import Any

import numpy as np

from monge.core import pool
from monge.core.arrays import Array
from monge.geometry import Points
from monge.geometry.metrics import find_metric
from monge.kernels.cpu import frechet, tiles


class Space:
    """A metric and its power. Points here are embedded: for the metrics of directions, they are unit vectors."""

    def __init__(self, metric: Any, p: float, dimension: int) -> None:
        self.metric, self.p = find_metric(metric, dimension), p
        name = self.metric.name
        if name in ("a callable", "chebyshev") or (name == "cityblock" and p != 1):
            raise ValueError(
                f"atoms cannot be moved under {name} with p={p:g}. Use euclidean, sphere, haversine or cosine, or "
                "cityblock with p=1; or fix the support, and give `barycenter` a list of Points"
            )
        self.kind = frechet.ARC if self.metric.curved else frechet.CHORD if name == "cosine" else frechet.FLAT
        self.quadratic = name == "euclidean" and p == 2
        self.unit = self.metric.unit**p if self.metric.curved else 1.0  # of `geometry`'s costs

    def geometry(self, x: Array, y: Array) -> Points:
        return Points(x, y, metric="sphere" if self.metric.curved else self.metric.name, p=self.p)

    def project(self, x: Array) -> Array:
        """The nearest points of the space; Directions that cancel get one in general position, which is no saddle."""
        if self.kind == frechet.FLAT:
            return x
        lengths = np.linalg.norm(x, axis=1, keepdims=True)
        x = np.where(lengths > 1e-9, x, np.sin(1 + np.arange(x.shape[1])))
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    def restore(self, x: Array) -> Array:
        return self.metric.restore(x) if self.metric.curved else x

    def means(self, pairing: Any, points: Array, x: Array | None = None) -> tuple[Array, Array]:
        """The mean of `points` under each row of a CSR matrix, and its cost. Rows must not be empty.

        Where the cost is not convex, it is the minimum that lies downhill of `x`, or of the straight mean.
        """
        if self.metric.base == tiles.CITYBLOCK:
            line = Space("euclidean", 1, 1)
            axes, parts = zip(*(line.means(pairing, axis[:, None].copy()) for axis in points.T), strict=True)
            return np.hstack(axes), np.sum(parts, 0)
        if x is None or self.quadratic:
            x = self.project(pairing @ points / pairing.sum(1)[:, None])
        if self.quadratic:
            gaps = points[pairing.indices] - np.repeat(x, np.diff(pairing.indptr), 0)
            return x, np.add.reduceat(pairing.data * np.vecdot(gaps, gaps), pairing.indptr[:-1])
        x, costs, chord = x.copy(), np.empty(len(x)), self.kind == frechet.CHORD
        rows = pairing.indptr.astype(np.int64), pairing.indices.astype(np.int64), pairing.data
        args = *rows, points, self.kind, 2.0 * self.p if chord else float(self.p), x, costs
        pool.run(frechet.descend, len(x), 1000 * pairing.nnz, *args)
        return x, costs * (0.5**self.p if chord else 1)
