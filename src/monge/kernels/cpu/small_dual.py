"""Entropic potentials for a problem with few rows, by Newton's method on its dense Hessian.

The unknown is f / eps, and the columns always take their best answer to it. A side's softness is eps / rho. Marginals
are scaled to total 1, so with rho the potentials are right only up to a constant.
"""

from typing import NamedTuple

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.elementary import exp, log
from monge.kernels.cpu.elimination import new_matrix, solve_definite
from monge.kernels.cpu.separable import LANES, multiply
from monge.kernels.cpu.simd import load, maximum, splat, store
from monge.kernels.cpu.tiles import NOTHING, Array, largest

# The error at which an earlier stage ends, and that above which a plain sweep is the better step.
LOOSE, FAR = 0.05, 0.3
BACKTRACKS = 6


class _Plan(NamedTuple):
    """The plan is shares_ij * received_j. The columns are padded to whole vectors."""

    costs: Array
    shares: Array
    g: Array
    received: Array
    sent: Array
    wanted: Array


@helper
def _asked(log_mass: Array, potential: Array, softness: float, out: Array) -> None:
    size, total = len(log_mass), 0.0
    for i in range(size):
        out[i] = log_mass[i] - softness * potential[i]
    top = largest(out, size)
    for i in range(size):
        out[i] = exp(out[i] - top)
        total += out[i]
    for i in range(size):
        out[i] /= total


@helper
def _evaluate(plan: _Plan, log_a: Array, log_b: Array, f: Array, eps: float, soft_a: float, soft_b: float) -> float:
    """Write the plan for f, and return its error."""
    costs, shares, g, received, sent, wanted = plan
    (n, width), rate, error = costs.shape, 1 / eps, 0.0
    for at in range(0, width, LANES):
        top, total = splat(NOTHING, g, LANES), splat(1e-300, g, LANES)
        for i in range(n):
            top = maximum((f[i] + log_a[i]) - load(costs, i * width + at, LANES) * rate, top)
        for i in range(n):
            term = exp((f[i] + log_a[i]) - load(costs, i * width + at, LANES) * rate - top)
            store(shares, i * width + at, term)
            total += term
        inverse = 1.0 / total
        for i in range(n):
            store(shares, i * width + at, load(shares, i * width + at, LANES) * inverse)
        store(g, at, (top + log(total)) * (-1 / (1 + soft_b)))
    _asked(log_a, f, soft_a, wanted)
    _asked(log_b, g, soft_b, received)
    for i in range(n):
        mass = 0.0
        for j in range(width):
            mass += shares[i, j] * received[j]
        sent[i], error = mass, error + abs(mass - wanted[i])
    return error


@helper
def _direction(plan: _Plan, soft_a: float, soft_b: float, damping: float, panels: Array, out: Array) -> None:
    """The Hessian is the Laplacian of the mass that each two rows send to the same columns."""
    (blocks, width, _), n, sums = panels.shape, len(out), np.empty((LANES, LANES))
    roots, hessian, flat = np.sqrt(plan.received / (1 + soft_b)), new_matrix(blocks * LANES), panels.reshape(-1)
    for i in range(n):
        shares, lane = plan.shares[i], panels[i // LANES, :, i % LANES]
        for j in range(width):
            lane[j] = max(shares[j] * roots[j], 1e-100)  # keeps products normal
    for row in range(blocks):
        for column in range(row, blocks):
            multiply(panels, column * width * LANES, width, flat, row * width * LANES, LANES, 0.0, sums)
            for k in range(LANES):
                place = (row * LANES + k) * hessian.shape[1] + column * LANES
                store(hessian, place, 0.0 - load(sums, k * LANES, LANES))
    for i in range(n):
        sent, wanted = plan.sent[i], plan.wanted[i]
        out[i] = wanted - sent
        hessian[i, i] = sent * soft_b / (1 + soft_b) + wanted * soft_a + damping * max(sent, wanted) + 1e-150
    degrees = np.zeros(n)
    for i in range(n):
        degree = degrees[i]
        for k in range(np.uint64(i + 1), np.uint64(n)):
            degree, degrees[k] = degree - hessian[i, k], degrees[k] - hessian[i, k]
        hessian[i, i] += degree
    solve_definite(hessian, out)


@kernel
def solve(
    costs: Array, log_a: Array, log_b: Array, rho: tuple[float, float], ladder: Array, tol: float, most: int, f: Array
) -> tuple[bool, int, Array]:
    """Take f down the ladder of eps, in at most that many passes. Return if it met `tol`, the passes, and g."""
    n, m = costs.shape
    width, passes, error = (m + LANES - 1) // LANES * LANES, 0, np.inf
    plan = _Plan(np.zeros((n, width)), np.empty((n, width)), np.empty(width), np.zeros(width), np.empty(n), np.empty(n))
    for i in range(n):
        for j in range(m):
            plan.costs[i, j] = costs[i, j]
    panels, step = np.zeros(((n + LANES - 1) // LANES, width, LANES)), np.empty(n)
    for stage, eps in enumerate(ladder):
        soft_a, soft_b, reach, sweeps = eps / rho[0], eps / rho[1], 10.0, 2
        for i in range(n):
            f[i] *= ladder[max(stage - 1, 0)] / eps
        error, passes = _evaluate(plan, log_a, log_b, f, eps, soft_a, soft_b), passes + 1
        while error > (tol if stage == len(ladder) - 1 else max(tol, LOOSE)) and passes < most:
            before = error
            if sweeps:
                for i in range(n):
                    f[i] += log((plan.wanted[i] + 1e-200) / (plan.sent[i] + 1e-200)) / (1 + soft_a)
                error, passes = _evaluate(plan, log_a, log_b, f, eps, soft_a, soft_b), passes + 1
                sweeps -= error > (0.9 if error > FAR else 0.4) * before
                continue
            _direction(plan, soft_a, soft_b, 1e-14 + error / reach, panels, step)
            length, reach, sweeps = 1.0, 8 * reach, 1
            for trial in range(BACKTRACKS):
                for i in range(n):
                    f[i] += step[i] * (-2 * length if trial else 1.0)
                error, passes, slope = _evaluate(plan, log_a, log_b, f, eps, soft_a, soft_b), passes + 1, 0.0
                for i in range(n):
                    slope += step[i] * (plan.wanted[i] - plan.sent[i])
                length, reach = length / 3, max(reach / 2, 0.1)
                if slope >= 0 or error < before:
                    break
    return error <= tol, passes, plan.g[:m]
