"""Tables as rows of cells, in each format. What the cells mean is for `tables`."""

import csv
import io
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from monge.core.extras import require
from monge.io import files, numbers

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
READABLE = (*SUFFIXES, ".xlsm", ".tab", ".dat", ".xyz")
MOST_CELLS = 3 * 10**7
SHEET_ROWS, SHEET_COLUMNS = 2**20, 2**14
# The first characters that make a spreadsheet run a cell as a formula.
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")

Row = tuple[int, list[Any]]  # its number in the file, and its cells: text, numbers, or "" where empty


class Cells(NamedTuple):
    rows: list[Row]
    delimiter: str | None = None
    named: bool = False  # whether the format says that the first row is the header


def _split(text: str, delimiter: str) -> list[Row]:
    if delimiter == " ":
        text = re.sub(r"[ \t]+", " ", re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    for cells in reader:
        rows.append((line, [cell.strip() for cell in cells]))
        line = reader.line_num + 1
    return rows


def _delimiter(text: str) -> str:
    """The rarest sign that splits most lines. A comma or a space may also sit inside a number."""
    sample, shares = "\n".join([line for line in text[:200_000].split("\n") if line.strip()][:200]), {}
    for delimiter in "\t;|, ":
        rows = [cells for _, cells in _split(sample, delimiter) if any(map(numbers.is_number, cells))]
        cells = [cell for row in rows for cell in row if cell]
        wide = bool(rows) and Counter(map(len, rows)).most_common(1)[0][0] > 1
        if wide and delimiter in "\t;|":
            return delimiter
        if rows and (wide or delimiter == ","):
            shares[delimiter] = sum(map(numbers.is_number, cells)) / len(cells) * len(rows)
    return max(shares, key=shares.__getitem__, default=",")


def _read_text(path: Path) -> Cells:
    text = re.sub(r"\r\n?", "\n", files.read_text(path)).rstrip("\x1a")
    if stated := re.match(r'"?sep=(.)"?\n', text):
        delimiter, text = stated[1], text[stated.end() - 1 :]
    else:
        delimiter = (
            "\t" if files.suffix_of(path) == ".tsv" and not re.search(r"[\t;]|\d,\d+\.| \d", text) else _delimiter(text)
        )
    return Cells(_split(text, delimiter), delimiter)


def _typed(values: Any) -> list[Any]:
    return [value if type(value) in (int, float) else "" if value is None else str(value).strip() for value in values]


def _read_workbook(path: Path, part: str | None) -> Cells:
    files.check_size(path, 2 * files.MOST_TABLE_BYTES)
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # the warnings are about styles
        book = require("openpyxl", "files", "An Excel file").load_workbook(file, read_only=True, data_only=True)
        sheets = {}
        for sheet in book.worksheets:
            if sheet.title == part or (part is None and sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # some programs state them wrongly
                rows = list(enumerate(map(_typed, sheet.iter_rows(values_only=True)), 1))
                if any(numbers.is_number(cell) for _, cells in rows for cell in cells):
                    sheets[sheet.title] = rows
    if len(sheets) != 1:
        names = list(sheets) or book.sheetnames
        found = "several sheets with numbers" if sheets else f"no {'such ' * bool(part)}sheet with numbers"
        raise ValueError(f"it has {found}, among {names}. Name one, as in '{path.name}:{names[0]}'")
    return Cells(sheets.popitem()[1])


def _read_parquet(path: Path) -> Cells:
    files.check_size(path)
    with require("pyarrow.parquet", "files", "A Parquet file").ParquetFile(path) as file:
        files.check_count((file.metadata.num_rows, file.metadata.num_columns), MOST_CELLS)
        table = file.read()
    rows = zip(*(_typed(column.to_pylist()) for column in table.columns), strict=True)
    return Cells([(0, list(table.column_names)), *enumerate(map(list, rows), 1)], named=True)


def read_cells(path: Path, part: str | None) -> Cells:
    suffix = files.suffix_of(path)
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(path, part)
    return _read_parquet(path) if suffix == ".parquet" else _read_text(path)


def _write_workbook(path: Path, rows: list[Sequence[Any]]) -> None:
    openpyxl = require("openpyxl", "files", "An Excel file")
    if len(rows) > SHEET_ROWS or len(rows[0]) > SHEET_COLUMNS:
        raise ValueError(f"{len(rows):,} rows of {len(rows[0]):,} cells do not fit an Excel sheet; write a .csv")
    sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet()

    def as_text(value: str) -> Any:
        cell = openpyxl.cell.WriteOnlyCell(sheet, openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        cell.data_type = "s"
        return cell

    for row in rows:
        sheet.append([as_text(value) if isinstance(value, str) else value for value in row])
    book.save(path)


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def check_writable(path: Path) -> None:
    """Fail now, and not after the work, if the format's library is missing."""
    for suffix, module in (
        (".xlsx", "openpyxl"),
        (".parquet", "pyarrow"),
        (".nii", "nibabel"),
        (".gii", "nibabel"),
        (".ply", "trimesh"),
        (".obj", "trimesh"),
    ):
        if files.suffix_of(path).startswith(suffix):
            require(module, "files", f"Writing {path.name}")


def write_table(path: Path, names: Sequence[str], columns: Sequence[Any]) -> None:
    """Text stays text: a workbook's cells are typed, and in a CSV what would be a formula gets a leading quote."""
    suffix, columns = files.suffix_of(path), [getattr(column, "tolist", column.copy)() for column in columns]
    with files.replacing(path) as scratch:
        if suffix == ".parquet":
            table = require("pyarrow", "files", "A Parquet file").table(columns, list(names))
            return require("pyarrow.parquet", "files", "A Parquet file").write_table(table, scratch)
        if suffix == ".xlsx":
            return _write_workbook(scratch, [names, *zip(*columns, strict=True)])
        # Excel needs the BOM to read names beyond ASCII. Quoting all text keeps it whole under any list separator.
        with scratch.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
            writer = csv.writer(file, delimiter="," if suffix == ".csv" else "\t", quoting=csv.QUOTE_NONNUMERIC)
            writer.writerows(map(_inert, row) for row in itertools.chain([names], zip(*columns, strict=True)))
