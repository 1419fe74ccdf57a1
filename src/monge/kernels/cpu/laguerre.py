"""Laguerre cells: each is the box, cut by the points that a walk through a k-d tree cannot rule out.

Cell i is where |x - y_i|² - w_i is least. The points are in k-d order, and node k has the children 2k and 2k + 1.
"""

import numpy as np

from monge.kernels.cpu.compiler import borrowing, kernel
from monge.kernels.cpu.facets import SUMS, Density, across_face, along_side
from monge.kernels.cpu.polytope import Polytope, cut, following, new_polytope, reset
from monge.kernels.cpu.simd import any_above, load, maximum, splat, store
from monge.kernels.cpu.streamed import doubled
from monge.kernels.cpu.tiles import Array

LEAF = LANES = 8
# The columns of a node: its box, and an affine function above its weights. A constant bound would rule out little where
# the mass travels far.
LOW, HIGH, SLOPE, OFFSET = 0, 3, 6, 9


@kernel
def bound_nodes(y: Array, w: Array) -> Array:
    n, leaves = len(y), 1
    while leaves * LEAF < n:
        leaves *= 2
    nodes, moments, size = np.zeros((2 * leaves, 10)), np.empty((3, 4)), leaves * LEAF
    for k in range(1, 2 * leaves):
        size //= 2 if k > 1 and k & (k - 1) == 0 else 1
        first, node = k * size - leaves * LEAF, nodes[k]
        last, node[OFFSET], moments[:] = min(first + size, n), -np.inf, 0
        for axis in range(3 if first < n else 0):
            node[LOW + axis] = node[HIGH + axis] = y[first, axis]
            for i in range(first, last):
                node[LOW + axis], node[HIGH + axis] = (
                    min(node[LOW + axis], y[i, axis]),
                    max(node[HIGH + axis], y[i, axis]),
                )
        for i in range(first, last, 1 + size // 32):
            for axis in range(3):
                gap = y[i, axis] - y[first, axis]
                moments[axis, 3] += gap * (w[i] - w[first])
                for other in range(3):
                    moments[axis, other] += gap * (y[i, other] - y[first, other])
        for sweep in range(12):  # least squares, by Gauss-Seidel
            axis, rest = sweep % 3, moments[sweep % 3, 3]
            for other in range(3):
                rest -= moments[axis, other] * node[SLOPE + other]
            node[SLOPE + axis] += rest / (moments[axis, axis] + 1e-12)
        for i in range(first, last):
            excess = w[i] - node[SLOPE] * y[i, 0] - node[SLOPE + 1] * y[i, 1] - node[SLOPE + 2] * y[i, 2]
            node[OFFSET] = max(node[OFFSET], excess)
    return nodes


@borrowing
def _pack(cell: Polytope, count: int) -> None:
    """Copy the vertices to where a vector can load them. The first one fills the last vector."""
    for at in range((count + LANES - 1) // LANES * LANES):
        v = np.uint64(cell.live[at if at < count else 0])
        for axis in range(3):
            cell.packed[axis, at] = cell.places[v, axis]


@borrowing
def _reaches(
    packed: Array, count: int, nodes: Array, node: np.uint64, y: Array, i: np.uint64, weight: float, flat: bool
) -> bool:
    """Whether a point of the node could take some vertex from point i."""
    for at in range(0, count, LANES):
        gain = splat(nodes[node, OFFSET] - weight, packed, LANES)
        for axis in range(2 if flat else 3):
            x, slope = load(packed, axis * packed.shape[1] + at, LANES), nodes[node, SLOPE + axis]
            nearest = 0.0 - maximum(0.0 - maximum(x + slope / 2, nodes[node, LOW + axis]), -nodes[node, HIGH + axis])
            gain += (x - y[i, axis]) * (x - y[i, axis]) + nearest * slope - (x - nearest) * (x - nearest)
        if any_above(gain, -1e-15):
            return True
    return False


@borrowing
def _carve(
    y: Array, w: Array, nodes: Array, half: Array, flat: bool, i: int, known: Array, cell: Polytope, stack: Array
) -> int:
    """The neighbours `known` from an earlier diagram cut first, which leaves few cuts to be undone by later ones."""
    packed, live, heights, leaves, slots = cell.packed, cell.live, cell.heights, len(nodes) // 2, cell.packed.shape[1]
    count, own, y0, y1, y2 = reset(cell, half, flat), leaves + i // LEAF, y[i, 0], y[i, 1], y[i, 2]
    _pack(cell, count)
    depth = 0
    while own >> depth > 1:
        depth += 1
    for level in range(depth):  # the siblings on the way up from its own leaf come first
        stack[depth - 1 - level] = (own >> level) ^ 1
    stack[depth], depth = own, depth + 1
    k = 0  # stands for the known neighbours
    while count and (k == 0 or depth):
        if k:
            depth -= 1
            k = stack[depth]
            if not _reaches(packed, count, nodes, np.uint64(k), y, np.uint64(i), w[i], flat):
                continue
        if 0 < k < leaves:
            closer = 0.0
            for axis in range(3):
                for child in (2 * k, 2 * k + 1):
                    gap = max(nodes[child, LOW + axis] - y[i, axis], y[i, axis] - nodes[child, HIGH + axis], 0.0)
                    closer += gap * gap if child & 1 else -gap * gap
            stack[depth], stack[depth + 1], depth = 2 * k + (closer > 0), 2 * k + (closer <= 0), depth + 2
            continue
        first = (k - leaves) * LEAF
        for rank in range(min(LEAF, len(y) - first) if k else known[i, 0]):
            j = first + rank if k else known[i, 1 + rank]
            d0, d1, d2, top = y[j, 0] - y0, y[j, 1] - y1, y[j, 2] - y2, splat(-np.inf, packed, LANES)
            level = (d0 * (y[j, 0] + y0) + d1 * (y[j, 1] + y1) + d2 * (y[j, 2] + y2) + (w[i] - w[j])) / 2
            for at in range(0, count, LANES):
                height = load(packed, at, LANES) * d0 + load(packed, slots + at, LANES) * d1
                height += load(packed, 2 * slots + at, LANES) * d2 - level
                store(packed, 3 * slots + at, height)
                top = maximum(height, top)
            slack = 1e-14 * (abs(d0) + abs(d1) + abs(d2))
            if any_above(top, slack):
                for at in range(count):
                    heights[np.uint64(live[at])] = packed[3, at]
                count = cut(cell, count, j, slack, flat)
                _pack(cell, count)
        k = 1
    return count


@kernel
def integrate(
    y: Array, w: Array, nodes: Array, density: Density, flat: bool, known: Array, sums: Array, start: int, stop: int
) -> tuple[Array, Array]:
    """Write each cell's sums. Return the pairs i < j that touch, with how fast mass and volume pass from j as w_i
    rises. A row of `known` is a count and that many neighbours, and is brought up to date.
    """
    cell, stack, pieces = new_polytope(len(y)), np.empty(128, np.int64), np.empty((256, 3), np.int64)
    places, faces, twins, live, marks = cell.places, cell.faces, cell.twins, cell.live, cell.marks
    pairs, rates, corners, used = np.empty((64, 2), np.int64), np.empty((64, 2)), np.empty((1024, 3)), 0
    total, half = np.empty(SUMS), density.half
    for i in range(start, stop):
        count, total[:], known[i, 0] = _carve(y, w, nodes, half, flat, i, known, cell, stack), 0, 0
        while used + 3 * count > len(pairs):
            pairs, rates = doubled(pairs), doubled(rates)
        while len(corners) < 64 * count + 1024:
            corners = doubled(corners)
        for at in range(3 * count):
            marks[3 * live[at // 3] + at % 3] = 0
        for at in range(0, 3 * count, 3 if flat else 1):
            v, edge = live[at // 3], 3 * live[at // 3] + at % 3
            if marks[edge]:
                continue
            if flat:
                u = live[at // 3 + 1 if at // 3 + 1 < count else 0]
                dx, dy = places[u, 0] - places[v, 0], places[u, 1] - places[v, 1]
                integral, size = along_side(density, places[v, 0], places[v, 1], dx, dy, total)
            else:
                sides = 0
                while not marks[edge]:
                    for axis in range(3):
                        corners[sides, axis] = places[edge // 3, axis]
                    marks[edge], edge, sides = 1, following(twins, edge), sides + 1
                integral, size = across_face(density, corners, sides, pieces, total)
            j = faces[edge]
            if j >= 0 and known[i, 0] + 1 < known.shape[1]:
                known[i, 0] += 1
                known[i, known[i, 0]] = j
            if j > i:
                gap = 2 * np.sqrt((y[i, 0] - y[j, 0]) ** 2 + (y[i, 1] - y[j, 1]) ** 2 + (y[i, 2] - y[j, 2]) ** 2)
                pairs[used, 0], pairs[used, 1], rates[used, 0], rates[used, 1] = i, j, integral / gap, size / gap
                used += 1
        for k in range(SUMS):
            sums[i, k] = total[k]
    return pairs[:used], rates[:used]


@kernel
def outline(
    y: Array, w: Array, nodes: Array, half: Array, flat: bool, known: Array, counts: Array, start: int, stop: int
) -> Array:
    """The cells' vertices, one cell after another."""
    cell, stack, corners, used = new_polytope(len(y)), np.empty(128, np.int64), np.empty((64, 3)), 0
    for i in range(start, stop):
        counts[i] = _carve(y, w, nodes, half, flat, i, known, cell, stack)
        while used + counts[i] > len(corners):
            corners = doubled(corners)
        for at in range(counts[i]):
            for axis in range(3):
                corners[used + at, axis] = cell.places[cell.live[at], axis]
        used += counts[i]
    return corners[:used]
