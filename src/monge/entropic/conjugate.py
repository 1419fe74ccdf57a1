"""Conjugate gradients, as loosely as a Newton step needs them."""

from collections.abc import Callable

import numpy as np

from monge.core.arrays import Array
from monge.core.team import ALONE, Team

TOLERANCE = 0.03


def conjugate_gradients(
    apply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    target: Array,
    steps: int,
    team: Team = ALONE,
) -> Array:
    solution, residual, total = np.zeros(len(target)), target, team.combine
    direction = precondition(residual)
    energy = first = total(residual @ direction)
    for _ in range(steps):
        image = apply(direction)
        if not (curvature := total(direction @ image)) > 0:
            break
        solution, residual = solution + energy / curvature * direction, residual - energy / curvature * image
        smoothed = precondition(residual)
        energy, last = total(residual @ smoothed), energy
        if energy < TOLERANCE**2 * first and total(np.abs(residual).sum() - 0.3 * np.abs(target).sum()) < 0:
            break
        direction = smoothed + energy / last * direction
    return solution
