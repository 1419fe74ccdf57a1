"""A cost for each input of a barycenter."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, merge_styles
from monge.geometry.protocol import COLUMNS, FULL_ACCURACY, ROWS, Geometry, Gibbs

# Up to this many pairs in all, each member may keep its kernel.
KEPT_PAIRS = 2**26


class _InTurn:
    """Gives each row of a batch to its own operator."""

    def __init__(self, operators: list[Any], shapes: list[tuple[int, ...]]) -> None:
        self.operators, self.shapes = operators, shapes

    def softmin(self, potential: Array, log_mass: Array, out: Array) -> None:
        for s, (operator, (n, m)) in enumerate(zip(self.operators, self.shapes, strict=True)):
            operator.softmin(potential[s, :m][None], log_mass[s % len(log_mass), :m][None], out[s, :n][None])
            out[s, n:] = 0


class Bundle:
    """Geometries with the same rows. Their columns are padded to one length, with bins that hold no mass."""

    def __init__(self, members: Sequence[Geometry]) -> None:
        self.members, self.style = members, merge_styles(*(member.style for member in members))
        self.shape = members[0].shape[ROWS], max(member.shape[COLUMNS] for member in members)
        self.depends_on_eps = any(member.depends_on_eps for member in members)
        self.cooling = min(member.cooling for member in members)
        self.shapes = members[0].shapes[ROWS], self.shape[1:]
        self.batch_shape = checks.batch_shape(**{f"geometry[{s}]": g.batch_shape for s, g in enumerate(members)})

    @property
    def may_forbid(self) -> bool:
        return any(member.may_forbid for member in self.members)

    def member(self, index: checks.Shape) -> "Bundle":
        return Bundle([member.member(index) for member in self.members]) if self.batch_shape else self

    def among(self, kept: Array) -> "Bundle":
        return Bundle([member for member, keep in zip(self.members, kept, strict=True) if keep])

    def of_input(self, s: int) -> Geometry:
        return self.members[s]

    def gibbs(self, eps: float, accuracy: float = FULL_ACCURACY, batch: int = 0) -> Gibbs:
        shapes: list[Any] = [member.shape for member in self.members]
        keep = batch > 0 and sum(n * m for n, m in shapes) <= KEPT_PAIRS
        rows, columns = zip(*(member.gibbs(eps, accuracy, int(keep)) for member in self.members), strict=True)
        operators: Any = _InTurn(list(rows), shapes), _InTurn(list(columns), [shape[::-1] for shape in shapes])
        return Gibbs(*operators)

    def typical_costs(self) -> Array:
        return np.concatenate([member.typical_costs() for member in self.members[:: len(self.members) // 16 + 1]])

    def neighbour_eps(self) -> float:
        return float(np.median([member.neighbour_eps() for member in self.members[:: len(self.members) // 4 + 1]]))

    def coarser(self) -> None:
        return None


# What a barycenter is posed on: one cost for all its inputs, or one for each.
Costs = Geometry | Bundle
