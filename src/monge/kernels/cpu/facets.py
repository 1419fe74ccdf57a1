"""Integrals of a density that is constant on each voxel, over a cell, from its facets alone.

By the divergence theorem, a cell's mass is the flux of the density's antiderivative along the first axis. So the work
goes with the number of voxels that the facets cross, not with those inside.
"""

from typing import NamedTuple

import numpy as np

from monge.kernels.cpu.compiler import borrowing
from monge.kernels.cpu.tiles import Array

# What is added up for a cell: its mass, its three first moments, and its volume.
SUMS = 5


class Density(NamedTuple):
    half: Array  # the box runs from -half to half
    spacing: Array
    table: Array  # (*voxels, 3): the value, and what completes the antiderivatives of it and of x times it


@borrowing
def _sample(entry: tuple[float, float, float], x: float, y: float, z: float, flux: float, sums: Array) -> None:
    below = flux * (entry[1] + entry[0] * x)
    sums[0], sums[2], sums[3], sums[4] = sums[0] + below, sums[2] + below * y, sums[3] + below * z, sums[4] + flux * x
    sums[1] += flux * (entry[2] + 0.5 * entry[0] * x * x)


@borrowing
def _entry(density: Density, x: float, y: float, z: float) -> tuple[float, float, float]:
    half, spacing, table = density
    i = min(max(int((x + half[0]) / spacing[0]), 0), table.shape[0] - 1)
    j = min(max(int((y + half[1]) / spacing[1]), 0), table.shape[1] - 1)
    k = min(max(int((z + half[2]) / spacing[2]), 0), table.shape[2] - 1)
    return table[i, j, k, 0], table[i, j, k, 1], table[i, j, k, 2]


@borrowing
def along_side(density: Density, x: float, y: float, dx: float, dy: float, sums: Array) -> tuple[float, float]:
    """Add one side of a polygon that runs anticlockwise. Return the density's integral along it, and its length."""
    half, spacing, at, total = density.half, density.spacing, 0.0, 0.0
    column, row = (x + half[0]) / spacing[0], (y + half[1]) / spacing[1]
    step_x, step_y = spacing[0] / max(abs(dx), 1e-300), spacing[1] / max(abs(dy), 1e-300)
    next_x = step_x * (np.floor(column) + 1 - column if dx >= 0 else column - np.floor(column))
    next_y = step_y * (np.floor(row) + 1 - row if dy >= 0 else row - np.floor(row))
    while at < 1:
        stop = min(next_x, next_y, 1.0)
        middle, reach = (at + stop) / 2, (stop - at) / np.sqrt(12.0)
        entry = _entry(density, x + middle * dx, y + middle * dy, 0.0)
        for node in (middle - reach, middle + reach):
            _sample(entry, x + node * dx, y + node * dy, 0.0, dy * (stop - at) / 2, sums)
        total, at = total + entry[0] * (stop - at), stop
        next_x, next_y = (next_x + step_x, next_y) if next_x <= next_y else (next_x, next_y + step_y)
    length = np.sqrt(dx * dx + dy * dy)
    return total * length, length


@borrowing
def _within_voxel(density: Density, p: Array, first: int, last: int, sums: Array) -> tuple[float, float]:
    x = y = z = area = 0.0
    for v in range(first, last):
        x, y, z = x + p[v, 0], y + p[v, 1], z + p[v, 2]
    entry = _entry(density, x / (last - first), y / (last - first), z / (last - first))
    for v in range(first + 1, last - 1):
        ax, ay, az = p[v, 0] - p[first, 0], p[v, 1] - p[first, 1], p[v, 2] - p[first, 2]
        bx, by, bz = p[v + 1, 0] - p[first, 0], p[v + 1, 1] - p[first, 1], p[v + 1, 2] - p[first, 2]
        across = ay * bz - az * by
        area += np.sqrt(across**2 + (az * bx - ax * bz) ** 2 + (ax * by - ay * bx) ** 2) / 2
        for s, t in ((first, v), (v, v + 1), (v + 1, first)):  # the midpoints of the sides are exact for quadratics
            _sample(entry, (p[s, 0] + p[t, 0]) / 2, (p[s, 1] + p[t, 1]) / 2, (p[s, 2] + p[t, 2]) / 2, across / 6, sums)
    return entry[0] * area, area


@borrowing
def across_face(density: Density, p: Array, count: int, stack: Array, sums: Array) -> tuple[float, float]:
    """The same for the face `p[:count]` of a polyhedron. The rest of `p` holds its pieces, as walls halve it."""
    half, spacing, total, area, depth = density.half, density.spacing, 0.0, 0.0, 1
    stack[0, 0], stack[0, 1], stack[0, 2] = 0, count, 0
    while depth:
        depth -= 1
        first, last, axis, wall = stack[depth, 0], stack[depth, 1], stack[depth, 2], 0.0
        while axis < 3:
            low, high = np.inf, -np.inf
            for v in range(first, last):
                low, high = min(low, p[v, axis]), max(high, p[v, axis])
            wall = np.floor(((low + high) / 2 + half[axis]) / spacing[axis] + 0.5) * spacing[axis] - half[axis]
            if low + 1e-13 < wall < high - 1e-13:
                break
            axis += 1
        if axis == 3:
            integral, size = _within_voxel(density, p, first, last, sums)
            total, area = total + integral, area + size
            continue
        end = last
        for side in (-1.0, 1.0):
            start = end
            for v in range(first, last):
                u = v + 1 if v + 1 < last else first
                here, there = side * (p[v, axis] - wall), side * (p[u, axis] - wall)
                if here >= 0:
                    p[end, 0], p[end, 1], p[end, 2], end = p[v, 0], p[v, 1], p[v, 2], end + 1
                if here * there < 0:
                    for k in range(3):
                        p[end, k] = wall if k == axis else p[v, k] + here / (here - there) * (p[u, k] - p[v, k])
                    end += 1
            stack[depth, 0], stack[depth, 1], stack[depth, 2], depth = start, end, axis, depth + 1
    return total, area
