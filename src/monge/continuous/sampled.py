"""Semi-discrete transport from a distribution that can only be sampled, by averaged stochastic ascent."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from monge.continuous.semidiscrete import Semidiscrete, read_targets
from monge.core import checks
from monge.core.arrays import Array, ArrayLike
from monge.core.iteration import Control, ProgressOption
from monge.entropic.coupling import soft_minimum
from monge.entropic.problem import log_of
from monge.geometry import Points
from monge.geometry.protocol import COLUMNS, ROWS
from monge.transport.solve import solve

Sampler = Callable[[int, np.random.Generator], ArrayLike]
# Samples in a step for each point, the fewest in all, and the most that the first potential is solved on.
PER_POINT, FEWEST, MOST_AT_FIRST = 8, 2048, 20_000
# It gives up after this many times the samples that the tolerance should need.
PATIENCE = 2000


def _logs(potential: Array, masses: Array, eps: float) -> Array:
    return potential / eps + log_of(masses) if eps else np.where(masses > 0, potential, -np.inf)


class _Ascent:
    def __init__(self, sampler: Sampler, targets: Points, masses: Array, eps: float, seed: Any) -> None:
        self.sampler, self.targets, self.masses, self.eps = sampler, targets, masses, eps
        self.random, self.size = np.random.default_rng(seed), max(FEWEST, PER_POINT * len(masses))

    def draw(self, count: int) -> Points:
        geometry = self.targets.with_points(
            checks.finite("the sampler's result", self.sampler(count, self.random))[0], ROWS
        )
        if geometry.x.shape[:-1] != (count,):
            raise ValueError(f"the sampler gave shape {geometry.x.shape} when asked for {count} points")
        return geometry

    def shares(self, potential: Array, measure: bool = False) -> tuple[Array, float, Any]:
        """For fresh samples: each point's share of them, the dual objective, and if asked the first moments."""
        geometry, logs, n = self.draw(self.size), _logs(potential, self.masses, self.eps), len(potential)
        x = geometry.positions(ROWS)
        if self.eps:
            minima = soft_minimum(geometry, self.eps, logs, ROWS)
            shares = np.exp(logs - soft_minimum(geometry, self.eps, minima, COLUMNS)) / self.size
            moments = shares[:, None] * geometry.gibbs(self.eps).columns.mean(minima, x) if measure else None
        else:
            minima, (_, cells, _) = geometry.cheapest(ROWS, logs, 1)
            shares = np.bincount(cells, minlength=n) / self.size
            moments = np.column_stack([np.bincount(cells, axis, n) for axis in x.T]) / self.size if measure else None
        return shares, (self.eps or 1) * minima.mean() + self.masses @ potential, moments

    def rate(self, potential: Array) -> float:
        """A step that corrects about a cell's own excess: the lead of a sample's best point over its second."""
        geometry, logs = self.draw(self.size), np.where(self.masses > 0, potential, -np.inf)
        minima, (rows, cells, costs) = geometry.cheapest(ROWS, logs, 2)
        second = np.append(False, np.diff(rows) == 0)
        leads = (costs - logs[cells] - minima[rows])[second]
        return self.eps + (float(np.median(leads[leads > 0])) if leads.any() else 0.0)


def semidiscrete_sampled(
    sampler: Sampler,
    points: ArrayLike,
    masses: ArrayLike | None = None,
    *,
    eps: float = 0,
    metric: Any = "euclidean",
    p: float = 2,
    seed: Any = 0,
    tol: float = 0.02,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Semidiscrete:
    """Transport from any distribution to points, in any dimension, with or without entropy.

    `sampler(count, generator)` returns that many independent samples. The result's `value`, `cell_masses`, `centroids`
    and `error` are estimates from fresh samples, and the error includes their noise. The work grows as 1 / tol².
    Points that coincide share a cell.
    """
    (targets, b, style), eps = read_targets(points, masses, metric=metric, p=p), checks.number("eps", eps, zero=True)
    if not callable(sampler):
        raise ValueError("sampler must be a function of a count and a NumPy generator; for given samples, use solve")
    _, firsts, groups = np.unique(targets.x, axis=0, return_index=True, return_inverse=True)
    given, b = b, np.bincount(groups, b)
    ascent = _Ascent(sampler, targets.take(firsts, firsts), b, eps, seed)
    first = ascent.draw(min(ascent.size, MOST_AT_FIRST))
    potential = np.array(solve(first, None, b, eps=eps, tol=1e-2)._solutions[0].g)
    potential -= b @ potential  # a large constant would round the average away
    rate, steps, scale = ascent.rate(potential) / 2, 8, np.maximum(b, 1 / ascent.size)
    with Control(tol, max_iter, progress) as control:
        most = min(
            control.max_iter, PATIENCE * (1 + len(b) / (ascent.size * control.tol**2)) if control.tol else math.inf
        )
        while True:
            average, steps = np.zeros(len(b)), int(min(2 * steps, most - control.n_iter)) or 1
            for _ in range(steps):
                potential += rate * np.maximum((b - ascent.shares(potential)[0]) / scale, -2)
                average += potential / steps
            control.n_iter, rate = control.n_iter + steps, rate / 1.2
            shares, value, moments = (
                np.divide(sum(part), steps)
                for part in zip(*(ascent.shares(average, True) for _ in range(steps)), strict=True)
            )
            error = float(np.abs(shares - b).sum())
            control.tell(error, eps, min(1.0, (control.tol / max(error, 1e-300)) ** 2))
            if error <= control.tol or control.n_iter >= most - 1:
                break
    average -= b @ average
    centroids = np.divide(moments, shares[:, None], out=targets.positions(COLUMNS)[firsts], where=shares[:, None] > 0)
    average, centroids, shares = average[groups], centroids[groups], (shares / np.where(b > 0, b, 1))[groups] * given
    fields = style.wrap_each(
        value=value, potential=average, cell_masses=shares, centroids=targets.from_positions(centroids)
    )
    result = Semidiscrete(
        **fields, **control.outcome(error), _targets=targets, _logs=_logs(average, given, eps), _style=style, eps=eps
    )
    control.conclude(result, [error])
    return result
