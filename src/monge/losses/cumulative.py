"""Distances between cumulative distribution functions on a line."""

from typing import Any

import numpy as np

from monge.autodiff.call import loss
from monge.autodiff.gradients import CostGradients, Differentiable, Gradients
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, batch_indices, member_of, stack
from monge.exact.line import in_order
from monge.geometry import as_geometry
from monge.geometry.masses import read_masses
from monge.geometry.protocol import COLUMNS, ROWS, Spatial
from monge.kernels.cpu.line import cumulative_gaps


def _compare(geometry: Any, a: ArrayLike | None, b: ArrayLike | None, largest: bool) -> Differentiable:
    geometry = as_geometry(geometry)
    if not isinstance(geometry, Spatial) or not geometry.on_a_line:
        raise ValueError("cumulative distributions need Points or a Grid on a line, with the usual distance")
    given = read_masses(geometry, a, b)
    n, members, shape, scaled = geometry.shape[ROWS], [], given.batch_shape, given.scaled()

    def points(index: checks.Shape) -> list[Array]:
        return [member_of(geometry.positions(side), 2, index)[:, 0] for side in (ROWS, COLUMNS)]

    for index in batch_indices(shape):
        (x, y), (first, second) = points(index), scaled.member(index)
        atoms, gaps = cumulative_gaps(*in_order(x, first, y, second))
        value = (
            np.abs(gaps).max() if largest else np.sqrt(np.einsum("i,i,i", atoms[1:] - atoms[:-1], gaps[:-1], gaps[:-1]))
        )
        members.append((value, atoms, gaps))

    def pull(cotangent: Array, gradients: Gradients) -> None:
        for index, (value, atoms, gaps) in zip(batch_indices(shape), members, strict=True):
            places, widths = np.searchsorted(atoms, np.append(*points(index))), np.diff(atoms, append=atoms[-1])
            signed = np.append(*scaled.member(index)) * np.where(np.arange(len(places)) < n, 1, -1)
            if largest:
                found = cotangent[index] * np.sign(gaps[top := np.abs(gaps).argmax()]) * (places <= top)
            else:
                weight = cotangent[index] / value if value else 0.0
                found, costs = (
                    weight * np.cumsum((widths * gaps)[::-1])[::-1][places],
                    CostGradients(gradients, geometry, index),
                )
                moves = (-weight * signed * (gaps + np.append(0, gaps[:-1]))[places] / 2)[:, None]
                costs.add(ROWS, moves[:n])
                costs.add(COLUMNS, moves[n:])
            gradients.add_masses("a", given.flat[ROWS], index, found[:n], normalised=True)
            gradients.add_masses("b", given.flat[COLUMNS], index, -found[n:], normalised=True)

    return Differentiable(given.style.wrap(stack([member[0] for member in members], shape)), pull)


@loss()
def cramer_distance(geometry: Any, a: ArrayLike | None = None, b: ArrayLike | None = None) -> Differentiable:
    """The root of the integral of (F - G)², for measures scaled to total 1. Its square is half the energy `mmd`.

    >>> import monge
    >>> float(monge.cramer_distance(monge.Points([0], [4])))
    2.0
    """
    return _compare(geometry, a, b, False)


@loss()
def kolmogorov_smirnov(geometry: Any, a: ArrayLike | None = None, b: ArrayLike | None = None) -> Differentiable:
    """The largest abs(F - G), for the two measures scaled to total 1. It has no gradient in the points.

    >>> import monge
    >>> float(monge.kolmogorov_smirnov(monge.Points([0, 2], [1, 3])))
    0.5
    """
    return _compare(geometry, a, b, True)
