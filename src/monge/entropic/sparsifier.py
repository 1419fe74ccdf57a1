"""A preconditioner for the Laplacian of a plan, read as a graph between rows and columns: a factored sample of it."""

from collections.abc import Callable

import numpy as np

from monge.core.arrays import Array
from monge.geometry.protocol import Entries, Operator
from monge.kernels.cpu import laplacian

# Entries sampled from each row of the plan, and the passes in which a row's first threshold can fall to the floor.
ENTRIES, PASSES = 16, 5


def rough_inverse(edges: Entries, ground: Array, order: Array, random: np.random.Generator) -> Callable[[Array], Array]:
    """That of the edges' Laplacian plus the diagonal `ground`, for a vector on the first nodes."""
    (left, right, weights), rank = edges, np.empty(len(order), int)
    rank[order] = np.arange(len(order))
    factor = laplacian.factorise(rank[left], rank[right], weights.copy(), ground[order], random.random(4099))

    def apply(residual: Array) -> Array:
        values, places = np.zeros(len(ground)), rank[: len(residual)]
        values[places] = residual
        laplacian.solve(factor, values)
        return values[places]

    return apply


class Sparsifier:
    def __init__(self) -> None:
        self.least: Array | None = None
        self.random = np.random.default_rng(0)

    def sample(self, operator: Operator, h: Array, wanted: Array) -> Entries:
        """About `ENTRIES` shares of each wanted row. Each row's threshold adapts from one sample to the next."""
        passes, least = (PASSES, np.full(len(wanted), 1 / ENTRIES)) if self.least is None else (1, self.least)
        for _ in range(passes):
            blocks = operator.entries(h, np.where(wanted, least, 1), thin=True)
            rows, columns, shares = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
            growth = np.sqrt(ENTRIES / np.maximum(np.bincount(rows, minlength=len(least)), ENTRIES / 4))
            self.least = least = np.clip(least**growth, 1e-12, 0.25)
        return rows, columns, shares

    def inverse(self, left: Array, right: Array, weights: Array, ground: Array) -> Callable[[Array], Array]:
        """`rough_inverse`, with the nodes that have few edges eliminated first."""
        degrees = np.bincount(left, minlength=len(ground)) + np.bincount(right, minlength=len(ground))
        order = np.argsort(np.log(degrees + 1) + self.random.random(len(ground)))
        return rough_inverse((left, right, weights), ground, order, self.random)
