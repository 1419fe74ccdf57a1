"""The metrics: how each prepares points for the kernels, and what is known of its Gibbs kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from monge.core import checks
from monge.core.arrays import Array
from monge.kernels.cpu import tiles

# The Earth's mean radius, in kilometres.
EARTH_RADIUS = 6371.0088

MetricOption = str | Callable[[Array, Array], Any]


def _as_given(name: str, points: Array) -> Array:
    return points


def _unit_vectors(name: str, points: Array) -> Array:
    largest = np.abs(points).max(-1)
    checks.refuse_where(name, largest, largest == 0, "a zero vector has no direction, which this metric needs")
    points = points / largest[..., None]
    return points / np.linalg.norm(points, axis=-1, keepdims=True)


def _on_the_globe(name: str, points: Array) -> Array:
    if points.shape[-1] != 2:
        raise ValueError(f"{name} has {points.shape[-1]} coordinates, but haversine takes latitude and longitude")
    beyond = (np.abs(points) > 90) & [True, False]
    checks.refuse_where(name, points, beyond, "a latitude lies between -90 and 90 degrees, and comes before longitude")
    latitude, longitude = np.moveaxis(np.radians(points), -1, 0)
    return np.stack([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)], -1)


class Metric(NamedTuple):
    """distance = unit * base(embed(x), embed(y)) ** power"""

    name: str
    base: int
    power: float
    unit: float
    embed: Callable[[str, Array], Array]
    definite_up_to: float  # the largest p for which exp(-distance ** p / eps) is positive definite

    @property
    def curved(self) -> bool:
        return self.base == tiles.ANGLE

    def pull_back(self, points: Array, embedded: Array, gradient: Array) -> Array:
        """From a gradient in the embedded points to one in the points."""
        if self.embed is _as_given:
            return gradient
        if self.embed is _unit_vectors:
            along = embedded * np.vecdot(gradient, embedded)[:, None]
            return (gradient - along) / np.vecdot(points, embedded)[:, None]
        latitude, longitude = np.radians(points).T
        north = [-np.sin(latitude) * np.cos(longitude), -np.sin(latitude) * np.sin(longitude), np.cos(latitude)]
        east = embedded[:, 0] * gradient[:, 1] - embedded[:, 1] * gradient[:, 0]
        return np.radians(np.column_stack([np.vecdot(np.transpose(north), gradient), east]))

    def restore(self, directions: Array) -> Array:
        """Points of a curved metric, from vectors of any length."""
        if self.name == "sphere":
            return directions / np.maximum(np.linalg.norm(directions, axis=-1, keepdims=True), 1e-300)
        x, y, z = np.moveaxis(directions, -1, 0)
        return np.degrees(np.stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)], -1))


_METRICS = {
    metric.name: metric
    for metric in (
        Metric("euclidean", tiles.SQUARED, 0.5, 1.0, _as_given, 2),
        Metric("cityblock", tiles.CITYBLOCK, 1.0, 1.0, _as_given, 1),
        Metric("chebyshev", tiles.CHEBYSHEV, 1.0, 1.0, _as_given, 0),
        Metric("cosine", tiles.SQUARED, 1.0, 0.5, _unit_vectors, 1),
        Metric("sphere", tiles.ANGLE, 1.0, 1.0, _unit_vectors, 1),
        Metric("haversine", tiles.ANGLE, 1.0, EARTH_RADIUS, _on_the_globe, 1),
    )
}


def find_metric(metric: MetricOption, dimension: int) -> Metric:
    if callable(metric):
        return Metric("a callable", tiles.MATRIX, 1.0, 1.0, _as_given, 0)
    if not isinstance(metric, str) or metric not in _METRICS:
        raise ValueError(f"metric must be one of {', '.join(_METRICS)} or a callable, not {metric!r}")
    return _METRICS["euclidean" if dimension == 1 and metric in ("cityblock", "chebyshev") else metric]


def indefinite_reason(metric: Metric, p: float) -> str | None:
    if p <= metric.definite_up_to:
        return None
    advice = f"Use p <= {metric.definite_up_to:g}" if metric.definite_up_to else "Use the euclidean metric"
    return f"the Gibbs kernel of {metric.name} with p={p:g} is not known to be positive definite. {advice}"


def call_metric(metric: Callable[[Array, Array], Any], x: Array, y: Array) -> Array:
    """The user's distances between two blocks of points, checked."""
    distances = np.array(metric(x.copy(), y.copy()), np.float64, order="C")
    if distances.shape != (len(x), len(y)):
        raise ValueError(
            f"metric gave shape {distances.shape} for blocks of {len(x)} and {len(y)} points. "
            "It must give the distance of every pair, as scipy.spatial.distance.cdist does"
        )
    if not (distances.min() >= 0 and distances.max() < np.inf):
        i, j = np.argwhere(~((distances >= 0) & (distances < np.inf)))[0]
        raise ValueError(f"metric gave {distances[i, j]} between {x[i]} and {y[j]}: it must be finite and not negative")
    return distances
