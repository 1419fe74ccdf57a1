"""For maps on a grid: the c-transform along one axis in linear time, and the image of a density."""

import numpy as np

from monge.kernels.cpu.compiler import inlined, kernel
from monge.kernels.cpu.tiles import Array

# Lines are copied this many at a time, so that a strided axis uses whole cache lines.
TOGETHER = 8
MOST_SAMPLES = 64


@kernel
def envelope(values: Array, n: int, stride: int, rate: float, smooth: bool, start: int, stop: int) -> None:
    """values_i = min_j values_j + rate (i - j)², in place, on lines of n entries `stride` apart.

    With `smooth`, the minimum may fall between cells, on a parabola. That takes the lesser bend of its two ends, so
    it does not dip beside a kink.
    """
    lines, out, hull = np.empty((TOGETHER, n)), np.empty((TOGETHER, n)), np.empty(n, np.uint64)
    lifted, bends, firsts, one = np.empty(n), np.empty(n), np.empty(TOGETHER, np.int64), np.uint64(1)
    for block in range(start, stop, TOGETHER):
        count = min(TOGETHER, stop - block)
        for k in range(count):
            firsts[k] = (block + k) // stride * n * stride + (block + k) % stride
        for i in range(n):
            for k in range(count):
                lines[k, i] = values[np.uint64(firsts[k] + i * stride)]
        for k in range(count):
            line, size = lines[k], np.uint64(0)
            for j in range(n):
                lifted[j] = height = line[j] + rate * j * j
                while size > one:
                    a, b = hull[size - one - one], hull[size - one]
                    if (lifted[b] - lifted[a]) * (j - np.float64(b)) < (height - lifted[b]) * np.float64(b - a):
                        break
                    size -= one
                hull[size], size = j, size + one
            at, bends[0], bends[n - 1] = np.uint64(0), np.inf, np.inf
            for j in range(n - 2):
                bends[j + 1] = lifted[j] - 2 * lifted[j + 1] + lifted[j + 2]
            for i in range(n):
                while at + one < size and lifted[hull[at + one]] - lifted[hull[at]] <= 2 * rate * i * (
                    hull[at + one] - hull[at]
                ):
                    at += one
                best = hull[at]
                out[k, i] = line[best] + rate * (i - np.float64(best)) ** 2
                if smooth and 0 < best < n - 1:
                    left = lifted[best - one] - lifted[best] + 2 * rate * i
                    right = lifted[best + one] - lifted[best] - 2 * rate * i
                    bend = min(left + right, bends[best + one if right < left else best - one])
                    out[k, i] -= max(0.0, bend / 2 - min(left, right)) ** 2 / max(2 * bend, 1e-300)
        for i in range(n):
            for k in range(count):
                values[np.uint64(firsts[k] + i * stride)] = out[k, i]


@inlined
def _stretch(places: Array, cell: int, step: int, first: bool, last: bool) -> tuple[float, float, float]:
    """The change of the map across a cell: the mean of its two differences, unless one of them is a jump."""
    before, after = cell if first else cell - step, cell if last else cell + step
    a = places[0, cell] - places[0, before], places[1, cell] - places[1, before], places[2, cell] - places[2, before]
    b = places[0, after] - places[0, cell], places[1, after] - places[1, cell], places[2, after] - places[2, cell]
    size_a, size_b = abs(a[0]) + abs(a[1]) + abs(a[2]), abs(b[0]) + abs(b[1]) + abs(b[2])
    if last or (not first and size_b > 3 * size_a + 1):
        return a
    return b if first or size_a > 3 * size_b + 1 else ((a[0] + b[0]) / 2, (a[1] + b[1]) / 2, (a[2] + b[2]) / 2)


@inlined
def _samples(change: tuple[float, float, float]) -> int:
    return min(int(max(abs(change[0]), abs(change[1]), abs(change[2])) + 0.999), MOST_SAMPLES) or 1


@inlined
def _width(first: float, second: float, third: float) -> float:
    return min(max(np.sqrt(first * first + second * second + third * third), 0.25), 1.0)


@inlined
def _share(place: float, n: int, width: float) -> tuple[int, float]:
    """The lower of the two cells that a box around this place can touch, and its share in the upper."""
    place = min(max(place, 0.0), n - 1.0)
    below = max(min(int(place), n - 2), 0)
    return below, min(max((place - below - 0.5) / width + 0.5, 0.0), 1.0)


@kernel
def push(masses: Array, places: Array, shape: tuple[int, ...], out: Array, start: int, stop: int) -> None:
    """Add the images of some cells to `out`. `places` (3, cells) is in cells of `out`, and all grids have three axes.

    A cell's image is a parallelepiped, whose mass is laid down as boxes of at most a cell.
    """
    rows, columns = shape[1], shape[2]
    for cell in range(start, stop):
        if masses[cell] == 0:
            continue
        layer, row, column = cell // (rows * columns), cell // columns % rows, cell % columns
        u = (
            _stretch(places, cell, rows * columns, layer == 0, layer == shape[0] - 1)
            if shape[0] > 1
            else (0.0, 0.0, 0.0)
        )
        v = _stretch(places, cell, columns, row == 0, row == rows - 1)
        w = _stretch(places, cell, 1, column == 0, column == columns - 1)
        nu, nv, nw = _samples(u), _samples(v), _samples(w)
        mass, across = (
            masses[cell] / (nu * nv * nw),
            (
                _width(u[0] / nu, v[0] / nv, w[0] / nw),
                _width(u[1] / nu, v[1] / nv, w[1] / nw),
                _width(u[2] / nu, v[2] / nv, w[2] / nw),
            ),
        )
        for a in range(nu):
            for b in range(nv):
                for c in range(nw):
                    r, s, t = (a + 0.5) / nu - 0.5, (b + 0.5) / nv - 0.5, (c + 0.5) / nw - 0.5
                    i, x = _share(places[0, cell] + r * u[0] + s * v[0] + t * w[0], out.shape[0], across[0])
                    j, y = _share(places[1, cell] + r * u[1] + s * v[1] + t * w[1], out.shape[1], across[1])
                    k, z = _share(places[2, cell] + r * u[2] + s * v[2] + t * w[2], out.shape[2], across[2])
                    for up in range(2 if x > 0 else 1):
                        part = mass * (x if up else 1 - x)
                        at, here, there = np.uint64(i + up), np.uint64(j), np.uint64(k)
                        below, beyond = np.uint64(j + (y > 0)), np.uint64(k + (z > 0))
                        out[at, here, there] += part * (1 - y) * (1 - z)
                        out[at, here, beyond] += part * (1 - y) * z
                        out[at, below, there] += part * y * (1 - z)
                        out[at, below, beyond] += part * y * z
