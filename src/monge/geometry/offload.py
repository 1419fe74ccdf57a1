"""Operators that run on a device. They take arrays from there or from the host, and answer in kind."""

import importlib
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from monge.core import devices
from monge.core.arrays import Array
from monge.core.devices import Device
from monge.geometry.operators import NARROW_ACCURACY
from monge.geometry.protocol import COLUMNS, ROWS, Entries, Gibbs, Operator
from monge.geometry.separable import Separable
from monge.kernels.cpu import tiles
from monge.kernels.reference.pairs import COST, SLOPE, SOFTMIN, VALUES, Pairs

# The rounding of a float32 exponent, as a share of the largest cost / eps, once it is averaged over a row.
NARROW_ROUNDING = 3e-8


def _kernels(device: Device, name: str) -> Any:
    return importlib.import_module(f"monge.kernels.{'cuda' if device.triton else 'reference'}.{name}")


class DeviceCosts:
    """Costs `factor * base(x_i, y_j) ** power` for points (batch, n, d), or a matrix (1, n, m) in place of x.

    They are scaled to at most about 1, so that float32 holds them, and sent to the device when they are first used.
    """

    def __init__(
        self, device: Device, base: int, x: Array, y: Array | None, power: float = 1, factor: float = 1
    ) -> None:
        self.device, self.base, self.power, self.radius = device, base, power, 1.0
        self._sent: dict[Any, list[Any]] = {}
        if y is None:
            self.unit = float(np.abs(x).max(where=x < np.inf, initial=0)) or 1.0
            self._arrays, self._divisor = [x], self.unit
            return
        if base != tiles.ANGLE:
            centre = (x.mean(1, keepdims=True) + y.mean(1, keepdims=True)) / 2
            x, y, order = x - centre, y - centre, {tiles.SQUARED: 2, tiles.CITYBLOCK: 1}.get(base, np.inf)
            self.radius = float(sum(np.linalg.norm(cloud, order, -1).max() for cloud in (x, y))) or 1.0
        self.unit = factor * self.radius ** (power * (2 if base == tiles.SQUARED else 1))
        self._arrays, self._divisor = [x.mT, y.mT], self.radius

    def narrow_for(self, eps: float, accuracy: float) -> bool:
        largest = self.unit * (math.pi**self.power if self.base == tiles.ANGLE else 1)
        return accuracy >= NARROW_ACCURACY + NARROW_ROUNDING * largest / eps

    def pairs(self, side: int, eps: float, narrow: bool) -> Pairs:
        dtype = np.float32 if narrow else np.float64
        if dtype not in self._sent:
            self._sent[dtype] = [
                self.device.put((a / self._divisor).astype(dtype, "C", copy=False)) for a in self._arrays
            ]
        sent = self._sent[dtype]
        # A rate of zero would turn a forbidden pair into NaN.
        settings = self.device.put(np.array([self.power, max(self.unit / eps, 1e-30)], dtype))
        if self.base == tiles.MATRIX:
            return Pairs(self.base, sent[0] if side == ROWS else sent[0].mT, None, self.power, settings)
        return Pairs(self.base, sent[side], sent[1 - side], self.power, settings)

    def gibbs(self, eps: float, accuracy: float, on_host: Callable[[], Gibbs]) -> Gibbs:
        narrow = self.narrow_for(eps, accuracy)
        if not (narrow or self.device.wide):
            return on_host()
        return Gibbs(*(DeviceStreamed(self, side, eps, narrow, on_host) for side in (ROWS, COLUMNS)))


class DeviceStreamed:
    """What lists single pairs is left to the host."""

    def __init__(self, costs: DeviceCosts, side: int, eps: float, narrow: bool, on_host: Callable[[], Gibbs]) -> None:
        self.costs, self.side, self.eps, self.narrow, self.on_host = costs, side, eps, narrow, on_host

    @cached_property
    def _pairs(self) -> Pairs:
        return self.costs.pairs(self.side, self.eps, self.narrow)

    @cached_property
    def _host(self) -> Operator:
        return self.on_host()[self.side]

    def _send(self, values: Array) -> Any:
        xp = devices.namespace(values)
        return self.costs.device.put(xp.astype(values, xp.float32) if self.narrow else values)

    def _stream(self, h: Array, task: int, values: Array | None = None) -> tuple[Array, Any]:
        xp = devices.namespace(h)
        top = xp.clip(xp.max(h, axis=1, keepdims=True), -1e300, None)
        minima, means = _kernels(self.costs.device, "pairs").stream(
            self._pairs, self._send(h - top), task, None if values is None else self._send(values)
        )
        minima = devices.move(minima, None) if xp is np else minima
        return minima - top, None if task == SOFTMIN else devices.move(means, None).astype(float)

    def softmin(self, potential: Array, log_mass: Array, out: Array) -> None:
        out[...] = self._stream(potential + log_mass, SOFTMIN)[0]

    def mean(self, h: Array, values: Array) -> Array:
        centre = values.mean(0)
        size = np.abs(values - centre).max(0) + 1e-300
        minima, means = self._stream(h[None], VALUES, (values - centre) / size)
        return np.where(np.inf > minima.T, means[0] * size + centre, 0)

    def mean_cost(self, h: Array) -> Array:
        return self._stream(h[None], COST)[1][0, :, 0] * self.costs.unit

    def mean_slope(self, h: Array) -> Array:
        """Each output's weighted mean of the gradient of the cost in its own point."""
        return self._stream(h[None], SLOPE)[1][0] * (self.costs.unit / self.costs.radius)

    def entries(self, h: Array, least: Array, thin: bool = False) -> Iterator[Entries]:
        return self._host.entries(h, least, thin)

    def cheapest(self, potential: Array, count: int, below: Array) -> tuple[Array, Entries]:
        return self._host.cheapest(potential, count, below)

    def pair_costs(self, outputs: Array, inputs: Array) -> Array:
        return self._host.pair_costs(outputs, inputs)


class DeviceSeparable(Separable):
    def __init__(self, device: Device, *args: Any) -> None:
        super().__init__(*args)
        self.device, self.narrow = device, self.accuracy >= 10 * NARROW_ACCURACY
        cuts = np.log(np.array(self.shape) / self.accuracy) + 3
        self.settings = device.put(np.column_stack([self.spacing**self.power / self.eps, cuts]))

    def softmin(self, potential: Array, log_mass: Array, out: Array) -> None:
        values, convolve = self.device.put(potential + log_mass), _kernels(self.device, "grid").convolve
        for axis, n in enumerate(self.shape):
            lines = values.reshape(-1, n, math.prod(self.shape[axis + 1 :]))
            values = convolve(lines, self.power, self.settings[axis], self.narrow)
        values = -values.reshape(out.shape)
        out[...] = devices.move(values, None) if devices.on_host(out) else values
