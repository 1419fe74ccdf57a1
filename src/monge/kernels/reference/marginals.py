"""Passes over marginals. `cpu.marginals` has their fused forms, and says what each is for."""

import math
from typing import Any

from monge.core.devices import namespace
from monge.kernels.cpu.marginals import ROUNDING
from monge.kernels.reference.pairs import normalise


def _discrepancy(log_target: Any, old: Any, new: Any, stiffness: float) -> tuple[Any, Any, Any]:
    xp = namespace(old)
    root, step = xp.exp(0.5 * log_target), new - old
    excess = xp.abs(xp.expm1(xp.clip(step * -stiffness, None, 300.0))) + ROUNDING * xp.abs(new)
    mass = root * root
    return mass, xp.sum(mass * excess, axis=-1), root * step


def compare(state: Any, update: Any, log_target: Any, stiffness: float) -> tuple[Any, Any]:
    mass, violation, residual = _discrepancy(log_target, state, update, stiffness)
    return residual, violation / namespace(state).sum(mass, axis=-1)


def log_totals(log_mass: Any, potential: Any, factor: float) -> Any:
    return -normalise(log_mass + factor * potential)[0]


def saturation_levels(log_mass: Any, minima: Any, moved: Any) -> Any:
    xp = namespace(minima)
    order = xp.argsort(minima, axis=1)
    values, logs = (xp.take_along_axis(array, order, axis=1) for array in (minima, log_mass))
    masses, rest, reach = xp.exp(logs), logs - values, 1
    while reach < values.shape[1]:  # the log of each tail's sum, by doubling
        rest = xp.concat([xp.logaddexp(rest[:, :-reach], rest[:, reach:]), rest[:, -reach:]], axis=1)
        reach *= 2
    # Filling the bins before any rank, and capping no others, can only overstate the total at a level.
    left = moved[:, None] - xp.cumulative_sum(masses, axis=1) + masses
    usable = (left > 0) & (masses > 0)
    levels = xp.where(usable, xp.log(xp.where(usable, left, 1.0)) - xp.where(usable, rest, 0.0), -math.inf)
    return xp.minimum(xp.max(levels, axis=1), xp.max(xp.where(masses > 0, values, -math.inf), axis=1))


def agree(state: Any, update: Any, weights: Any, slack: float, log_barycenter: Any) -> tuple[Any, Any, Any]:
    """Write the potentials to `update` and the barycenter's logs. Return the residual, the total and the violation."""
    xp, inputs = namespace(state), weights.shape[0]
    if slack == 0:
        means = xp.sum(weights[:, None] * update[:inputs, :], axis=0)
    else:
        means = normalise(xp.log(weights) - slack * update[:inputs, :].T)[0] / slack
    gaps = update - xp.where(means < math.inf, means, 0.0)
    gaps = xp.where(xp.isfinite(gaps) & (means < math.inf), gaps, 0.0)
    log_barycenter[...] = state[inputs, :] - means if state.shape[0] > inputs else -means
    update[:inputs, :] = (1 - slack) * gaps[:inputs, :]
    targets = log_barycenter - slack * gaps[:inputs, :] if slack else log_barycenter
    _, violations, residual = _discrepancy(targets, state[:inputs, :], update[:inputs, :], 1 / (1 - slack))
    error = xp.sum(weights * violations)
    if state.shape[0] > inputs:
        update[inputs:, :] = state[inputs:, :] + 0.5 * gaps[inputs:, :]
        _, violation, step = _discrepancy(log_barycenter, state[inputs:, :], update[inputs:, :], 2.0)
        residual, error = xp.concat([residual, math.sqrt(inputs) * step]), error + violation[0]
    return residual, xp.sum(xp.exp(log_barycenter)), error
