"""An exact plan, held as its entries."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from monge.core.arrays import Array
from monge.geometry.protocol import COLUMNS, ROWS, Entries, Geometry
from monge.kernels.cpu.sparse import scatter


class SparseCoupling:
    """`potentials` holds f and g. A bin that sends or gets no mass is paired with its cheapest partner under them."""

    eps = 0.0

    def __init__(
        self, geometry: Geometry, plan: Entries, cost: float, potentials: tuple[Array, Array], cap: float
    ) -> None:
        self.geometry, self.plan, self.cost, self.potentials, self.cap = geometry, plan, cost, potentials, cap

    def marginal(self, side: int) -> Array:
        return np.bincount(self.plan[side], self.plan[2], self.geometry.shape[side]).astype(float)

    def nearest(self, geometry: Geometry, side: int) -> Any:
        """The sparse matrix that gives each bin of a side its cheapest partner."""
        from scipy.sparse import csr_array

        own, other, _ = geometry.cheapest(side, self.potentials[1 - side], 1)[1]
        own, firsts = np.unique(own, return_index=True)
        return csr_array((np.ones(len(own)), (own, other[firsts])), geometry.shape[:: 1 - 2 * side])

    def averaging(self, side: int) -> Any:
        """The sparse matrix of `mean`."""
        from scipy.sparse import csr_array, eye_array

        marginal, own, other = self.marginal(side), self.plan[side], self.plan[1 - side]
        matrix = csr_array((self.plan[2] / marginal[own], (own, other)), self.geometry.shape[:: 1 - 2 * side])
        if not len(idle := np.flatnonzero(marginal == 0)):
            return matrix
        picks = eye_array(len(marginal), format="csr")[idle]
        if self.geometry.edges() is not None and self.geometry.symmetric:
            return matrix + picks.T @ picks  # under W1, staying put is always among the cheapest moves
        part = self.geometry.take(idle, None) if side == ROWS else self.geometry.take(None, idle)
        return matrix + picks.T @ self.nearest(part, side)

    def mean(self, values: Array, side: int) -> Array:
        if not (marginal := self.marginal(side)).all():
            return self.averaging(side) @ values
        own = self.plan[side]
        return scatter(own, self.plan[1 - side], self.plan[2] / marginal[own], values, len(marginal))

    def dense(self) -> Array:
        plan = np.zeros(self.geometry.shape)
        plan[self.plan[:2]] = self.plan[2]
        return plan

    def entries(self, least: Array) -> Iterator[Entries]:
        kept = self.plan[2] > least[self.plan[ROWS]]
        yield self.plan[ROWS][kept], self.plan[COLUMNS][kept], self.plan[2][kept]

    def mean_from(self, geometry: Geometry, values: Array) -> Array:
        return self.nearest(geometry, ROWS) @ values

    def potential_on(self, geometry: Geometry) -> Array:
        return np.minimum(geometry.cheapest(ROWS, self.potentials[COLUMNS], 1)[0], self.cap)
