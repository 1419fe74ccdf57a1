"""Quantile functions and monotone maps on a line."""

import math
from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, batch_indices, member_of, merge_styles, stack
from monge.kernels.cpu import line

# Selection is faster than a sort for up to this many levels, and at least that many values.
FEW_LEVELS, FEWEST_TO_SELECT = 3, 1000


def _measure(name: str, points: ArrayLike, mass_name: str, masses: ArrayLike | None) -> tuple[Array, Array, Style]:
    """Equal masses come as a single 1, as writing them all out would take longer than a selection."""
    values, style = checks.finite(name, points)
    if values.ndim == 0 or values.size == 0:
        raise ValueError(f"{name} must hold at least one number along its last axis, not shape {values.shape}")
    if masses is None:
        return values, np.ones(1), style
    weights, _, mass_style = checks.masses(mass_name, masses, values.shape[-1:])
    return values, weights, merge_styles(style, mass_style)


def _steps(values: Array, masses: Array, in_order: bool = False) -> tuple[Array, Array]:
    """The values that have mass, in order, and the share of the mass before each, then 1."""
    if masses.min() == masses.max():
        return values if in_order else np.sort(values), np.arange(len(values) + 1) / len(values)
    order = np.flatnonzero(masses)[np.argsort(values[masses > 0])]
    # Dividing by the largest keeps equal masses whole, so that their sums are exact.
    cumulative = np.append(0, np.cumsum(masses[order] / masses.max()))
    return values[order], cumulative / cumulative[-1]


def _select(values: Array, sample: Array, rank: int) -> float:
    """The value of that rank. A sorted sample brackets it, which leaves few values to search."""
    place, margin = rank * len(sample) // len(values), 2 * math.isqrt(len(sample))
    low = sample[place - margin] if place >= margin else -np.inf
    high = sample[place + margin] if place + margin < len(sample) else np.inf
    between = values[(above := values >= low) & (values <= high)]
    within = rank - (len(values) - int(np.count_nonzero(above)))
    values, rank = (between, within) if 0 <= within < len(between) else (values, rank)
    return float(np.partition(values, rank)[rank])


def _quantiles(values: Array, masses: Array, levels: Array) -> Array:
    if masses.min() == masses.max():
        ranks = np.maximum(np.ceil(levels * (len(values) * (1 - 1e-15))).astype(int) - 1, 0)
        if ranks.size > FEW_LEVELS or len(values) < FEWEST_TO_SELECT:
            return np.sort(values)[ranks]
        sample = np.sort(values[:: round(len(values) ** (1 / 3))])
        return np.reshape([_select(values, sample, rank) for rank in ranks.flat], ranks.shape)
    atoms, shares = _steps(values, masses)
    return atoms[np.searchsorted(shares[1:], levels * (1 - 1e-15))]


def quantile(points: ArrayLike, levels: ArrayLike, masses: ArrayLike | None = None) -> Any:
    """The smallest point with at least that share of the mass at or under it. Points are (batch..., n).

    >>> quantile([3, 1, 2], [0.25, 0.5, 0.9], [1, 2, 1])
    array([1., 1., 3.])
    """
    values, weights, style = _measure("points", points, "masses", masses)
    shares = checks.fractions("levels", levels)
    shape = checks.batch_shape(points=values.shape[:-1], masses=weights.shape[:-1])
    found = [_quantiles(member_of(values, 1, i), member_of(weights, 1, i), shares) for i in batch_indices(shape)]
    return style.wrap(stack(found, shape))


def monotone_map(
    x: ArrayLike, y: ArrayLike, a: ArrayLike | None = None, b: ArrayLike | None = None, *, at: ArrayLike | None = None
) -> Any:
    """Histogram equalisation: send each value of x, or of `at`, to the point of y that has the same rank.

    Equal values stay equal, and take the middle of their ranks. x is (batch..., n) and y is (batch..., m).

    >>> monotone_map([30, 10, 20], [5, 7, 6])
    array([7., 5., 6.])
    """
    source, source_masses, source_style = _measure("x", x, "a", a)
    target, target_masses, target_style = _measure("y", y, "b", b)
    places = source if at is None else _measure("at", at, "at", None)[0]
    arrays = {"x": source, "a": source_masses, "y": target, "b": target_masses, "at": places}
    shape, mapped = checks.batch_shape(**{name: array.shape[:-1] for name, array in arrays.items()}), []
    for index in batch_indices(shape):
        xs, weights, ys, others, wanted = (member_of(array, 1, index) for array in arrays.values())
        ranked, found = wanted[order := np.argsort(wanted)], np.empty(len(wanted))
        steps = (
            _steps(ranked, weights[order] if len(weights) > 1 else weights, True) if at is None else _steps(xs, weights)
        )
        found[order] = _quantiles(ys, others, line.middle_ranks(*steps, ranked))
        mapped.append(found)
    return merge_styles(source_style, target_style).wrap(stack(mapped, shape))
