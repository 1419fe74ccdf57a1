"""Anderson acceleration with every decision taken by masks, so that the host need not know the errors."""

import math
from typing import Any

from monge.core.devices import namespace, solve_small
from monge.kernels.cpu.mixing import RESTART, RIDGE


class Mixer:
    """Slot k of the history holds how the residual and the update changed between two iterates."""

    def __init__(self, state: Any, slots: int, tol: float) -> None:
        xp, (batch, size) = namespace(state), state.shape
        kind = {"dtype": state.dtype, "device": state.device}
        self.xp, self.tol, self.slot = xp, tol, 0
        self.changes, self.moves = (xp.zeros((batch, slots, size), **kind) for _ in range(2))
        self.gram, self.ridges = xp.zeros((batch, slots, slots), **kind), xp.zeros((batch, slots), **kind)
        self.identity = xp.eye(slots, **kind)
        self.forget()

    def forget(self) -> None:
        self.valid, self.lowest = self.ridges < 0, self.xp.full_like(self.ridges[:, :1], math.inf)
        self.previous: tuple[Any, Any, Any] | None = None

    def step(self, state: Any, update: Any, residual: Any, errors: Any) -> Any:
        xp, errors, slot = self.xp, errors[:, None], self.slot
        square = xp.sum(residual * residual, axis=1)
        earlier, earlier_residual, earlier_square = self.previous or (update, residual, square)
        self.previous, self.slot = (update, residual, square), (slot + 1) % self.valid.shape[1]
        done, rejected = (
            errors <= self.tol,
            xp.any(self.valid, axis=1, keepdims=True) & ~(errors < RESTART * self.lowest),
        )
        going = ~(done | rejected) & (square[:, None] < math.inf)
        follows = going & (self.lowest < math.inf)
        self.lowest, self.valid = xp.where(going, xp.minimum(self.lowest, errors), math.inf), self.valid & going
        self.valid[:, slot], self.ridges[:, slot] = follows[:, 0], RIDGE * (square + earlier_square) + 1e-300
        self.changes[:, slot, :] = change = xp.where(follows, residual - earlier_residual, 0.0)
        self.moves[:, slot, :] = xp.where(follows, update - earlier, 0.0)
        products = self.changes @ xp.stack([change, residual], axis=2)
        self.gram[:, slot, :] = self.gram[:, :, slot] = products[:, :, 0]
        both = self.valid[:, :, None] & self.valid[:, None, :]
        matrix = xp.where(both, self.gram + self.identity * self.ridges[:, None, :], self.identity)
        multiples = solve_small(matrix, xp.where(self.valid, products[:, :, 1], 0.0))
        mixed = update - (multiples[:, None, :] @ self.moves)[:, 0, :]
        return xp.where(done, state, xp.where(rejected, earlier, mixed))
