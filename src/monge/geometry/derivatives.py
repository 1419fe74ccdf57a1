"""From gradients in the costs of `Points` to gradients in the points."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from monge.core import checks, tracing
from monge.core.arrays import Array, member_of
from monge.geometry.protocol import COLUMNS, ROWS, Entries
from monge.kernels.cpu.derivatives import add_pair_gradients
from monge.kernels.cpu.tiles import SQUARED

if TYPE_CHECKING:
    from monge.geometry.points import Points

# Moments are taken up to this many at once, and of points whose cost from their mean is up to this many times eps.
MOST_MOMENTS, FARTHEST = 256, 1e6


class Product(NamedTuple):
    """A weight for each pair: the matrix `left @ right.T`."""

    left: Array
    right: Array

    def __call__(self, rows: Array, columns: Array) -> Any:
        return sum(u[rows] * v[columns] for u, v in zip(self.left.T, self.right.T, strict=True))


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


def _centred(points: "Points") -> tuple[Array, Array, Array]:
    """Each cloud about its own mean, and the gap between those means."""
    x, y = points.embedded(ROWS), points.embedded(COLUMNS)
    return x - x.mean(0), y - y.mean(0), x.mean(0) - y.mean(0)


def takes_moments(points: "Points", eps: float, rank: int) -> bool:
    """Whether `product_slopes` applies to weights of that rank, is fast, and keeps its digits."""
    if points.device or not points.quadratic:
        return False
    x, y, _ = _centred(points)
    reach = points._factor * max(np.vecdot(x, x).max(), np.vecdot(y, y).max())
    return bool(rank * (x.shape[1] + 1) <= MOST_MOMENTS and reach <= FARTHEST * eps)


def cost_product(points: "Points") -> Product:
    """A quadratic cost as a product of few columns."""
    x, y, gap = _centred(points)
    left = np.column_stack([np.vecdot(x + gap, x + gap), np.ones(len(x)), -2 * x])
    return Product(points._factor * left, np.column_stack([np.ones(len(y)), np.vecdot(y, y - 2 * gap), y]))


def product_slopes(points: "Points", side: int, eps: float, h: Array, weights: Product) -> Array:
    """`mean_slopes` of a quadratic cost with each pair weighted, from moments of the other side."""
    *clouds, gap = _centred(points)
    own, other = clouds[side] + (gap if side == ROWS else -gap), clouds[1 - side]
    values = weights[1 - side][:, :, None] * np.column_stack([np.ones(len(other)), other])[:, None]
    means = points.gibbs(eps)[side].mean(h, values.reshape(len(other), -1))
    sums = np.einsum("ik,ikd->id", weights[side], means.reshape(len(own), *values.shape[1:]))
    return pull_back(points, side, 2 * points._factor * (sums[:, :1] * own - sums[:, 1:]))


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
