"""Shortest paths from several neighbouring sources at once. Their waves travel together, so one pass serves all."""

import numpy as np

from monge.kernels.cpu.compiler import kernel
from monge.kernels.cpu.simd import any_above, load, maximum, store
from monge.kernels.cpu.tiles import Array

LANES = 16


@kernel
def shortest_paths(
    starts: Array, heads: Array, lengths: Array, sources: Array, out: Array, start: int, stop: int
) -> None:
    """Write the row of `out` for each source, from edges in compressed rows. Nodes queue when they improve."""
    n = len(starts) - 1
    # Distances are negated, as there is a vector maximum.
    gains, queue, waiting = np.empty((n, LANES)), np.empty(n + 1, np.uint32), np.zeros(n, np.bool_)
    for first in range(start, stop, LANES):
        gains[:], front, back = -np.inf, 0, min(LANES, stop - first)
        for lane in range(back):
            queue[lane], gains[sources[first + lane], lane] = sources[first + lane], 0
            waiting[sources[first + lane]] = True
        while front != back:
            node, front = queue[front], front + 1 if front < n else 0
            waiting[node], here = False, load(gains, np.int64(node) * LANES, LANES)
            for at in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                head = np.uint32(heads[at])
                known, offered = load(gains, np.int64(head) * LANES, LANES), here - lengths[at]
                if any_above(offered * (1 + 1e-14), known):  # not for a gain that is only rounding
                    store(gains, np.int64(head) * LANES, maximum(offered, known))
                    if not waiting[head]:
                        queue[back], waiting[head], back = head, True, back + 1 if back < n else 0
        for lane in range(min(LANES, stop - first)):
            for node in range(n):
                out[sources[first + lane], node] = abs(gains[node, lane])
