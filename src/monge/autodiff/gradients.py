"""Where the rules put what they find: a gradient for each argument, summed over the axes that broadcast."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from monge.core.arrays import Array, member_of
from monge.core.checks import Shape
from monge.geometry import Geometry, Points
from monge.geometry.derivatives import pair_gradients
from monge.geometry.protocol import COLUMNS, ROWS, Entries

# The sides of the caller's geometry that a geometry's rows and columns come from.
Sides = tuple[int, int]


def points_name(argument: str, cloud: str) -> str:
    """The points of a call's one geometry go by their own names."""
    return cloud if argument == "geometry" else f"{argument}.{cloud}"


class Gradients:
    def __init__(self, wanted: Collection[str]) -> None:
        self.wanted = wanted
        self.arrays: dict[str, Array] = {}

    def member(self, name: str, shape: Shape, trailing: int, index: Shape) -> Array:
        """The part to add to, of the gradient of an argument of that shape."""
        if name not in self.arrays:
            self.arrays[name] = np.zeros(shape)
        return member_of(self.arrays[name], trailing, index)

    def add_masses(self, name: str, masses: Array, index: Shape, gradient: Array, normalised: bool = False) -> None:
        """With `normalised`, the gradient is in the masses after they were scaled to total 1."""
        if name in self.wanted:
            if normalised:
                own = member_of(masses, 1, index)
                gradient = (gradient - own @ gradient / own.sum()) / own.sum()
            self.member(name, masses.shape, 1, index)[:] += gradient


class CostGradients:
    """The gradients that pass through the costs of one member of a batch, to the points or to the matrix."""

    def __init__(self, gradients: Gradients, geometry: Geometry, index: Shape, argument: str = "geometry") -> None:
        self.gradients, self.geometry, self.index = gradients, geometry, index
        self.names: tuple[str, ...] = (argument, argument)
        if isinstance(geometry, Points):
            self.names = points_name(argument, "x"), points_name(argument, "x" if geometry.x is geometry.y else "y")
        for side in ROWS, COLUMNS:
            self.add(side, 0.0)

    def wants(self, *sides: int) -> bool:
        return any(self.names[side] in self.gradients.wanted for side in sides or (ROWS, COLUMNS))

    def _target(self, side: int) -> Array:
        geometry: Any = self.geometry
        whole = (geometry.x, geometry.y)[side] if isinstance(geometry, Points) else geometry.costs
        return self.gradients.member(self.names[side], whole.shape, 2, self.index)

    def add(self, side: int, gradient: Array | float) -> None:
        if self.wants(side):
            self._target(side)[:] += gradient

    def add_pairs(self, member: Geometry, blocks: Iterable[Entries], sides: Sides = (ROWS, COLUMNS)) -> None:
        """From the gradients in some of the costs."""
        if self.wants(*sides) and isinstance(member, Points):
            for side, gradient in zip(sides, pair_gradients(member, blocks), strict=True):
                self.add(side, gradient)
        elif self.wants(*sides):
            for rows, columns, weights in blocks:
                np.add.at(self._target(ROWS), (rows, columns), weights)


class Differentiable(NamedTuple):
    """A result, and the rule that adds the gradients of its product with a cotangent."""

    value: Any
    pull: Callable[[Array, Gradients], None]
