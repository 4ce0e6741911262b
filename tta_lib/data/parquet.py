"""Images in parquet and Arrow files, as Hugging Face keeps them."""

import json
import os
import re
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from tta_lib.data.images import Unreadable
from tta_lib.data.pictures import IMAGE_COLUMNS
from tta_lib.data.readings import ABOUT_LABELS
from tta_lib.data.rows import Column, Rows, joined_rows
from tta_lib.support.errors import TTAError, first_line, some
from tta_lib.support.names import as_name

_KEPT_ROWS = 64  # threads ask for rows a little out of order


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise TTAError(
            f"{path} is not a whole {path.suffix[1:]} file ({first_line(error)}). "
            "Download it again."
        ) from None


def _opened(path: Path) -> Any:
    """A parquet file, or an Arrow file's table, which is mapped and so takes no memory."""
    with _reading(path):
        if path.suffix.lower() == ".parquet":
            return parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
        return pa.ipc.open_stream(pa.memory_map(str(path))).read_all()


def _schema(file: Any) -> pa.Schema:
    return file.schema if isinstance(file, pa.Table) else file.schema_arrow


def _image_columns(schema: pa.Schema) -> list[str]:
    def holds_files(field: pa.Field) -> bool:
        if pa.types.is_struct(field.type):
            return "bytes" in [each.name for each in field.type]
        return str(field.type) in ("binary", "large_binary") and not ABOUT_LABELS.search(field.name)

    return [field.name for field in schema if holds_files(field)]


def holds_images(path: Path) -> bool:
    return bool(_image_columns(_schema(_opened(path))))


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features", {})
    each = {key: one.get("feature", one) for key, one in features.items() if isinstance(one, dict)}
    named = (key for key, one in each.items() if isinstance(one, dict) and "_type" in one)
    return {key: [*map(as_name, each[key]["names"])] for key in named if each[key].get("names")}


class ParquetImages:
    """Rows are read a few at a time, going on from the last one where that is possible."""

    def __init__(self, root: Path, image_column: str | None) -> None:
        self.root, self._image_column = root, image_column
        self.files: list[Path] = []
        self._columns: dict[str, str] = {}  # a file's name -> its column of images
        self._mapped = lru_cache(maxsize=256)(_opened)
        self._lock = threading.Lock()
        self._recent: OrderedDict[tuple[str, int], Any] = OrderedDict()
        self._ahead: tuple[str, range, Iterator[Any]] = ("", range(0), iter(()))

    def rows(self, files: list[Path]) -> Rows:
        self.files += files
        return joined_rows([self._rows(path) for path in files])

    def _images_in(self, schema: pa.Schema, path: Path) -> str:
        found, wanted = _image_columns(schema), self._image_column
        if not found:
            raise TTAError(f"{path} has no column of images, but {some(schema.names, 10)}.")
        usual = [name for name in found if name.lower() in IMAGE_COLUMNS] or found
        if len(chosen := usual if wanted is None else [n for n in found if n == wanted]) != 1:
            raise TTAError(f"{path} has images in {some(found)}. Give one as --image-column.")
        return chosen[0]

    def _rows(self, path: Path) -> Rows:
        file, source = _opened(path), path.relative_to(self.root).as_posix()
        schema = _schema(file)
        images = self._columns[source] = self._images_in(schema, path)
        is_heavy = re.compile("binary|list<.*(int|float|double)").search
        light = [f.name for f in schema if not is_heavy(str(f.type)) or ABOUT_LABELS.search(f.name)]
        light = [name for name in light if name not in _image_columns(schema)]
        with _reading(path):
            if isinstance(file, pa.Table):
                table = file.select([*light, images]).flatten()
            else:
                table = file.read([*light, f"{images}.path"]).flatten()
        paths, names = [f"{source}/{row}" for row in range(len(table))], _class_names(schema)
        columns = {
            heading: dict(zip(paths, table[heading].to_pylist(), strict=True))
            for heading in table.column_names
            if heading not in (images, f"{images}.bytes")
        }
        # `datasets` may store only where each image is.
        named = list(columns.pop(f"{images}.path", {}).values())
        if any(self._file(source, name) for name in named[:20]):
            self.files += filter(None, (self._file(source, name) for name in named))
        return Rows(paths, [Column(h, source, cells, names.get(h)) for h, cells in columns.items()])

    def _file(self, source: str, name: str | None) -> Path | None:
        places = (folder / name for folder in (self.root, (self.root / source).parent) if name)
        return next(filter(os.path.isfile, places), None)

    def _row_group(self, name: str, row: int) -> tuple[range, Iterator[Any]]:
        file, column = _opened(self.root / name), self._columns[name]
        sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        group, end = next(each for each in enumerate(accumulate(sizes)) if row < each[1])
        batches = file.iter_batches(8, [group], [column], use_threads=False)
        return range(end - sizes[group], end), (cell for b in batches for cell in b.column(0))

    def _cell(self, name: str, row: int) -> Any:
        if name.lower().endswith(".arrow"):
            return self._mapped(self.root / name)[self._columns[name]][row]
        if (name, row) not in self._recent:
            last, rows, cells = self._ahead
            self._ahead = ("", rows, cells)  # until it has gone well
            if last != name or row not in rows:
                rows, cells = self._row_group(name, row)
            for each in range(rows.start, row + 1):
                self._recent[name, each] = next(cells)
                self._recent.move_to_end((name, each))
                if len(self._recent) > _KEPT_ROWS:
                    self._recent.popitem(last=False)
            self._ahead = (name, range(row + 1, rows.stop), cells)
        return self._recent[name, row]

    def read(self, path: str) -> bytes:
        name, _, row = path.rpartition("/")
        try:
            with self._lock:
                cell = self._cell(name, int(row)).as_py()
        except (pa.ArrowException, OSError) as error:
            raise Unreadable(f"{self.root / path}: {first_line(error)}") from None
        if content := cell.get("bytes") if isinstance(cell, dict) else cell:
            return bytes(content)
        if isinstance(cell, dict) and (file := self._file(name, cell.get("path"))):
            return file.read_bytes()
        raise Unreadable(f"{self.root / path}: the row holds no image, nor the path of a file")
