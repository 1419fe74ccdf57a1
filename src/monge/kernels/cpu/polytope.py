"""A convex polygon or polyhedron that planes cut down. Points always have three coordinates.

A polyhedron is held as vertices of degree three, so a cut is valid whatever rounding says of each vertex.
Half-edge 3v + k leaves vertex v with `faces[3v + k]` on its left. A polygon's vertices are in order, and `faces[3v]`
is the side that follows v. A face is named by the point that made it, or by -1 on the box.
"""

from typing import NamedTuple

import numpy as np

from monge.kernels.cpu.compiler import borrowing, helper
from monge.kernels.cpu.tiles import Array


class Polytope(NamedTuple):
    places: Array  # (slots, 3)
    faces: Array
    twins: Array  # each half-edge in the other direction
    live: Array  # the slots in use, then the free ones
    heights: Array  # of each slot above the latest plane
    marks: Array  # for each half-edge
    spare: Array
    packed: Array  # (4, slots): the coordinates and the heights, in the order of `live`


@helper
def new_polytope(planes: int) -> Polytope:
    slots = 6 * planes + 72
    edges, twins, marks = np.empty(3 * slots, np.int64), np.empty(3 * slots, np.int64), np.empty(3 * slots, np.int64)
    return Polytope(
        np.empty((slots, 3)),
        edges,
        twins,
        np.arange(slots),
        np.empty(slots),
        marks,
        np.empty(slots, np.int64),
        np.empty((4, slots)),
    )


@borrowing
def reset(cell: Polytope, half: Array, flat: bool) -> int:
    """Make it the box from -half to half, and return the number of vertices."""
    places, faces, twins, live = cell.places, cell.faces, cell.twins, cell.live
    for k in range(4 if flat else 8):
        v, corner = live[k], k ^ (k >> 1) if flat else k
        for axis in range(3):
            places[v, axis] = 0.0 if flat and axis == 2 else half[axis] if corner >> axis & 1 else -half[axis]
            faces[3 * v + axis] = -1
            if not flat:  # the axes turn the other way at every other corner
                odd = (k ^ (k >> 1) ^ (k >> 2)) & 1
                twins[3 * v + (axis if odd else 2 - axis)] = 3 * live[k ^ (1 << axis)] + (2 - axis if odd else axis)
    return 4 if flat else 8


@borrowing
def following(twins: Array, edge: int) -> int:
    """The next half-edge around the same face."""
    back = twins[edge]
    return back + 2 if back % 3 == 0 else back - 1


@borrowing
def _crossing(places: Array, heights: Array, kept: int, lost: int, new: int) -> None:
    share = max(0.0, heights[kept] / (heights[kept] - heights[lost]))
    for axis in range(3):
        places[new, axis] = places[kept, axis] + share * (places[lost, axis] - places[kept, axis])


@borrowing
def cut(cell: Polytope, count: int, face: int, slack: float, flat: bool) -> int:
    """Remove the vertices whose `heights` exceed the slack, and return the new number."""
    places, faces, twins, live, heights, marks, spare, _ = cell
    made = kept = 0
    for k in range(count):
        v = live[k]
        if heights[v] <= slack:
            spare[kept], kept = v, kept + 1
        if flat:
            u = live[k + 1 if k + 1 < count else 0]
            if (heights[v] > slack) != (heights[u] > slack):
                new, leaves = live[count + made], heights[u] > slack
                _crossing(places, heights, v if leaves else u, u if leaves else v, new)
                faces[3 * new], spare[kept], kept, made = face if leaves else faces[3 * v], new, kept + 1, made + 1
        elif heights[v] <= slack:
            for edge in range(3 * v, 3 * v + 3):
                if heights[twins[edge] // 3] > slack:
                    new = live[count + made]
                    _crossing(places, heights, v, twins[edge] // 3, new)
                    faces[3 * new], faces[3 * new + 1] = faces[edge + 2 if edge == 3 * v else edge - 1], face
                    faces[3 * new + 2], twins[3 * new], marks[edge] = faces[edge], edge, new
                    spare[kept], kept, made = new, kept + 1, made + 1
    if not flat:
        for k in range(count, count + made):  # join each new vertex to the place where its face comes back
            edge = twins[3 * live[k]]
            while heights[twins[edge] // 3] > slack:
                edge = following(twins, edge)
            other = marks[twins[edge]]
            twins[3 * live[k] + 2], twins[3 * other + 1] = 3 * other + 1, 3 * live[k] + 2
        for k in range(count, count + made):
            twins[twins[3 * live[k]]] = 3 * live[k]
    freed = kept
    for k in range(count):
        if heights[live[k]] > slack:
            spare[freed], freed = live[k], freed + 1
    for k in range(freed):
        live[k] = spare[k]
    return kept
