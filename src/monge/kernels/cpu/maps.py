"""For maps on a grid: the c-transform along one axis in linear time, slopes, and the image of a density."""

import numpy as np

from monge.kernels.cpu.compiler import borrowing, inlined, kernel
from monge.kernels.cpu.tiles import Array

# Lines are copied this many at a time, so that a strided axis uses whole cache lines.
TOGETHER = 8
MOST_SAMPLES = 64


@borrowing
def _find_minimisers(lifted: Array, rate: float, hull: Array, best: Array) -> None:
    """For each i, the j where lifted_j - 2 rate i j is least. Both arrays of indices have one spare entry."""
    n, one, size = len(lifted), np.uint64(1), 1
    before, last, rise, run = 0.0, lifted[0], 0.0, 1.0  # the hull's last place and height, and its last side
    hull[0] = 0
    for j in range(1, n):
        while size > 1 and rise * (j - before) >= (lifted[j] - last) * run:
            size -= 1
            top, under = hull[np.uint64(size - 1)], hull[np.uint64(max(size - 2, 0))]
            before, last = np.float64(top), lifted[top]
            rise, run = last - lifted[under], before - under
        hull[np.uint64(size)], size = j, size + 1
        before, last, rise, run = np.float64(j), lifted[j], lifted[j] - last, j - before
    # Each corner takes over at the slope of its side. Walking both lists at once would mispredict most branches.
    for i in range(n):
        best[i] = 0
    for k in range(one, np.uint64(size)):
        slope = (lifted[hull[k]] - lifted[hull[k - one]]) / (2 * rate * np.float64(hull[k] - hull[k - one]))
        best[np.uint64(np.int64(min(slope + 1, np.float64(n)) if slope > -1 else 0.0))] = hull[k]
    latest = best[0]
    for i in range(n):
        best[i] = latest = max(latest, best[i])


@borrowing
def _envelope_of_line(
    line: Array, rate: float, lifted: Array, bends: Array, hull: Array, best: Array, out: Array
) -> None:
    n, one = len(line), np.uint64(1)
    for j in range(n):
        lifted[j] = line[j] + rate * j * j
    _find_minimisers(lifted, rate, hull, best)
    for j in range(n - 2):
        bends[j + 1] = lifted[j] - 2 * lifted[j + 1] + lifted[j + 2]
    for i in range(n):
        at = np.uint64(best[i])
        lower, upper = at - np.uint64(at > 0), at + np.uint64(best[i] < n - 1)
        left, right = lifted[lower] - lifted[at] + 2 * rate * i, lifted[upper] - lifted[at] - 2 * rate * i
        bend = min(left + right, bends[upper if right < left else lower])
        dip = max(0.0, bend / 2 - max(0.0, min(left, right))) ** 2 / max(2 * bend, 1e-300)
        out[i] = line[at] + rate * (i - np.float64(best[i])) ** 2 - (dip if upper - lower > one else 0.0)


@kernel
def envelope(values: Array, n: int, stride: int, rate: float, start: int, stop: int) -> None:
    """values_i = min_j values_j + rate (i - j)², in place, on lines of n entries `stride` apart.

    The minimum may fall between cells, on a parabola. That takes the lesser bend of its two ends, so it does not dip
    beside a kink.
    """
    lines, out, firsts = np.empty((TOGETHER, n)), np.empty((TOGETHER, n)), np.empty(TOGETHER, np.int64)
    lifted, bends, hull, best = np.empty(n), np.full(n, np.inf), np.empty(n + 1, np.uint32), np.empty(n + 1, np.uint32)
    for block in range(start, stop, TOGETHER):
        for k in range(TOGETHER):
            line = min(block + k, stop - 1)
            firsts[k] = line // stride * n * stride + line % stride
        for i in range(n):
            for k in range(TOGETHER):
                lines[k, i] = values[np.uint64(firsts[k] + i * stride)]
        for k in range(min(TOGETHER, stop - block)):
            _envelope_of_line(lines[k], rate, lifted, bends, hull, best, out[k])
        for i in range(n):
            for k in range(TOGETHER - 1, -1, -1):  # a repeated last line is overwritten by the real one
                values[np.uint64(firsts[k] + i * stride)] = out[k, i]


@kernel
def follow_slopes(potential: Array, factor: float, places: Array) -> None:
    """Each cell's index along the middle of three axes, plus `factor` times the slope there, to second order."""
    (blocks, n, stride), flat, out = potential.shape, potential.reshape(-1), places.reshape(-1)
    for block in range(blocks):
        first, last = block * n * stride, (block + 1) * n * stride - stride
        for i in range(1, n - 1 if stride > 1 else 0):
            lower, upper, row = potential[block, i - 1], potential[block, i + 1], places[block, i]
            for k in range(stride):
                row[k] = i + factor * (upper[k] - lower[k]) / 2
        line, row = flat[first:], out[first:]
        for i in range(n - 2 if stride == 1 else 0):
            row[i + 1] = i + 1 + factor * (line[i + 2] - line[i]) / 2
        for k in range(stride if n > 1 else 0):
            for end, at, step in (0, first + k, stride), (n - 1, last + k, -stride):
                slope = flat[at + step] - flat[at]
                slope -= (flat[at + 2 * step] - flat[at + step] - slope) / 2 if n > 2 else 0.0
                out[at] = end + factor * slope * np.sign(step)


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
