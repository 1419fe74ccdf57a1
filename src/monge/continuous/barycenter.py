"""A barycenter of large images with no entropy, from the parts of the back-and-forth method.

The unknowns are a potential on the barycenter for each input, whose weighted sum is zero. Each pushes its input
somewhere, and H¹ ascent on the concave dual makes those images agree (Kim, Zhou, Zhu and Chen, 2025).
"""

import math
from functools import partial

import numpy as np

from monge.barycenters.inputs import read_weights, support_of
from monge.barycenters.result import Average, Barycenter
from monge.continuous.brenier import Climb
from monge.continuous.grids import Pyramid, check_grid
from monge.continuous.maps import c_transform, places_of, pushed
from monge.core import checks
from monge.core.arrays import Array, ArrayLike
from monge.core.iteration import Control, ProgressOption
from monge.core.memory import require_memory
from monge.entropic import loop
from monge.entropic.barycentric import Barycentric
from monge.geometry import Grid

# The grid on which an entropic barycenter gives the first potentials has at most this many cells.
START_CELLS = 2**13
# Steps in an iteration.
STRIDE = 3


def _first_potentials(grid: Grid, measures: Array, weights: Array) -> Array:
    problem = Barycentric(grid, measures.reshape(len(weights), -1), weights, False, (math.inf, math.inf))
    loop.scale(problem, eps := float(grid.spacing.max()) ** 2, Control(1e-3, 500, False))
    return eps * problem.potentials(problem.state).reshape(measures.shape)


def _ascend(
    grid: Grid, measures: Array, weights: Array, f: Array, climb: Climb, fraction: float
) -> tuple[float, Array, Array]:
    """With momentum, which starts again from rest when the value falls."""
    best, previous, before, age = (-math.inf, f, measures[0]), f, -math.inf, 0
    while True:
        for _ in range(STRIDE):
            answers = [c_transform(grid, own) for own in f]
            value = float(
                weights @ [np.einsum("i,i", g.ravel(), b.ravel()) for g, b in zip(answers, measures, strict=True)]
            )
            images = np.array([pushed(grid, b, places_of(grid, g)) for g, b in zip(answers, measures, strict=True)])
            mean = np.einsum("s,s...", weights, images)
            best = (value, f, mean) if value > best[0] else best
            climb.step *= 1.03 if value > before else 0.7
            age, before = age + 1 if value > before else 0, value
            following = f + climb.step * climb.poisson(mean - images)
            f, previous = following + age / (age + 3) * (following - previous), following
        if climb.over(best[0], fraction):
            return best


def brenier_barycenter(
    grid: Grid,
    measures: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    tol: float = 1e-4,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Barycenter:
    """The barycenter of densities (K, *shape) on a grid, with no entropy, in time proportional to the number of cells.

    `value` is the weighted mean of W2² to the inputs, from below. The options are those of `brenier`.
    """
    flat, totals, style = checks.masses("measures", measures, check_grid(grid, "brenier_barycenter").dimensions)
    shares, weight_style = read_weights(weights, len(flat))
    if flat.ndim != 2 or shares.ndim != 1:
        raise ValueError(f"measures must be a sequence of densities of shape {grid.dimensions}, with one weight each")
    require_memory(72 * flat.size, "this barycenter", "Use a coarser grid.")
    total, pyramid, inputs = float(shares @ totals), Pyramid(grid, START_CELLS), (flat / totals[:, None])[shares > 0]
    levels, shares = pyramid.restricted(inputs.reshape(-1, *grid.dimensions)), shares[shares > 0]
    f = _first_potentials(pyramid.grids[-1], levels[-1], shares)
    with Control(tol, max_iter, progress) as control:
        for level in reversed(range(len(levels))):
            f = f if level == len(levels) - 1 else pyramid.refined(f, level, 2)
            climb = Climb(pyramid.grids[level], levels[level], control, level == 0)
            if level == 0 or control.n_iter < control.max_iter / 2 - 1:
                value, f, masses = _ascend(pyramid.grids[level], levels[level], shares, f, climb, 0.5**level)
    average = Average(masses, total, 0.0, climb.error, control.n_iter, partial(max, value, 0.0))
    result = Barycenter(
        [average], grid.dimensions, partial(support_of, grid), (), style.merge(weight_style), False, control.tol
    )
    control.conclude(result, [climb.error])
    return result
