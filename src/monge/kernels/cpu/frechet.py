"""Fréchet means: the point that minimises a weighted sum of powers of distances, in space or on the unit sphere."""

from typing import NamedTuple

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.tiles import Array

# What is raised to the power: the straight distance, the chord of the sphere, or its arc.
FLAT, CHORD, ARC = range(3)
MOST_STEPS = 500


class Pulls(NamedTuple):
    """One atom's partners among the points, and their masses."""

    points: Array
    partners: Array
    masses: Array
    kind: int
    p: float


@helper
def _distance(x: Array, points: Array, j: int, kind: int) -> float:
    apart = across = 0.0
    for axis in range(len(x)):
        apart, across = apart + (x[axis] - points[j, axis]) ** 2, across + (x[axis] + points[j, axis]) ** 2
    return 2 * np.arctan2(np.sqrt(apart), np.sqrt(across)) if kind == ARC else np.sqrt(apart)


@helper
def _power(distance: float, p: float) -> float:
    return distance if p == 1 else distance * distance if p == 2 else distance**p


@helper
def _energy(x: Array, pulls: Pulls) -> float:
    points, partners, masses, kind, p = pulls
    total = 0.0
    for k in range(len(partners)):
        total += masses[k] * _power(_distance(x, points, partners[k], kind), p)
    return total


@helper
def _pull(x: Array, pulls: Pulls, step: Array) -> int:
    """Write Weiszfeld's step, which leaves out the partners at x itself. Return the nearest of the others."""
    points, partners, masses, kind, p = pulls
    total, nearest, least = 1e-300, partners[0], np.inf
    step[:] = 0
    for k in range(len(partners)):
        j = partners[k]
        distance = _distance(x, points, j, kind)
        if distance > 0:
            nearest, least = (j, distance) if distance < least else (nearest, least)
            weight = masses[k] * _power(distance, p) / (distance * distance)
            total += weight
            weight *= distance / max(np.sin(distance), 1e-8 * distance) if kind == ARC else 1.0
            for axis in range(len(x)):
                step[axis] += weight * (points[j, axis] - x[axis])
    along = 0.0
    for axis in range(len(x) if kind != FLAT else 0):
        along += step[axis] * x[axis]
    for axis in range(len(x)):
        step[axis] = (step[axis] - along * x[axis]) / (total * max(1.0, p / 2))
    return nearest


@helper
def _move(x: Array, step: Array, length: float, kind: int, out: Array) -> None:
    norm = 0.0
    for axis in range(len(x)):
        out[axis] = x[axis] + length * step[axis]
        norm += out[axis] ** 2
    for axis in range(len(x) if kind != FLAT else 0):
        out[axis] /= np.sqrt(norm)


@helper
def _copy(source: Array, target: Array) -> None:
    for axis in range(len(source)):
        target[axis] = source[axis]


@helper
def _search(x: Array, step: Array, energy: float, pulls: Pulls, shrinks: int) -> float:
    """Move x along the step, doubled while that helps or halved until it does. Return the energy there."""
    origin, trial, length, first = x.copy(), np.empty(len(x)), 1.0, energy
    while 0.5**shrinks <= length < 1e9:
        _move(origin, step, length, pulls.kind, trial)
        value = _energy(trial, pulls)
        if value < energy:
            energy = value
            _copy(trial, x)
            length = 2 * length if length >= 1 else 0.0
        else:
            length = length / 2 if energy == first else 0.0
    return energy


@kernel
def descend(
    starts: Array, columns: Array, shares: Array, points: Array, kind: int, p: float, means: Array, energies: Array,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Move each of `means` downhill to the mean of `points` under its row of a sparse matrix, and write its energy."""
    step = np.empty(points.shape[1])
    for row in range(start, stop):
        pulls = Pulls(points, columns[starts[row] : starts[row + 1]], shares[starts[row] : starts[row + 1]], kind, p)
        x, before = means[row], means[row].copy()
        energy = _energy(x, pulls)
        for _ in range(MOST_STEPS):
            first, nearest = energy, points[_pull(x, pulls, step)]
            energy = _search(x, step, energy, pulls, 24)
            # Going on from the step before crosses a narrow valley, where single steps zigzag.
            for axis in range(len(x)):
                step[axis], before[axis] = x[axis] - before[axis], x[axis]
            energy = _search(x, step, energy, pulls, 0)
            # A median is often one of the points, which steps approach only slowly.
            if p < 2 and _energy(nearest, pulls) < energy:
                energy = _energy(nearest, pulls)
                _copy(nearest, x)
            if not energy < first * (1 - 1e-15):
                break
        energies[row] = energy
