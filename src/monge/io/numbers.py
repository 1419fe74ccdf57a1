"""Numbers as people write them: with a decimal point or a decimal comma, and perhaps with thousands grouped."""

import math
import re
from typing import Any

MISSING = {"", "na", "n/a", "nan", "null", "none", "-", "–", "—", "?", ".", "#n/a", "inf", "-inf", "infinity"}
_GAPS = " \u00a0\u202f\u2009'’"


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}{_GAPS}]\d{{3}})+"
    return re.compile(rf"[+\-−]?(?:(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+\-−]?\d+)?", re.ASCII)


_PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
_FROM_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF0B, 0xFF1A)}
_TO_PYTHON = {
    "point": str.maketrans("−", "-", "," + _GAPS),
    "comma": str.maketrans("−,", "-.", "." + _GAPS),
}


def parse(cell: Any, decimal: str) -> float | None:
    """None unless it is a finite number under that decimal mark."""
    if isinstance(cell, str):
        cell = cell if cell.isascii() else cell.translate(_FROM_FULL_WIDTH)
        cell = float(cell.translate(_TO_PYTHON[decimal])) if _PATTERNS[decimal].fullmatch(cell) else math.nan
    return float(cell) if math.isfinite(cell) else None


def is_number(cell: Any) -> bool:
    return parse(cell, "point") is not None or parse(cell, "comma") is not None


def is_missing(cell: Any) -> bool:
    return (
        cell.lower() in MISSING or bool(re.fullmatch(r"#[A-Z/0]+[!?]", cell))
        if isinstance(cell, str)
        else not math.isfinite(cell)
    )


def decimal_mark(cells: Any, delimiter: str | None) -> tuple[str | None, Any]:
    """The mark that the first telling cell uses; or None, and a cell that could be read both ways."""
    doubtful = None
    for cell in cells:
        if isinstance(cell, str) and (point := parse(cell, "point")) != (comma := parse(cell, "comma")):
            if point is None or comma is None:
                return "comma" if point is None else "point", None
            # Only those who write decimal commas separate with semicolons, or group with points.
            doubtful = doubtful or (cell if "," in cell or delimiter == ";" else None)
    return None if doubtful else "point", doubtful
