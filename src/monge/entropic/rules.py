"""The rule for each marginal of a plan: enforced, relaxed by KL or total variation, or capped (partial transport).

Arrays have a row for each problem. Potentials are divided by eps.
"""

import copy
import math
from typing import Self

import numpy as np

from monge.core.arrays import Array
from monge.core.devices import namespace
from monge.entropic.problem import log_of
from monge.kernels import marginals


class Enforced:
    """The marginal equals the masses."""

    rho = math.inf
    softness = 0.0  # eps / rho
    damping = 1.0  # rho / (rho + eps)
    price = bound = math.inf  # of total variation, and that over eps

    def __init__(self, masses: Array) -> None:
        self.masses, self.log_mass = masses, log_of(masses)

    def with_masses(self, masses: Array, problems: slice = slice(None)) -> Self:
        """The same rule on other masses, which belong to the given problems."""
        other = copy.copy(self)
        other.masses, other.log_mass = masses, log_of(masses)
        return other

    def tune(self, eps: float) -> None:
        self.softness, self.damping = eps / self.rho, 1 / (1 + eps / self.rho)

    def potential(self, minima: Array) -> Array:
        """The best answer to the other side's soft minima."""
        return minima

    def log_marginal(self, potential: Array, minima: Array) -> Array:
        """The log of the marginal under that answer, up to a constant that keeps it in range."""
        return self.log_mass

    def dual(self, potential: Array) -> Array:
        """This side's term of the dual objective, divided by eps."""
        return np.vecdot(self.masses, potential)

    def dampings(self, potential: Array) -> Array | float:
        """For one problem, how far each bin's potential follows its soft minimum."""
        return self.damping

    def nodes(self, potential: Array) -> Array:
        """For one problem, a number for each bin. Bins with one number move together in a Newton step."""
        return np.arange(len(potential))


class Relaxed(Enforced):
    """The marginal pays rho * KL(marginal | masses)."""

    def __init__(self, masses: Array, rho: float) -> None:
        super().__init__(masses)
        self.rho = rho

    def potential(self, minima: Array) -> Array:
        return self.damping * minima

    def log_marginal(self, potential: Array, minima: Array) -> Array:
        logs = self.log_mass - self.softness * potential
        return logs - namespace(logs).max(logs, axis=1, keepdims=True)

    def dual(self, potential: Array) -> Array:
        exponents = np.minimum(-self.softness * potential, 700)  # only an empty bin goes that high
        return np.vecdot(self.masses, np.expm1(exponents)) / -self.softness


class Clipped(Enforced):
    """The marginal pays `price` times its L1 distance from the masses."""

    def __init__(self, masses: Array, price: float) -> None:
        super().__init__(masses)
        self.price = price

    def tune(self, eps: float) -> None:
        self.bound = self.price / eps

    def potential(self, minima: Array) -> Array:
        return minima.clip(-self.bound, self.bound)

    def log_marginal(self, potential: Array, minima: Array) -> Array:
        logs = self.log_mass + (potential - minima)
        return logs - namespace(logs).max(logs, axis=1, keepdims=True)

    def dampings(self, potential: Array) -> Array:
        return np.where(np.abs(potential) < self.bound, 1.0, 1e-10)


class Capped(Enforced):
    """The marginal is at most the masses, and its total is `moved`."""

    def __init__(self, masses: Array, moved: Array) -> None:
        super().__init__(masses)
        self.moved = moved

    def with_masses(self, masses: Array, problems: slice = slice(None)) -> Self:
        other = super().with_masses(masses)
        other.moved = self.moved[problems]
        return other

    def potential(self, minima: Array) -> Array:
        levels = marginals.saturation_levels(self.log_mass, minima, self.moved)
        return namespace(minima).minimum(minima, levels[:, None])

    def log_marginal(self, potential: Array, minima: Array) -> Array:
        return self.log_mass + (potential - minima)

    def _level(self, potential: Array) -> Array:
        return potential.max(-1, keepdims=True)

    def dual(self, potential: Array) -> Array:
        level = self._level(potential)
        return self.moved * level[:, 0] + np.vecdot(self.masses, potential - level)

    def nodes(self, potential: Array) -> Array:
        """The bins with mass to spare all sit at one level."""
        return np.where(potential < self._level(potential), np.arange(len(potential)), potential.argmax())


def rule_for(masses: Array, rho: float, total_variation: bool = False) -> Enforced:
    return Enforced(masses) if rho == math.inf else (Clipped if total_variation else Relaxed)(masses, rho)
