"""W1 as the flow of least total length between two measures, on a grid or a mesh.

Douglas-Rachford splitting alternates between shortening the flow and restoring its divergence by a Poisson solve. So
every iterate is a feasible flow, and the count of iterations hardly grows with the resolution.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from monge.continuous.grids import Poisson, Pyramid, check_grid, read_densities
from monge.core.arrays import Array, ArrayLike
from monge.core.errors import NO_PLAN
from monge.core.iteration import Control, ProgressOption
from monge.geometry import Grid, Mesh
from monge.kernels.cpu import elements

COARSEST, RELAXATION = 1000, 1.8
# The fewest iterations between two proofs of the gap, and the sweeps that level the potential for one.
BETWEEN_PROOFS, LEVELLING = 10, 30
PATIENCE = 20_000


@dataclass
class Beckmann:
    """`value` is the total length of the flow. The potential has a slope of at most 1, and falls along the flow."""

    value: Any
    flow: Any  # (*shape, d): the mass that crosses to the next cell along each axis; on a mesh, each face's flux
    potential: Any
    gap: Any  # value - <potential, a - b>
    error: float  # the gap as a share of the value
    converged: bool
    n_iter: int
    _geometry: Grid | Mesh = field(repr=False)
    _source: Array = field(repr=False)


class _Elements(NamedTuple):
    nodes: Array
    bases: Array
    sizes: Array
    poisson: Callable[[Array], Array]  # the inverse of the stiffness matrix
    dimension: int


def _of_grid(grid: Grid) -> _Elements:
    """An element is a cell, with its differences to the next ones. At a far wall, the next cell is itself."""
    cells, d = np.arange(grid.shape[0], dtype=np.int32).reshape(grid.dimensions), len(grid.dimensions)
    following = (cells.take(np.arange(1, n + 1), axis, mode="clip") for axis, n in enumerate(grid.dimensions))
    nodes, solve = np.stack([cells, *following], -1).reshape(-1, d + 1), Poisson(grid.dimensions, grid.spacing)
    return _Elements(
        nodes,
        np.eye(3, d)[None] / grid.spacing,
        np.ones(len(nodes)),
        lambda r: solve(r.reshape(cells.shape)).ravel(),
        d,
    )


def _of_mesh(mesh: Mesh, excess: Array) -> _Elements:
    from scipy.sparse import coo_array, diags_array
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import splu

    sides = mesh._positions[mesh.faces[:, 1:]] - mesh._positions[mesh.faces[:, :1]]
    areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1) / 2
    # A repeated face would count twice, and a sliver has no gradient.
    sound = np.isin(np.arange(len(areas)), np.unique(np.sort(mesh.faces, 1), axis=0, return_index=True)[1])
    sound &= areas > 1e-9 * np.square(sides).sum((1, 2))
    bases, n = np.linalg.pinv(sides) * sound[:, None, None], mesh.shape[0]
    whole = np.concatenate([-bases.sum(2, keepdims=True), bases], 2)
    blocks = areas[:, None, None] * whole.mT @ whole
    stiffness = coo_array(
        (blocks.ravel(), (mesh.faces.repeat(3, 1).ravel(), np.tile(mesh.faces, 3).ravel())), (n, n)
    ).tocsc()
    stiffness.eliminate_zeros()
    parts = connected_components(stiffness, directed=False)[1]
    if (stranded := np.abs(np.bincount(parts, excess)).sum() / 2) > 1e-6:
        raise ValueError(
            f"{NO_PLAN}: {100 * stranded:.3g}% of the mass would have to cross between parts of the mesh that do "
            "not touch"
        )
    ground = np.isin(np.arange(n), np.unique(parts, return_index=True)[1]).astype(float)
    factor = splu((stiffness + diags_array(ground)).tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    return _Elements(
        mesh.faces.astype(np.int32), np.ascontiguousarray(bases), areas, factor.solve, mesh.vertices.shape[1]
    )


class _Splitting:
    """`field` points up the potential, so the flow is its negative."""

    def __init__(self, space: _Elements, excess: Array, field: Array | None = None, step: float = 1.0) -> None:
        self.space, self.excess, self.step = space, excess.ravel(), step
        self.flow = np.empty((len(space.nodes), space.dimension))
        self.field = np.zeros(self.flow.shape) if field is None else field
        self._reflect(np.zeros(excess.size), 0.0)

    def _reflect(self, potential: Array, relax: float) -> float:
        self.lacking = self.excess.copy()
        return elements.reflect(*self.space[:3], potential, self.step, relax, self.field, self.flow, self.lacking)

    def iterate(self, relax: float = RELAXATION) -> float:
        self.raw = self.space.poisson(self.lacking) / self.step
        return self._reflect(self.raw, relax)

    def retune(self) -> None:
        """Set the step to the size of the flow where it runs, keeping the flow and the potential."""
        lengths = np.sqrt(np.einsum("ed,ed->e", self.flow, self.flow)) * self.space.sizes
        mean = lengths.sum() / self.space.sizes.sum()
        step = (
            math.sqrt(mean * (lengths @ (lengths / np.maximum(self.space.sizes, 1e-300))) / (lengths.sum() or 1))
            or self.step
        )
        self.iterate(0.0)
        self.field, self.step = self.flow + (self.field - self.flow) * (step / self.step), step
        self._reflect(self.raw, 0.0)

    def run(self, control: Control, tol: float, limit: float, prove: bool) -> tuple[float, Array, float]:
        """The value, the best feasible potential, and its bound."""
        best, bound, began, proof = np.zeros(len(self.excess)), 0.0, control.n_iter, control.n_iter + BETWEEN_PROOFS
        while True:
            value, control.n_iter = self.iterate(), control.n_iter + 1
            if control.n_iter < min(proof, limit):
                continue
            potential, proof = self.raw.copy(), control.n_iter + max(BETWEEN_PROOFS, (control.n_iter - began) // 8)
            potential /= max(1.0, elements.flatten(*self.space[:2], potential, 1 + tol / 4, LEVELLING))
            if (found := float(np.einsum("i,i", potential, self.excess))) > bound:
                best, bound = potential, found
            error = (value - bound) / value if value > 0 else 0.0
            control.tell(error, 0.0, min(1.0, tol / max(error, 1e-300)) * prove)
            if (error <= tol and tol > 0) or control.n_iter >= limit or (tol and control.n_iter - began > PATIENCE):
                return value, best, bound


def beckmann(
    geometry: Grid | Mesh,
    a: ArrayLike,
    b: ArrayLike,
    *,
    tol: float = 2e-3,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Beckmann:
    """W1 between two measures, each scaled to total 1, with the flow that attains it.

    The geometry is a `Grid` of up to three axes or a `Mesh`; its p is not used. `tol` is the duality gap as a share of
    the value, for the problem on these cells or faces. That value is within about a cell of the true W1.
    """
    if not isinstance(geometry, Mesh):
        check_grid(geometry, "beckmann, if not on a Mesh,", None)
    (source, target), style = read_densities(geometry.shapes[0], a=a, b=b)
    pyramid = Pyramid(geometry, COARSEST) if isinstance(geometry, Grid) else None
    # The rounding of the two totals is no mass to move, and no flow could carry it.
    excess = np.where(np.abs(source - target) > 1e-14 * source, source - target, 0)
    excess -= np.abs(excess) * (excess.sum() / (np.abs(excess).sum() or 1))
    levels = pyramid.restricted(excess) if pyramid else [excess]
    with Control(tol, max_iter, progress) as control:
        for level in reversed(range(len(levels))):
            space = _of_grid(pyramid.grids[level]) if pyramid else _of_mesh(geometry, levels[0])  # type: ignore[arg-type]
            if pyramid is None or level == len(levels) - 1:
                splitting = _Splitting(space, levels[level])
                splitting.iterate(0.0)
                splitting.field = splitting.flow.copy()
                splitting._reflect(0 * splitting.raw, 0.0)
            else:
                coarse = pyramid.grids[level + 1]
                share = coarse.shape[0] / len(space.nodes)
                flow = pyramid.refined(splitting.flow.T.reshape(-1, *coarse.dimensions), level, 1) * share
                for axis, component in enumerate(flow):
                    np.moveaxis(component, axis, 0)[-1] = 0  # nothing crosses the far wall
                potential = pyramid.refined(splitting.raw.reshape(coarse.dimensions), level, 1)
                splitting = _Splitting(
                    space, levels[level], flow.reshape(len(flow), -1).T.copy(), splitting.step * share
                )
                splitting._reflect(-potential.ravel(), 0.0)
                splitting.field = splitting.flow.copy()
                splitting._reflect(potential.ravel(), 0.0)
            splitting.retune()
            limit = control.max_iter if level == 0 else min(control.max_iter / 2, control.n_iter + 300)
            if level == 0 or control.n_iter + 1 <= limit:
                value, potential, bound = splitting.run(control, control.tol, limit, level == 0)
    flow, gap = -splitting.flow, max(0.0, value - bound)
    if isinstance(geometry, Grid):
        flow = (flow / geometry.spacing).reshape(*geometry.dimensions, -1)
    fields, error = (
        style.merge(geometry.style).wrap_each(
            value=value, flow=flow, potential=potential.reshape(source.shape), gap=gap
        ),
        gap / (value or 1),
    )
    result = Beckmann(**fields, **control.outcome(error), _geometry=geometry, _source=source)
    control.conclude(result, [error])
    return result
