"""`nearest`: exact nearest neighbours, with most candidates ruled out by lower bounds."""

import math
from typing import Any, NamedTuple

import numpy as np

from monge.core import checks, pool
from monge.core.arrays import Array
from monge.core.iteration import Control, ProgressOption
from monge.kernels.cpu.guessing import LANES
from monge.matrices.exact import Row, Run, runs
from monge.matrices.inputs import Collections, read_collections

# The entries of a table, where the measures share bins and where they do not.
SHARED_ENTRIES, OWN_ENTRIES = 2**24, 2**19
# A bound rules a candidate out only beyond this share of the costs, which covers its rounding.
ROUNDING = 1e-9


class Neighbours(NamedTuple):
    """A row for each query, nearest first."""

    distances: Any
    indices: Any


def _split(collections: Collections) -> list[Run]:
    whole, width = Run(collections, 0, collections.shape[1]), np.diff(collections.first.starts).max()
    shared = len(whole.measures.bins) > 2 * len(whole.used)
    if shared and len(whole.used) * width <= SHARED_ENTRIES:
        return [whole]
    spans = runs(collections.second, 0, whole.count, (SHARED_ENTRIES if shared else OWN_ENTRIES) / width)
    return [Run(collections, *span) for span in spans]


def _search(split: list[Run], query: int, k: int, itself: bool) -> tuple[Array, Array]:
    """Try the candidates in the order of their bounds. The potentials of each try raise the bounds of the rest."""
    best, indices, ceiling = np.empty(0), np.empty(0, int), math.inf
    for run in split:
        row, waiting, bounds = Row(run, query), np.arange(run.count), np.full(run.count, -np.inf)
        waiting = waiting[waiting + run.first != query] if itself else waiting
        row.raise_bounds(None, waiting, bounds)
        bins_each, step = len(run.measures.bins) / run.count, LANES
        while len(waiting := waiting[bounds[waiting] <= ceiling]):
            order = np.argpartition(bounds[waiting], min(step, len(waiting) - 1))
            chosen, waiting = waiting[order[:step]], waiting[order[step:]]
            values, potentials = row.costs(chosen, ceiling)
            best, indices = np.append(best, values), np.append(indices, run.first + chosen)
            kept = np.lexsort((indices, best))[:k]
            best, indices = best[kept], indices[kept]
            if len(best) == k:
                ceiling = best[-1] + ROUNDING * (abs(best[-1]) + np.abs(values).max())
            # New bounds cost a pass over the table each, so they go on only while they rule out more than that.
            worth = len(run.used) / bins_each
            if step == LANES and (before := np.count_nonzero(bounds[waiting] <= ceiling)) > 2 * worth:
                row.raise_bounds(potentials, waiting, bounds)
                if before - np.count_nonzero(bounds[waiting] <= ceiling) >= worth or len(best) < k:
                    continue
            step = min(2 * step, 16 * LANES)
    return best, indices


def nearest(
    geometry: Any,
    queries: Any,
    others: Any = None,
    *,
    k: int = 1,
    metric: Any = None,
    p: float | None = None,
    progress: ProgressOption = False,
) -> Neighbours:
    """The k of `others` that are nearest to each query in the exact Wasserstein distance.

    With no `others`, they are the other queries. The remaining arguments are those of `pairwise`.

    >>> nearest(None, [[0, 2]], [[9], [0, 3], [3]], k=2, p=1)
    Neighbours(distances=array([[0.5, 2. ]]), indices=array([[1, 2]]))
    """
    collections, k = read_collections(geometry, queries, others, metric, p, True, "queries"), checks.count("k", k)
    (n, m), split = collections.shape, _split(collections)
    if k > m - (others is None):
        raise ValueError(f"k is {k}, but each query has only {m - (others is None)} others to choose from")
    costs, indices = np.empty((n, k)), np.empty((n, k), int)

    def search(first: int, start: int, stop: int) -> None:
        for query in range(first + start, first + stop):
            costs[query], indices[query] = _search(split, query, k, others is None)

    with Control(1, None, progress) as control:
        for first in range(0, n, together := 16 * pool.threads()):
            pool.run(search, count := min(together, n - first), 1e8 * count, first)
            control.n_iter = first + count
            control.tell(0.0, 0.0, control.n_iter / n)
    return Neighbours(collections.style.wrap(costs ** (1 / collections.geometry.p)), collections.style.move(indices))
