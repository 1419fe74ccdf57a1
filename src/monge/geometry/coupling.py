"""What every solver returns: a plan on a geometry, and the numbers that go with it."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from monge.core.arrays import Array
from monge.geometry.protocol import Entries, Geometry


class Coupling(Protocol):
    """One plan, however it is held. Arrays in and out are flat and in float64."""

    geometry: Geometry
    eps: float

    @property
    def cost(self) -> float: ...

    def marginal(self, side: int) -> Array: ...

    def mean(self, values: Array, side: int) -> Array:
        """For each bin of one side, the mean of `values` (bins, k) over its partners on the other."""

    def dense(self) -> Array: ...

    def entries(self, least: Array) -> Iterator[Entries]:
        """The entries above their row's `least`, in blocks of whole rows."""

    def mean_from(self, geometry: Geometry, values: Array) -> Array:
        """`mean` on the rows of another geometry with the same columns."""

    def potential_on(self, geometry: Geometry) -> Array:
        """f on the rows of another geometry with the same columns."""


class Solution(NamedTuple):
    """One solved problem, in the caller's units."""

    coupling: Coupling
    value: float
    mass: float
    f: Array
    g: Array
    error: float
    n_iter: int
    gap: float | None = None
    basis: tuple[Array, Array] | None = None  # the rows and columns of an exact solution's tree, to start again from
    flow: Any = None  # along the edges of a graph
