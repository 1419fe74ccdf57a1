"""Surfaces and clouds in PLY, OBJ and GIfTI files."""

from pathlib import Path
from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array
from monge.core.extras import require
from monge.geometry import Mesh
from monge.io import files
from monge.io.layout import MASS_NAMES
from monge.io.measure import Measure

SUFFIXES = (".ply", ".obj", ".gii")


def _load(path: Path) -> tuple[Array | None, Array | None, list[Array]]:
    """Whichever it has of vertices, triangles, and masses on the vertices."""
    files.check_suffix(path, SUFFIXES)
    files.check_size(path)
    if files.suffix_of(path) == ".gii":
        image = require("nibabel", "files", "A GIfTI file").load(path)
        vertices, faces = (image.get_arrays_from_intent(intent) for intent in ("pointset", "triangle"))
        values = [array.data for array in image.darrays if array not in vertices + faces]
        return vertices[0].data if vertices else None, faces[0].data if faces else None, values
    if files.suffix_of(path) == ".obj":  # trimesh would split and renumber the vertices by texture and material
        from igl import read_triangle_mesh

        vertices, faces = read_triangle_mesh(path)
        return vertices if len(vertices) else None, faces if len(faces) else None, []
    with path.open("rb") as file:
        found = require("trimesh.exchange.ply", "files", "A PLY file").load_ply(
            file, fix_texture=False, skip_materials=True
        )
    columns, faces = found["metadata"]["_ply_raw"]["vertex"], found.get("faces")
    for name, element in found["metadata"]["_ply_raw"].items():
        data = element.get("data", ())
        if len(next(iter(data.values()), ()) if isinstance(data, dict) else data) < element["length"]:
            raise ValueError(f"it is cut short: its header promises {element['length']:,} of {name!r}")
    values = [np.ravel(columns["data"][name]) for name in columns["properties"] if name.lower() in MASS_NAMES]
    faces = None if faces is None else require("trimesh.geometry", "files", "A PLY file").triangulate_quads(faces)
    return found.get("vertices"), faces if faces is not None and len(faces) else None, values


def read_mesh(path: str | Path, **options: Any) -> Mesh:
    """The surface in a PLY, OBJ or GIfTI file, with its vertices in the file's order. The options are `Mesh`'s."""
    with files.reading(path := Path(path)):
        vertices, faces, _ = _load(path)
        if vertices is None or faces is None:
            raise ValueError("it has no triangles, so it is no surface")
        return Mesh(vertices.astype(float), faces, **options)


def read_shape(path: Path, per_vertex: bool) -> list[Measure]:
    """A cloud of the vertices or, with `per_vertex`, only the values on them."""
    vertices, faces, values = _load(path)
    if per_vertex and values:
        names = [f"{path}[{k}]" for k in range(len(values))] if len(values) > 1 else [str(path)]
        return [Measure(name, masses.astype(float)) for name, masses in zip(names, values, strict=True)]
    if per_vertex or vertices is None:
        raise ValueError(
            "it has no masses on its vertices"
            if per_vertex
            else "it has no vertices; if it holds values on a surface, give that with --mesh"
        )
    points = checks.finite("vertices", vertices)[0]
    if len(values) > 1:
        raise ValueError("it has several sets of values; to take each as a measure, give the surface with --mesh")
    if values:
        masses, source = values[0].astype(float), "their own masses"
    else:
        masses = np.ones(len(points)) if faces is None else Mesh(points, faces).areas
        masses, source = (
            masses / (masses.sum() or 1),
            "equal masses" if faces is None else "masses in proportion to their areas",
        )
    return [Measure(str(path), masses, points, ["x", "y", "z"], notes=[f"{len(points):,} vertices, with {source}"])]


def write_shape(path: Path, masses: Array, vertices: Array | None, faces: Array | None) -> None:
    """GIfTI holds the masses alone, OBJ the vertices alone, and PLY both. All store about 7 digits."""
    with files.replacing(path) as scratch:
        if scratch.suffix == ".gii":
            gifti = require("nibabel.gifti", "files", "A GIfTI file")
            return gifti.GiftiImage(darrays=[gifti.GiftiDataArray(masses.astype(np.float32))]).to_filename(scratch)
        if vertices is None or vertices.shape[1] != 3:
            raise ValueError(f"{path} can only hold points in 3-D; write a table")
        if np.abs(vertices.astype(np.float32) - vertices).max() > 1e-5 * np.ptp(vertices, axis=0).max() > 0:
            raise ValueError(f"{path} would round these points, as they are far from the origin; write a table")
        trimesh, triangles = (
            require("trimesh", "files", "A PLY or OBJ file"),
            np.empty((0, 3), int) if faces is None else faces,
        )
        shape = trimesh.Trimesh(vertices, triangles, vertex_attributes={"mass": masses}, process=False)
        (trimesh.PointCloud(vertices) if scratch.suffix == ".obj" else shape).export(scratch)
