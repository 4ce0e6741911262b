"""The answers of an unfinished `tta predict`, so that the same command goes on from them."""

import json
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from safetensors.numpy import load, save

from tta_lib.support.errors import warn
from tta_lib.support.folders import cache_folder

JOURNAL_VERSION = 3
_DAMAGE = (sqlite3.Error, ValueError, MemoryError)


class Journal:
    """For each image in turn, its answer or its features. Any fault in it costs only time."""

    def __init__(self, connection: sqlite3.Connection | None) -> None:
        self._connection, self.count = connection, 0

    def rows(self) -> Iterator[tuple[Any, dict[str, np.ndarray]]]:
        """Up to the first that is missing or damaged. Later rows are added from there."""
        query = "SELECT label, data, sum FROM answers WHERE place = ?"
        while self._connection:
            row = None
            with suppress(*_DAMAGE):
                row = self._connection.execute(query, [self.count]).fetchone()
            if row is None or row[2] != zlib.crc32(repr(row[:2]).encode(), self.count):
                return
            self.count += 1
            yield json.loads(row[0]), load(row[1])

    def add(self, label: Any = None, **arrays: Any) -> None:
        row = json.dumps(label), save({name: np.array(each) for name, each in arrays.items()})
        values = (self.count, *row, zlib.crc32(repr(row).encode(), self.count))
        self.count += 1
        try:
            if self._connection:
                self._connection.execute(
                    "INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?)", values
                )
        except _DAMAGE as error:
            warn(f"No more answers can be kept in the cache ({error}), so a stop would lose them.")
            self.stop()

    def stop(self) -> None:
        self._connection = None


def journal_path(key: str) -> Path:
    return cache_folder("predict") / f"{key[:24]}-v{JOURNAL_VERSION}.sqlite"


def _connect(path: Path, closer: ExitStack) -> sqlite3.Connection:
    connection = closer.enter_context(closing(sqlite3.connect(path, isolation_level=None)))
    connection.execute("PRAGMA synchronous = OFF")  # a killed process still loses nothing
    connection.execute(
        "CREATE TABLE IF NOT EXISTS answers (place INTEGER PRIMARY KEY, label, data, sum)"
    )
    return connection


@contextmanager
def open_journal(path: Path | None, keep: bool = False) -> Iterator[Journal]:
    """Unless kept, it goes once the block succeeds. If another run holds it, this does without."""
    connection = None
    with ExitStack() as lock:
        with ExitStack() as closer:
            with suppress(OSError, *_DAMAGE):  # which a lock's timeout is
                if path:
                    lock.enter_context(FileLock(path.with_suffix(".lock"), timeout=0))
                    try:
                        connection = _connect(path, closer)
                    except _DAMAGE:
                        closer.close()
                        path.unlink()
                        connection = _connect(path, closer)
            yield Journal(connection)
        if path and connection and not keep:
            path.unlink(missing_ok=True)
    if path and connection:
        with suppress(OSError):
            path.with_suffix(".lock").unlink()
