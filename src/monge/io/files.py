"""What all formats share: names, limits, text, and writing so that nothing is lost."""

import math
import os
import uuid
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

# The most bytes of a file, unpacked; of a table, which is read cell by cell; and the most numbers in an array.
MOST_BYTES, MOST_TABLE_BYTES, MOST_NUMBERS = 4 * 10**9, 2 * 10**8, 5 * 10**8


def suffix_of(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def split_part(path: Path) -> tuple[Path, str | None]:
    """`book.xlsx:Sheet2` names one sheet of a file, and `data.npz:x` one array."""
    whole, colon, part = path.name.rpartition(":")
    return (path.with_name(whole), part) if colon and whole and not path.exists() else (path, None)


def check_size(path: Path, limit: int = MOST_BYTES) -> None:
    size = path.stat().st_size
    if not path.is_file() or size == 0:
        raise ValueError("it is empty" if path.is_file() else "it is not an ordinary file")
    if suffix_of(path) in (".xlsx", ".xlsm", ".npz"):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > limit:
        raise ValueError(f"it holds {size / 1e6:,.0f} MB, and the limit is {limit / 1e6:,.0f} MB")


def check_count(shape: Iterable[int], limit: int = MOST_NUMBERS) -> None:
    if (count := math.prod(map(int, shape))) > limit:
        raise ValueError(f"it holds {count:,} numbers, and the limit is {limit:,}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in any error. Each library has errors of its own for a damaged file."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    except Exception as error:
        cause = getattr(error, "strerror", None) or f"it is damaged, or not what its name says ({error})"
        raise ValueError(f"{path} cannot be read: {cause}") from None


def read_text(path: Path) -> str:
    """UTF-16 with a BOM, UTF-8, or else Windows-1252: the three that spreadsheets and editors save."""
    from bs4 import UnicodeDammit

    check_size(path, MOST_TABLE_BYTES)
    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def check_suffix(path: Path, suffixes: Iterable[str]) -> None:
    if suffix_of(path) not in suffixes:
        raise ValueError(f"{path} must end in one of {', '.join(suffixes)}")


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, an output that could not be written or that would replace an input."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name the file to write")
    if not path.parent.is_dir():
        raise ValueError(f"{path} cannot be written, because the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise ValueError(f"{path} cannot be written, because the folder {path.parent} is read-only")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise ValueError(f"{path} is one of the inputs; choose another name for the output")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch name with the same suffix, which takes the place of `path` only once it is whole."""
    scratch = path.resolve().with_name(f".{uuid.uuid4().hex}{suffix_of(path)}")
    try:
        yield scratch
        scratch.replace(path.resolve())
    finally:
        scratch.unlink(missing_ok=True)
