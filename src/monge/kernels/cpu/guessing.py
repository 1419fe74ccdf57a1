"""Nearly optimal potentials for a small dense problem, whose kernel stays in cache in float32.

Costs are rows of a table, padded with +inf to whole vectors. Squaring a plan halves its eps, so only the first kernel
takes exponentials. Nothing here needs to converge: any potentials give a valid bound and a valid start.
"""

import numpy as np

from monge.kernels.cpu.compiler import helper
from monge.kernels.cpu.elementary import exp_as, log
from monge.kernels.cpu.simd import highest_lane, load, maximum, splat, store
from monge.kernels.cpu.tiles import Array

LANES = 16
# Keeps the kernel's entries and their products clear of denormal numbers.
FLOOR = 1e-9
# The sweeps at each eps, and their over-relaxation.
SWEEPS, PUSH = 3, 0.7


@helper
def row_transform(table: Array, rows: Array, g: Array, f: Array) -> None:
    width = table.shape[1]
    for i in range(len(rows)):
        best, start = splat(-np.inf, g, LANES), rows[i] * width
        for at in range(0, width, LANES):
            best = maximum(load(g, at, LANES) - load(table, start + at, LANES), best)
        f[i] = -highest_lane(best)


@helper
def column_transform(table: Array, rows: Array, f: Array, g: Array, m: int) -> None:
    width = table.shape[1]
    for at in range(0, width, LANES):
        best = splat(-np.inf, g, LANES)
        for i in range(len(rows)):
            best = maximum(f[i] - load(table, rows[i] * width + at, LANES), best)
        store(g, at, 0.0 - best)
    g[m:] = 0


@helper
def _first_kernel(table: Array, rows: Array, f: Array, g: Array, eps: float, kernel: Array) -> None:
    width = table.shape[1]
    for i in range(len(rows)):
        for at in range(0, width, LANES):
            reduced = load(g, at, LANES) + f[i] - load(table, rows[i] * width + at, LANES)
            store(kernel, i * width + at, maximum(exp_as(reduced * (1 / eps), kernel), FLOOR * FLOOR))


@helper
def _cool(kernel: Array, a: Array, b: Array, g: Array, eps: float) -> None:
    """Some over-relaxed sweeps at `eps`, whose scalings then go into g and into a kernel for half that eps."""
    (n, width), tiny, one = kernel.shape, np.float32(1e-18), np.float32(1)
    u, v, sums, weighted = np.ones(n, np.float32), np.ones(width, np.float32), np.empty(width, np.float32), b.copy()
    for _ in range(SWEEPS):
        for i in range(n):
            total = tiny
            for j in range(width):
                total += kernel[i, j] * weighted[j]
            u[i] = total
        for i in range(n):
            u[i] = one / u[i]
        for at in range(0, width, LANES):
            even = odd = splat(tiny, kernel, LANES)
            for i in range(0, n - 1, 2):
                even += load(kernel, i * width + at, LANES) * (a[i] * u[i])
                odd += load(kernel, (i + 1) * width + at, LANES) * (a[i + 1] * u[i + 1])
            if n % 2:
                even += load(kernel, (n - 1) * width + at, LANES) * (a[n - 1] * u[n - 1])
            store(sums, at, even + odd)
        for j in range(width):
            ratio = one / (sums[j] * v[j])
            ahead = np.float32(PUSH) * (ratio - one) / (ratio + one)  # a bounded form of ratio ** PUSH
            scaling = v[j] * ratio * (one + ahead) / (one - ahead)
            v[j] = min(max(scaling, np.float32(1e-6)), np.float32(1e6)) if b[j] > 0 else np.float32(0)
            weighted[j] = v[j] * b[j]
    for j in range(width):
        g[j] += eps * log(np.float64(v[j])) if b[j] > 0 else 0.0
    for i in range(n):
        for at in range(0, width, LANES):
            entry = maximum(load(kernel, i * width + at, LANES) * load(v, at, LANES) * u[i], FLOOR)
            store(kernel, i * width + at, entry * entry)


@helper
def _transform(table: Array, rows: Array, a: Array, b: Array, f: Array, g: Array) -> float:
    """Make the potentials feasible, and return the lower bound that they prove."""
    row_transform(table, rows, g, f)
    column_transform(table, rows, f, g, len(b))
    bound = 0.0
    for i in range(len(a)):
        bound += a[i] * f[i]
    for j in range(len(b)):
        bound += b[j] * g[j]
    return bound


@helper
def guess(
    table: Array, rows: Array, a: Array, b: Array, ceiling: float, f: Array, g: Array, kernel: Array
) -> tuple[float, float]:
    """Write feasible potentials for masses of total 1. Return their bound, and the eps that they come from.

    It stops as soon as the bound passes `ceiling`.
    `kernel` is scratch space for those rows, in float32.
    """
    n, m, spread = len(a), len(b), 0.0
    g[:] = 0
    bound = _transform(table, rows, a, b, f, g)
    if bound > ceiling:
        return bound, 0.0
    for i in range(0, n, 4):
        for j in range(m):
            spread += table[rows[i], j] - f[i] - g[j] if table[rows[i], j] < np.inf else 0.0
    eps = spread / (m * ((n + 3) // 4)) / 4
    if not 1e-300 < eps < 1e300:
        return bound, 0.0
    masses = np.zeros(n + len(g), np.float32)
    for k in range(n + m):
        masses[k] = max(a[k] if k < n else b[k - n], FLOOR)
    _first_kernel(table, rows, f, g, eps, kernel)
    cooled, stages = g.copy(), int(np.log2(max(n, m)))
    for stage in range(stages):
        _cool(kernel, masses[:n], masses[n:], cooled, eps)
        eps /= 2
        if stage == stages - 1 or (ceiling < np.inf and stage % 2 == 0):
            for j in range(m):
                g[j] = cooled[j]
            bound = _transform(table, rows, a, b, f, g)
            if bound > ceiling:
                break
    return bound, eps
