"""`monge barycenter`"""

import re
from pathlib import Path
from typing import Annotated

import typer

from monge.barycenters import fixed
from monge.core import checks
from monge.core.arrays import Array
from monge.geometry import Grid
from monge.io import files, images

EXAMPLES = """\b
Examples:
  monge barycenter duck.png heart.png -o between.png
  monge barycenter duck.png heart.png --weights 3 1 -o mostly-duck.png
  monge barycenter scans/*.tif --mass light --size 256x256 -o mean.npy
"""


def _on_one_grid(paths: list[Path], measures: list[Array], size: str | None) -> list[Array]:
    if size is not None:
        if not (match := re.fullmatch(r"([1-9]\d{0,4})[x×X]([1-9]\d{0,4})", size)):
            raise ValueError(f"--size must be a width and a height, such as 256x256, not {size!r}")
        return [images.resize(masses, *map(int, match.groups())) for masses in measures]
    sizes = [f"{masses.shape[1]}x{masses.shape[0]}" for masses in measures]
    for path, found in zip(paths, sizes, strict=True):
        if found != sizes[0]:
            raise ValueError(
                f"{path} is {found} pixels, but {paths[0]} is {sizes[0]}. "
                f"Crop them alike, or stretch them to one size with --size {sizes[0]}"
            )
    return measures


def barycenter(
    pictures: Annotated[list[Path], typer.Argument(help="The pictures to average, all of one size.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write, or .npy for the masses.")],
    weights: Annotated[
        list[float] | None,
        typer.Option("--weights", "-w", metavar="W ...", help="One for each picture; equal by default."),
    ] = None,
    mass: Annotated[
        images.Ink | None,
        typer.Option(help="What counts as mass. By default, what stands out from each picture's background."),
    ] = None,
    blur: Annotated[float, typer.Option(help="The root of eps, in pixels.")] = 1.5,
    debias: Annotated[bool, typer.Option(help="Undo the blur in the result.")] = True,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="Stretch the pictures to this size first.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only errors.")] = False,
) -> None:
    """Average pictures by moving their mass, where a blend would overlay them."""
    eps = checks.number("--blur", blur) ** 2
    if weights:
        if len(weights) != len(pictures):
            raise ValueError(f"--weights has {len(weights)} numbers for {len(pictures)} pictures; give one for each")
        checks.masses("--weights", weights, (len(pictures),))
    images.check_suffix(output)
    files.check_output(output, pictures)
    readings = images.to_masses([images.read_picture(path) for path in pictures], mass)
    measures = _on_one_grid(pictures, [reading.masses for reading in readings], size)
    for path, reading in zip(pictures, readings, strict=True) if not quiet else ():
        typer.echo(f"{path}: the mass is {reading.description}")
    grid = Grid(measures[0].shape)
    result = fixed.barycenter(grid, measures, weights or None, eps=eps, debias=debias, progress=not quiet)
    images.write_masses(output, result.masses, images.usual_ink([reading.ink for reading in readings]))
    if not quiet:
        typer.echo(f"wrote {output} after {result.n_iter} iterations, with error {result.error:.1e}")
