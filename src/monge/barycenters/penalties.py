"""Convex penalties on the barycenter, in the dual form max over h in a box of <h, A a - limits>."""

from typing import Any, NamedTuple

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, to_numpy
from monge.geometry.bundle import Costs
from monge.geometry.protocol import ROWS


class Penalty(NamedTuple):
    matrix: Any  # A, sparse
    limits: Array
    lowest: Array
    highest: Array
    ceiling: Array | None  # on the masses

    def capped(self, masses: Array) -> Array:
        """Masses that meet the ceiling to the last digit, from ones that meet it to the tolerance."""
        if self.ceiling is None:
            return masses
        for _ in range(100):
            full = masses >= self.ceiling
            if not (masses > self.ceiling).any() or full.all():
                break
            masses = np.where(full, self.ceiling, masses * (1 - self.ceiling[full].sum()) / masses[~full].sum())
        return np.minimum(masses, self.ceiling)


def _ceiling(upper_bound: ArrayLike, shape: checks.Shape) -> Array:
    bound, _ = to_numpy("upper_bound", upper_bound)
    if bound.shape not in ((), shape):
        raise ValueError(f"upper_bound must be one number or have the barycenter's shape {shape}, not {bound.shape}")
    checks.refuse_where("upper_bound", bound, ~(bound >= 0), "it must be a number and not negative")
    ceiling = np.minimum(np.broadcast_to(bound, shape).ravel(), 1)
    if ceiling.sum() < 1 - 1e-12:
        raise ValueError(f"upper_bound leaves room for a total of only {ceiling.sum():.6g}, and the barycenter's is 1")
    return ceiling


def read_penalty(costs: Costs, total_variation: float | None, upper_bound: ArrayLike | None) -> Penalty:
    from scipy.sparse import csr_array, eye_array, vstack

    n, ceiling = costs.shape[ROWS], None
    identity = eye_array(n, format="csr")
    parts = [(csr_array((0, n)), np.empty(0), 0.0, 0.0)]
    if total_variation is not None and (strength := checks.number("total_variation", total_variation, zero=True)):
        if (pairs := costs.of_input(0).neighbours()) is None:
            raise ValueError("total_variation needs bins that have neighbours: a Grid, a Graph or a Mesh")
        parts.append((identity[pairs[0]] - identity[pairs[1]], np.zeros(len(pairs[0])), -strength, strength))
    if upper_bound is not None:
        ceiling = _ceiling(upper_bound, costs.shapes[ROWS])
        parts.append((identity[np.flatnonzero(ceiling < 1)], ceiling[ceiling < 1], 0.0, np.inf))
    matrices, limits, lowest, highest = zip(*parts, strict=True)
    counts = [len(some) for some in limits]
    box = np.repeat(lowest, counts), np.repeat(highest, counts)
    return Penalty(vstack(matrices, "csr"), np.concatenate(limits), *box, ceiling)
