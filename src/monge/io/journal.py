"""The finished parts of a long job, kept so that it can go on after being killed."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from monge.core.arrays import Array


def fingerprint(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()).digest())
    return digest.hexdigest()


class Journal:
    """Parts are filed under their job's fingerprint, so a changed input never gets an old answer."""

    def __init__(self, path: Path, job: str) -> None:
        self.path, self.job, self.database = path, job, sqlite3.connect(path, isolation_level=None)
        try:
            self.database.execute("CREATE TABLE IF NOT EXISTS parts (job, part, data, PRIMARY KEY (job, part))")
        except sqlite3.DatabaseError as error:
            self.database.close()
            raise ValueError(f"{path} should hold the progress of this job, but: {error}. Move it away") from None

    def finished(self) -> set[int]:
        return {part for (part,) in self.database.execute("SELECT part FROM parts WHERE job = ?", [self.job])}

    def replay(self, fresh: Iterable[tuple[int, Array]]) -> Iterator[tuple[int, Array]]:
        """The parts on file, then the fresh ones as they are filed."""
        for part, data in self.database.execute("SELECT part, data FROM parts WHERE job = ?", [self.job]):
            yield part, np.frombuffer(data, "<f8")
        for part, values in fresh:
            row = self.job, part, values.astype("<f8").tobytes()
            self.database.execute("INSERT OR REPLACE INTO parts VALUES (?, ?, ?)", row)
            yield part, values

    def close(self, done: bool) -> None:
        empty = self.database.execute("SELECT 1 FROM parts").fetchone() is None
        self.database.close()
        if done or empty:
            self.path.unlink(missing_ok=True)
