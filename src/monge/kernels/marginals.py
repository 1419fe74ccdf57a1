"""Passes over marginals, wherever their arrays are: fused on the host, and in plain operations on a device."""

import math

import numpy as np

from monge.core import pool
from monge.core.arrays import Array
from monge.core.devices import on_host
from monge.core.team import ALONE, Team
from monge.kernels.cpu import marginals as fused
from monge.kernels.cpu.sums import in_two_parts
from monge.kernels.reference import marginals as plain


def compare(state: Array, update: Array, log_target: Array, stiffness: float) -> tuple[Array, Array]:
    """The weighted residual, and each problem's error."""
    if not on_host(state):
        return plain.compare(state, update, log_target, stiffness)
    residual, errors = np.empty(state.shape, np.float32), np.empty(len(state))
    pool.run(fused.compare, len(state), 5 * state.size, state, update, log_target, stiffness, residual, errors)
    return residual, errors


def log_totals(log_mass: Array, potential: Array, factor: float) -> Array:
    return (fused if on_host(potential) else plain).log_totals(log_mass, potential, factor)


def saturation_levels(log_mass: Array, minima: Array, moved: Array) -> Array:
    if not on_host(minima):
        return plain.saturation_levels(log_mass, minima, moved)
    return fused.saturation_levels(log_mass, minima, minima.argsort(1), moved)


def agree(
    state: Array, update: Array, weights: Array, slack: float, log_barycenter: Array, team: Team = ALONE
) -> tuple[Array, float, Array]:
    """The weighted residual, the barycenter's total, and the error as an array of one."""
    if not on_host(state):
        residual, total, error = plain.agree(state, update, weights, slack, log_barycenter)
        return residual, total, (error / total).nan_to_num(math.inf, math.inf)[None]
    residual, minima, means = np.empty(state.shape, np.float32), update[: len(weights)], np.empty(0)
    if team.size > 1 and slack:
        means = team.combine(np.logaddexp.reduce(np.log(weights)[:, None] - slack * minima), np.logaddexp) / -slack
    elif team.size > 1:
        means = team.combine(np.hstack(pool.run(in_two_parts, minima.shape[1], minima.size, weights, minima))).sum(0)
    # The debiasing vector counts as much as all the inputs. Every member of a team has it, and the first counts it.
    emphasis = math.sqrt(team.rows or len(weights)) * (team.rank == 0)
    args = state, update, weights, slack, means, emphasis, log_barycenter, residual
    total, error = map(
        math.fsum, zip(*pool.run(fused.agree, state.shape[1], 5 * state.size, *args, multiple=64), strict=True)
    )
    return residual, total, team.combine(np.array([error / total if total > 0 else math.inf]))
