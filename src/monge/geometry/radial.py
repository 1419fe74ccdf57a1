"""Sums over `Points` of the kernel -cost if the rate is 0, and of exp(-rate * cost) otherwise."""

from typing import Any

import numpy as np

from monge.core import pool
from monge.core.arrays import Array
from monge.geometry.derivatives import pair_gradients, pull_back
from monge.geometry.points import Points
from monge.kernels.cpu import radial, tiles


def _radial(points: Points, task: Any, side: int, rate: float, weights: Array, out: Array, narrow: bool) -> Array:
    layout, unit = points._by_coordinates(side), np.abs(weights).max() or 1.0
    weights = weights / unit
    if narrow and layout.base == tiles.SQUARED:
        centre = layout.columns.mean(1, keepdims=True)
        rows, columns = layout.rows - centre, layout.columns - centre
        if np.abs(columns).max() > 1e-5 and max(np.abs(rows).max(), np.abs(columns).max()) < 1e8:
            layout = layout._replace(rows=rows.astype(np.float32), columns=columns.astype(np.float32))
            weights = weights.astype(np.float32)
    time = points.shape[0] * points.shape[1] * (0.5 + len(layout.columns) / 8)
    pool.run(task, len(layout.rows), time, layout, float(rate), weights, out)
    return unit * out


def kernel_sums(points: Points, side: int, rate: float, weights: Array, narrow: bool) -> Array:
    """`narrow` allows float32, where the points' extent suits it."""
    return _radial(points, radial.sums, side, rate, weights, np.empty(points.shape[side]), narrow)


def kernel_slopes(points: Points, side: int, rate: float, weights: Array, narrow: bool) -> Array:
    """The gradient of each of one side's sums in its own point."""
    if points._metric.base == tiles.SQUARED:
        out = np.empty(points.embedded(side).shape)
        return pull_back(points, side, _radial(points, radial.slopes, side, rate, weights, out, narrow))
    turned, start = points._between(points._clouds[side], points._clouds[1 - side]), 0
    slopes = np.zeros(turned.x.shape)
    for block in turned.row_blocks():
        rows, columns = np.indices(block.shape).reshape(2, -1)
        pulls = -weights * (rate * np.exp(-rate * block) if rate else np.ones(block.shape))
        slopes += pair_gradients(turned, [(start + rows, columns, pulls.ravel())])[0]
        start += len(block)
    return slopes
