"""From gradients in the costs of `Points` to gradients in the points."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from monge.core import checks, tracing
from monge.core.arrays import Array, member_of
from monge.geometry.protocol import COLUMNS, ROWS, Entries
from monge.kernels.cpu.derivatives import add_pair_gradients
from monge.kernels.cpu.tiles import SQUARED

if TYPE_CHECKING:
    from monge.geometry.points import Points


def pull_back(points: "Points", side: int, gradient: Array) -> Array:
    """From a gradient in one side's embedded points."""
    if callable(points.metric):
        raise NotImplementedError("a callable metric has no gradient in the points; pass its cost matrix instead")
    return points._metric.pull_back(points._clouds[side].points, points.embedded(side), gradient)


def pair_gradients(points: "Points", blocks: Iterable[Entries]) -> tuple[Array, Array]:
    """The gradients in x and in y of a weighted sum of costs."""
    x, y = points.embedded(ROWS), points.embedded(COLUMNS)
    dx, dy = np.zeros(x.shape), np.zeros(y.shape)
    for rows, columns, weights in () if callable(points.metric) else blocks:
        pairs = rows.astype(np.int32), columns.astype(np.int32), points._factor * weights.astype(float)
        add_pair_gradients(points._metric.base, points._power, x, y, *pairs, dx, dy)
    return pull_back(points, ROWS, dx), pull_back(points, COLUMNS, dy)


def streams_gradient(points: "Points") -> bool:
    """Whether `mean_slopes` applies, so that the plan's entries need not be listed."""
    return points.quadratic or bool(points.device and points.device.wide and points._metric.base == SQUARED)


def mean_slopes(points: "Points", side: int, operator: Any, h: Array) -> Array:
    """For each point of one side, the weighted mean of its costs' gradients in it."""
    if not points.quadratic:
        return pull_back(points, side, operator.mean_slope(h))
    means = operator.mean(h, points.embedded(1 - side))
    return pull_back(points, side, 2 * points._factor * (points.embedded(side) - means))


def traced_output(points: "Points", read: Callable[["Points"], Any], trailing: checks.Shape, constant: bool) -> Any:
    """`read` of traced points, which is their costs unless it is `constant`."""
    given = points.traced_arrays or {}
    names = [name for name, array in given.items() if tracing.library_of(array)]

    def run(*arrays: Array) -> tuple[Array, tracing.Pullback]:
        plain = type(points)(**given | dict(zip(names, arrays, strict=True)), metric=points.metric, p=points.p)

        def pull(cotangent: Array, wanted: Any) -> list[Array]:
            found, pairs = (
                {"x": np.zeros(plain.x.shape), "y": np.zeros(plain.y.shape)},
                np.indices(points.shape).reshape(2, -1),
            )
            for index in np.ndindex(points.batch_shape):
                both = pair_gradients(plain.member(index), [(pairs[0], pairs[1], cotangent[index].ravel())])
                for name, gradient in zip(("x", list(given)[-1]), both, strict=True):
                    member_of(found[name], 2, index)[:] += gradient
            return [found[name].reshape(array.shape) for name, array in zip(names, arrays, strict=True)]

        return np.asarray(read(plain)), pull

    operation = tracing.Operation(run, lambda: points.batch_shape + trailing, constant=constant)
    return tracing.apply(operation, [given[name] for name in names])
