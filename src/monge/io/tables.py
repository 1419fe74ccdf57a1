"""Tables of points: which columns are coordinates, which is the mass, and which only label the rows."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from monge.core.arrays import Array
from monge.io import numbers
from monge.io.cells import read_cells
from monge.io.layout import MASS_NAMES, SAMPLED, Layout, bare, find_layout, key_of
from monge.io.measure import Measure, Options

LABEL = re.compile(
    r"|#|(.* )?(id|index|idx|label|name|class|cluster|group|category)|no\.?|nr\.?|row|unnamed: \d+|index level \d+"
)
AXES = {"x", "y", "z", "t", "time"}
LATITUDE, LONGITUDE = {"lat", "latitude"}, {"lon", "lng", "long", "longitude"}
# Text that stands for a quantity, such as 5 cm, 12%, $3 or a date.
QUANTITY = re.compile(r"[^\w]{0,3}\d[\d.,:/\-T ]*\s*[^\W\d]{0,4}\W{0,2}")


class _Table:
    def __init__(self, layout: Layout, delimiter: str | None) -> None:
        self.names, self.rows, self.numeric, self.notes = layout
        self.delimiter, self.width = delimiter, len(self.rows[0][1])

    def title(self, k: int) -> str:
        return f"column {self.names[k]!r}" if self.names and self.names[k] else f"column {k + 1}"

    def cells(self, k: int, most: int | None = None) -> list[Any]:
        return [row[k] for _, row in self.rows[:most]]

    def named(self, names: set[str]) -> list[int]:
        return [k for k, name in enumerate(self.names or ()) if bare(name) in names]

    def find(self, name: str) -> int:
        found = [k for k, own in enumerate(self.names or ()) if key_of(own) == key_of(name)]
        if not found and name.strip().isdecimal() and 1 <= int(name) <= self.width:
            return int(name) - 1
        if len(found) != 1:
            among = f"among {self.names}" if self.names else f"and its {self.width} columns have no names"
            raise ValueError(f"it has {'several columns' if found else 'no column'} {name!r}, {among}")
        return found[0]

    def counts_rows(self, k: int) -> bool:
        cells = [str(cell) for cell in self.cells(k)]
        return len(cells) >= 4 and any(cells == [str(i + first) for i in range(len(cells))] for first in (0, 1))

    def mass_column(self, name: str | None, taken: list[int]) -> int | None:
        found = [self.find(name)] if name else [k for k in self.named(MASS_NAMES) if k not in taken]
        if len(found) > 1:
            raise ValueError(
                f"{self.title(found[0])} and {self.title(found[1])} could each be the mass; choose with --mass-column"
            )
        return found[0] if found else None

    def coordinates(self, mass: int | None) -> list[int]:
        labels = [k for k, name in enumerate(self.names or ()) if LABEL.fullmatch(key_of(name))]
        labels = [k for k in labels if k == 0 or (self.names and self.names[k]) or k not in self.numeric]
        axes = self.named(AXES | LATITUDE | LONGITUDE)
        chosen = [k for k in range(self.width) if (k in self.numeric or k in axes) and k not in labels and k != mass]
        for k in set(range(self.width)) - {*chosen, *labels, mass}:
            cells = [cell for cell in self.cells(k, SAMPLED) if cell != ""]
            if 2 * sum(numbers.is_number(c) or bool(QUANTITY.fullmatch(str(c))) for c in cells) >= max(len(cells), 1):
                line, cell = next((line, row[k]) for line, row in self.rows if not numbers.is_number(row[k]))
                raise ValueError(
                    f"row {line}, {self.title(k)}: {cell!r} is not a plain number. Mend it, or list the "
                    "coordinates with --columns"
                )
        for k in chosen:
            beside_axes = k not in axes and len(self.named({"x", "y"} | LATITUDE | LONGITUDE)) > 1
            if beside_axes or (k == 0 and k not in axes and len(chosen) > 1 and self.counts_rows(k)):
                example = ",".join(
                    self.names[j] if self.names else str(j + 1)
                    for j in chosen
                    if j != k and (j in axes or not beside_axes)
                )
                raise ValueError(
                    f"{self.title(k)} could be a coordinate, a mass or a label. List the coordinates, as in "
                    f"--columns {example!r}, and name any mass with --mass-column"
                )
        return chosen

    def decimal_mark(self, columns: list[int]) -> str:
        if self.delimiter == "," and self.width == 2 and self.names is None and len(self.numeric) == 2:
            tails = self.cells(1, SAMPLED)
            halves = all(
                re.fullmatch(r"-?\d+,\d*", f"{head},{tail}") for head, tail in zip(self.cells(0), tails, strict=False)
            )
            if halves and (self.notes or "" in tails or any(re.match(r"0\d", tail) for tail in tails)):
                raise ValueError(
                    "it could be two columns, or one with decimal commas; say which, with --decimal point or "
                    "--decimal comma"
                )
        mark, doubtful = numbers.decimal_mark((row[k] for _, row in self.rows for k in columns), self.delimiter)
        if mark is None:
            line = next(line for line, row in self.rows if doubtful in row)
            raise ValueError(
                f"row {line}: {doubtful!r} could have a decimal mark or a thousands mark; "
                "say which, with --decimal point or --decimal comma"
            )
        return mark

    def values(self, k: int, decimal: str) -> Array:
        values = [numbers.parse(cell, decimal) for cell in self.cells(k)]
        if None in values:
            line, row = self.rows[values.index(None)]
            cause = (
                f"has another decimal mark than the {decimal}"
                if numbers.is_number(row[k])
                else "is not a finite number"
            )
            raise ValueError(
                f"row {line}, {self.title(k)}: {f'{row[k]!r} {cause}' if row[k] != '' else 'the cell is empty'}"
            )
        return np.array(values)


def read_table(path: Path, part: str | None, options: Options, per_vertex: bool = False) -> Measure:
    """With `per_vertex`, the table has one column of values and no coordinates."""
    cells = read_cells(path, part)
    halved = options.decimal == "comma" and cells.delimiter == "," and max(len(row) for _, row in cells.rows) == 2
    if halved and not any("," in cell for _, row in cells.rows for cell in row):  # one column, split at its commas
        cells = cells._replace(rows=[(line, [",".join(row)]) for line, row in cells.rows])
    table = _Table(find_layout(cells, options.header), cells.delimiter)
    listed = [table.find(name) for name in options.columns.split(",")] if options.columns else []
    mass = table.mass_column(options.mass_column, listed)
    chosen = [] if per_vertex and mass is not None else listed or table.coordinates(mass)
    if per_vertex and mass is None:
        if len(chosen) != 1:
            raise ValueError("it must have one column of values; choose it with --mass-column")
        mass = chosen.pop()
    if not chosen and not per_vertex:
        raise ValueError("it has no column of coordinates; list them with --columns")
    used = [*chosen, *([] if mass is None else [mass])]
    decimal, n = options.decimal or table.decimal_mark(used), len(table.rows)
    points = np.array([table.values(k, decimal) for k in chosen]).T
    masses = np.full(n, 1 / n) if mass is None else table.values(mass, decimal)
    if mass is not None and masses.min() < 0 and not options.clip:
        line = table.rows[int(np.argmax(masses < 0))][0]
        raise ValueError(f"row {line}, {table.title(mass)}: a mass must not be negative. --clip counts it as zero")
    rest = [
        k
        for k in range(table.width)
        if k not in used and any([table.names and table.names[k], *(cell != "" for cell in table.cells(k))])
    ]
    names = table.names and [table.names[k] for k in chosen]
    if names and len({key_of(name) for name in names}) < len(names):
        raise ValueError(f"its coordinates {names} have a name twice; rename one")
    summary = f"{n:,} rows" if per_vertex else f"{n:,} points in {len(chosen)}-D"
    notes = [summary + ("" if mass is None else f", with the masses in {table.title(mass)}"), *table.notes]
    notes += [f"{table.title(k)} is not a coordinate" for k in rest]
    unique = (labels for k in rest if len(set(labels := [str(cell) for cell in table.cells(k)])) == n)
    return Measure(str(path), masses, None if per_vertex else points, names or None, next(unique, None), notes=notes)
