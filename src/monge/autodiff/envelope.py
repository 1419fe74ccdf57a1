"""Gradients of optimal values. By the envelope theorem, the plan and the potentials count as constants."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from monge.autodiff.gradients import CostGradients, Sides
from monge.core.arrays import Array
from monge.entropic.coupling import soft_minimum
from monge.entropic.problem import log_of
from monge.geometry import Points
from monge.geometry.coupling import Coupling, Solution
from monge.geometry.derivatives import mean_slopes, streams_gradient
from monge.geometry.protocol import COLUMNS, ROWS, Entries

# Between two empty bins a derivative can be astronomical. Its log is capped here, which float32 can hold.
STEEPEST = 60.0


class Solved(NamedTuple):
    """A solution, and the problem that it is for."""

    solution: Solution
    masses: tuple[Array, Array]
    rho: tuple[float, float] = (math.inf, math.inf)
    partial: bool = False
    tol: float = 1e-6
    total_variation: bool = False

    @property
    def potentials(self) -> tuple[Array, Array]:
        return self.solution.f, self.solution.g

    @property
    def accuracy(self) -> float:
        """Of the sums in a gradient."""
        return min(1e-5, max(self.tol / 10, 1e-15)) if self.tol else 1e-15

    @property
    def unit(self) -> float:
        return math.sqrt(self.masses[ROWS].sum()) * math.sqrt(self.masses[COLUMNS].sum())

    def logs(self, side: int) -> Array:
        """P_ij = exp(logs_i + logs_j - C_ij / eps) / unit"""
        return self.potentials[side] / self.solution.coupling.eps + log_of(self.masses[side])

    def log_fill(self, side: int) -> Array:
        geometry, eps = self.solution.coupling.geometry, self.solution.coupling.eps
        if not (self.partial or self.total_variation or geometry.may_forbid):
            return -self.potentials[side] / self.rho[side]
        minima = soft_minimum(geometry, eps, self.logs(1 - side), side)
        return self.potentials[side] / eps - minima - math.log(self.unit)

    def fill(self, side: int) -> Array:
        """An entropic plan's marginal over the masses, on empty bins too."""
        return np.exp(np.minimum(self.log_fill(side), STEEPEST))


def mass_gradient(solved: Solved, side: int) -> Array:
    potential, eps, rho = solved.potentials[side], solved.solution.coupling.eps, solved.rho[side]
    potential = potential - potential.max() if solved.partial else potential
    linear = rho == math.inf or solved.total_variation
    if not eps:
        return potential if linear else -rho * np.expm1(np.minimum(-potential / rho, STEEPEST))
    fill, through_unit = solved.fill(side), (solved.solution.mass + solved.unit) / (2 * solved.masses[side].sum())
    return (potential if linear else rho * (1 - fill)) + eps * (through_unit - fill)


def weighted_entries(coupling: Coupling, least: Array, weight: float) -> Iterator[Entries]:
    return ((rows, columns, weight * masses) for rows, columns, masses in coupling.entries(least))


def add_cost_gradient(costs: CostGradients, solved: Solved, weight: float, sides: Sides = (ROWS, COLUMNS)) -> None:
    """The gradient in the costs is the plan."""
    coupling = solved.solution.coupling
    geometry, eps = coupling.geometry, coupling.eps
    if not costs.wants(*sides):
        return
    if not (eps and isinstance(geometry, Points) and streams_gradient(geometry)):
        least = (
            solved.masses[ROWS] * solved.fill(ROWS) * solved.accuracy / 100 if eps else np.zeros(geometry.shape[ROWS])
        )
        return costs.add_pairs(geometry, weighted_entries(coupling, least, weight), sides)
    mirrored, gibbs = sides[ROWS] == sides[COLUMNS], geometry.gibbs(eps, solved.accuracy)
    for side in [ROWS] if mirrored else [side for side in (ROWS, COLUMNS) if costs.wants(sides[side])]:
        pulls = (1 + mirrored) * weight * solved.masses[side] * solved.fill(side)
        costs.add(sides[side], pulls[:, None] * mean_slopes(geometry, side, gibbs[side], solved.logs(1 - side)))
