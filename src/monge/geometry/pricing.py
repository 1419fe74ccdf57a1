"""What exact solvers may ask of a geometry. Potentials here are in the cost's units."""

from abc import ABC, abstractmethod
from typing import Any

from monge.core.arrays import Array

ROWS, COLUMNS = 0, 1
# Row indices, column indices and values.
Entries = tuple[Array, Array, Array]


class Priced(ABC):
    @abstractmethod
    def cheapest(self, side: int, potential: Array, count: int, below: Array | None = None) -> tuple[Array, Entries]:
        """The c-transform onto one side of the other's potential, and about `count` pairs from each bin that come
        nearest to attaining it, among those under `below`. Pairs are (own bin, other bin, cost).
        """

    @abstractmethod
    def pair_costs(self, rows: Array, columns: Array) -> Array: ...

    @abstractmethod
    def take(self, rows: Array | None, columns: Array | None) -> Any:
        """The geometry of some of the bins; None takes all of a side."""

    @property
    def merges(self) -> bool:
        """Whether it has `nearby_order` and `merged`."""
        return False

    def nearby_order(self, side: int) -> Array:
        """An order in which short aligned runs of bins are neighbours."""
        raise NotImplementedError

    def merged(self, a: Array, b: Array, sizes: tuple[int, int]) -> tuple[Any, Any]:
        """For bins in `nearby_order`: the geometry of their runs, and that of these rows against the columns' runs."""
        raise NotImplementedError

    def convex_line(self) -> tuple[Array, Array, float] | None:
        """x, y and p, if the cost is abs(x - y) ** p on a line with p >= 1."""
        return None

    def edges(self) -> Entries | None:
        """The ends and lengths of undirected edges, if the cost is the length of the shortest path along them."""
        return None
