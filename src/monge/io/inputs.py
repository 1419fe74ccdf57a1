"""Several files as measures that can be compared: all on one geometry, or all clouds in one space."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array
from monge.geometry import Grid, Points
from monge.io import arrays, cells, files, images, meshes, tables, volumes, words
from monge.io.layout import bare, key_of
from monge.io.measure import Measure, Options
from monge.transport.paths import Cloud

# What systems and office programs leave in a folder.
CLUTTER = re.compile(r"\..*|~\$.*|thumbs\.db|desktop\.ini", re.IGNORECASE)


@dataclass
class Inputs:
    """`geometry` and `measures` suit `pairwise`: for clouds, the geometry is None, and `metric` and `p` apply."""

    names: list[str]
    geometry: Any
    measures: Any
    notes: list[str]  # what was assumed or left out
    read: list[Measure]
    metric: str | None = None
    p: float | None = None
    words: list[str] | None = None
    areas: Array | float = 1.0  # that the files' values were multiplied by

    @property
    def power(self) -> float:
        return float(self.p or self.geometry.p)

    def histograms(self) -> Any:
        return self.measures if self.words is None else self.measures.toarray()

    def pair(self) -> tuple[Any, Array, Array]:
        """The geometry and the masses of exactly two inputs."""
        if len(self.names) != 2:
            raise ValueError(
                f"this takes two measures, but the files hold {len(self.names)}; `monge pairwise` takes many"
            )
        if self.geometry is not None:
            return self.geometry, *self.histograms()
        (x, a), (y, b) = self.measures
        return Points(x, y, metric=self.metric or "euclidean", p=self.power), a, b


def list_files(paths: Iterable[str | Path]) -> list[Path]:
    """A folder stands for its files, in the order of their names, with 2 before 10."""

    def natural(path: Path) -> list[Any]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]

    listed = []
    for path in map(Path, paths):
        inside = [item for item in path.iterdir() if not CLUTTER.fullmatch(item.name)] if path.is_dir() else [path]
        if not inside:
            raise ValueError(f"the folder {path} has no files")
        listed += sorted(inside, key=natural)
    return listed


def _read_file(given: Path, options: Options) -> list[Measure] | None:
    """None for what is taken to be a picture."""
    path, part = files.split_part(given)
    suffix = files.suffix_of(path)
    with files.reading(path):
        if path.is_dir():
            raise ValueError("it is a folder within a folder; name the files")
        if suffix in (".xls", ".ods", ".numbers", ".pkl", ".pickle", ".pt", ".json", ".gz", ".zip"):
            raise ValueError(f"{suffix} files are not read; save it as .csv, .xlsx or .npy")
        if suffix in cells.READABLE:
            measure = tables.read_table(path, part, options, options.mesh is not None)
            measure.name = str(given)
            return [measure]
        if suffix in arrays.SUFFIXES:
            return arrays.read_array(path, part, options)
        if suffix in meshes.SUFFIXES:
            return meshes.read_shape(path, options.mesh is not None)
        return volumes.read_volume(path) if suffix in volumes.SUFFIXES else None


def _read_files(paths: list[Path], options: Options) -> list[Measure]:
    found = [_read_file(path, options) for path in paths]
    pictures = [images.read_picture(path) for path, some in zip(paths, found, strict=True) if some is None]
    readings, measures = iter(images.to_masses(pictures, options.mass)), []
    for path, some in zip(paths, found, strict=True):
        if some is None:
            masses, ink, description = next(readings)
            some = [Measure(str(path), masses, ink=ink, notes=[f"the mass is {description}"])]
        measures += some
    for measure in measures:
        if (bad := ~(measure.masses >= 0) | (measure.masses == np.inf)).any() and options.clip:
            measure.masses = np.where(measure.masses > 0, measure.masses, 0)
            measure.notes = [*measure.notes, f"{np.count_nonzero(bad):,} negative or missing values count as zero"]
        elif bad.any():
            checks.refuse_where(
                measure.name,
                measure.masses,
                bad,
                "a mass must be finite and not negative. --clip counts those below zero, and NaN, as zero",
            )
        checks.masses(measure.name, measure.masses, measure.masses.shape)
    return measures


def _align_columns(measures: list[Measure]) -> list[str] | None:
    """Put every cloud's coordinates in one order, with latitude before longitude. Return their names."""
    named = next((measure for measure in measures if measure.columns), measures[0])
    names, unnamed = named.columns, next((measure for measure in measures if not measure.columns), None)
    if names and unnamed is None and _geographic(names[::-1]):
        names = names[::-1]
    keys, dimension = [key_of(name) for name in names or ()], np.asarray(named.points).shape[1]
    if unnamed and set(keys) <= set("xyz") and keys != sorted(keys):
        raise ValueError(
            f"{named.name} has the columns {names}, and {unnamed.name} has no names; give their order with --columns"
        )
    for measure in measures:
        assert measure.points is not None
        own = [key_of(name) for name in measure.columns or ()]
        if own and _geographic(keys) and (_geographic(own) or _geographic(own[::-1])):
            own = keys if _geographic(own) else keys[::-1]
        if own and set(own) != set(keys):
            raise ValueError(
                f"{measure.name} has the coordinates {measure.columns}, but {named.name} has {named.columns}. "
                "Name them alike, or choose with --columns, by name or by number"
            )
        if measure.points.shape[1] != dimension:
            raise ValueError(
                f"{measure.name} has {measure.points.shape[1]} coordinates, but {named.name} has {dimension}"
            )
        measure.points = measure.points[:, [own.index(key) for key in keys]] if own else measure.points
    return names


def _geographic(names: list[str] | None) -> bool:
    return (
        names is not None
        and len(names) == 2
        and bare(names[0]) in tables.LATITUDE
        and bare(names[1]) in tables.LONGITUDE
    )


def _on_one_grid(measures: list[Measure], options: Options, p: float) -> Grid:
    first = measures[0]
    if options.size is not None:
        if not (match := re.fullmatch(r"([1-9]\d{0,4})[x×X]([1-9]\d{0,4})", options.size)):
            raise ValueError(f"--size must be a width and a height, such as 256x256, not {options.size!r}")
        for measure in measures:
            if measure.masses.ndim != 2:
                raise ValueError(f"--size is for pictures, and {measure.name} has shape {measure.masses.shape}")
            measure.masses = images.resize(measure.masses, *map(int, match.groups()))
    for measure in measures:
        if measure.masses.shape != first.masses.shape:
            if measure.masses.ndim != 2 or first.masses.ndim != 2:
                raise ValueError(
                    f"{measure.name} has shape {measure.masses.shape}, but {first.name} has {first.masses.shape}"
                )
            found, usual = (f"{masses.shape[1]}x{masses.shape[0]}" for masses in (measure.masses, first.masses))
            raise ValueError(
                f"{measure.name} is {found} pixels, but {first.name} is {usual}. "
                f"Crop them alike, or stretch them to one size with --size {usual}"
            )
        if measure.volume is not None or first.volume is not None:
            volumes.check_aligned(first, measure)
    spacing = 1.0 if first.volume is None else volumes.spacing_of(first.volume)
    return Grid(first.masses.shape, spacing=spacing, metric=options.metric or "euclidean", p=p)


def read(paths: Iterable[str | Path], options: Options | None = None) -> Inputs:
    """Read files, or the files in folders, as the command does."""
    options, listed = options or Options(), list_files(paths)
    p = checks.number("--p", (1 if options.vectors else 2) if options.p is None else options.p)
    if (options.heat or options.density) and not options.mesh:
        raise ValueError("--heat and --density are for values on a surface, which --mesh gives")
    if options.mesh and (options.vectors or options.metric):
        raise ValueError("--mesh measures along the surface, so it takes neither --metric nor --vectors")
    if options.vectors:
        vocabulary, points, counts, found = words.read_documents(listed, options.vectors)
        notes, geometry = (
            [f"{path}: {note}" for path, note in zip(listed, found, strict=True)],
            Points(points, metric=options.metric or "euclidean", p=p),
        )
        return Inputs(list(map(str, listed)), geometry, counts, notes, [], words=vocabulary)
    measures = _read_files(listed, options)
    notes = [f"{measure.name}: {note}" for measure in measures for note in measure.notes]
    inputs = Inputs([measure.name for measure in measures], None, None, notes, measures)
    clouds = [measure for measure in measures if measure.points is not None]
    if clouds and (options.mesh or len(clouds) < len(measures)):
        other = options.mesh or next(measure.name for measure in measures if measure.points is None)
        raise ValueError(f"{clouds[0].name} is a cloud of points and {other} is not, so they share no space")
    if clouds:
        for measure in clouds[1:] if options.columns else ():  # the option has given the order
            measure.columns = clouds[0].columns
        clouds[0].columns = _align_columns(clouds)
        inputs.measures, inputs.metric, inputs.p = [Cloud(one.points, one.masses) for one in clouds], options.metric, p
        if options.metric is None and _geographic(clouds[0].columns) and all(one.columns for one in clouds):
            inputs.metric = "haversine"
            notes.append("the coordinates are latitude and longitude, so distances are in km along the globe")
        return inputs
    if options.mesh:
        inputs.geometry = mesh = meshes.read_mesh(options.mesh, p=p, distance="heat" if options.heat else "geodesic")
        inputs.areas = mesh.areas if options.density else 1.0
        for measure in measures:
            if measure.masses.squeeze().shape != mesh.shapes[0]:
                raise ValueError(
                    f"{measure.name} has shape {measure.masses.shape}, but {options.mesh} has {mesh.shape[0]} vertices"
                )
            measure.masses = measure.masses.ravel() * inputs.areas
    else:
        inputs.geometry = _on_one_grid(measures, options, p)
    inputs.measures = [measure.masses for measure in measures]
    return inputs
