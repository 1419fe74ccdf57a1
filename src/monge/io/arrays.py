"""NumPy and MATLAB files. Nothing is unpickled."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from monge.core import checks
from monge.core.arrays import Array, to_numpy
from monge.io import files
from monge.io.layout import MASS_NAMES
from monge.io.measure import Measure, Options

SUFFIXES = (".npy", ".npz", ".mat")


def _wanted(path: Path, names: Collection[str], part: str | None) -> list[str]:
    """One array, or the points and their masses."""
    masses = [name for name in names if name in MASS_NAMES]
    if part is None and "points" in names and len(names) == 2 == len(masses) + 1:
        return ["points", *masses]
    if part in names or (part is None and len(names) == 1):
        return [part] if part else list(names)
    example = f". Name one, as in '{path.name}:{next(iter(names))}'" if names else ""
    raise ValueError(f"it holds the arrays {list(names)}{example}")


def _load(path: Path, part: str | None) -> dict[str, Any]:
    files.check_size(path)
    if files.suffix_of(path) == ".mat":
        from scipy.io import matlab

        if matlab.matfile_version(path)[0] == 2:
            raise ValueError("it is in MATLAB's format 7.3; save it with the option -v7")
        shapes = {name: shape for name, shape, _ in matlab.whosmat(path)}
        for name in (wanted := _wanted(path, shapes, part)):
            files.check_count(shapes[name])
        found = matlab.loadmat(path, variable_names=wanted)
        # MATLAB has no vectors, only matrices with one row or one column.
        return {name: np.squeeze(getattr(found[name], "toarray", found[name].copy)()) for name in wanted}
    try:
        loaded = np.load(path, "r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            files.check_count(loaded.shape)
            return {"the array": loaded}
        with loaded:
            return {name: loaded[name] for name in _wanted(path, loaded.files, part)}
    except ValueError as error:
        if "pickle" in str(error) or "objects" in str(error):
            raise ValueError("it is not an array of plain numbers, and Python objects are never loaded") from None
        raise


def _kind(name: str, array: Array) -> str:
    if name == "points" or name in MASS_NAMES:
        return "points" if name == "points" else "grid"
    if array.ndim > 2 or (array.ndim == 2 and array.shape[1] <= 3 < len(array)):
        return "grid" if array.ndim > 2 else "points"
    raise ValueError(
        f"an array of shape {array.shape} could be points or masses on a grid; say which, with --arrays points or "
        "--arrays grid"
    )


def read_array(path: Path, part: str | None, options: Options) -> list[Measure]:
    (name, array), *masses = (
        (key, np.array(to_numpy(key, value)[0], ndmin=1)) for key, value in _load(path, part).items()
    )
    kind, title = (
        options.arrays or ("grid" if options.mesh else _kind(name, array)),
        f"{path}:{part}" if part else str(path),
    )
    if kind == "stack" and not masses:
        if array.ndim < 2:
            raise ValueError("it has one axis, so it is no stack of measures")
        return [Measure(f"{title}[{k}]", member) for k, member in enumerate(array)]
    if kind == "grid" and not masses:
        return [Measure(title, array, notes=[f"masses of shape {array.shape}"])]
    points = checks.finite(name, array[:, None] if array.ndim == 1 else array)[0]
    weights = masses[0][1] if masses else np.full(len(points), 1 / max(len(points), 1))
    if points.ndim != 2 or not points.size or weights.shape != points.shape[:1]:
        raise ValueError(f"points must have shape (n, d) and any masses (n,), not {points.shape} and {weights.shape}")
    return [Measure(title, weights, points, notes=[f"{len(points):,} points in {points.shape[1]}-D"])]


def write_arrays(path: Path, **arrays: Any) -> None:
    """A .npy file takes the first alone."""
    with files.replacing(path) as scratch:
        if scratch.suffix == ".mat":
            from scipy.io import savemat

            savemat(scratch, arrays)
        elif scratch.suffix == ".npz":
            np.savez(scratch, **arrays)
        else:
            np.save(scratch, next(iter(arrays.values())))
