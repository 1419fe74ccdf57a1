"""Laguerre cells: each is the box, cut by the points that a walk through a k-d tree cannot rule out.

Cell i is where |x - y_i|² - w_i is least. The points are in k-d order, and node k has the children 2k and 2k + 1.
"""

import numpy as np

from monge.kernels.cpu.compiler import borrowing, kernel
from monge.kernels.cpu.facets import SUMS, Density, across_face, along_side
from monge.kernels.cpu.polytope import Polytope, cut, following, new_polytope, reset
from monge.kernels.cpu.streamed import doubled
from monge.kernels.cpu.tiles import Array

LEAF = 8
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
def _carve(y: Array, w: Array, nodes: Array, half: Array, flat: bool, i: int, cell: Polytope, stack: Array) -> int:
    places, live, heights, leaves = cell.places, cell.live, cell.heights, len(nodes) // 2
    count, own, y0, y1, y2 = reset(cell, half, flat), leaves + i // LEAF, y[i, 0], y[i, 1], y[i, 2]
    depth = 0
    while own >> depth > 1:
        depth += 1
    for level in range(depth):  # the siblings on the way up from its own leaf come first
        stack[depth - 1 - level] = (own >> level) ^ 1
    stack[depth], depth = own, depth + 1
    while depth and count:
        depth -= 1
        node, reaches = np.uint64(stack[depth]), False
        for at in range(count):
            v, least = np.uint64(live[at]), w[i] - nodes[node, OFFSET]
            for axis in range(2 if flat else 3):
                x, slope = places[v, axis], nodes[node, SLOPE + axis]
                nearest = min(max(x + slope / 2, nodes[node, LOW + axis]), nodes[node, HIGH + axis])
                least += (x - nearest) ** 2 - slope * nearest - (x - y[i, axis]) ** 2
            if least < 1e-15:
                reaches = True
                break
        if not reaches:
            continue
        k = stack[depth]
        if k < leaves:
            closer = 0.0
            for axis in range(3):
                for child in (2 * k, 2 * k + 1):
                    gap = max(nodes[child, LOW + axis] - y[i, axis], y[i, axis] - nodes[child, HIGH + axis], 0.0)
                    closer += gap * gap if child & 1 else -gap * gap
            stack[depth], stack[depth + 1], depth = 2 * k + (closer > 0), 2 * k + (closer <= 0), depth + 2
            continue
        for j in range((k - leaves) * LEAF, min((k - leaves + 1) * LEAF, len(y))):
            d0, d1, d2, top = y[j, 0] - y0, y[j, 1] - y1, y[j, 2] - y2, -np.inf
            level = (d0 * (y[j, 0] + y0) + d1 * (y[j, 1] + y1) + d2 * (y[j, 2] + y2) + (w[i] - w[j])) / 2
            for at in range(count):
                v = np.uint64(live[at])
                heights[v] = height = d0 * places[v, 0] + d1 * places[v, 1] + d2 * places[v, 2] - level
                top = height if height > top else top
            slack = 1e-14 * (abs(d0) + abs(d1) + abs(d2))
            if top > slack:
                count = cut(cell, count, j, slack, flat)
    return count


@kernel
def integrate(
    y: Array, w: Array, nodes: Array, density: Density, flat: bool, sums: Array, start: int, stop: int
) -> tuple[Array, Array]:
    """Write each cell's sums. Return the pairs i < j that touch, with how fast mass and volume pass from j as w_i
    rises.
    """
    cell, stack, pieces = new_polytope(len(y)), np.empty(128, np.int64), np.empty((256, 3), np.int64)
    places, faces, twins, live, _, marks, _ = cell
    pairs, rates, corners, used = np.empty((64, 2), np.int64), np.empty((64, 2)), np.empty((1024, 3)), 0
    total, half = np.empty(SUMS), density.half
    for i in range(start, stop):
        count, total[:] = _carve(y, w, nodes, half, flat, i, cell, stack), 0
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
            if j > i:
                gap = 2 * np.sqrt((y[i, 0] - y[j, 0]) ** 2 + (y[i, 1] - y[j, 1]) ** 2 + (y[i, 2] - y[j, 2]) ** 2)
                pairs[used, 0], pairs[used, 1], rates[used, 0], rates[used, 1] = i, j, integral / gap, size / gap
                used += 1
        for k in range(SUMS):
            sums[i, k] = total[k]
    return pairs[:used], rates[:used]


@kernel
def outline(y: Array, w: Array, nodes: Array, half: Array, flat: bool, counts: Array, start: int, stop: int) -> Array:
    """The cells' vertices, one cell after another."""
    cell, stack, corners, used = new_polytope(len(y)), np.empty(128, np.int64), np.empty((64, 3)), 0
    for i in range(start, stop):
        counts[i] = _carve(y, w, nodes, half, flat, i, cell, stack)
        while used + counts[i] > len(corners):
            corners = doubled(corners)
        for at in range(counts[i]):
            for axis in range(3):
                corners[used + at, axis] = cell.places[cell.live[at], axis]
        used += counts[i]
    return corners[:used]
