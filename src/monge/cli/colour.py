"""`monge transfer-color`"""

from pathlib import Path
from typing import Annotated

import typer

from monge.cli.conventions import Session
from monge.io import files, images
from monge.transport.colour import transfer_color

NAME = "transfer-color"
EXAMPLES = """\b
Examples:
  monge transfer-color noon.jpg sunset.jpg -o evening.jpg
  monge transfer-color noon.jpg sunset.jpg --strength 0.5 -o afternoon.png
"""


def run(
    session: Session,
    picture: Path,
    reference: Path,
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")],
    strength: Annotated[float, typer.Option(help="The share of the way that each colour moves.")] = 1.0,
    blur: Annotated[float, typer.Option(help="More is smoother; white is at 1.")] = 0.05,
) -> None:
    """Repaint a picture in the colours of a reference."""
    files.check_suffix(output, images.SUFFIXES)
    session.check_output(output, [picture, reference])
    (pixels, _), (wanted, profile) = images.read_colours(picture), images.read_colours(reference)
    if pixels[..., 3].min() < 255 and files.suffix_of(output) in images.OPAQUE_SUFFIXES:
        raise ValueError(f"{picture} has transparency, which {output} would lose; write a .png")
    images.write_colours(output, transfer_color(pixels, wanted, strength=strength, blur=blur), profile)
    session.finish(output=output)


run.reads_measures = False  # type: ignore[attr-defined]
