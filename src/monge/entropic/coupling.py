"""An entropic plan that is never stored: P_ij = exp(h_i + k_j - C_ij / eps)."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from monge.core.arrays import Array
from monge.geometry.protocol import COLUMNS, ROWS, Entries, Geometry, Gibbs, Operator


class EntropicCoupling:
    """`logs` holds h and k. `rule` is the slope, offset and cap that turn the rows' soft minima into f."""

    def __init__(
        self, geometry: Geometry, eps: float, logs: tuple[Array, Array], rule: tuple[float, float, float]
    ) -> None:
        self.geometry, self.eps, self.logs, self.rule = geometry, eps, logs, rule
        self._marginals: dict[int, Array] = {}

    @property
    def _gibbs(self) -> Gibbs:
        return self.geometry.gibbs(self.eps)

    def marginal(self, side: int) -> Array:
        if side not in self._marginals:
            self._marginals[side] = np.exp(
                self.logs[side] - soft_minimum(self.geometry, self.eps, self.logs[1 - side], side)
            )
        return self._marginals[side]

    def mean(self, values: Array, side: int) -> Array:
        """For each bin of one side, the mean of `values` (bins, k) over its partners on the other."""
        return self._gibbs[side].mean(self.logs[1 - side], values)

    @cached_property
    def cost(self) -> float:
        return float(self.marginal(ROWS) @ self._gibbs.rows.mean_cost(self.logs[COLUMNS]))

    def dense(self) -> Array:
        plan = self.geometry.costs_at(self.eps)
        plan /= -self.eps
        plan += self.logs[ROWS][:, None]
        plan += self.logs[COLUMNS]
        return np.exp(plan, out=plan)

    def entries(self, least: Array) -> Iterator[Entries]:
        """The entries above their row's `least`, in blocks of whole rows."""
        marginal = self.marginal(ROWS)
        shares = np.divide(least, marginal, out=np.ones(len(marginal)), where=marginal > least)
        for rows, columns, found in self._gibbs.rows.entries(self.logs[COLUMNS], shares):
            yield rows, columns, found * marginal[rows]

    def mean_from(self, geometry: Geometry, values: Array) -> Array:
        return geometry.gibbs(self.eps).rows.mean(self.logs[COLUMNS], values)

    def potential_on(self, geometry: Geometry) -> Array:
        slope, offset, cap = self.rule
        return np.minimum(slope * soft_minimum(geometry, self.eps, self.logs[COLUMNS], ROWS) + offset, cap)


def soft_minimum(geometry: Geometry, eps: float, h: Array, side: int) -> Array:
    """-log sum_j exp(h_j - C_ij / eps) on one side, for h on the other."""
    return minima_under(geometry.gibbs(eps)[side], h, geometry.shape[side])


def minima_under(operator: Operator, h: Array, outputs: int) -> Array:
    minima = np.empty((1, outputs))
    operator.softmin(h[None], np.zeros((1, len(h))), minima)
    return minima[0]
