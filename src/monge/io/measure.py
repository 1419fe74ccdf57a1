"""What one file holds, and the options that say how to read it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from monge.core.arrays import Array
from monge.io.images import Ink


@dataclass
class Options:
    """Each is the command's option of the same name."""

    p: float | None = None
    metric: str | None = None
    columns: str | None = None
    mass_column: str | None = None
    decimal: Literal["point", "comma"] | None = None
    header: bool | None = None
    arrays: Literal["points", "grid", "stack"] | None = None
    clip: bool = False
    mass: Ink | None = None
    size: str | None = None
    mesh: Path | None = None
    heat: bool = False
    density: bool = False
    vectors: Path | None = None


@dataclass
class Measure:
    """A cloud if it has points, and otherwise masses on a grid or on a support that the inputs share."""

    name: str
    masses: Array
    points: Array | None = None
    columns: list[str] | None = None  # the names of the coordinates
    labels: list[str] | None = None  # of the points
    volume: Any = None  # the NIfTI image that it came from
    ink: Ink | None = None
    notes: list[str] = field(default_factory=list)  # what was assumed, or left out
