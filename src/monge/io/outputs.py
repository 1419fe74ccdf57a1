"""Results in the form of the inputs that they came from."""

from pathlib import Path

import numpy as np

from monge.core.arrays import Array
from monge.geometry import Grid
from monge.io import arrays, cells, files, images, meshes, volumes
from monge.io.inputs import Inputs


def suffixes_for(inputs: Inputs) -> tuple[str, ...]:
    """The formats that can hold one measure like the inputs."""
    if inputs.geometry is None:
        return cells.SUFFIXES + arrays.SUFFIXES + ((".ply", ".obj") if inputs.measures[0].points.shape[1] == 3 else ())
    if isinstance(inputs.geometry, Grid):
        return arrays.SUFFIXES + {2: images.SUFFIXES, 3: volumes.SUFFIXES}.get(len(inputs.geometry.dimensions), ())
    return cells.SUFFIXES if inputs.words else (*cells.SUFFIXES, *arrays.SUFFIXES, ".gii", ".ply")


def coordinate_names(inputs: Inputs, dimension: int) -> list[str]:
    return inputs.read[0].columns or (
        list("xyz")[:dimension] if dimension <= 3 else [f"x{k + 1}" for k in range(dimension)]
    )


def ink_of(inputs: Inputs) -> images.Ink:
    return images.usual_ink([measure.ink for measure in inputs.read if measure.ink])


def write_cloud(path: Path, inputs: Inputs, points: Array, masses: Array) -> None:
    suffix = files.suffix_of(path)
    if suffix in (".npy", ".obj") and np.ptp(masses) > 1e-9 * masses.max():
        raise ValueError(f"{path} cannot hold the points' unequal masses; write a table or .npz")
    if suffix in arrays.SUFFIXES:
        arrays.write_arrays(path, points=points, masses=masses)
    elif suffix in meshes.SUFFIXES:
        meshes.write_shape(path, masses, points, None)
    else:
        cells.write_table(path, [*coordinate_names(inputs, points.shape[1]), "mass"], [*points.T, masses])


def write_masses(path: Path, inputs: Inputs, masses: Array) -> None:
    suffix, masses = (
        files.suffix_of(path),
        np.divide(masses, inputs.areas, out=0 * masses, where=np.greater(inputs.areas, 0)),
    )
    if suffix in arrays.SUFFIXES:
        arrays.write_arrays(path, masses=masses)
    elif suffix in volumes.SUFFIXES:
        volumes.write_volume(path, masses, inputs.read[0].volume)
    elif suffix in images.SUFFIXES:
        images.write_frames(path, [masses], ink_of(inputs))
    elif suffix in meshes.SUFFIXES:
        meshes.write_shape(path, masses, inputs.geometry.vertices, inputs.geometry.faces)
    elif inputs.words:
        order = np.argsort(-masses, kind="stable")
        cells.write_table(path, ["word", "mass"], [[inputs.words[k] for k in order], masses[order]])
    else:
        cells.write_table(path, ["mass"], [masses])
