"""Sums over `Points` of the kernel -cost if the rate is 0, and of exp(-rate * cost) otherwise."""

from typing import Any

import numpy as np

from monge.core import pool
from monge.core.arrays import Array
from monge.geometry.derivatives import pair_gradients, pull_back
from monge.geometry.offload import DeviceStreamed
from monge.geometry.points import Points
from monge.geometry.protocol import ROWS
from monge.kernels.cpu import radial, tiles


def _on_device(points: Points, side: int, rate: float, weights: Array, narrow: bool, slopes: bool) -> Array | None:
    """Each sign's sums are a mean under its masses, times their total weight. None if the device cannot do them."""
    eps, result = 1 / rate if rate else np.inf, np.zeros(points.embedded(side).shape if slopes else points.shape[side])
    operator = points.gibbs(eps, 1e-5 if narrow else 1e-16)[side]
    if not isinstance(operator, DeviceStreamed):
        return None
    for sign in 1, -1:
        if (held := sign * weights > 0).any():
            h, totals = np.log(sign * weights, out=np.full(len(held), -np.inf), where=held), weights[held].sum()
            if rate:
                operator.softmin(h[None], np.zeros((1, len(h))), minima := np.empty((1, len(result))))
                totals = sign * np.exp(-minima[0])
            if slopes:
                result -= (rate or 1) * (totals * operator.mean_slope(h).T).T
            else:
                result += totals if rate else -totals * operator.mean_cost(h)
    return result


def _radial(
    points: Points, task: Any, side: int, rate: float, weights: Array, out: Array, narrow: bool, *more: Any
) -> Array:
    if points.device and (found := _on_device(points, side, rate, weights, narrow, out.ndim > 1)) is not None:
        return found
    layout, unit = points._by_coordinates(side), np.abs(weights).max() or 1.0
    weights = weights / unit
    if narrow and layout.base == tiles.SQUARED:
        centre = layout.columns.mean(1, keepdims=True)
        rows, columns = layout.rows - centre, layout.columns - centre
        if np.abs(columns).max() > 1e-5 and max(np.abs(rows).max(), np.abs(columns).max()) < 1e8:
            layout = layout._replace(rows=rows.astype(np.float32), columns=columns.astype(np.float32))
            weights = weights.astype(np.float32)
    time = points.shape[0] * points.shape[1] * (0.5 + len(layout.columns) / 8)
    pool.run(task, len(layout.rows), time, layout, float(rate), weights, out, *more)
    return unit * out


def kernel_sums(points: Points, side: int, rate: float, weights: Array, narrow: bool) -> Array:
    """`narrow` allows float32, where the points' extent suits it."""
    return _radial(points, radial.sums, side, rate, weights, np.empty(points.shape[side]), narrow, False)


def kernel_total(points: Points, rate: float, weights: Array, narrow: bool) -> float:
    """The weighted sum over all pairs within one cloud, from half of them."""
    cloud = points._clouds[ROWS].take(slice(None))
    cloud.order = np.arange(len(weights))
    halves = _radial(
        points._between(cloud, cloud), radial.sums, ROWS, rate, weights, np.empty(len(weights)), narrow, True
    )
    return float(weights @ halves)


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
