"""Exact costs from one measure to a run of others, which share a table of the costs to their bins."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from monge.core.arrays import Array
from monge.exact.solver import solve_exact
from monge.geometry import Geometry, Network, Points
from monge.geometry.protocol import COLUMNS, ROWS
from monge.kernels.cpu import many
from monge.kernels.cpu.guessing import LANES
from monge.matrices.inputs import Collections, member, spread_out

# A graph with more nodes than this has its W1 solved along the edges, with no table of shortest paths.
MOST_NODES = 4000


def runs(measures: many.Measures, first: int, last: int, entries: float) -> Iterator[tuple[int, int]]:
    """Split a range of measures into runs with about that many bins each."""
    while first < last:
        stop = int(np.searchsorted(measures.starts, measures.starts[first] + entries, "right")) - 1
        yield first, (stop := min(last, max(stop, first + 1)))
        first = stop


def one_pair(collections: Collections, i: int, j: int) -> tuple[Geometry, Array, Array]:
    """A geometry and masses for one pair. Points keep only the bins in use; other geometries keep their structure."""
    geometry, first, second = collections[:3]
    if isinstance(geometry, Points):
        (rows, a), (columns, b) = member(first, i), member(second, j)
        return geometry.take(rows, columns), a, b
    a, b = spread_out(first, i, i + 1, geometry.shape[ROWS]), spread_out(second, j, j + 1, geometry.shape[COLUMNS])
    return geometry, a[0], b[0]


class Run:
    """Consecutive measures of the second collection, with their bins renumbered from 0."""

    def __init__(self, collections: Collections, first: int, last: int) -> None:
        self.collections, self.first, self.count = collections, first, last - first
        starts, bins, masses = collections.second
        span = slice(starts[first], starts[last])
        self.used, places = np.unique(bins[span], return_inverse=True)
        self.measures = many.Measures(starts[first : last + 1] - starts[first], places.astype(np.int32), masses[span])
        self.smallest = int(np.diff(self.measures.starts).min())

    @cached_property
    def points(self) -> Points:
        """Gathered once, as points in many dimensions are dear to copy."""
        return self.collections.geometry.take(None, self.used)


class Row:
    """One measure of the first collection against a run."""

    def __init__(self, run: Run, i: int) -> None:
        self.run, self.i, whole = run, i, run.collections.geometry
        (bins, self.masses), self.table = member(run.collections.first, i), None
        flows = isinstance(whole, Network) and whole.p == 1 and whole.shape[ROWS] > MOST_NODES
        if len(bins) * run.smallest <= many.MOST_PAIRS and not flows:
            part = run.points.take(bins, None) if isinstance(whole, Points) else whole.take(bins, run.used)
            self.table = np.empty((len(run.used), math.ceil(len(bins) / LANES) * LANES))
            self.table[:, : len(bins)], self.table[:, len(bins) :] = part.dense().T, np.inf

    def costs(self, chosen: Array, ceiling: float = math.inf) -> tuple[Array, Array | None]:
        """As `many.solve_each`, with the problems that it leaves solved too."""
        values, potentials = np.full(len(chosen), np.nan), None
        if self.table is not None:
            values, potentials = many.solve_each(self.table, self.masses, self.run.measures, chosen, ceiling)
        for k in np.flatnonzero(np.isnan(values)):
            collections, j = self.run.collections, self.run.first + int(chosen[k])
            try:
                values[k] = solve_exact(*one_pair(collections, self.i, j), narrow=collections.style.narrow).value
            except ValueError as error:
                raise ValueError(f"between measures {self.i} and {j}: {error}") from None
        return values, potentials

    def raise_bounds(self, potentials: Array | None, chosen: Array, bounds: Array) -> None:
        if self.table is not None:
            given = np.zeros((1, self.table.shape[1])) if potentials is None else potentials[:LANES]
            many.raise_bounds(self.table, self.masses, given, self.run.measures, chosen, bounds)
