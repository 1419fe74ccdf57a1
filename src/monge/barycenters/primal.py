"""The smoothed primal (Cuturi and Doucet, 2014): accelerated mirror descent on the masses.

The gradient is the weighted sum of the potentials of the transports to the inputs, so each step solves those.
"""

import math
from typing import Any

import numpy as np

from monge.core.arrays import Array
from monge.core.iteration import Control
from monge.entropic.barycentric import Barycentric
from monge.entropic.loop import Iteration
from monge.entropic.problem import Sweep

# Each step's transports are solved to this share of the barycenter's error, in at most this many sweeps.
INNER_SHARE, INNER_SWEEPS = 0.01, 300
# Steps without progress after which the masses are too stiff for a gradient to move them.
PATIENCE = 60


class _Transports(Barycentric):
    """The plans from given masses to each input."""

    def __init__(self, outer: Barycentric, log_masses: Array) -> None:
        vars(self).update(vars(outer))
        self.log_masses, self.roots = log_masses, np.exp(log_masses / 2)

    def sweep(self, state: Array) -> Sweep:
        update = self.potentials(super().sweep(state).update)
        update += np.subtract(self.log_masses, self.log_barycenter, out=np.zeros(self.n), where=self.usable)
        steps, self.log_barycenter = update - self.potentials(state), self.log_masses
        error = np.einsum("s,si,i", self.weights, np.abs(np.expm1(np.minimum(-steps, 50))), self.roots**2)
        return Sweep(update.reshape(1, -1), (steps * self.roots).astype(np.float32).reshape(1, -1), np.array([error]))


def _normalised(logs: Array) -> Array:
    return logs - np.logaddexp.reduce(logs)


class Primal(Barycentric):
    def tune(self, eps: float, accuracy: float) -> None:
        super().tune(eps, min(accuracy, 1e-12))

    def approach(self, state: Array, iteration: Any) -> Array:
        """Where a plan has nearly fallen apart, descent stalls. The scaling loop goes on from there."""
        iteration.sweep(state)
        ahead = current = _normalised(self.log_barycenter)
        rate, age, before = 1 / (1 + np.ptp(self.geometry.typical_costs()) / self.eps / 10), 0, None
        while not iteration.over() and iteration.control.n_iter - iteration.marked < PATIENCE:
            inner = Iteration(
                _Transports(self, ahead), INNER_SHARE * iteration.lowest, INNER_SWEEPS, Control(1, None, False)
            )
            state = inner.run([state], None)[1].update
            masses, gradient = np.exp(ahead), np.einsum("s,si", self.weights, self.potentials(state))
            iteration.sweep((self.potentials(state) - gradient).reshape(1, -1))
            gradient = np.where(self.usable, gradient - (masses * gradient).sum(), 0)
            if before is not None:
                moved = (masses - before[0])[self.usable]
                stiffness = (moved * (gradient - before[2])[self.usable]).sum()
                distance = (moved * (ahead[self.usable] - before[1][self.usable])).sum()
                rate = min(1.0, 1.05 * rate, distance / stiffness if stiffness > 0 else math.inf)
            before, following = (masses, ahead, gradient), _normalised(ahead - np.clip(rate * gradient, -1, 1))
            move = np.subtract(following, current, out=np.zeros(self.n), where=self.usable)
            age = age + 1 if (masses * gradient * move).sum() < 0 else 0  # start from rest when the motion is uphill
            ahead, current = _normalised(following + age / (age + 3) * move), following
        return iteration.best
