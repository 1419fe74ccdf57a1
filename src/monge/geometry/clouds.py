"""Reading lists of clouds and of their masses, whose sizes may differ."""

from typing import Any, NamedTuple

from monge.core import checks
from monge.core.arrays import Array, Style, align_columns, column_names, merge_styles
from monge.geometry.points import read_points


def read_each(name: str, given: Any, shapes: list[checks.Shape], of: str) -> tuple[list[Array], list[Style]]:
    """Flat masses for each of several supports. None, for all or for one, is uniform."""
    given = [None] * len(shapes) if given is None else given
    if not hasattr(given, "__len__") or len(given) != len(shapes):
        raise ValueError(f"{name} must have one entry for each of the {len(shapes)} {of}")
    read = [checks.masses(f"{name}[{s}]", *pair) for s, pair in enumerate(zip(given, shapes, strict=True))]
    return [masses for masses, _, _ in read], [style for _, _, style in read]


class Clouds(NamedTuple):
    points: list[Array]  # each (batch..., m, d)
    masses: list[Array]
    batch_shape: checks.Shape
    style: Style
    on_a_line: bool  # whether they came as plain numbers
    names: list[Any] | None  # of the first one's columns


def read_clouds(clouds: Any, masses: Any, name: str = "clouds") -> Clouds:
    if not hasattr(clouds, "__len__") or column_names(clouds) is not None or not len(clouds):
        raise ValueError("clouds must be a sequence of point clouds, each of shape (m, d), or (m,) on a line")
    clouds = list(clouds)
    names = column_names(clouds[0])
    read = [read_points(f"{name}[{s}]", align_columns(f"{name}[{s}]", c, names)) for s, c in enumerate(clouds)]
    points, styles, plain = (list(field) for field in zip(*read, strict=True))
    for s, cloud in enumerate(points):
        if cloud.shape[-1] != points[0].shape[-1]:
            raise ValueError(
                f"{name}[{s}] has points in {cloud.shape[-1]} dimensions, "
                f"but {name}[0] has them in {points[0].shape[-1]}"
            )
    each, mass_styles = read_each("masses", masses, [cloud.shape[-2:-1] for cloud in points], "clouds")
    shapes = {f"clouds[{s}]": cloud.shape[:-2] for s, cloud in enumerate(points)}
    shape = checks.batch_shape(**shapes, **{f"masses[{s}]": some.shape[:-1] for s, some in enumerate(each)})
    return Clouds(points, each, shape, merge_styles(*styles, *mass_styles), all(plain), names)
