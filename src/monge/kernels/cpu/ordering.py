"""An order of points in which every aligned run of 2**k is a cell of a k-d tree."""

import numpy as np

from monge.kernels.cpu.compiler import helper, kernel
from monge.kernels.cpu.tiles import Array


@helper
def _select(keys: Array, order: Array, low: int, high: int, rank: int) -> None:
    """Rearrange [low, high] so that no key before `rank` exceeds a key from `rank` on."""
    while low < high:
        pivot, left, right = keys[rank], low, high
        while left <= right:
            while keys[left] < pivot:
                left += 1
            while keys[right] > pivot:
                right -= 1
            if left <= right:
                keys[left], keys[right] = keys[right], keys[left]
                order[left], order[right] = order[right], order[left]
                left, right = left + 1, right - 1
        if right < rank:
            low = left
        if rank < left:
            high = right


@kernel
def kd_order(points: Array, leaf: int) -> Array:
    """Split along the widest axis until runs are `leaf` long, a power of two."""
    n, dimension = points.shape
    order, keys, size = np.arange(n), np.empty(n), leaf
    while size < n:
        size *= 2
    while size > leaf:
        for start in range(0, n - size // 2, size):
            stop, widest, width = min(start + size, n), 0, -1.0
            for axis in range(dimension):
                low, high = np.inf, -np.inf
                for at in range(start, stop, max(1, size // 64)):
                    value = points[order[at], axis]
                    low, high = min(low, value), max(high, value)
                if high - low > width:
                    widest, width = axis, high - low
            for at in range(start, stop):
                keys[at] = points[order[at], widest]
            _select(keys, order, start, stop - 1, start + size // 2)
        size //= 2
    return order
