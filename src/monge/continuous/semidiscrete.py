"""`semidiscrete`: transport from a density on a grid to points."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from monge.continuous.diagram import Domain, Laguerre
from monge.continuous.grids import check_grid, read_densities
from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style
from monge.core.iteration import Control, ProgressOption
from monge.geometry import Grid, Points
from monge.geometry.points import read_points
from monge.geometry.protocol import COLUMNS, ROWS

# Points this close, as a share of their spread, share one cell.
COINCIDENT = 1e-9


@dataclass
class Semidiscrete:
    """A cell for each point: the places x where cost(x, y_j) - potential_j is least. Both measures have total 1."""

    value: Any
    potential: Any  # with mean zero
    cell_masses: Any
    centroids: Any
    error: float  # the L1 distance from the cells' masses to those asked for
    converged: bool
    n_iter: int
    _targets: Points = field(repr=False)
    _logs: Array = field(repr=False)  # the potential; with entropy, divided by eps and plus the log of the masses
    _style: Style = field(repr=False)
    eps: float = 0.0
    _outlines: Callable[[], list[Array]] | None = field(default=None, repr=False)

    @cached_property
    def cells(self) -> list[Array]:
        """Each cell's vertices within the grid's box: in order around a polygon, and in no order on a polyhedron."""
        if self._outlines is None:
            raise AttributeError("only a density on a grid has its cells outlined")
        return self._outlines()

    def _from(self, places: ArrayLike) -> Points:
        geometry = self._targets.with_points(places, ROWS)
        if geometry.batch_shape:
            raise ValueError(f"places must have shape (k, d), not {geometry.x.shape}")
        return geometry

    def assign(self, places: ArrayLike) -> Any:
        """The index of the cell that holds each place; with entropy, of its likeliest point."""
        geometry = self._from(places)
        return self._style.merge(geometry.style).move(
            geometry.cheapest(ROWS, self._logs * (self.eps or 1), 1)[1][1].astype(int)
        )

    def map(self, places: ArrayLike) -> Any:
        """Where each place is sent; with entropy, on average."""
        geometry = self._from(places)
        targets = geometry.positions(COLUMNS)
        if self.eps:
            found = geometry.gibbs(self.eps).rows.mean(self._logs, targets)
        else:
            found = targets[geometry.cheapest(ROWS, self._logs, 1)[1][1]]
        return self._style.merge(geometry.style).wrap(geometry.from_positions(found))


def read_targets(points: ArrayLike, masses: ArrayLike | None, **cost: Any) -> tuple[Points, Array, Style]:
    if (shape := read_points("points", points)[0].shape)[:-2]:
        raise ValueError(f"points must have shape (n, d), not {shape}")
    targets, ((b,), style) = Points(points, **cost), read_densities(shape[:1], masses=masses)
    return targets, b, targets.style.merge(style)


def semidiscrete(
    grid: Grid,
    density: ArrayLike,
    points: ArrayLike,
    masses: ArrayLike | None = None,
    *,
    tol: float = 1e-6,
    max_iter: int | None = None,
    progress: ProgressOption = False,
) -> Semidiscrete:
    """Exact transport from a density to points, for the squared distance, in up to three dimensions.

    The density is constant on each cell of the grid, and may have empty regions. The points may lie anywhere, and
    their `masses` are equal by default. Both are scaled to total 1. Points that coincide share a cell. The
    lightest get none, as far as their masses add up to under a quarter of `tol` and of 1e-6.

    >>> import monge
    >>> result = semidiscrete(monge.Grid((1, 1), origin=0.5), [[1]], [[0, 0.5], [1, 0.5]], [1, 3])
    >>> result.centroids.round(6)
    array([[0.125, 0.5  ],
           [0.625, 0.5  ]])
    """
    (a,), style = read_densities(check_grid(grid, "semidiscrete").dimensions, density=density)
    (targets, b, target_style), domain = read_targets(points, masses), Domain(grid, a)
    if targets.x.shape[1] != domain.dimension:
        raise ValueError(f"points has {targets.x.shape[1]} coordinates, but the grid has {domain.dimension} axes")
    # Specks of mass would hold back every Newton step, so those that fit within the tolerance get no cell.
    lightest, empty = np.argsort(b), np.zeros(len(b), bool)
    empty[lightest] = np.cumsum(b[lightest]) <= min(checks.number("tol", tol, zero=True), 1e-6) / 4
    y, held, left_out = (targets.x - domain.centre) / domain.unit, np.flatnonzero(~empty), float(b[empty].sum())
    # The cells are the same for any shift and zoom of the points, so those are laid over the density.
    middle = b @ y
    zoom = np.sqrt(b @ np.square(y - middle).sum(1) / (domain.square - domain.mean @ domain.mean)) or 1.0
    z = (y - middle) / zoom + domain.mean
    _, firsts, groups = np.unique(np.rint(z[held] / COINCIDENT), return_index=True, return_inverse=True, axis=0)
    cells = Laguerre(domain, z[held][firsts])
    owners = np.argsort(cells.order)[groups]
    wanted = np.bincount(owners, b[held]) / (1 - left_out)
    with Control(tol, max_iter, progress) as control:
        diagram, error = cells.balance(wanted, cells.first_diagram(wanted), control, control.tol - 2 * left_out)

    def outlines() -> list[Array]:
        found, listed = cells.outlines(diagram.weights), [np.empty((0, domain.dimension))] * len(b)
        for j, owner in zip(held, owners, strict=True):
            listed[j] = domain.centre + domain.unit * (
                np.unique(found[owner], axis=0) if domain.dimension == 1 else found[owner]
            )
        return listed

    cell_masses, centroids, weights = np.zeros(len(b)), y.copy(), np.empty(len(b))
    cell_masses[held] = (diagram.sums[:, 0] / wanted)[owners] * b[held] / (1 - left_out)
    weights[held], error = diagram.weights[owners], error + 2 * left_out
    centroids[held] = cells.centroids(diagram)[owners]
    if len(held) < len(b):  # the highest weight at which a cell stays empty, which shows at the others' vertices
        corners = Points(np.concatenate(cells.outlines(diagram.weights)), cells.points)
        heights = corners.cheapest(ROWS, diagram.weights, 1)[0]
        weights[empty] = Points(corners.x, z[empty]).cheapest(COLUMNS, heights, 1)[0] - 1e-14
    potential = np.square(y).sum(1) - zoom * (np.square(z).sum(1) - weights)
    # The dual value errs only to second order. It is that of z, with the inner products scaled back.
    scaled = cells.cost(diagram) + weights @ (b - cell_masses)
    inner = (domain.square + b @ np.square(z).sum(1) - scaled) / 2 - domain.mean @ domain.mean
    value = (
        np.square(middle - domain.mean).sum()
        + domain.square
        - domain.mean @ domain.mean
        + b @ np.square(y - middle).sum(1)
        - 2 * zoom * inner
    )
    potential, style = domain.unit**2 * (potential - b @ potential), style.merge(target_style)
    centroids, logs = (
        targets.from_positions(domain.centre + domain.unit * centroids),
        np.where(empty, -np.inf, potential),
    )
    fields = style.wrap_each(
        value=domain.unit**2 * value, potential=potential, cell_masses=cell_masses, centroids=centroids
    )
    result = Semidiscrete(
        **fields, **control.outcome(error), _targets=targets, _logs=logs, _style=style, _outlines=outlines
    )
    control.conclude(result, [error])
    return result
