"""Where a table's header and data are, among titles, comments and empty rows."""

import re
from collections import Counter
from typing import Any, NamedTuple

from monge.io import numbers
from monge.io.cells import Cells, Row

# Rows that are looked at to tell a column's kind.
SAMPLED = 300
MASS_NAMES = {"mass", "masses", "weight", "weights"}
SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|mean|average|avg|median)\W*", re.IGNORECASE)


class Layout(NamedTuple):
    names: list[str] | None
    rows: list[Row]  # all of one length
    numeric: list[int]  # the columns that hold mostly numbers
    notes: list[str]


def key_of(name: str) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"[\s_\-]+", " ", name).strip().casefold()


def bare(name: str) -> str:
    """Without a unit in brackets."""
    return key_of(re.sub(r"[(\[].*[)\]]\s*$", "", name))


def _filled(cells: list[Any]) -> list[Any]:
    return [cell for cell in cells if cell != ""]


def _is_comment(cells: list[Any]) -> bool:
    return (isinstance(cells[0], str) and cells[0].startswith(("# ", "//", "% ", "```"))) or cells[0] == "#"


def _numeric_columns(rows: list[Row]) -> list[int]:
    sample, votes = rows[:: len(rows) // SAMPLED + 1], Counter[int]()
    for _, cells in sample:
        for k, cell in enumerate(cells):
            votes[k] += 2 if numbers.is_number(cell) else 0 if numbers.is_missing(cell) else -1
    return sorted(k for k, vote in votes.items() if vote > 0)


def _counts_columns(rows: list[Row]) -> bool:
    """Whether the first row is 0, 1, 2, ..., as pandas names columns, above numbers that are written otherwise."""
    first = rows[0][1][rows[0][1][0] == "" :]
    others = [cell for _, cells in rows[1:SAMPLED] for cell in cells[-len(first) :]]
    whole = any(isinstance(cell, int) or (isinstance(cell, str) and cell.lstrip("-").isdigit()) for cell in others)
    return [str(cell) for cell in first] == [str(k) for k in range(len(first))] and bool(others) and not whole


def _pick_header(above: list[Row], numeric: list[int], width: int) -> tuple[int, list[str]] | None:
    """Of the rows that name every column of numbers, the one that looks most like names; the lowest if they tie."""
    found = []
    for line, cells in above:
        names = [re.sub(r"^#\s*(?=\w)|^'(?=[=+\-@])", "", str(cell)) for cell in cells]
        names = names[1:] if names[0] == "#" and len(names) == width + 1 else names
        names = ["", *names] if len(names) == width - 1 > 1 and numeric[-1] == width - 1 and numeric[0] else names
        if len(names) > numeric[-1] and all(names[k] or k == 0 < numeric[-1] for k in numeric):
            known = sum(bare(name) in {*MASS_NAMES, "x", "y", "z"} for name in names)
            unique = len(set(_filled(names))) == len(_filled(names))
            found.append(((known, unique, not any(name.startswith(("(", "[")) for name in names), line), names))
    return (max(found)[0][-1], max(found)[1] + [""] * (width - len(max(found)[1]))) if found else None


def _start(rows: list[Row], numeric: list[int]) -> int:
    """The first row of data: the first with a number in such a column, unless a row of names comes soon after it."""
    has_number = [any(numbers.is_number(cells[k]) for k in numeric if k < len(cells)) for _, cells in rows[:50]]
    for at, (_, cells) in enumerate(rows[:50]):  # a row of NaN is no header
        has_number[at] |= all(k < len(cells) and cells[k] != "" and numbers.is_missing(cells[k]) for k in numeric)
    whole = [all(k < len(cells) and numbers.is_number(cells[k]) for k in numeric) for _, cells in rows[:50]]
    if True not in has_number:
        raise ValueError(f"its first {len(has_number)} rows hold no numbers")
    first_whole = whole.index(True) if True in whole else has_number.index(True)
    names = [at for at in range(first_whole) if not has_number[at] and len(_filled(rows[at][1])) >= len(numeric)]
    return has_number.index(True, names[-1] if names else 0)


def find_layout(cells: Cells, header: bool | None) -> Layout:
    rows, notes = [(line, row) for line, row in cells.rows if _filled(row)], []
    with_numbers = [(line, row) for line, row in rows[cells.named :] if not _is_comment(row)]
    # Rows of text alone, such as titles, have no say in which columns hold numbers.
    with_numbers = with_numbers[
        next((k for k, (_, r) in enumerate(with_numbers) if any(map(numbers.is_number, r))), 0) :
    ]
    if not (numeric := _numeric_columns(with_numbers)):
        raise ValueError("it has no column of numbers")
    start = 1 if cells.named else _start(rows, numeric)
    if start == 0 and (header or _counts_columns(rows)):
        if header is None and rows[0][1][0] != "":
            raise ValueError(
                f"row {rows[0][0]} could be a point or the columns' names; say which, with --header or --no-header"
            )
        start = int(header is not False)
    width = max(
        max(k for k, cell in enumerate(row) if cell != "") + 1 for _, row in rows[start:] if not _is_comment(row)
    )
    named_line, names = _pick_header(rows[:start], numeric, width) or (None, None)
    width = len(names) if names else width
    for line, row in rows[:start]:
        if line != named_line:
            if names is None and len(_filled(row)) > 1 and not _is_comment(row):
                raise ValueError(
                    f"row {line} has {len(_filled(row))} names for {width} columns; give each column a name"
                )
            notes.append(f"row {line} is taken as a title")
    data = []
    for line, row in rows[start:]:
        if _is_comment(row) or (
            names and isinstance(row[numeric[0] :][:1] and row[numeric[0]], str) and row[:width] == names
        ):
            notes.append(f"row {line} is taken as a {'comment' if _is_comment(row) else 'copy of the header'}")
        else:
            data.append((line, row if len(row) == width else (row + [""] * width)[:width]))
    for line, row in data[-3:]:
        for cell in row:
            if (
                isinstance(cell, str)
                and SUMMARY.fullmatch(cell)
                and sum(cell in other for _, other in data[-SAMPLED:]) == 1
            ):
                raise ValueError(f"row {line}, {cell!r}, looks like a summary and not a point; delete it or rename it")
    return Layout(names, data, numeric, notes)
