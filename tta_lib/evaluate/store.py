"""The store of answers: a parquet file for each cell. docs/formats.md describes it."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from tta_lib.evaluate.runner import Outcome
from tta_lib.support.files import digest, require_folder_path, write_atomically

FORMAT_VERSION = 1
FOLDER = "answers"  # in a command's output
_COLUMNS = ("predicted", "confidence", "seconds", "scores")


class Key(NamedTuple):
    """Hashes of all that decides a cell's answers."""

    question: str  # the images in their order, the prompts, the options and the code
    inputs: str | None  # the text features and any files; unknown, for the outline of a bank


def _checksum(name: str, facts: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    hashes = {key: hashlib.sha256(array.tobytes()).hexdigest() for key, array in arrays.items()}
    return digest(name, facts, hashes)


class Store:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.read = lru_cache(maxsize=16)(self._read)  # so that memory does not grow with the cells

    def _read(self, key: Key) -> Outcome | None:
        """None if it is missing or damaged."""
        paths = [self.folder / f"{key.question}-{key.inputs}.parquet"]
        if key.inputs is None:
            paths = sorted(self.folder.glob(f"{key.question}-*.parquet"))
        return next(filter(None, map(read_cell, paths)), None)

    def write(self, key: Key, outcome: Outcome, about: Mapping[str, Any]) -> None:
        """`about` is for whoever opens the file."""
        require_folder_path(self.folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        name, fields = f"{key.question}-{key.inputs}", outcome._asdict()
        arrays = {each: array for each in _COLUMNS if (array := fields.pop(each)) is not None}
        facts = {"format_version": FORMAT_VERSION, "about": dict(about), "outcome": fields}
        stated = json.dumps(facts | {"sha256": _checksum(name, facts, arrays)})
        table = pa.table({each: list(a) if a.ndim > 1 else a for each, a in arrays.items()})
        content = pa.BufferOutputStream()
        compact = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
        with parquet.ParquetWriter(content, table.schema, store_schema=False, **compact) as file:
            file.write_table(table)
            file.add_key_value_metadata({"tta_lib": stated})
        write_atomically(self.folder / f"{name}.parquet", content.getvalue().to_pybytes())
        self.read.cache_clear()


def read_cell(path: Path) -> Outcome | None:
    try:
        file = parquet.ParquetFile(pa.BufferReader(path.read_bytes()))
        facts, table = json.loads(file.metadata.metadata[b"tta_lib"]), file.read(use_threads=False)
        arrays = {name: table[name].to_numpy() for name in table.column_names}
        if "scores" in arrays:
            arrays["scores"] = np.stack(list(arrays["scores"]))
        is_whole = facts.pop("sha256") == _checksum(path.stem, facts, arrays)
    except (OSError, ValueError, LookupError, TypeError, pa.ArrowException):
        return None
    return Outcome(**{"scores": None} | arrays | facts["outcome"]) if is_whole else None
