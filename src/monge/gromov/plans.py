"""Plans of a descent: entropic couplings, or a few entries. SciPy's matrices take longer to build than to use."""

from typing import Any, NamedTuple

import numpy as np

from monge.core.arrays import Array
from monge.geometry.protocol import ROWS
from monge.kernels.cpu.sparse import scatter


class SparsePlan(NamedTuple):
    rows: Array
    columns: Array
    masses: Array
    shape: tuple[int, int]

    @classmethod
    def of(cls, dense: Array) -> "SparsePlan":
        rows, columns = dense.nonzero()
        return cls(rows, columns, dense[rows, columns], (len(dense), dense.shape[1]))

    def combined(self, weight: float, other: "SparsePlan", other_weight: float) -> "SparsePlan":
        keys = np.concatenate([plan.rows * np.int64(self.shape[1]) + plan.columns for plan in (self, other)])
        keys, places = np.unique(keys, return_inverse=True)
        masses = np.bincount(places, np.concatenate([weight * self.masses, other_weight * other.masses]))
        rows, columns = np.divmod(keys[masses != 0], self.shape[1])
        return SparsePlan(rows, columns, masses[masses != 0], self.shape)


def plan_times(plan: Any, values: Array, side: int = ROWS) -> Array:
    if isinstance(plan, SparsePlan):
        own, other = (plan.rows, plan.columns)[:: 1 - 2 * side]
        return scatter(own, other, plan.masses, values, plan.shape[side])
    return plan.marginal(side)[:, None] * plan.mean(values, side)
