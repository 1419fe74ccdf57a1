"""Seeds for Lloyd's method, and optimal clusters on a line."""

import numpy as np

from monge.kernels.cpu.compiler import kernel
from monge.kernels.cpu.tiles import Array


@kernel
def spread_seeds(axes: Array, costs: Array, dice: Array) -> Array:
    """k-means++ on points (d, n): each seed is drawn in proportion to `costs`, the squared distance to those so far."""
    seeds, squares = np.empty(len(dice), np.int64), np.empty(len(costs))
    for k in range(len(dice)):
        left, seed = dice[k] * costs.sum(), 0
        while seed < len(costs) - 1 and left >= costs[seed]:
            left, seed = left - costs[seed], seed + 1
        seeds[k], squares[:] = seed, 0
        for axis in range(len(axes)):
            for i in range(len(costs)):
                squares[i] += (axes[axis, i] - axes[axis, seed]) ** 2
        for i in range(len(costs)):
            costs[i] = min(costs[i], squares[i])
    return seeds


@kernel
def add_cluster(masses: Array, moments: Array, before: Array, after: Array, starts: Array) -> None:
    """One step of the dynamic program, on cumulative sums. `before[i]` is the best for the first i points.

    It maximises the sum of moment² / mass. The last cluster's best start never moves left, so halving finds them all.
    """
    stack, depth = np.empty((130, 4), np.int64), 1
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3], after[0] = 1, len(masses) - 1, 0, len(masses) - 2, -np.inf
    while depth:
        depth -= 1
        first, last, low, high = stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3]
        end = (first + last) // 2
        after[end], starts[end] = -np.inf, low
        for start in range(low, min(high, end - 1) + 1):
            mass = masses[end] - masses[start]
            gain = before[start] + ((moments[end] - moments[start]) ** 2 / mass if mass > 0 else 0.0)
            if gain > after[end]:
                after[end], starts[end] = gain, start
        if first < end:
            stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3] = first, end - 1, low, starts[end]
            depth += 1
        if end < last:
            stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3] = end + 1, last, starts[end], high
            depth += 1
