"""NIfTI volumes."""

from pathlib import Path
from typing import Any

import numpy as np

from monge.core.arrays import Array
from monge.core.extras import require
from monge.io import files
from monge.io.measure import Measure

SUFFIXES = (".nii", ".nii.gz")
MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
# Affines are stored in float32, so they count as equal within this share of a voxel.
ROUNDING = 1e-3


def _affine(image: Any) -> Array:
    return image.affine[:3] * MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)


def spacing_of(image: Any) -> Array:
    return np.linalg.norm(_affine(image)[:, :3], axis=0)


def read_volume(path: Path) -> list[Measure]:
    """One measure, or one for each volume of a series."""
    files.check_size(path)
    image = require("nibabel", "files", "A NIfTI file").load(path)
    files.check_count(image.shape)
    if image.get_data_dtype().kind not in "biuf" or not hasattr(image, "affine"):
        raise ValueError(f"its voxels must be real numbers, not {image.get_data_dtype()}")
    if not spacing_of(image).min() > 0:
        raise ValueError("its affine gives a voxel no size")
    directions = _affine(image)[:, :3] / spacing_of(image)
    if np.abs(directions.T @ directions - np.eye(3)).max() > ROUNDING:
        raise ValueError("its affine is sheared, so its voxels are no boxes; resample it")
    series = np.moveaxis(image.get_fdata(caching="unchanged").reshape(*(*image.shape, 1, 1)[:3], -1), -1, 0)
    note = f"{'×'.join(map(str, series.shape[1:]))} voxels of {'×'.join(f'{h:g}' for h in spacing_of(image))} mm"
    names = [f"{path}[{k}]" for k in range(len(series))] if len(series) > 1 else [str(path)]
    return [Measure(name, masses, volume=image, notes=[note]) for name, masses in zip(names, series, strict=True)]


def check_aligned(first: Measure, other: Measure) -> None:
    if first.volume is None or other.volume is None:
        raise ValueError(f"only one of {first.name} and {other.name} is a NIfTI volume, with a place in space")
    gaps = np.abs(_affine(first.volume) - _affine(other.volume))
    if gaps.max() > ROUNDING * spacing_of(first.volume).min():
        place = np.unravel_index(gaps.argmax(), gaps.shape)
        raise ValueError(
            f"{other.name} has another affine than {first.name}: {_affine(other.volume)[place]:g} against "
            f"{_affine(first.volume)[place]:g} in row {place[0] + 1}, column {place[1] + 1}. Resample them to one grid"
        )


def write_volume(path: Path, masses: Array, like: Any) -> None:
    """Of `like`, only the place in space is kept: the rest of a header can describe a patient."""
    image = require("nibabel", "files", "A NIfTI file").Nifti1Image(masses, like.affine if like else np.eye(4))
    if like:
        image.header.set_xyzt_units(like.header.get_xyzt_units()[0])
        image.set_sform(like.affine, int(like.header["sform_code"] or like.header["qform_code"]) or "aligned")
    with files.replacing(path) as scratch:
        image.to_filename(scratch)
