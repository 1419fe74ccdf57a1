"""The operator of a grid whose cost is a sum over its axes."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from monge.core import pool
from monge.core.arrays import Array
from monge.geometry.operators import mean_by_softmin
from monge.geometry.protocol import Entries, Operator
from monge.kernels.cpu import separable, small_grid

_NO_ADDEND = np.empty(0)
# Up to this length of an axis, a product with its whole kernel is faster than a search for the terms that matter.
SHORT = 64


class Separable:
    """For the cost sum_k abs(x_k - y_k) ** power, with power 1 or 2. `as_points` serves what is not a convolution."""

    def __init__(
        self,
        shape: tuple[int, ...],
        spacing: Array,
        power: int,
        eps: float,
        accuracy: float,
        as_points: Callable[[], Operator],
    ) -> None:
        self.shape, self.spacing, self.power, self.eps, self.as_points = shape, spacing, power, eps, as_points
        self.accuracy = accuracy
        self.axes = [
            separable.plan_axis(n, power, h**power / eps, accuracy) for n, h in zip(shape, spacing, strict=True)
        ]
        rates = spacing**power / eps
        ranges = rates * (np.array(shape) - 1.0) ** power
        small = max(shape) <= SHORT and ranges.max() <= small_grid.LIFT and ranges.sum() <= small_grid.RANGE
        self.whole = (
            (np.array(shape), small_grid.pack_tables(shape, rates, power))
            if small and math.prod(shape) <= SHORT**2
            else None
        )

    def _convolve(self, source: Array, addend: Array, axes: list[int], sign: float, out: Array) -> None:
        source, addend, out = source.reshape(-1), addend.reshape(-1), out.reshape(-1)
        for axis in axes:
            n, stride = self.shape[axis], math.prod(self.shape[axis + 1 :])
            # The lines of a group share their rounding, so measures are kept apart unless that leaves many lanes idle.
            lines, own = len(out) // n, math.prod(self.shape) // n
            run = own if own >= 2 * separable.LANES else lines
            args = source, addend, n, stride, run, self.axes[axis], sign if axis == axes[-1] else 1.0, out
            pool.run(separable.convolve, lines // run * math.ceil(run / separable.LANES), 8 * len(out), *args)
            source, addend = out, _NO_ADDEND

    def softmin(self, potential: Array, log_mass: Array, out: Array) -> None:
        if self.whole:
            pool.run(small_grid.softmin, len(out), 3 * out.size, potential, log_mass, *self.whole, out)
        else:
            self._convolve(potential, log_mass, list(range(len(self.shape))), -1.0, out)

    def mean(self, h: Array, values: Array) -> Array:
        return mean_by_softmin(self, h, values, 1)

    def mean_cost(self, h: Array) -> Array:
        if self.power == 1:
            return sum((self._mean_gap(h, axis) for axis in range(len(self.shape))), np.zeros(len(h)))
        x = (np.indices(self.shape).reshape(len(self.shape), -1).T - (np.array(self.shape) - 1) / 2) * self.spacing
        means = self.mean(h, np.column_stack([x, np.square(x).sum(1)]))
        return np.maximum(means[:, -1] + (x * (x - 2 * means[:, :-1])).sum(1), 0)

    def _mean_gap(self, h: Array, axis: int) -> Array:
        """The mean distance along one axis, for power 1. Summing twice from one end weighs each term by its gap."""
        across, minima = h.copy(), np.empty(len(h))
        self._convolve(h, _NO_ADDEND, [other for other in range(len(self.shape)) if other != axis], 1.0, across)
        self._convolve(across, _NO_ADDEND, [axis], -1.0, minima)
        lines, totals = (np.moveaxis(values.reshape(self.shape), axis, -1) for values in (across, minima))
        ramp, gaps = self.axes[axis].rate * np.arange(self.shape[axis]), np.zeros(lines.shape)
        for way in 1, -1:
            twice = np.logaddexp.accumulate(np.logaddexp.accumulate(lines[..., ::way] + ramp, -1), -1)
            gaps[..., ::way][..., 1:] += np.exp(twice[..., :-1] - ramp[1:] + totals[..., ::way][..., 1:])
        return np.moveaxis(gaps, -1, axis).reshape(-1) * self.spacing[axis]

    def entries(self, h: Array, least: Array, thin: bool = False) -> Iterator[Entries]:
        return self.as_points().entries(h, least, thin)

    def cheapest(self, potential: Array, count: int, below: Array) -> tuple[Array, Entries]:
        return self.as_points().cheapest(potential, count, below)

    def pair_costs(self, outputs: Array, inputs: Array) -> Array:
        return self.as_points().pair_costs(outputs, inputs)
