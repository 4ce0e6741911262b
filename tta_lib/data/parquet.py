"""Images in parquet files, as Hugging Face keeps them."""

import json
import threading
from collections import OrderedDict
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from tta_lib.data.images import Unreadable
from tta_lib.data.pictures import IMAGE_COLUMNS
from tta_lib.support.errors import TTAError, first_line, some

_LABELS = ("label", "labels", "cls", "fine_label", "wnid", "class", "class_name", "category")
_LABELS += ("label_id", "class_id", "target")  # type: ignore[assignment]
_KEPT_ROWS = 64  # threads ask for rows a little out of order


def _opened(path: Path) -> parquet.ParquetFile:
    try:
        return parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise TTAError(
            f"{path} is not a whole parquet file ({first_line(error)}). Download it again."
        ) from None


def image_column(path: Path) -> str | None:
    def holds_files(kind: pa.DataType) -> bool:
        names = [field.name for field in kind] if pa.types.is_struct(kind) else []
        return "bytes" in names or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    found = [field.name for field in _opened(path).schema_arrow if holds_files(field.type)]
    usual = [name for name in found if name.lower() in IMAGE_COLUMNS] or found
    if len(usual) > 1:
        raise TTAError(f"{path} has images in {some(usual)}. Keep one such column.")
    return usual[0] if usual else None


def _labels(path: Path) -> tuple[list[Any], list[str] | None]:
    """Each row's label, and the names of the classes if the file has them."""
    file = _opened(path)
    about = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features", {})
    names = {
        column: each["names"]
        for column, each in features.items()
        if isinstance(each, dict) and each.get("_type") == "ClassLabel"
    }
    columns = {name.lower(): name for name in file.schema_arrow.names}
    chosen = [columns[name] for name in _LABELS if name in columns][:1] or list(names)
    if len(chosen) > 1:
        raise TTAError(f"{path} has labels in {some(chosen)}. Name one of them `label`.")
    if not chosen:
        return [None] * file.metadata.num_rows, None
    return file.read(chosen).column(0).to_pylist(), names.get(chosen[0])


class ParquetImages:
    """Rows are read a few at a time, going on from the last one where that is possible."""

    def __init__(self, root: Path, files: list[Path]) -> None:
        self.root, self.files = root, files
        self.paths: list[str] = []
        self.labels: list[Any] = []
        self.names = _labels(files[0])[1]
        for path in files:
            labels, names = _labels(path)
            if not image_column(path):
                columns = some(_opened(path).schema_arrow.names, 10)
                raise TTAError(f"{path} has no column of images, but {columns}.")
            if names != self.names:
                raise TTAError(f"{path} names other classes than {files[0]}. Keep them apart.")
            self.paths += [f"{path.relative_to(root).as_posix()}/{n}" for n in range(len(labels))]
            self.labels += labels
        self._lock = threading.Lock()
        self._recent: OrderedDict[tuple[str, int], Any] = OrderedDict()
        self._ahead: tuple[str, range, Iterator[Any]] = ("", range(0), iter(()))

    def _row_group(self, name: str, row: int) -> tuple[range, Iterator[Any]]:
        file, column = _opened(self.root / name), image_column(self.root / name)
        sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        group, end = next(each for each in enumerate(accumulate(sizes)) if row < each[1])
        batches = file.iter_batches(8, [group], [column], use_threads=False)
        return range(end - sizes[group], end), (cell for b in batches for cell in b.column(0))

    def read(self, path: str) -> bytes:
        name, _, number = path.rpartition("/")
        with self._lock:
            if (name, row := int(number)) not in self._recent:
                last, rows, cells = self._ahead
                self._ahead = ("", rows, cells)  # until it has gone well
                if last != name or row not in rows:
                    rows, cells = self._row_group(name, row)
                try:
                    for each in range(rows.start, row + 1):
                        self._recent[name, each] = next(cells)
                        self._recent.move_to_end((name, each))
                        if len(self._recent) > _KEPT_ROWS:
                            self._recent.popitem(last=False)
                except (pa.ArrowException, OSError) as error:
                    raise Unreadable(f"{self.root / path}: {first_line(error)}") from None
                self._ahead = (name, range(row + 1, rows.stop), cells)
            cell = self._recent[name, row].as_py()
        if content := cell.get("bytes") if isinstance(cell, dict) else cell:
            return bytes(content)
        raise Unreadable(f"{self.root / path}: the row holds no image, or only a path to one")
