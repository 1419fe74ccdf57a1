"""Clouds of different sizes, as one batch."""

from typing import Any

import numpy as np

from monge.autodiff.call import Call
from monge.autodiff.gradients import Differentiable, Gradients
from monge.core import tracing
from monge.core.arrays import Array
from monge.geometry.clouds import read_clouds


def _padded(clouds: Any, masses: Any) -> tuple[Differentiable, Differentiable]:
    given = read_clouds(clouds, masses)
    if given.batch_shape:
        raise ValueError("each of the clouds must be one cloud, (n, d) or (n,), with one row of masses")
    size = max(map(len, given.points))
    # Real points fill the rest, as they are valid under every metric and do not widen the cloud.
    picks = [np.arange(size) % len(cloud) for cloud in given.points]
    points = np.array([cloud[pick] for cloud, pick in zip(given.points, picks, strict=True)])

    def pull_points(cotangent: Array, gradients: Gradients) -> None:
        gradients.arrays.update(clouds=np.zeros(cotangent.shape), masses=np.zeros(points.shape[:2]))
        np.add.at(gradients.arrays["clouds"], (np.arange(len(picks))[:, None], picks), cotangent)

    def pull_masses(cotangent: Array, gradients: Gradients) -> None:
        gradients.arrays.update(clouds=np.zeros(points.shape), masses=cotangent)

    weights = given.style.wrap([np.pad(some, (0, size - len(some))) for some in given.masses])
    return Differentiable(given.style.wrap(points[..., 0] if given.on_a_line else points), pull_points), Differentiable(
        weights, pull_masses
    )


def pad(clouds: Any, masses: Any = None) -> tuple[Any, Any]:
    """Points (B, n, d) and masses (B, n) for a list of clouds, with no mass on the points that fill the smaller ones.

    Each cloud's masses default to uniform with total 1. Gradients pass through.

    >>> pad([[0, 1], [5]])
    (array([[0., 1.],
           [5., 5.]]), array([[0.5, 0.5],
           [1. , 0. ]]))
    """
    if not tracing.is_traced([clouds, masses]):
        points, weights = _padded(clouds, masses)
        return points.value, weights.value
    call, fixed = Call(_padded, (clouds, masses), {}), not tracing.is_traced(masses)

    def shape(k: int) -> Any:
        return lambda: _padded(**call.outline)[k].value.shape

    return call.output("pad", lambda both: both[0], shape(0)), call.output(
        "pad", lambda both: both[1], shape(1), constant=fixed
    )
