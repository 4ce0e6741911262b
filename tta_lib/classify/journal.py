"""The answers of an unfinished `tta predict`, so that the same command goes on from them."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from safetensors.numpy import load, save

from tta_lib.classify.classifier import Answer
from tta_lib.errors import TTAError
from tta_lib.folders import cache_folder

__all__: list[str] = []

JOURNAL_VERSION = 1


class Journal:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.execute("PRAGMA synchronous = OFF")  # a killed process still loses nothing
        columns = "place INTEGER PRIMARY KEY, label, confidence, arrays"
        connection.execute(f"CREATE TABLE IF NOT EXISTS answers ({columns})")

    def answers(self) -> Iterator[Answer]:
        query = "SELECT label, confidence, arrays FROM answers ORDER BY place"
        for label, confidence, arrays in self._connection.execute(query):
            yield Answer(label, confidence, **load(arrays))

    def add(self, place: int, found: Answer) -> None:
        arrays = save({"features": found.features, "boxes": found.boxes})
        row = (place, found.label, found.confidence, arrays)
        self._connection.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?)", row)


def journal_path(key: str) -> Path:
    return cache_folder("predict") / f"{key[:24]}-v{JOURNAL_VERSION}.sqlite"


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            yield Journal(connection)
    except sqlite3.DatabaseError as error:
        if not isinstance(error, sqlite3.OperationalError):  # damaged, and not just out of space
            path.unlink()
        raise TTAError(
            f"Cannot keep the answers so far in {path}: {error}. If the disk is full, free some "
            "space. Then run the same command again."
        ) from error
