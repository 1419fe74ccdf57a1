"""Sparse matrices: soft minima over costs, where a pair that is not stored is forbidden, and products with plans."""

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.elementary import exp, log
from monge.kernels.cpu.streamed import DICE, place_in_dice
from monge.kernels.cpu.tiles import Array


@helper
def _normalise(starts: Array, columns: Array, costs: Array, eps: float, h: Array, terms: Array, tops: Array) -> None:
    """exp(h_j - C_ij / eps - top_i) for a run of rows, with the exponentials in one loop that vectorises."""
    offset = starts[0]
    for row in range(len(tops)):
        top = -np.inf
        for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            exponent = h[np.uint64(columns[at])] - costs[at] / eps
            terms[np.uint64(np.int64(at) - offset)] = exponent
            top = exponent if exponent > top else top
        tops[row] = top
        for at in range(np.uint64(starts[row] - offset), np.uint64(starts[row + 1] - offset)):
            terms[at] -= top
    for at in range(len(terms)):
        terms[at] = exp(terms[at])


@kernel
def softmin(
    starts: Array, columns: Array, costs: Array, eps: float, h: Array, shares: Array, out: Array, start: int, stop: int
) -> None:
    """out_i = -log sum_j exp(h_j - C_ij / eps). Each entry's share of its row goes to `shares`."""
    for first in range(start, stop, 256):
        last = min(first + 256, stop)
        _normalise(starts[first:], columns, costs, eps, h, shares[starts[first] : starts[last]], out[first:last])
        for row in range(first, last):
            terms, total = shares[starts[row] : starts[row + 1]], 0.0
            for at in range(len(terms)):
                total += terms[at]
            out[row] = -(out[row] + log(total))
            for at in range(len(terms) if total > 0 else 0):
                terms[at] /= total


@kernel
def keep_shares(rows: Array, columns: Array, shares: Array, least: Array, thin: bool) -> None:
    """As `streamed.entries`, in place. A share that is left out becomes 0."""
    for at in range(len(shares)):
        bar = least[rows[at]] * (DICE[place_in_dice(rows[at], columns[at])] if thin else 1.0)
        shares[at] = max(shares[at], least[rows[at]]) if shares[at] > bar else 0.0


@kernel
def cheapest(
    starts: Array,
    columns: Array,
    costs: Array,
    potential: Array,
    below: Array,
    best: Array,
    prices: Array,
    minima: Array,
    start: int,
    stop: int,
) -> None:
    """As `pricing.cheapest`. Each row starts somewhere else, so that ties do not all go to the first columns."""
    count, reduced = best.shape[1], np.empty(best.shape[1])
    for row in range(start, stop):
        reduced[:], best[row], least, length = below[row], -1, np.inf, starts[row + 1] - starts[row]
        at = starts[row] + row * length // len(minima)
        for _ in range(length):
            value, rank = costs[at] - potential[np.uint64(columns[at])], count - 1
            least = min(least, value)
            if value < reduced[rank]:
                while rank and reduced[rank - 1] > value:
                    reduced[rank], best[row, rank], prices[row, rank] = (
                        reduced[rank - 1],
                        best[row, rank - 1],
                        prices[row, rank - 1],
                    )
                    rank -= 1
                reduced[rank], best[row, rank], prices[row, rank] = value, columns[at], costs[at]
            at = at + 1 if at + 1 < starts[row + 1] else starts[row]
        minima[row] = least


@kernel
def _scatter(own: Array, other: Array, weights: Array, values: Array, out: Array) -> None:
    for at in range(len(weights)):
        target, source, weight = own[at], other[at], weights[at]
        for k in range(values.shape[1]):
            out[target, k] += weight * values[source, k]


def scatter(own: Array, other: Array, weights: Array, values: Array, size: int) -> Array:
    """The matrix with these entries and `size` rows, times the values (bins, k)."""
    own, other, out = own.astype(np.uint32), other.astype(np.uint32), np.zeros((size, values.shape[1]))
    _scatter(own, other, weights, np.ascontiguousarray(values, float), out)
    return out
