"""Vector fields on small elements, such as triangles, and the projections that flows on them need.

On element e, the gradient of a potential is `bases[e] @ (potential[nodes[e, 1:]] - potential[nodes[e, 0]])`. One basis
may serve all the elements.
"""

import numpy as np

from monge.kernels.cpu.compiler import inlined, kernel
from monge.kernels.cpu.tiles import Array

Triple = tuple[float, float, float]


@inlined
def _gradient(nodes: Array, bases: Array, potential: Array, e: int) -> Triple:
    own, x, y, z, first = e if len(bases) > 1 else 0, 0.0, 0.0, 0.0, potential[np.uint32(nodes[e, 0])]
    for k in range(bases.shape[2]):
        rise = potential[np.uint32(nodes[e, k + 1])] - first
        x, y, z = x + bases[own, 0, k] * rise, y + bases[own, 1, k] * rise, z + bases[own, 2, k] * rise
    return x, y, z


@inlined
def _spread(nodes: Array, bases: Array, vector: Triple, e: int, factor: float, out: Array) -> None:
    """The transpose of `_gradient`."""
    own, total = e if len(bases) > 1 else 0, 0.0
    for k in range(bases.shape[2]):
        part = factor * (bases[own, 0, k] * vector[0] + bases[own, 1, k] * vector[1] + bases[own, 2, k] * vector[2])
        out[np.uint32(nodes[e, k + 1])] += part
        total += part
    out[np.uint32(nodes[e, 0])] -= total


@kernel
def reflect(
    nodes: Array,
    bases: Array,
    sizes: Array,
    potential: Array,
    step: float,
    relax: float,
    field: Array,
    flow: Array,
    out: Array,
) -> float:
    """A Douglas-Rachford step on `field` (elements, d), whose projection is `flow` = field + step ∇potential.

    Return the flow's cost, and subtract from `out` what the new field brings to each node.
    """
    cost, dimension = 0.0, field.shape[1]
    for e in range(len(nodes)):
        gx, gy, gz = _gradient(nodes, bases, potential, e)
        x, y, z = field[e, 0], field[e, 1] if dimension > 1 else 0.0, field[e, 2] if dimension > 2 else 0.0
        fx, fy, fz = x + step * gx, y + step * gy, z + step * gz
        rx, ry, rz = 2 * fx - x, 2 * fy - y, 2 * fz - z
        keep = max(0.0, 1 - step / np.sqrt(rx * rx + ry * ry + rz * rz + 1e-300))
        new = x + relax * (keep * rx - fx), y + relax * (keep * ry - fy), z + relax * (keep * rz - fz)
        field[e, 0], flow[e, 0] = new[0], fx
        if dimension > 1:
            field[e, 1], flow[e, 1] = new[1], fy
        if dimension > 2:
            field[e, 2], flow[e, 2] = new[2], fz
        cost += sizes[e] * np.sqrt(fx * fx + fy * fy + fz * fz)
        _spread(nodes, bases, new, e, -sizes[e], out)
    return cost


@kernel
def flatten(nodes: Array, bases: Array, potential: Array, limit: float, sweeps: int) -> float:
    """Level the elements that are steeper than `limit`, one at a time. Return the steepest slope that is left.

    Only elements with a node that has just moved are looked at again.
    """
    moved, steepest = np.zeros(len(potential), np.int32), 0.0
    for sweep in range(sweeps + 1):
        for at in range(len(nodes)):
            e, stale = len(nodes) - 1 - at if sweep % 2 else at, sweep == sweeps
            for k in range(nodes.shape[1]):
                stale |= moved[np.uint32(nodes[e, k])] >= sweep
            if not stale:
                continue
            x, y, z = _gradient(nodes, bases, potential, e)
            if sweep == sweeps:
                steepest = max(steepest, x * x + y * y + z * z)
            elif x * x + y * y + z * z > limit * limit:
                own, slope, norm, total = e if len(bases) > 1 else 0, np.sqrt(x * x + y * y + z * z), 0.0, 0.0
                for k in range(bases.shape[2]):
                    part = (bases[own, 0, k] * x + bases[own, 1, k] * y + bases[own, 2, k] * z) * (
                        nodes[e, k + 1] != nodes[e, 0]
                    )
                    norm, total = norm + part * part, total + part
                _spread(nodes, bases, (x, y, z), e, -1.5 * (slope - 1) * slope / (norm + total * total), potential)
                for k in range(nodes.shape[1]):
                    moved[np.uint32(nodes[e, k])] = sweep + 1
    return np.sqrt(steepest)


@kernel
def onto_paraboloid(dual: Array, free: Array, densities: Array, start: int, stop: int) -> None:
    """Project each column of `dual` onto a + |b|² / 4 <= 0, except where it is `free`.

    What that takes from a is the density of the proximal step, up to a factor.
    """
    for i in range(start, stop):
        a, square, taken = dual[0, i], 0.0, 0.0
        for k in range(1, len(dual)):
            square += dual[k, i] ** 2
        if a + square / 4 > 0 and not free[i]:
            # Newton's method rises to the root of a convex function, from under it.
            taken = max(a, 0.0)
            for _ in range(60):
                shrink = 1 / (2 + taken)
                change = (a - taken + square * shrink**2) / (1 + 2 * square * shrink**3)
                taken += change
                if change < 1e-6 * (1 + taken):
                    break
            dual[0, i] = a - taken
            for k in range(1, len(dual)):
                dual[k, i] *= 2 / (2 + taken)
        densities[i] = taken
