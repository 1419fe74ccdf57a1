"""`pairwise`: a loss between every two measures."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from monge.core import checks, pool
from monge.core.arrays import Array
from monge.core.iteration import Control, ProgressOption
from monge.core.memory import require_memory
from monge.geometry import Points
from monge.geometry.protocol import COLUMNS, ROWS
from monge.losses.mmd import mmd
from monge.losses.sinkhorn import sinkhorn_divergence
from monge.matrices.exact import Row, Run, one_pair, runs
from monge.matrices.inputs import Collections, read_collections, spread_out
from monge.parallel.tasks import map_tasks
from monge.transport.distance import sliced_wasserstein

LOSSES: dict[str, Any] = {
    "wasserstein": None,
    "sinkhorn": sinkhorn_divergence,
    "sinkhorn_divergence": sinkhorn_divergence,
    "mmd": mmd,
    "sliced_wasserstein": sliced_wasserstein,
}
# The least and the most nanoseconds of one core in a strip, and about how many entries a table has.
STRIP_TIMES, TABLE_ENTRIES = (1e6, 4e8), 2**22


def choose_loss(loss: Any, eps: float | None) -> Callable[..., Any] | None:
    """A function of a geometry and two masses, or None for the exact distance."""
    if not callable(loss) and not (isinstance(loss, str) and loss in LOSSES):
        raise ValueError(f"loss must be one of {', '.join(LOSSES)} or a function, not {loss!r}")
    function = loss if callable(loss) else LOSSES[loss]
    if (function is sinkhorn_divergence) != (eps is not None):
        raise ValueError("loss='sinkhorn' needs eps, and no other loss takes it")
    return function if eps is None else partial(function, eps=checks.number("eps", eps))


class Job:
    """The pairs are numbered row by row, from the diagonal on if the matrix is symmetric, and cut into strips."""

    def __init__(self, collections: Collections, loss: Callable[..., Any] | None) -> None:
        self.collections, self.loss, (n, m) = collections, loss, collections.shape
        self.built_in = getattr(loss, "func", loss) in LOSSES.values()
        self.symmetric = collections.symmetric and self.built_in
        self.offsets = np.append(0, np.cumsum(m - np.arange(n) * self.symmetric))
        pairs = len(collections.first.bins) / n * len(collections.second.bins) / m
        self.pair_time = 12 * pairs + 1e4 if loss is None else 50 * pairs + 1e6
        self.step = max(1, int(np.clip(self.offsets[-1] // 16 * self.pair_time, *STRIP_TIMES) / self.pair_time))
        self.strips = math.ceil(self.offsets[-1] / self.step)

    def _pieces(self, strip: int) -> Iterator[tuple[int, int, int]]:
        """The row, the first column and the end of each part of a row."""
        at, stop = strip * self.step, min((strip + 1) * self.step, int(self.offsets[-1]))
        while at < stop:
            i = int(np.searchsorted(self.offsets, at, "right")) - 1
            first, length = at - int(self.offsets[i]) + i * self.symmetric, min(stop, int(self.offsets[i + 1])) - at
            yield i, first, first + length
            at += length

    def _exact(self, i: int, first: int, last: int) -> Iterator[Array]:
        collections = self.collections
        width = collections.first.starts[i + 1] - collections.first.starts[i]
        for start, stop in runs(collections.second, first, last, TABLE_ENTRIES / width):
            costs = Row(Run(collections, start, stop), i).costs(np.arange(stop - start))[0]
            yield costs ** (1 / collections.geometry.p)

    def _by_calls(self, i: int, first: int, last: int) -> Iterator[Any]:
        assert self.loss
        geometry, sources, targets = self.collections[:3]
        if isinstance(geometry, Points) or not self.built_in:
            for j in range(first, last):
                part, a, b = one_pair(self.collections, i, j)
                yield [float(self.loss(part, a.reshape(part.shapes[ROWS]), b.reshape(part.shapes[COLUMNS])))]
            return
        a, step = spread_out(sources, i, i + 1, geometry.shape[ROWS]), max(1, 2**18 // geometry.shape[COLUMNS])
        for start in range(first, last, step):
            b = spread_out(targets, start, min(start + step, last), geometry.shape[COLUMNS])
            yield self.loss(
                geometry, a.reshape(geometry.shapes[ROWS]), b.reshape(-1, *geometry.shapes[COLUMNS])
            ).tolist()

    def compute(self, strip: int) -> Array:
        compute = self._exact if self.loss is None else self._by_calls
        return np.concatenate([values for piece in self._pieces(strip) for values in compute(*piece)])

    def run(self, strips: list[int], client: Any) -> Iterator[tuple[int, Array]]:
        """Each strip with its values, in any order."""
        if client is not None:
            yield from map_tasks(client, Job.compute, self, strips)
            return

        def compute(some: list[int], start: int, stop: int) -> list[tuple[int, Array]]:
            return [(strip, self.compute(strip)) for strip in some[start:stop]]

        together = 8 * pool.threads()
        for some in (strips[at : at + together] for at in range(0, len(strips), together)):
            for part in pool.run(compute, len(some), len(some) * self.step * self.pair_time, some):
                yield from part

    def assemble(self, results: Iterable[tuple[int, Array]], progress: ProgressOption) -> Array:
        require_memory(8 * math.prod(self.collections.shape), "the matrix", "`nearest` needs none.")
        matrix = np.empty(self.collections.shape)
        with Control(1, None, progress) as control:
            for done, (strip, values) in enumerate(results, 1):
                for i, first, last in self._pieces(strip):
                    matrix[i, first:last], values = values[: last - first], values[last - first :]
                    if self.symmetric:
                        matrix[first:last, i] = matrix[i, first:last]
                control.n_iter = done
                control.tell(0.0, 0.0, done / self.strips)
        return matrix


def pairwise(
    geometry: Any,
    measures: Any,
    others: Any = None,
    *,
    loss: str | Callable[..., Any] = "wasserstein",
    eps: float | None = None,
    metric: Any = None,
    p: float | None = None,
    client: Any = None,
    progress: ProgressOption = False,
) -> Any:
    """The matrix of a loss from each of `measures` to each of `others`, on all cores. Each is scaled to total 1.

    Args:
        geometry: where the histograms sit, or None if the measures are clouds.
        measures: histograms (K, *shape), or the rows of a dense or sparse matrix. With no geometry, a list of clouds
            of any sizes: each an array (n, d), or a `Cloud` of points and masses.
        others: the same; None means `measures`.
        loss: "wasserstein", "sinkhorn" (the divergence, with `eps`), "mmd", "sliced_wasserstein", or a function of
            a geometry and two masses.
        metric, p: for clouds, as for `Points`.
        client: a Dask `Client`, whose workers then do the work.
        progress: as for `solve`.

    >>> pairwise(None, [[0, 2], [3], [0, 2]], p=1)
    array([[0., 2., 0.],
           [2., 0., 2.],
           [0., 2., 0.]])
    """
    function = choose_loss(loss, eps)
    job = Job(read_collections(geometry, measures, others, metric, p, function is None), function)
    return job.collections.style.wrap(job.assemble(job.run(list(range(job.strips)), client), progress))
