"""`monge interpolate`"""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from monge.barycenters.fixed import barycenter
from monge.cli.barycenter import Blur
from monge.cli.conventions import Session, as_cost
from monge.core import checks
from monge.core.arrays import Array
from monge.geometry import Grid
from monge.io import Inputs, arrays, cells, files, images, outputs, volumes
from monge.transport.solve import solve

NAME = "interpolate"
EXAMPLES = """\b
Examples:
  monge interpolate duck.png heart.png -o strip.png
  monge interpolate duck.png heart.png --frames 20 -o morph.gif
  monge interpolate a.csv b.csv -o particles.csv
"""
# The side of a picture of a cloud, and the radius of its dots, in pixels.
SIDE, DOT = 256, 1.0


def _draw(points: Array, masses: Array, geographic: bool) -> list[Array]:
    from scipy.ndimage import gaussian_filter

    points = points[..., ::-1] if geographic else points
    low, high = points.min((0, 1)), points.max((0, 1))
    half = 0.55 * (high - low).max() or 1.0
    edges = [(middle - half, middle + half) for middle in (low + high) / 2]
    counts = (np.histogramdd(x, SIDE, edges, weights=a)[0] for x, a in zip(points, masses, strict=True))
    return [gaussian_filter(frame.T[::-1], DOT) for frame in counts]


def _between_clouds(inputs: Inputs, times: Array, eps: float, output: Path) -> Any:
    (geometry, a, b), suffix = inputs.pair(), files.suffix_of(output)
    files.check_suffix(output, (*cells.SUFFIXES, ".npz", ".mat", *images.SUFFIXES * (geometry.x.shape[1] == 2)))
    result = solve(geometry, a / a.sum(), b / b.sum(), eps=eps)
    points, masses = result.interpolate(times)
    if suffix in images.SUFFIXES:
        images.write_frames(output, _draw(points, masses, inputs.metric == "haversine"), images.Ink.DARK)
    elif suffix in arrays.SUFFIXES:
        arrays.write_arrays(output, times=times, points=points, masses=masses)
    else:
        names = ["frame", *outputs.coordinate_names(inputs, points.shape[-1]), "mass"]
        frames = np.arange(len(times)).repeat(masses.shape[1])
        cells.write_table(output, names, [frames, *points.reshape(len(frames), -1).T, masses.ravel()])
    return result


def _between_histograms(inputs: Inputs, times: Array, eps: float | None, output: Path, progress: bool) -> Any:
    (geometry, a, b), suffix = inputs.pair(), files.suffix_of(output)
    if inputs.words:
        raise ValueError("documents have no way between them; `monge barycenter --weights` mixes them")
    files.check_suffix(output, outputs.suffixes_for(inputs) if isinstance(geometry, Grid) else arrays.SUFFIXES)
    result = barycenter(geometry, [a, b], np.column_stack([1 - times, times])[1:-1], eps=eps, progress=progress)
    frames = np.array([a / a.sum(), *result.masses, b / b.sum()])
    if suffix in images.SUFFIXES:
        images.write_frames(output, list(frames), outputs.ink_of(inputs))
        return result
    frames = (frames.T * ((1 - times) * a.sum() + times * b.sum())).T
    outputs.write_masses(output, inputs, np.moveaxis(frames, 0, -1) if suffix in volumes.SUFFIXES else frames)
    return result


def run(
    session: Session,
    source: Path,
    target: Path,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A strip of frames, a GIF, a NIfTI series, a table or an array.")
    ],
    frames: Annotated[int, typer.Option(help="How many, with the two ends.")] = 7,
    blur: Blur = None,
) -> None:
    """Show the mass on its way from the source to the target."""
    times = np.linspace(0, 1, checks.count("--frames", frames, least=3))
    session.check_output(output, [source, target])
    inputs = session.read([source, target])
    eps = as_cost("--blur", blur, inputs, zero=True)
    if inputs.geometry is None:
        result = _between_clouds(inputs, times, eps or 0, output)
    else:
        result = _between_histograms(inputs, times, eps, output, not session.quiet)
    session.finish(output=output, times=times, error=np.max(result.error))
