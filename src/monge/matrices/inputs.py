"""Histograms and lists of clouds in one form: sparse rows on the two sides of one geometry."""

import sys
from typing import Any, NamedTuple

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, Style, align_columns, column_names, merge_styles, to_numpy
from monge.geometry import Geometry, Points, as_geometry
from monge.geometry.clouds import read_clouds
from monge.geometry.protocol import COLUMNS, ROWS
from monge.kernels.cpu.many import Measures
from monge.transport.paths import Cloud


class Collections(NamedTuple):
    geometry: Geometry
    first: Measures  # on the geometry's rows
    second: Measures  # on its columns
    style: Style
    symmetric: bool  # whether the two are one, on a symmetric cost

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.first.starts) - 1, len(self.second.starts) - 1


def member(measures: Measures, k: int) -> tuple[Array, Array]:
    """One measure's bins and masses."""
    span = slice(measures.starts[k], measures.starts[k + 1])
    return measures.bins[span], measures.masses[span]


def spread_out(measures: Measures, first: int, last: int, bins: int) -> Array:
    """Some of the measures as dense rows."""
    rows = np.zeros((last - first, bins))
    for k, row in enumerate(rows, first):
        np.put(row, *member(measures, k))
    return rows


def _packed(rows: Array, bins: Array, masses: Array, totals: Array) -> Measures:
    kept = masses > 0
    starts = np.searchsorted(rows[kept], np.arange(len(totals) + 1))
    return Measures(starts, bins[kept].astype(np.int32), (masses / totals[rows])[kept])


def _sparse_rows(name: str, matrix: Any, size: int) -> tuple[Measures, Style]:
    if matrix.ndim != 2 or matrix.shape[1] != size or not matrix.shape[0]:
        raise ValueError(f"{name} has shape {matrix.shape}, but it must have a row of {size} bins for each measure")
    listed = matrix.tocoo(copy=True)
    listed.sum_duplicates()
    masses, style = to_numpy(name, listed.data)
    for bad in np.flatnonzero(~((masses >= 0) & (masses < np.inf)))[:1]:
        where = checks.place(name, (listed.row[bad], listed.col[bad]))
        raise ValueError(f"{where} is {masses[bad]}: masses must be finite and not negative")
    totals = np.bincount(listed.row, masses, matrix.shape[0])
    for bad in np.flatnonzero((totals == 0) | (totals == np.inf))[:1]:
        raise ValueError(f"{name}[{bad}] has a total mass of {totals[bad]}, which must be positive and finite")
    return _packed(listed.row, listed.col, masses, totals), style


def _histograms(name: str, given: Any, shape: checks.Shape) -> tuple[Measures, Style]:
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(given):
        return _sparse_rows(name, given, int(np.prod(shape)))
    flattened = len(shape) > 1 and np.ndim(given) == 2 and np.shape(given)[1] == np.prod(shape)
    flat, totals, style = checks.masses(name, given, (int(np.prod(shape)),) if flattened else shape)
    if flat.ndim != 2:
        raise ValueError(f"{name} must be a sequence of measures, each of shape {shape}")
    rows, bins = np.nonzero(flat)
    return _packed(rows, bins, flat[rows, bins], totals), style


def _clouds(name: str, given: Any, names: list[Any] | None) -> tuple[Array, Measures, Style, list[Any] | None]:
    if isinstance(given, Cloud) or column_names(given) is not None or not hasattr(given, "__len__") or not len(given):
        raise ValueError(f"with no geometry, {name} must be a sequence of clouds: arrays (n, d), or `monge.Cloud`s")
    points, masses = zip(*(item if isinstance(item, Cloud) else (item, None) for item in given), strict=True)
    read = read_clouds([align_columns(f"{name}[{k}]", x, names) for k, x in enumerate(points)], masses, name)
    if read.batch_shape:
        raise ValueError(f"each cloud of {name} must have shape (n, d), or (n,) on a line")
    rows = np.repeat(np.arange(len(points)), [len(some) for some in read.masses])
    totals = np.array([some.sum() for some in read.masses])
    measures = _packed(rows, np.arange(len(rows)), np.concatenate(read.masses), totals)
    return np.concatenate(read.points), measures, read.style, read.names


def read_collections(
    geometry: Any, measures: Any, others: Any, metric: Any, p: float | None, exact: bool, name: str = "measures"
) -> Collections:
    if geometry is None:
        x, first, style, names = _clouds(name, measures, None)
        y, second, other_style, _ = (None, first, style, None) if others is None else _clouds("others", others, names)
        if y is not None and y.shape[1] != x.shape[1]:
            raise ValueError(f"others has points in {y.shape[1]} dimensions, but {name} has them in {x.shape[1]}")
        geometry = Points(x, y, metric=metric or "euclidean", p=2 if p is None else p)
        return Collections(geometry, first, second, style.merge(other_style), others is None and geometry.symmetric)
    if metric is not None or p is not None:
        raise ValueError("metric and p are for lists of clouds; a geometry has its own")
    geometry = as_geometry(geometry, copy=False, exact=exact)
    if geometry.batch_shape:
        raise ValueError(f"geometry is a batch of shape {geometry.batch_shape}; for clouds, pass None and list them")
    if others is None and geometry.shapes[ROWS] != geometry.shapes[COLUMNS]:
        raise ValueError(f"geometry has shape {geometry.shape}, so it takes others, on its columns")
    first, style = _histograms(name, measures, geometry.shapes[ROWS])
    if others is None:
        return Collections(geometry, first, first, geometry.style.merge(style), geometry.symmetric)
    others = align_columns("others", others, column_names(measures))
    second, other_style = _histograms("others", others, geometry.shapes[COLUMNS])
    return Collections(geometry, first, second, merge_styles(geometry.style, style, other_style), False)
