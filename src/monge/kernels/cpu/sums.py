"""Sums that do not depend on the order of their terms, so that cores and workers can share the terms in any way.

Each term is cut into a multiple of 2⁻²⁰ and a multiple of 2⁻⁵⁶. Both kinds add up without rounding, while there are
under 2¹⁸ terms and the sum of their sizes is under 2³³. Beyond that, a sum has the usual rounding.
"""

import numpy as np

from monge.kernels.cpu.compiler import kernel
from monge.kernels.cpu.tiles import Array

COARSE, FINE = 2.0**20, 2.0**56


@kernel
def in_two_parts(weights: Array, rows: Array, start: int, stop: int) -> Array:
    """The weighted sum of the rows, for some columns, as two rows that add up to it."""
    parts = np.zeros((2, stop - start))
    coarse, fine = parts[0], parts[1]
    for s in range(len(weights)):
        row, weight = rows[s, start:stop], weights[s]
        for i in range(stop - start):
            term = weight * row[i]
            most = np.rint(term * COARSE) / COARSE
            coarse[i] += most if abs(most) < np.inf else term
            fine[i] += np.rint((term - most) * FINE) / FINE if abs(most) < np.inf else 0.0
    return parts
