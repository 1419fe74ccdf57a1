"""Random pairs from a plan, and the mass on its way between them."""

import math
from typing import Any, NamedTuple

import numpy as np

from monge.core.arrays import Array
from monge.geometry import Grid, Points
from monge.geometry.coupling import Coupling
from monge.geometry.protocol import COLUMNS, ROWS, Entries
from monge.kernels.cpu import resampling

# Entries under this share of their row, divided by the number of columns, are left out.
NEGLIGIBLE = 1e-7


class Cloud(NamedTuple):
    """Points with masses."""

    points: Any
    masses: Any


def sample_pairs(coupling: Coupling, count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Independent draws of (row, column) from the plan."""
    marginal = coupling.marginal(ROWS)
    if not marginal.sum() > 0:
        raise ValueError("the plan moves no mass, so there is nothing to draw from; raise rho")
    rows, quantiles = random.choice(len(marginal), count, p=marginal / marginal.sum()), random.random(count)
    least, columns = np.full(len(marginal), np.inf), np.empty(count, np.int64)
    least[rows] = marginal[rows] * NEGLIGIBLE / coupling.geometry.shape[COLUMNS]
    for block_rows, block_columns, masses in coupling.entries(least):
        order = np.argsort(block_rows, kind="stable")
        ranked = block_rows[order]
        cumulative = np.concatenate([[0], np.cumsum(masses[order] / marginal[ranked])])
        here = np.flatnonzero(np.isin(rows, ranked))
        first, last = np.searchsorted(ranked, rows[here]), np.searchsorted(ranked, rows[here], "right")
        targets = cumulative[first] + quantiles[here] * (cumulative[last] - cumulative[first])
        columns[here] = block_columns[
            order[np.clip(np.searchsorted(cumulative, targets, "right") - 1, first, last - 1)]
        ]
    return rows, columns


def _bridge_variance(geometry: Points | Grid, eps: float) -> float:
    """The variance per unit time of the Brownian motion whose kernel is exp(-cost / eps); 0 if there is none."""
    if geometry.metric not in ("euclidean", "cityblock", "chebyshev", "sphere", "haversine"):
        raise ValueError("interpolate needs shortest paths, which the cosine metric and callables do not define")
    return eps / 2 if geometry.p == 2 and geometry.metric == "euclidean" else 0.0


def _brownian_bridges(times: Array, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Standard bridges on [0, 1], read at the given times."""
    order = np.argsort(times)
    steps = np.sqrt(np.diff(times[order], prepend=0, append=1))
    walks = np.cumsum(steps[:, None, None] * random.standard_normal((len(steps), *shape)), 0)
    return walks[np.argsort(order)] - times[:, None, None] * walks[-1]


def particles_at(coupling: Coupling, rows: Array, columns: Array, times: Array, random: np.random.Generator) -> Array:
    """The places (times, particles, d) of particles between these bins, in the coordinates of `positions`."""
    geometry = coupling.geometry
    assert isinstance(geometry, Points)
    variance = _bridge_variance(geometry, coupling.eps)
    x, y, t = geometry.positions(ROWS)[rows], geometry.positions(COLUMNS)[columns], times[:, None, None]
    if geometry.curved:  # along the great circle; sinc keeps it finite where x is y
        half_turns = np.arccos(np.clip(np.vecdot(x, y), -1, 1))[:, None] / np.pi
        return (1 - t) * np.sinc((1 - t) * half_turns) * x + t * np.sinc(t * half_turns) * y
    return (1 - t) * x + t * y + math.sqrt(variance) * _brownian_bridges(times, x.shape, random)


def particles(couplings: list[Coupling], size: int | None, random: np.random.Generator) -> list[Entries]:
    """For each plan, as many pairs and their masses: its own entries if it is exact, and else draws from it."""
    if size is None and couplings[0].eps == 0:
        plans = [next(coupling.entries(np.zeros(coupling.geometry.shape[ROWS]))) for coupling in couplings]
        longest = max(len(masses) for _, _, masses in plans)
        pads = [(0, longest - len(masses)) for _, _, masses in plans]
        return [(np.pad(i, pad), np.pad(j, pad), np.pad(m, pad)) for (i, j, m), pad in zip(plans, pads, strict=True)]
    size = size or max(couplings[0].geometry.shape)
    return [(*sample_pairs(c, size, random), np.full(size, c.marginal(ROWS).sum() / size)) for c in couplings]


def _diffuse(masses: Array, variances: Array) -> Array:
    """Heat flow on the lattice, with walls that reflect. It adds exactly `variances` (in cells), however small."""
    from scipy.ndimage import correlate1d
    from scipy.special import ive

    for axis, variance in enumerate(variances):
        reach = int(7 * math.sqrt(variance) + 7)
        weights = ive(np.arange(-reach, reach + 1), variance)
        masses = correlate1d(masses, weights / weights.sum(), axis, mode="reflect")
    return masses


def masses_at(coupling: Coupling, times: Array) -> Array:
    """The law (times, *grid) of the mass on its way across a grid."""
    grid = coupling.geometry
    assert isinstance(grid, Grid)
    variance = _bridge_variance(grid, coupling.eps)
    if grid.points.curved:
        raise ValueError("great circles leave the cells of a grid; solve on `grid.points` to interpolate")
    frames = np.zeros((len(times), grid.shape[ROWS]))
    for block in coupling.entries(coupling.marginal(ROWS) * NEGLIGIBLE / grid.shape[COLUMNS]):
        for t, frame in zip(times, frames, strict=True):
            resampling.deposit(*block, t, np.array(grid.dimensions), frame)
    spreads = variance * times * (1 - times)
    return np.array(
        [
            _diffuse(frame.reshape(grid.dimensions), s / grid.spacing**2)
            for frame, s in zip(frames, spreads, strict=True)
        ]
    )
