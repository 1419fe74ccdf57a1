"""A cost for each input of a barycenter, or for each problem of a batch."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from monge.core import checks, devices
from monge.core.arrays import Array, Style, merge_styles
from monge.geometry.offload import DeviceCosts
from monge.geometry.points import Points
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
        self.device = members[0].device if all(member.device for member in members) else None
        self.sweep_pairs = members[0].sweep_pairs
        self.cooling = min(member.cooling for member in members)
        self.shapes = members[0].shapes[ROWS], self.shape[1:]
        self.batch_shape = checks.batch_shape(**{f"geometry[{s}]": g.batch_shape for s, g in enumerate(members)})

    @property
    def may_forbid(self) -> bool:
        return any(member.may_forbid for member in self.members)

    def crowded(self, eps: float) -> bool:
        return False

    def member(self, index: checks.Shape) -> "Bundle":
        return Bundle([member.member(index) for member in self.members]) if self.batch_shape else self

    def on(self, device: devices.Device | None) -> "Bundle":
        return Bundle([member.on(device) for member in self.members]) if device != self.device else self

    @cached_property
    def _sent(self) -> DeviceCosts | None:
        """Clouds of one shape go to a device as one array, so that one kernel serves them all."""
        members: Any = self.members
        if not (self.device and all(isinstance(member, Points) for member in members)):
            return None
        alike = len({(member.x.shape, member.y.shape, member.metric, member.p) for member in members}) == 1
        return members[0].sent(members) if alike else None

    def among(self, kept: Array) -> "Bundle":
        return Bundle([member for member, keep in zip(self.members, kept, strict=True) if keep])

    def of_input(self, s: int) -> Geometry:
        return self.members[s]

    def gibbs(self, eps: float, accuracy: float = FULL_ACCURACY, batch: int = 0) -> Gibbs:
        if self._sent:
            return self._sent.gibbs(eps, accuracy, lambda: self.on(None).gibbs(eps, accuracy, batch))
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


# What a problem is posed on: one cost for all its plans, or one for each.
Costs = Geometry | Bundle


def placed(costs: Any, style: Style, plans: int = 1) -> Any:
    """The costs on the device of the call's tensors, if this many plans at once are work enough for it."""
    device = devices.choose(style, plans * costs.sweep_pairs)
    return costs if device is None else costs.on(device)
