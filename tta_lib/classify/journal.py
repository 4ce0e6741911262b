"""The answers of an unfinished `tta predict`, so that the same command goes on from them."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from tta_lib.support.errors import TTAError
from tta_lib.support.folders import cache_folder

JOURNAL_VERSION = 2


class Journal:
    """Arrays for each image in turn. It ends before the first row that is missing or damaged."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self.count = connection, 0
        connection.execute("PRAGMA synchronous = OFF")  # a killed process still loses nothing
        connection.execute("CREATE TABLE IF NOT EXISTS rows (place INTEGER PRIMARY KEY, data, sum)")
        for data, checksum in connection.execute("SELECT data, sum FROM rows ORDER BY place"):
            if not isinstance(data, bytes) or checksum != zlib.crc32(data, self.count):
                break
            self.count += 1

    def rows(self) -> Iterator[dict[str, np.ndarray]]:
        query = "SELECT data FROM rows WHERE place < ? ORDER BY place"
        return (load(data) for (data,) in self._connection.execute(query, [self.count]))

    def add(self, **arrays: Any) -> None:
        data = save({name: np.array(each, ndmin=1) for name, each in arrays.items()})
        row = (self.count, data, zlib.crc32(data, self.count))
        self._connection.execute("INSERT OR REPLACE INTO rows VALUES (?, ?, ?)", row)
        self.count += 1


def journal_path(key: str) -> Path:
    return cache_folder("predict") / f"{key[:24]}-v{JOURNAL_VERSION}.sqlite"


@contextmanager
def open_journal(path: Path | str) -> Iterator[Journal]:
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            yield Journal(connection)
    except sqlite3.DatabaseError as error:
        if not isinstance(error, sqlite3.OperationalError):  # damaged, and not just out of space
            Path(path).unlink()
        raise TTAError(
            f"Cannot keep the answers so far in {path}: {error}. If the disk is full, free some "
            "space. Then run the same command again."
        ) from error
