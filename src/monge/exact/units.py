"""Masses as 62-bit integers, in which the simplex and the north-west corner rule make no rounding error."""

import math
from typing import NamedTuple

import numpy as np

from monge.core.arrays import Array


class Units(NamedTuple):
    a: Array
    b: Array
    size: float  # the mass of one unit
    moved: int


def to_units(a: Array, b: Array, mass: float | None = None) -> Units:
    """Without `mass`, b is scaled to the total of a. Integer masses, and ties between equal masses, stay exact."""
    total, other = float(a.sum()), float(b.sum())
    if mass is None and a.min() == a.max() and b.min() == b.max():
        shared = math.gcd(len(a), len(b))
        rows, columns = len(b) // shared, len(a) // shared
        return Units(np.full(len(a), rows), np.full(len(b), columns), float(a[0]) / rows, rows * len(a))
    exponent = 61 - math.frexp(total if mass is None else total + other)[1]
    if mass is None and abs(total - other) > 1e-15 * total:
        b = b * (total / other)
    source, target = (np.rint(np.ldexp(masses, exponent)).astype(np.int64) for masses in (a, b))
    moved = int(source.sum())
    if mass is None:
        target[target.argmax()] += moved - target.sum()
    else:
        moved = min(round(math.ldexp(mass, exponent)), moved, int(target.sum()))
    return Units(source, target, math.ldexp(1, -exponent), moved)
