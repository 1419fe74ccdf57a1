"""Reading the masses on the two sides of a geometry."""

from typing import NamedTuple

from monge.core import checks
from monge.core.arrays import Array, ArrayLike, Style, member_of, merge_styles
from monge.geometry.protocol import COLUMNS, ROWS, Geometry


class Masses(NamedTuple):
    flat: tuple[Array, Array]  # each (batch..., bins)
    totals: tuple[Array, Array]
    narrow: bool  # whether either was rounded to float32
    style: Style  # with the geometry's
    batch_shape: checks.Shape

    def scaled(self) -> "Masses":
        """With each total 1."""
        (a, b), (first, second) = self.flat, self.totals
        return self._replace(
            flat=(a / first[..., None], b / second[..., None]), totals=(first / first, second / second)
        )

    def member(self, index: checks.Shape) -> tuple[Array, Array]:
        return member_of(self.flat[ROWS], 1, index), member_of(self.flat[COLUMNS], 1, index)


def read_masses(geometry: Geometry, a: ArrayLike | None, b: ArrayLike | None, **more_axes: checks.Shape) -> Masses:
    source, source_totals, first = checks.masses("a", a, geometry.shapes[ROWS])
    target, target_totals, second = checks.masses("b", b, geometry.shapes[COLUMNS])
    shape = checks.batch_shape(geometry=geometry.batch_shape, a=source.shape[:-1], b=target.shape[:-1], **more_axes)
    style = merge_styles(geometry.style, first, second)
    return Masses((source, target), (source_totals, target_totals), first.narrow or second.narrow, style, shape)
