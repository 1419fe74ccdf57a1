"""Unbalanced transport with no entropy."""

import math

import numpy as np

from monge.core.arrays import Array
from monge.core.iteration import Control
from monge.entropic import feasibility
from monge.entropic.solver import Request, solve_entropic
from monge.exact.bordered import solve_bordered
from monge.exact.coupling import SparseCoupling
from monge.exact.relaxed import solve_relaxed
from monge.geometry.coupling import Solution
from monge.geometry.protocol import COLUMNS, ROWS, Geometry

# The eps of the entropic guess, as a share of the typical cost, and the effort spent on it.
GUESS_SHARE, GUESS_TOLERANCE, GUESS_ITERATIONS = 1e-3, 1e-3, 300


def solve_unbalanced(
    geometry: Geometry, a: Array, b: Array, rho: tuple[float, float], total_variation: bool
) -> Solution:
    reached = [np.ones(n, bool) for n in geometry.shape]
    if geometry.may_forbid:
        reached = [feasibility.reachable(geometry, other, side) for side, other in ((ROWS, b), (COLUMNS, a))]
    for name, masses, usable, strength in zip("ab", (a, b), reached, rho, strict=True):
        if strength == math.inf:
            feasibility.refuse_stranded(name, masses, usable)
    if total_variation:
        return solve_bordered(geometry, (a, b), rho)
    lost = sum(
        strength * masses[~usable].sum()
        for masses, usable, strength in zip((a, b), reached, rho, strict=True)
        if strength < math.inf
    )
    a, b = a * reached[ROWS], b * reached[COLUMNS]
    if a.any():
        eps = GUESS_SHARE * (min(float(np.ptp(geometry.typical_costs())) / 4, *rho) or min(rho))
        guess = solve_entropic(
            Request(geometry, a, b, (), eps, rho), Control(GUESS_TOLERANCE, GUESS_ITERATIONS, False)
        )[0]
        found = solve_relaxed(geometry, (a, b), rho, (guess.f, guess.g))
    else:
        f, g, nothing = np.zeros(len(a)), np.zeros(len(b)), np.empty(0, np.int32)
        found = Solution(
            SparseCoupling(geometry, (nothing, nothing, np.empty(0)), 0.0, (f, g), np.inf), 0.0, 0.0, f, g, 0.0, 0, 0.0
        )
    # Mass with no partner is dropped whole, as under a potential far above rho.
    f, g = (
        np.where(usable | (strength == math.inf), potential, 50 * strength)
        for usable, potential, strength in zip(reached, (found.f, found.g), rho, strict=True)
    )
    return found._replace(value=found.value + lost, f=f, g=g)
