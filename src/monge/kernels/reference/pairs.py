"""Sums over all pairs, a block of rows at a time. Row i weighs column j by exp(h_j - rate * cost_ij)."""

import math
from typing import Any, NamedTuple

from monge.core.devices import namespace
from monge.kernels.cpu.tiles import ANGLE, CHEBYSHEV, CITYBLOCK, MATRIX

# What is averaged under the weights: nothing, given values, the cost, or its gradient in the row's point.
SOFTMIN, VALUES, COST, SLOPE = range(4)
BLOCK_ENTRIES = 2**24


class Pairs(NamedTuple):
    """The costs `base(x_i, y_j) ** power` of one problem, or of each in a batch."""

    base: int
    x: Any  # (batch, d, n), or the costs themselves (batch, n, m)
    y: Any  # (batch, d, m), or None
    power: float
    settings: Any  # the power and the rate, as an array of the points' type


def _bases(pairs: Pairs, rows: slice) -> Any:
    if pairs.base == MATRIX:
        return pairs.x[:, rows, :]
    xp, total, opposite = namespace(pairs.x), None, 0
    for axis in range(pairs.x.shape[1]):
        x, y = pairs.x[:, axis, rows, None], pairs.y[:, axis, None, :]
        term = xp.abs(x - y) if pairs.base in (CITYBLOCK, CHEBYSHEV) else (x - y) ** 2
        total = term if total is None else xp.maximum(total, term) if pairs.base == CHEBYSHEV else total + term
        opposite = opposite + (x + y) ** 2 if pairs.base == ANGLE else 0
    return 2 * xp.atan2(xp.sqrt(total), xp.sqrt(opposite)) if pairs.base == ANGLE else total


def normalise(exponents: Any) -> tuple[Any, Any]:
    """Minus the log of the sum of exponentials along the last axis, and each one's share of it."""
    xp = namespace(exponents)
    top = xp.max(exponents, axis=-1, keepdims=True)
    weights = xp.exp(exponents - xp.where(top > -math.inf, top, 0.0))
    total = xp.clip(xp.sum(weights, axis=-1, keepdims=True), 1.0)
    return -(top + xp.log(total))[..., 0], weights / total


def stream(pairs: Pairs, h: Any, task: int = SOFTMIN, values: Any = None) -> tuple[Any, Any]:
    """For h (batch, m): the soft minima (batch, n), and the means (batch, n, k). `values` is (m, k).

    SLOPE is for powers of the squared distance.
    """
    xp, n = namespace(h), pairs.x.shape[1 if pairs.base == MATRIX else 2]
    step, minima, means = max(1, BLOCK_ENTRIES // math.prod(h.shape)), [], []
    for start in range(0, n, step):
        rows = slice(start, min(start + step, n))
        bases = _bases(pairs, rows)
        costs = bases if pairs.power == 1 else bases**pairs.power
        found, shares = normalise(h[:, None, :] - pairs.settings[1] * costs)
        minima.append(found)
        if task == VALUES:
            # In float32 a matrix product may be rounded to 10 bits, by a global setting.
            parts = [xp.sum(shares * values[:, k], axis=-1) for k in range(values.shape[1])]
        elif task == COST:
            parts = [xp.sum(shares * xp.where(shares > 0, costs, 0.0), axis=-1)]
        elif task == SLOPE:
            pulls = 2 * pairs.power * shares * costs / xp.where(bases > 0, bases, 1.0)
            gaps = (pairs.x[:, k, rows, None] - pairs.y[:, k, None, :] for k in range(pairs.x.shape[1]))
            parts = [xp.sum(pulls * gap, axis=-1) for gap in gaps]
        if task != SOFTMIN:
            means.append(xp.stack(parts, axis=-1))
    return xp.concat(minima, axis=1), xp.concat(means, axis=1) if means else None
