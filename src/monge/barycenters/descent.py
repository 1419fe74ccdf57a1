"""Local descent for a free barycenter: solve the transports, then move each atom to the mean of its partners."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from monge.barycenters.exact import exact_average
from monge.barycenters.frechet import Space
from monge.barycenters.smoothed import smoothed_average
from monge.core import pool
from monge.core.arrays import Array
from monge.core.iteration import Control
from monge.entropic.barycentric import Barycentric
from monge.entropic.solver import Request, solve_entropic
from monge.exact.bipartite import Start
from monge.exact.solver import solve_exact
from monge.geometry.bundle import Bundle
from monge.geometry.coupling import Solution
from monge.geometry.protocol import ROWS

# The accuracy of the entropic transports, and the share of a row under which their entries do not pull on an atom.
INNER_TOLERANCE, FAINT = 1e-6, 1e-9
# A solve on fewer bins than this is mostly Python, which threads cannot share.
SERIAL_BINS = 150


class Atoms(NamedTuple):
    points: Array
    masses: Array
    value: float
    error: float = 0.0
    gap: float | None = None


class Descent:
    """Masses and weights have total 1. `eps` and the values are in the units of `space.geometry`."""

    def __init__(self, space: Space, points: list[Array], masses: list[Array], weights: Array, eps: float) -> None:
        self.space, self.points, self.masses, self.weights, self.eps = space, points, masses, weights, eps
        self.plans: list[Any] = [None] * len(weights)

    def _solve(self, s: int, x: Array, a: Array) -> Solution:
        geometry, latest = self.space.geometry(x, self.points[s]), self.plans[s]
        if self.eps:
            request = Request(geometry, a, self.masses[s], (), self.eps, starts=latest and [(latest.f, self.eps)])
            return solve_entropic(request, Control(INNER_TOLERANCE, None, False))[0]
        start = latest and Start(geometry.cheapest(ROWS, latest.g, 1)[0], *latest.basis)
        return solve_exact(geometry, a, self.masses[s], start=start)

    def value(self, x: Array, a: Array) -> float:
        """Solve the transports from these atoms."""
        count, time = len(self.points), 2000 * sum(len(x) + len(y) - SERIAL_BINS for y in self.points)
        parts = pool.run(lambda start, stop: [self._solve(s, x, a) for s in range(start, stop)], count, time)
        self.plans = [plan for part in parts for plan in part]
        self.latest = float(self.weights @ [plan.value for plan in self.plans])
        return self.latest

    def _moved(self, x: Array, a: Array) -> tuple[Array, float]:
        """The best atoms for the latest plans, and what that gains."""
        from scipy.sparse import csr_array

        inputs = list(zip(self.weights, self.plans, self.points, strict=True))
        if self.space.quadratic:
            means = np.sum([weight * plan.coupling.mean(y, ROWS) for weight, plan, y in inputs], 0)
            return means, float(a @ np.square(means - x).sum(1))
        starts, cost, blocks = np.cumsum([0, *map(len, self.points)]), 0.0, []
        for (weight, plan, _), first in zip(inputs, starts, strict=False):
            for rows, columns, masses in plan.coupling.entries(FAINT * a):
                cost += weight * masses @ plan.coupling.geometry.pair_costs(rows, columns)
                blocks.append((rows, first + columns, weight * masses))
        rows, columns, masses = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
        used, rows = np.unique(rows, return_inverse=True)
        means, pairing = x.copy(), csr_array((masses, (rows, columns)), (len(used), starts[-1]))
        means[used], costs = self.space.means(pairing, np.concatenate(self.points), x[used])
        return means, max(0.0, cost - costs.sum())

    def _best_masses(self, x: Array) -> Array:
        costs = Bundle([self.space.geometry(x, y) for y in self.points])
        padded = np.array([np.pad(b, (0, costs.shape[1] - len(b))) for b in self.masses])
        control = Control(INNER_TOLERANCE, None, False)
        if not self.eps:
            return exact_average(costs, padded, self.weights, control, 1e-9).masses
        pose = partial(Barycentric, debias=False, rho=(math.inf, math.inf))
        return smoothed_average(costs, padded, self.weights, self.eps, pose, True, None, control).masses

    def run(self, x: Array, a: Array, free_masses: bool, floor: float, control: Control) -> Atoms:
        """Go on from the latest `value`. The error is the next move's gain, over the value above `floor`."""
        (means, gain), previous, age, value = self._moved(x, a), x, 0, math.inf
        if not (self.eps or free_masses) and control.tol and gain <= control.tol * (self.latest - floor):
            control.n_iter += 1
            control.tell(0.0, 0.0, 1.0)
            return Atoms(x, a, self.latest, gain / max(self.latest - floor, 1e-300))
        # Entropic plans shift a little with every move, so moves shrink slowly unless they keep their momentum.
        coasts = self.eps > 0 and not free_masses
        while True:
            x = self.space.project(means + age / (age + 3) * (means - previous))
            a = self._best_masses(x) if free_masses else a
            before, value, previous = value, self.value(x, a), means
            age = age + 1 if coasts and value < before else 0
            means, gain = self._moved(x, a)
            distance = max(value, 0) ** (1 / self.space.p)
            rounding = (distance + 2e-15 * np.abs(x).max()) ** self.space.p - distance**self.space.p
            rounding += 1e-16 * np.ptp(x, axis=0).max() ** self.space.p  # the masses are rounded too
            error = max(0.0, gain - rounding) / max(value - floor, 1e-9 * value, 1e-300)
            error = max(error, *(plan.error * (plan.error > INNER_TOLERANCE) for plan in self.plans))
            control.n_iter += 1
            control.tell(error, self.eps, 1 - 1 / (1 + control.n_iter / 4))
            if control.n_iter >= control.max_iter or (control.tol and (error <= control.tol or value == before)):
                return Atoms(x, a, value, error)
