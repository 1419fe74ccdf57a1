"""The heat kernel of a graph or a mesh, as a Gibbs kernel. Its cost -eps log K depends on eps."""

import math
from typing import Any

import numpy as np

from monge.core import pool
from monge.core.arrays import Array
from monge.core.memory import require_memory
from monge.geometry.operators import Blockwise, Streamed, matrix_tiles, mean_by_softmin
from monge.geometry.protocol import FULL_ACCURACY, Coarsening, Geometry, Gibbs, Operator
from monge.kernels.cpu import diffusion
from monge.kernels.cpu.diffusion import CAP, Factor

# Implicit steps that make up the flow. One step alone would have the tails of a distance, not of its square.
STEPS = 8


def _factorise(laplacian: Any, masses: Array, time: float, gain: float) -> Factor:
    from scipy.sparse import diags_array, tril
    from scipy.sparse.linalg import splu

    unit = masses.mean()
    system = ((diags_array(masses) + time / STEPS * laplacian) / unit).tocsc()
    factors = splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    order, lower = np.argsort(factors.perm_c), tril(factors.L, -1, "csc")
    lower.data = np.where(lower.data < -1e-300, -lower.data, 0)
    lower.eliminate_zeros()
    places = lower.indptr.astype(np.int64), lower.indices.astype(np.int32)
    return Factor(order, *places, lower.data, 1 / factors.U.diagonal(), masses[order] / unit, gain / unit, STEPS)


class _Diffusion(Blockwise):
    """Sums flow through the factor. What needs single entries of the kernel computes them in blocks."""

    def __init__(self, factor: Factor, eps: float) -> None:
        super().__init__(self._block, (len(factor.order), len(factor.order)))
        self.factor, self.eps = factor, eps

    def _apply(self, h: Array, out: Array) -> Array:
        time = len(h) * STEPS * len(self.factor.entries) / 4
        pool.run(diffusion.softmin, len(h), time, self.factor, h, out, multiple=diffusion.LANES)
        return out

    def costs(self, start: int, stop: int) -> Array:
        h = np.where(np.eye(stop - start, len(self.factor.order), start, dtype=bool), 0, -np.inf)
        return np.multiply(self._apply(h, h), self.eps, out=h)

    def _block(self, start: int, stop: int) -> Operator:
        costs = self.costs(start, stop)
        return Streamed(matrix_tiles(costs, False), costs.shape, self.eps, FULL_ACCURACY)

    def softmin(self, potential: Array, log_mass: Array, out: Array) -> None:
        self._apply(potential + log_mass, out)

    def mean(self, h: Array, values: Array) -> Array:
        return mean_by_softmin(self, h, values, diffusion.LANES)


class Heat(Geometry):
    """What the solvers see of a graph or a mesh with distance="heat". `paths` is that network.

    On a fine flat mesh, K tends to exp(-d² / eps).
    """

    p, depends_on_eps = 2.0, True
    cooling = 0.62  # between a Gaussian's 1 near by, and the 1/2 of the tails

    def __init__(self, paths: Any) -> None:
        self.paths, self.style = paths, paths.style
        self._set_shapes(*paths.shapes)
        self._latest: _Diffusion | None = None

    def _diffusion(self, eps: float) -> _Diffusion:
        latest = self._latest
        if latest is None or latest.eps != eps:
            gain = (math.pi * eps) ** (self.paths._dimension / 2)
            laplacian, masses = self.paths._diffusion
            latest = self._latest = _Diffusion(_factorise(laplacian, masses, eps / 4, gain), eps)
        return latest

    def gibbs(self, eps: float, accuracy: float = FULL_ACCURACY, batch: int = 0) -> Gibbs:
        return Gibbs(self._diffusion(eps), self._diffusion(eps))

    def costs_at(self, eps: float) -> Array:
        require_memory(9 * self.shape[0] ** 2, "the dense heat kernel", "The solvers need none.")
        return self._diffusion(eps).costs(0, self.shape[0])

    def vet_plan(self, rows: Array, columns: Array, eps: float) -> None:
        """Refuse a plan that uses the floor under the kernel, as its value would be the floor's and not the heat's."""
        totals = [h.max() + math.log(np.exp(h - h.max()).sum()) for h in (rows, columns)]
        if sum(totals) - CAP > math.log(1e-9):
            raise ValueError(
                f"with eps={eps:.3g} the heat kernel underflows before it reaches where some of the mass must go, or "
                "no path leads there. Raise eps, or use distance='geodesic'; between separate pieces, give rho"
            )

    @property
    def symmetric(self) -> bool:
        return True

    def indefinite_reason(self) -> None:
        return None

    def halves(self) -> tuple[Geometry, Geometry]:
        return self, self

    def shares_kernel(self, eps: float) -> bool:
        return True

    def neighbours(self) -> tuple[Array, Array] | None:
        return self.paths.neighbours()

    def neighbour_eps(self) -> float:
        return self.paths.neighbour_eps()

    def coarser(self) -> Coarsening | None:
        return self.paths.coarser()

    def typical_costs(self) -> Array:
        return np.array([0, 2 * self.paths.rough_mean_cost()])

    # The limit as eps falls to 0

    def mean_cost(self) -> float:
        return self.paths.mean_cost()

    def highest_cost(self) -> float:
        return self.paths.highest_cost()

    def dense(self) -> Array:
        return self.paths.dense()

    def take(self, rows: Array | None, columns: Array | None) -> Geometry:
        return self.paths.take(rows, columns)
