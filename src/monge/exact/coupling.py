"""An exact plan, held as its entries."""

from collections.abc import Iterator

import numpy as np

from monge.core.arrays import Array
from monge.geometry.protocol import COLUMNS, ROWS, Entries, Geometry


class SparseCoupling:
    """`potentials` holds f and g. A bin that sends or gets no mass is paired with its cheapest partner under them."""

    eps = 0.0

    def __init__(
        self, geometry: Geometry, plan: Entries, cost: float, potentials: tuple[Array, Array], cap: float
    ) -> None:
        self.geometry, self.plan, self.cost, self.potentials, self.cap = geometry, plan, cost, potentials, cap

    def marginal(self, side: int) -> Array:
        return np.bincount(self.plan[side], self.plan[2], self.geometry.shape[side]).astype(float)

    def _at_cheapest(self, geometry: Geometry, side: int, values: Array) -> Array:
        own, other, _ = geometry.cheapest(side, self.potentials[1 - side], 1)[1]
        out = np.zeros((geometry.shape[side], values.shape[1]))
        out[own] = values[other]
        return out

    def mean(self, values: Array, side: int) -> Array:
        from scipy.sparse import csr_array

        marginal, own, other = self.marginal(side), self.plan[side], self.plan[1 - side]
        means = csr_array((self.plan[2] / marginal[own], (own, other)), (len(marginal), len(values))) @ values
        idle = np.flatnonzero(marginal == 0)
        if len(idle) and self.geometry.edges() is not None and self.geometry.symmetric:
            means[idle] = values[idle]  # under W1, staying put is always among the cheapest moves
        elif len(idle):
            part = self.geometry.take(idle, None) if side == ROWS else self.geometry.take(None, idle)
            means[idle] = self._at_cheapest(part, side, values)
        return means

    def dense(self) -> Array:
        plan = np.zeros(self.geometry.shape)
        plan[self.plan[:2]] = self.plan[2]
        return plan

    def entries(self, least: Array) -> Iterator[Entries]:
        kept = self.plan[2] > least[self.plan[ROWS]]
        yield self.plan[ROWS][kept], self.plan[COLUMNS][kept], self.plan[2][kept]

    def mean_from(self, geometry: Geometry, values: Array) -> Array:
        return self._at_cheapest(geometry, ROWS, values)

    def potential_on(self, geometry: Geometry) -> Array:
        return np.minimum(geometry.cheapest(ROWS, self.potentials[COLUMNS], 1)[0], self.cap)
