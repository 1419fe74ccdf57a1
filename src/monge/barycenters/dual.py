"""The smoothed dual (Cuturi and Peyré, 2016): minimise the inputs' conjugates, over potentials with weighted sum zero.

The conjugate of transport to b is <b, log Kᵀ exp(w)> up to a constant, and its gradient is the plan's row marginal.
"""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from monge.barycenters.penalties import Penalty
from monge.core.arrays import Array
from monge.entropic.barycentric import Barycentric
from monge.entropic.newton import conjugate_gradients
from monge.entropic.problem import Sweep, log_of
from monge.geometry.bundle import Costs
from monge.geometry.operators import batch_means

# Steps that L-BFGS remembers, and the error under which truncated Newton takes over.
MEMORY, NEWTON_ERROR, CG_STEPS = 10, 1e-3, 100
# The longest move of a potential in one step, in units of eps.
REACH = 8.0
# Line searches compare objectives, which needs sums this accurate.
ACCURACY = 1e-14


class _Point(NamedTuple):
    state: Array
    objective: float
    gradient: Array
    free: Array  # the penalty's multipliers that no bound holds
    marginals: Array


def _dot(left: Array, right: Array) -> float:
    return float(np.einsum("i,i", left, right))  # BLAS would wake threads that compete with the kernels


class Dual(Barycentric):
    """The state is K potentials, then the penalty's multipliers h. Plans use w = those - their weighted mean - Aᵀh."""

    def __init__(self, geometry: Costs, measures: Array, weights: Array, penalty: Penalty) -> None:
        super().__init__(geometry, measures, weights, False, (math.inf, math.inf))
        self.measures, self.penalty, self.first = measures, penalty, self.size
        self.size += len(penalty.limits)
        self.coarsens, self.adjoint = not len(penalty.limits), penalty.matrix.T.tocsr()

    def tune(self, eps: float, accuracy: float) -> None:
        super().tune(eps, min(accuracy, ACCURACY))
        self.box = self.penalty.lowest / eps, self.penalty.highest / eps

    def cooled(self, state: Array, ratio: float) -> Array:
        return state * ratio

    def _combined(self, flat: Array) -> Array:
        potentials = flat[: self.first].reshape(-1, self.n)
        return potentials - (np.einsum("s,si", self.weights, potentials) + self.adjoint @ flat[self.first :])

    def _separated(self, marginals: Array) -> Array:
        """The transpose of `_combined`, for weighted marginals, within the potentials that sum to zero."""
        mean = np.einsum("s,si", self.weights, marginals)
        return np.append(self.weights[:, None] * (marginals - mean), -(self.penalty.matrix @ mean))

    def sweep(self, state: Array) -> Sweep:
        flat = state[0]
        h, self.w = flat[self.first :], self._combined(flat)
        sweep = super().sweep(self.w.reshape(1, -1))
        marginals = np.exp(self.log_barycenter + self.w - sweep.update.reshape(self.w.shape))
        gradient = self._separated(marginals)
        gradient[self.first :] += self.penalty.limits
        push = gradient[self.first :]
        free = ((h > self.box[0]) | (push < 0)) & ((h < self.box[1]) | (push > 0))
        objective = _dot(self.penalty.limits, h) - np.einsum("s,sj,sj", self.weights, self.measures, self.g)
        self.point = _Point(flat, objective, gradient, free, marginals)
        mean = np.einsum("s,si", self.weights, marginals)
        self.state, self.log_barycenter, self.total = state, log_of(mean), mean.sum()
        # A multiplier next to its bound is as good as on it.
        room = np.minimum(1, np.where(push > 0, h - self.box[0], self.box[1] - h))
        error = np.abs(gradient[: self.first]).sum() + _dot(np.abs(push), room) + 1e-16 * np.abs(self.w).max()
        return Sweep(state, sweep.residual, np.array([error]))

    def _scaled(self, gradient: Array, free: Array, scale: Array) -> Array:
        """Divided by the Hessian's diagonal, or by a bound on it."""
        potentials = gradient[: self.first].reshape(-1, self.n) / (self.weights[:, None] * scale)
        potentials -= np.einsum("s,si", self.weights, potentials)
        return np.append(potentials, free * gradient[self.first :] / (self.spread @ scale))

    def _quasi_newton(self, point: _Point, scale: Array, history: deque[tuple[Array, Array]]) -> Array:
        mask = np.append(np.ones(self.first), point.free)
        pairs = [(s * mask, y * mask) for s, y in history] if not point.free.all() else list(history)
        curved = [(s, y, curvature) for s, y in pairs if (curvature := _dot(s, y)) > 0]
        direction, multiples = -point.gradient * mask, []
        for s, y, curvature in reversed(curved):
            multiples.append(_dot(s, direction) / curvature)
            direction -= multiples[-1] * y
        direction = self._scaled(direction, point.free, scale)
        if curved:
            direction *= curved[-1][2] / _dot(curved[-1][1], self._scaled(curved[-1][1], point.free, scale))
        for s, y, curvature in curved:
            direction += (multiples.pop() - _dot(y, direction) / curvature) * s
        return direction

    def _newton(self, point: _Point, scale: Array, iteration: Any) -> Array:
        minima, damping = np.empty(self.w.shape), iteration.error / REACH
        self.gibbs.rows.softmin(self.g, self.log_mass, minima)

        def hessian(flat: Array) -> Array:
            iteration.spend()
            change = self._combined(flat)
            answer = batch_means(self.gibbs.columns, self.w, self.log_open, self.g, change)
            change = point.marginals * (change - batch_means(self.gibbs.rows, self.g, self.log_mass, minima, answer))
            return self._separated(change + damping * scale * self._combined(flat))

        steps = int(min(CG_STEPS, iteration.limit - iteration.control.n_iter - 1))
        return conjugate_gradients(hessian, lambda v: self._scaled(v, point.free, scale), -point.gradient, steps)

    def _search(self, point: _Point, direction: Array, iteration: Any) -> bool:
        """Move along the direction, bent to stay in reach and in the box, until the objective falls."""
        potentials = direction[: self.first].reshape(-1, self.n)
        potentials /= np.maximum(1, np.abs(potentials).max(0) / REACH)
        np.clip(direction, -REACH, REACH, out=direction)
        noise = 10 * ACCURACY * (1 + np.abs(self.w).max())
        for backtracks in range(12):
            trial = point.state + direction / 3**backtracks
            np.clip(trial[self.first :], *self.box, out=trial[self.first :])
            if not (slope := _dot(point.gradient, trial - point.state)) < 0:
                continue
            iteration.sweep(trial[None])
            change = self.point.objective - point.objective
            if abs(change) < noise:  # the slopes at both ends tell more
                change = (slope + _dot(self.point.gradient, trial - point.state)) / 2
            if change < 1e-4 * slope or iteration.over():
                return True
        return False

    def approach(self, state: Array, iteration: Any) -> Array:
        history: deque[tuple[Array, Array]] = deque(maxlen=MEMORY)
        self.spread, scale = abs(self.penalty.matrix), np.zeros(self.n)
        np.clip(state[0, self.first :], *self.box, out=state[0, self.first :])
        iteration.sweep(state)
        while not iteration.over():
            point = self.point
            scale = np.maximum(scale / 2, np.exp(self.log_barycenter) + 1e-3 * iteration.error / self.n)
            newton = iteration.error < NEWTON_ERROR and self.size == self.first
            direction = self._newton(point, scale, iteration) if newton else self._quasi_newton(point, scale, history)
            if self._search(point, direction, iteration):
                history.append((self.point.state - point.state, self.point.gradient - point.gradient))
            else:
                history.clear()
                iteration.sweep(point.state[None])
        return self.state

    def _log_scalings(self) -> Array:
        return self.w

    def masses(self) -> Array:
        return self.penalty.capped(super().masses())

    def objective(self) -> float:
        return super().objective() - self.eps * _dot(self.penalty.limits, self.state[0, self.first :])
