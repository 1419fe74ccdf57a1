"""The derivatives of costs in the points. At a cusp, such as between points that coincide, they are zero."""

import numpy as np

from monge.kernels.cpu.compiler import kernel
from monge.kernels.cpu.tiles import ANGLE, CHEBYSHEV, CITYBLOCK, SQUARED, Array


@kernel
def add_pair_gradients(
    kind: int, power: float, x: Array, y: Array, rows: Array, columns: Array, weights: Array, dx: Array, dy: Array
) -> None:
    """Add the gradient of the weighted sum of `base ** power` over the pairs. An angle's is right along the sphere."""
    for k in range(len(weights)):
        i, j, squares, opposite, total, largest, ties = rows[k], columns[k], 0.0, 0.0, 0.0, 0.0, 0
        for axis in range(x.shape[1]):
            gap = abs(x[i, axis] - y[j, axis])
            squares, opposite, total = squares + gap * gap, opposite + (x[i, axis] + y[j, axis]) ** 2, total + gap
            largest, ties = max(largest, gap), 1 if gap > largest else ties + (gap == largest)
        if squares == 0 or (kind == ANGLE and opposite < 1e-30):
            continue
        if kind == ANGLE:
            base, slope = 2 * np.arctan2(np.sqrt(squares), np.sqrt(opposite)), 2 / np.sqrt(squares * opposite)
        else:
            base, slope = (
                (squares, 2.0) if kind == SQUARED else (total, 1.0) if kind == CITYBLOCK else (largest, 1 / ties)
            )
        slope *= weights[k] * (
            1.0 if power == 1 else 0.5 / np.sqrt(base) if power == 0.5 else power * base ** (power - 1)
        )
        for axis in range(x.shape[1]):
            gap = x[i, axis] - y[j, axis]
            if kind in (CITYBLOCK, CHEBYSHEV):
                gap = np.sign(gap) if kind == CITYBLOCK or abs(gap) == largest else 0.0
            dx[i, axis] += slope * gap
            dy[j, axis] -= slope * gap
