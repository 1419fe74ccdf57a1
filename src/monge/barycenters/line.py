"""Exact barycenters on a line, under a convex cost: each quantile is the Fréchet mean of the inputs' quantiles."""

from collections.abc import Iterator, Sequence

import numpy as np

from monge.barycenters.frechet import Space
from monge.core.arrays import Array

# Quantiles held at a time.
BLOCK = 2**20
# Thinner slices of mass come from rounding in the cumulative sums.
SLIVER = 1e-15


class Slices:
    """The levels from 0 to 1, cut wherever an input's quantile function jumps, and at any further `cuts`."""

    def __init__(self, points: Sequence[Array], masses: Sequence[Array], cuts: Array | None = None) -> None:
        self.atoms, self.shares = [], []
        for values, weights in zip(points, masses, strict=True):
            order = np.flatnonzero(weights)[np.argsort(values[weights > 0])]
            cumulative = np.cumsum(weights[order] / weights.max())  # equal masses stay whole, so their sums are exact
            self.atoms.append(values[order])
            self.shares.append(cumulative / cumulative[-1])
        ends = np.unique(np.concatenate([[0], *self.shares, [] if cuts is None else cuts]))
        thick = np.diff(ends) > SLIVER * ends[1:]
        self.masses, self.levels = np.diff(ends)[thick], (ends[1:] + ends[:-1])[thick] / 2

    def quantiles(self) -> Iterator[tuple[slice, Array]]:
        """Blocks of slices, with each input's point (slices, K)."""
        step = max(1, BLOCK // len(self.atoms))
        for block in (slice(start, start + step) for start in range(0, len(self.levels), step)):
            pairs = zip(self.atoms, self.shares, strict=True)
            yield (
                block,
                np.column_stack([atoms[np.searchsorted(shares, self.levels[block])] for atoms, shares in pairs]),
            )


def _means(quantiles: Array, masses: Array, starts: Array, p: float) -> tuple[Array, Array]:
    """The Fréchet mean and its cost, for runs of slices."""
    from scipy.sparse import csr_array

    pairing = csr_array((masses.ravel(), np.arange(masses.size), np.append(starts * masses.shape[1], masses.size)))
    means, costs = Space("euclidean", p, 1).means(pairing, quantiles.reshape(-1, 1))
    return means[:, 0], costs


def _slice_means(quantiles: Array, weights: Array, p: float) -> Array:
    if p == 2:
        return quantiles @ weights
    # Any weighted median would do, and the middle one keeps the slices in order.
    if p == 1:
        order = np.argsort(quantiles, 1)
        ranked, shares = np.take_along_axis(quantiles, order, 1), np.cumsum(weights[order], 1)
        ends = np.column_stack([(shares < 0.5 - 1e-14).sum(1), (shares <= 0.5 + 1e-14).sum(1)])
        return np.take_along_axis(ranked, ends, 1).mean(1)
    return _means(quantiles, np.tile(weights, (len(quantiles), 1)), np.arange(len(quantiles)), p)[0]


def free_on_a_line(
    points: Sequence[Array], masses: Sequence[Array], weights: Array, p: float, size: int | None
) -> tuple[Array, Array, float]:
    """The atoms, their masses and the value. With `size`, the best that many atoms of equal mass."""
    if size is not None:
        slices = Slices(points, masses, np.arange(size) / size)
        quantiles = np.concatenate([block for _, block in slices.quantiles()])
        starts = np.searchsorted(slices.levels, np.arange(size) / size)
        atoms, costs = _means(quantiles, np.outer(slices.masses, weights), starts, p)
        return atoms, np.full(size, 1 / size), float(costs.sum())
    slices, value = Slices(points, masses), 0.0
    means = np.empty(len(slices.masses))
    for block, quantiles in slices.quantiles():
        means[block] = _slice_means(quantiles, weights, p)
        value += slices.masses[block] @ np.abs(quantiles - means[block, None]) ** p @ weights
    atoms, which = np.unique(means, return_inverse=True)
    return atoms, np.bincount(which, slices.masses), value


def fixed_on_a_line(
    support: Array, points: Sequence[Array], masses: Sequence[Array], weights: Array, p: float
) -> tuple[Array, float]:
    """The masses on the support, and the value. Each slice takes the cheaper of the two bins around its mean."""
    order, slices = np.argsort(support, kind="stable"), Slices(points, masses)
    ranked, found, value = support[order], np.zeros(len(support)), 0.0
    for block, quantiles in slices.quantiles():
        above = np.searchsorted(ranked, _slice_means(quantiles, weights, p))
        around = np.clip([above - 1, above], 0, len(ranked) - 1)
        costs = np.abs(ranked[around][..., None] - quantiles) ** p @ weights
        found += np.bincount(order[np.choose(costs.argmin(0), around)], slices.masses[block], len(found))
        value += slices.masses[block] @ costs.min(0)
    return found / found.sum(), value
