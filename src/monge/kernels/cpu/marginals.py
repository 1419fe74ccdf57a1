"""Fused passes over marginals. Potentials here are divided by eps, and `minima` are soft minima."""

import numpy as np

from monge.kernels.cpu.compiler import inlined, kernel
from monge.kernels.cpu.elementary import exp, log
from monge.kernels.cpu.sums import in_two_parts
from monge.kernels.cpu.tiles import Array

BLOCK = 512
# The relative rounding of a potential. It counts as error, since no smaller violation could be seen.
ROUNDING = 3e-16


@inlined
def _discrepancy(log_target: float, old: float, new: float, stiffness: float) -> tuple[float, float, float]:
    """A bin's target mass, its violation, and its step weighted by the root of the mass."""
    root, step = exp(0.5 * log_target), new - old
    excess = exp(min(-step * stiffness, 300.0))
    violation = root * root * (abs(excess - 1) + ROUNDING * abs(new))
    return root * root, violation, root * step


@kernel
def compare(
    state: Array,
    update: Array,
    log_target: Array,
    stiffness: float,
    residual: Array,
    errors: Array,
    start: int,
    stop: int,
) -> None:
    """For each problem, the relative L1 violation that the step from `state` to `update` mends, and that step.

    `log_target` is the log of the marginal after the step, scaled so that it neither overflows nor vanishes.
    """
    for k in range(start, stop):
        old, new, target, out = state[k], update[k], log_target[k], residual[k]
        total = error = 0.0
        for i in range(len(old)):
            mass, violation, out[i] = _discrepancy(target[i], old[i], new[i], stiffness)
            total, error = total + mass, error + violation
        errors[k] = error / total


@kernel
def log_totals(log_mass: Array, potential: Array, factor: float) -> Array:
    """log sum_i exp(log_mass_i + factor * potential_i), for each problem."""
    out = np.empty(len(potential))
    for k in range(len(potential)):
        masses, values, top, total = log_mass[k], potential[k], -np.inf, 0.0
        for i in range(len(values)):
            term = masses[i] + factor * values[i]
            top = term if term > top else top
        for i in range(len(values)):
            total += exp(masses[i] + factor * values[i] - top)
        out[k] = top + log(total)
    return out


@kernel
def saturation_levels(log_mass: Array, minima: Array, order: Array, moved: Array) -> Array:
    """For each problem, the level at which sum_i mass_i * min(1, exp(level - minima_i)) is `moved`.

    `order` sorts the minima. A bin that nothing reaches has an infinite minimum, and takes no mass.
    """
    levels, rest = np.empty(len(minima)), np.empty(minima.shape[1])
    for k in range(len(minima)):
        masses, values, ranked = log_mass[k], minima[k], order[k]
        # rest[r]: the mass of the bins from rank r on, if the level were the minimum at rank r.
        following, total = np.inf, 0.0
        for rank in range(len(ranked) - 1, -1, -1):
            value = values[ranked[rank]]
            if value < np.inf and masses[ranked[rank]] > -np.inf:
                total, following = exp(masses[ranked[rank]]) + total * exp(value - following), value
            rest[rank] = total
        full = 0.0
        for rank in range(len(ranked)):
            i = ranked[rank]
            if values[i] < np.inf and masses[i] > -np.inf:
                levels[k] = values[i]
                if full + rest[rank] >= moved[k] > full:
                    levels[k] += log((moved[k] - full) / rest[rank])
                    break
                full += exp(masses[i])
    return levels


@kernel
def agree(
    state: Array,
    update: Array,
    weights: Array,
    slack: float,
    given: Array,
    emphasis: float,
    log_barycenter: Array,
    residual: Array,
    start: int,
    stop: int,
) -> tuple[float, float]:
    """The barycenter's rule: turn the soft minima in `update` into potentials whose plans agree on the barycenter.

    With one more row than weights, that row is the log of the debiasing vector, whose residual has that `emphasis`.
    `slack` is eps / (eps + rho). If these are only some of the inputs, `given` holds the mean of all their minima.
    Return the barycenter's total and the violation.
    """
    inputs, damping, share = len(weights), 1 - slack, 0.0
    for weight in weights:
        share += weight
    means, sums, total, error = np.empty(BLOCK), np.empty(BLOCK), 0.0, 0.0
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        size, log_mass = last - first, log_barycenter[first:last]
        if len(given):
            for i in range(size):
                means[i] = given[first + i]
        elif slack == 0:
            parts = in_two_parts(weights, update, first, last)
            for i in range(size):
                means[i] = parts[0, i] + parts[1, i]
        else:
            means[:], sums[:] = np.inf, 0
            for s in range(inputs):
                minima = update[s, first:last]
                for i in range(size):
                    means[i] = min(means[i], minima[i])
            for s in range(inputs):
                minima, weight = update[s, first:last], weights[s]
                for i in range(size):
                    sums[i] += weight * exp(slack * (means[i] - minima[i]))
            for i in range(size):
                means[i] -= log(sums[i]) / slack
        for i in range(size):
            log_mass[i] = -means[i] if means[i] < np.inf else -np.inf
        if len(state) > inputs:
            old, new, out = state[inputs, first:last], update[inputs, first:last], residual[inputs, first:last]
            for i in range(size):
                log_mass[i] += old[i]
                step = new[i] - means[i] if abs(new[i] - means[i]) < np.inf else 0.0
                new[i] = old[i] + 0.5 * step
                _, violation, step = _discrepancy(log_mass[i], old[i], new[i], 2.0)
                out[i], error = emphasis * step, error + share * violation
        for i in range(size):
            total += exp(log_mass[i])
        for s in range(inputs):
            old, new, out = state[s, first:last], update[s, first:last], residual[s, first:last]
            violations = 0.0
            for i in range(size):
                gap = new[i] - means[i] if abs(new[i] - means[i]) < np.inf else 0.0
                new[i] = damping * gap
                _, violation, out[i] = _discrepancy(log_mass[i] - slack * gap, old[i], new[i], 1 / damping)
                violations += violation
            error += weights[s] * violations
    return total, error


@kernel
def mean_excess(values: Array, limit: float) -> float:
    """How far the values lie above their least on average, leaving out those beyond `limit`."""
    lowest, total, count = np.inf, 0.0, 0
    for value in values:
        lowest = value if value < lowest else lowest
    for value in values:
        total, count = (total + (value - lowest), count + 1) if value - lowest <= limit else (total, count)
    return total / count
