"""Conjugate gradients, as loosely as a Newton step needs them."""

from collections.abc import Callable

import numpy as np

from monge.core.arrays import Array
from monge.core.team import ALONE, Team


def _dot(left: Array, right: Array) -> float:
    """Not by BLAS, whose threads would spin afterwards and slow our own."""
    return np.einsum("i,i", left, right)


def conjugate_gradients(
    apply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    target: Array,
    steps: int,
    team: Team = ALONE,
    tolerance: float = 0.03,
) -> Array:
    solution, residual, total = np.zeros(len(target)), target, team.combine
    direction = precondition(residual)
    energy = first = total(_dot(residual, direction))
    for _ in range(steps):
        image = apply(direction)
        if not (curvature := total(_dot(direction, image))) > 0:
            break
        solution, residual = solution + energy / curvature * direction, residual - energy / curvature * image
        smoothed = precondition(residual)
        energy, last = total(_dot(residual, smoothed)), energy
        if energy < tolerance**2 * first and total(np.abs(residual).sum() - 0.3 * np.abs(target).sum()) < 0:
            break
        direction = smoothed + energy / last * direction
    return solution
