"""Telling when forbidden pairs leave no plan at all."""

import math

import numpy as np

from monge.core import checks
from monge.core.arrays import Array
from monge.core.errors import NO_PLAN
from monge.entropic.coupling import soft_minimum
from monge.entropic.pair import Pair
from monge.geometry.protocol import Geometry


def reachable(geometry: Geometry, masses: Array, side: int) -> Array:
    """Which bins of one side have an allowed pair with some of the other side's masses."""
    return soft_minimum(geometry, 1e300, np.where(masses > 0, 0.0, -np.inf), side) < np.inf


def refuse_stranded(name: str, masses: Array, reached: Array) -> None:
    checks.refuse_where(
        name, masses, (masses > 0) & ~reached, f"{NO_PLAN}, as every pair that could carry it is forbidden"
    )


def watch_dual(problem: Pair) -> None:
    """A dual objective above the value of every possible plan proves that there is none."""
    if problem.relaxed or problem.clipped:
        return
    masses = problem.rows.masses
    entropy = 1 - math.log(masses.min(where=masses > 0, initial=1))
    ceiling = problem.moved()[0] * (problem.geometry.of_input(0).highest_cost() / problem.eps + entropy)
    if problem.objective()[0] > ceiling + 1e-9 * abs(ceiling) + 2:
        raise ValueError(
            f"{NO_PLAN}: the pairs that the geometry allows cannot carry all the mass. "
            "Allow more pairs, relax the marginals with rho, or move less with mass"
        )
