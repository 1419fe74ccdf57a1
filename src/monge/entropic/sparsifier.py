"""A preconditioner for the Laplacian of a plan, read as a graph between rows and columns: a factored sample of it."""

from collections.abc import Callable

import numpy as np

from monge.core.arrays import Array
from monge.geometry.protocol import Entries, Operator
from monge.kernels.cpu import laplacian

# Entries sampled from each row of the plan.
ENTRIES = 16


class Sparsifier:
    def __init__(self) -> None:
        self.least: Array | None = None
        self.random = np.random.default_rng(0)

    def sample(self, operator: Operator, h: Array, wanted: Array) -> Entries:
        """About `ENTRIES` shares of each wanted row. Each row's threshold adapts from one sample to the next."""
        passes, least = (3, np.full(len(wanted), 1 / ENTRIES)) if self.least is None else (1, self.least)
        for _ in range(passes):
            blocks = operator.entries(h, np.where(wanted, least, 1), thin=True)
            rows, columns, shares = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
            growth = np.sqrt(ENTRIES / np.maximum(np.bincount(rows, minlength=len(least)), ENTRIES / 4))
            self.least = least = np.clip(least**growth, 1e-12, 0.25)
        return rows, columns, shares

    def inverse(self, left: Array, right: Array, weights: Array, ground: Array) -> Callable[[Array], Array]:
        """Roughly that of these edges' Laplacian plus the diagonal `ground`, for a vector on the first nodes."""
        degrees = np.bincount(left, minlength=len(ground)) + np.bincount(right, minlength=len(ground))
        order = np.argsort(np.log(degrees + 1) + self.random.random(len(ground)))
        rank = np.argsort(order)
        factor = laplacian.factorise(rank[left], rank[right], weights, ground[order], self.random.random(4099))

        def apply(residual: Array) -> Array:
            values, places = np.zeros(len(ground)), rank[: len(residual)]
            values[places] = residual
            laplacian.solve(factor, values)
            return values[places]

        return apply
