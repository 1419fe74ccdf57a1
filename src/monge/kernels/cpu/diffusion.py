"""Implicit steps of heat flow through a sparse factor, for several vectors at once.

Every term is positive, so even values hundreds of orders under the largest keep their relative accuracy.
"""

from typing import NamedTuple

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.elementary import exp, log
from monge.kernels.cpu.simd import load, maximum, splat, store
from monge.kernels.cpu.tiles import NOTHING, Array

LANES = 8
# The kernel is raised by exp(-CAP), and sums are lifted by exp(CAP), so that they neither vanish nor overflow.
CAP = 650.0


class Factor(NamedTuple):
    """M + time * L = (I - F) D (I - F)ᵀ, with the nodes in elimination order and F by columns."""

    order: Array  # the node at each place
    starts: Array
    rows: Array
    entries: Array
    inverses: Array  # of D
    masses: Array
    gain: float  # the kernel is gain * ((M + time * L)⁻¹ M) ** steps * M⁻¹
    steps: int


@helper
def _implicit_step(factor: Factor, x: Array) -> None:
    starts, rows, entries = factor.starts, factor.rows, factor.entries
    for j in range(len(x)):
        value = load(x, j * LANES, LANES)
        for at in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            place = np.int64(rows[at]) * LANES
            store(x, place, load(x, place, LANES) + value * entries[at])
    for j in range(len(x) - 1, -1, -1):
        even, odd = load(x, j * LANES, LANES) * factor.inverses[j], splat(0.0, x, LANES)
        for at in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):  # two sums, so that neither waits
            even, odd = odd, even + load(x, np.int64(rows[at]) * LANES, LANES) * entries[at]
        store(x, j * LANES, even + odd)


@kernel
def softmin(factor: Factor, h: Array, out: Array, start: int, stop: int) -> None:
    """-log(K exp(h)) for the given rows of h."""
    n, order, masses = h.shape[1], factor.order, factor.masses
    padded = np.empty((n + 1) * LANES)
    skip = -np.int64(padded.ctypes.data // 8) % LANES  # to a cache line
    x = padded[skip : skip + n * LANES].reshape(n, LANES)
    for first in range(start, stop, LANES):
        top, total = splat(NOTHING, x, LANES), splat(0.0, x, LANES)
        for lane in range(LANES):
            row = h[min(first + lane, stop - 1)]
            for j in range(n):
                x[j, lane] = row[order[j]]
        for j in range(n):
            top = maximum(load(x, j * LANES, LANES), top)
        for j in range(n):
            weight = exp(load(x, j * LANES, LANES) - top + CAP)
            total += weight
            store(x, j * LANES, weight)
        floor = total * (np.exp(-CAP) / factor.gain)
        for step in range(factor.steps):
            for j in range(n):
                value = load(x, j * LANES, LANES)
                store(x, j * LANES, value * masses[j] if step else value + floor * masses[j])
            _implicit_step(factor, x)
        for j in range(n):
            store(x, j * LANES, (CAP - np.log(factor.gain)) - top - log(load(x, j * LANES, LANES)))
        for lane in range(min(LANES, stop - first)):
            for j in range(n):
                out[first + lane, order[j]] = x[j, lane]
