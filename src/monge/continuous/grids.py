"""What the solvers on grids share: reading densities, coarser grids, and Poisson's equation."""

from typing import Any

import numpy as np

from monge.core import checks, pool
from monge.core.arrays import Array, ArrayLike, Style, merge_styles
from monge.geometry import Grid


def check_grid(grid: Any, use: str, p: float | None = 2) -> Grid:
    if (
        not isinstance(grid, Grid)
        or len(grid.dimensions) > 3
        or grid._metric.name != "euclidean"
        or p not in (None, grid.p)
    ):
        raise ValueError(
            f"{use} needs a Grid of up to three axes with the euclidean metric{' and p=2' if p else ''}, not {grid!r}"
        )
    return grid


def read_densities(shape: checks.Shape, scaled: bool = True, **given: ArrayLike) -> tuple[list[Array], Style]:
    """Single measures of that shape, by default scaled to total 1."""
    densities, styles = [], []
    for name, values in given.items():
        masses, total, style = checks.masses(name, values, shape)
        if masses.ndim > 1:
            raise ValueError(f"{name} has shape {tuple(np.shape(values))}, but this takes one measure of shape {shape}")
        densities.append((masses / (total if scaled else 1)).reshape(shape))
        styles.append(style)
    return densities, merge_styles(*styles)


class Pyramid:
    """A grid and ever coarser ones, down to the first with at most `cells` cells. Level 0 is the grid itself."""

    def __init__(self, grid: Grid, cells: int) -> None:
        self.grids, self._steps = [Grid(grid.dimensions, spacing=grid.spacing)], list[Any]()
        while self.grids[-1].shape[0] > cells and (step := self.grids[-1].coarser()):
            self._steps.append(step)
            self.grids.append(step.geometry)  # type: ignore[arg-type]

    def restricted(self, masses: Array) -> list[Array]:
        """The masses on each level. Leading axes are kept."""
        levels, leading = [masses], masses.shape[: masses.ndim - len(self.grids[0].dimensions)]
        for step, fine, coarse in zip(self._steps, self.grids, self.grids[1:], strict=False):
            levels.append(step.restrict(levels[-1].reshape(-1, fine.shape[0]), 0).reshape(leading + coarse.dimensions))
        return levels

    def refined(self, values: Array, level: int, order: int) -> Array:
        """Values on the next coarser level, interpolated onto this one."""
        coarse = self.grids[level + 1]
        leading = values.shape[: values.ndim - len(coarse.dimensions)]
        fine = self._steps[level].interpolate(values.reshape(-1, coarse.shape[0]), order)
        return fine.reshape(leading + self.grids[level].dimensions)


class Poisson:
    """Solves (damping - Δ) u = r with walls that reflect, by cosine transforms. With no damping, u has mean zero."""

    def __init__(self, shape: checks.Shape, spacing: ArrayLike, damping: float = 0) -> None:
        waves = (np.square(2 * np.sin(np.pi * np.arange(n) / (2 * n)) / h) for n, h in zip(shape, spacing, strict=True))
        spectrum: Any = sum(np.ix_(*waves)) + damping
        self.inverse = np.divide(1, spectrum, out=np.zeros(shape), where=spectrum > 0)
        self.options = {"axes": range(-len(shape), 0), "workers": pool.threads() if spectrum.size > 2**14 else 1}

    def __call__(self, source: Array) -> Array:
        from scipy.fft import dctn, idctn

        waves = dctn(source, **self.options)
        waves *= self.inverse
        return idctn(waves, overwrite_x=True, **self.options)


def draw(grid: Grid, masses: Array, count: int, random: np.random.Generator) -> Array:
    """Points spread evenly through a density: one from each slice of its mass, in the order of the cells."""
    cumulative = np.cumsum(masses)
    cells = np.searchsorted(cumulative, (np.arange(count) + random.random(count)) / count * cumulative[-1], "right")
    places = np.column_stack(np.unravel_index(np.minimum(cells, masses.size - 1), grid.dimensions))
    return grid.origin + (places + random.random(places.shape) - 0.5) * grid.spacing


def quadrature(grid: Grid, masses: Array, count: int) -> tuple[Array, Array]:
    """About `count` points with masses that stand for a density: the centres of mass of boxes of about one size."""
    filled = np.count_nonzero(masses > 1e-3 * masses.max()) / masses.size
    lengths, d = grid.spacing * grid.dimensions, masses.ndim
    boxes = np.rint(lengths * (count / filled / lengths.prod()) ** (1 / d)).clip(1, None)
    for axis, parts in enumerate(np.ceil(boxes / grid.dimensions).astype(int)):
        masses = masses.repeat(parts, axis) if masses.size * parts < 2**24 else masses
    cells = np.array(np.nonzero(masses > 1e-9 * masses.max())).T
    shares, weights = (cells + 0.5) / masses.shape, masses[*cells.T]
    owners = np.unique(np.ravel_multi_index((shares * boxes).astype(int).T, boxes.astype(int)), return_inverse=True)[1]
    totals = np.bincount(owners, weights)
    means = np.column_stack([np.bincount(owners, weights * axis) for axis in shares.T]) / totals[:, None]
    return grid.origin - grid.spacing / 2 + means * lengths, totals / totals.sum()
