"""Images in tar files: in class folders, or as webdataset's KEY.jpg beside KEY.cls."""

import io
import json
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from gzip import GzipFile
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from tta_lib.data.class_files import read_class_file
from tta_lib.data.folders import folder_rows
from tta_lib.data.gzip_files import GzipParts
from tta_lib.data.images import IMAGE_SUFFIXES, is_visible
from tta_lib.data.readings import ABOUT_LABELS
from tta_lib.data.rows import Column, Rows, joined_columns
from tta_lib.support.errors import TTAError, first_line, some

_LARGEST_NOTE = 2**18  # bytes in a file beside an image that may be its label


@contextmanager
def _opened(path: Path) -> Iterator[tarfile.TarFile]:
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    try:
        with tarfile.open(path, "r:gz" if is_gzip else "r:") as shard:
            yield shard
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise TTAError(
            f"{path} is not a whole tar file ({first_line(error)}). Download it again."
        ) from None


def _members(shard: tarfile.TarFile) -> Iterator[tuple[PurePosixPath, tarfile.TarInfo]]:
    for member in shard:
        # Other files are named after this path, so it must not climb out of a folder.
        parts = [part for part in PurePosixPath(member.name).parts if part not in ("/", "..")]
        if member.isfile() and all(map(is_visible, parts)):
            yield PurePosixPath(*parts), member


def first_image(path: Path) -> str | None:
    """The name of an image near the start of an archive."""
    with suppress(TTAError), _opened(path) as shard:
        names = (name for name, _ in islice(_members(shard), 100))
        return next((name.name for name in names if name.suffix.lower() in IMAGE_SUFFIXES), None)
    return None


def _cells(field: str, content: bytes) -> dict[str, Any]:
    """What a file beside an image says of it."""
    with suppress(ValueError, EOFError, RecursionError):
        if field == "npy":
            values = np.load(io.BytesIO(content), allow_pickle=False)
            is_ticks = values.ndim == 1 and values.size > 1 and np.isin(values, (0, 1)).all()
            if is_ticks:
                return {"ticks": np.flatnonzero(values).tolist()}
            return {"npy": values.item()}
        value = json.loads(content)
        return (
            {f"{field}.{k}": v for k, v in value.items()}
            if isinstance(value, dict)
            else {field: value}
        )
    return {} if field == "npy" else {field: content.decode("utf-8-sig", "replace")}


class ShardImages:
    def __init__(self, root: Path, image_column: str | None) -> None:
        self.root, self._image_column = root, image_column
        self.files: list[Path] = []
        self._places: dict[str, tuple[Path | GzipParts, int, int]] = {}

    def rows(self, files: list[Path]) -> Rows:
        self.files += files
        listings = (each / "classnames.txt" for each in files[0].absolute().parents[:2])
        listing = next(filter(Path.is_file, listings), None)
        names = read_class_file(listing).names if listing else None
        inside, columns, unread = {}, [], []
        for path in files:
            source = path.relative_to(self.root).as_posix()
            images, notes = self._index(path, source)
            cells: dict[str, dict[str, Any]] = defaultdict(dict)
            for name, key in self._keys(images, notes, path).items():
                inside[f"{source}/{name}"] = name
                for heading, cell in notes.pop(key, {}).items():
                    cells[heading][f"{source}/{name}"] = cell
            for heading, each in cells.items():
                is_named = heading in ("ticks", "npy") or ABOUT_LABELS.search(heading)
                sign: Any = "ticks" if heading == "ticks" else ""
                columns.append(Column(heading, source, each, names if is_named else None, sign))
            left = (f"{key}.{heading}" for key, each in notes.items() for heading in each)
            unread += [f"{source}/{name}" for name in left if ABOUT_LABELS.search(name.lower())]
        rows = folder_rows(inside)
        # Beside a .cls file, folders are only a part of the key.
        levels = [] if any(column.heading == "cls" for column in columns) else rows.columns
        return Rows(rows.paths, joined_columns(columns) + levels, rows.splits, unread)

    def _index(self, path: Path, source: str) -> tuple[list[str], dict[str, dict[str, Any]]]:
        """The images' names, and what the other files say, by their names without a suffix."""
        images: dict[str, None] = {}
        notes: dict[str, dict[str, Any]] = defaultdict(dict)
        with _opened(path) as shard:
            holder = GzipParts(path) if isinstance(shard.fileobj, GzipFile) else path
            for name, member in _members(shard):
                if name.suffix.lower() in IMAGE_SUFFIXES:
                    if str(name) in images:
                        raise TTAError(f"{path} holds {name} twice. Give each image its own key.")
                    images[str(name)] = None
                    self._places[f"{source}/{name}"] = (holder, member.offset_data, member.size)
                elif file := shard.extractfile(member):
                    content = file.read(_LARGEST_NOTE)
                    notes[str(name.with_suffix(""))] |= _cells(name.suffix[1:].lower(), content)
            # tarfile takes a shard that is cut off between two members for a whole one.
            if shard.fileobj.tell() < shard.offset + tarfile.BLOCKSIZE:
                raise tarfile.ReadError("it has no end")
        return list(images), notes

    def _keys(self, images: list[str], notes: Container[str], path: Path) -> dict[str, str]:
        """Each image's key. KEY.jpg and KEY.mask.png are two columns of one row."""
        keys = {name: name.rpartition(".")[0] for name in images}
        shorter = {name: key.rpartition(".")[0] for name, key in keys.items() if key not in notes}
        keys |= {name: key for name, key in shorter.items() if key in notes}
        fields = {name: name[len(key) + 1 :] for name, key in keys.items()}
        keys = {n: key for n, key in keys.items() if self._image_column in (None, fields[n])}
        noted = [key for key in keys.values() if key in notes]
        if len(set(noted)) < len(noted) or (images and not keys):
            columns = some(sorted(set(fields.values())))
            raise TTAError(f"{path} has images in {columns}. Give one as --image-column.")
        return keys

    def read(self, path: str) -> bytes:
        holder, start, size = self._places[path]
        if isinstance(holder, GzipParts):
            return holder.read(start, size)
        with holder.open("rb") as file:
            file.seek(start)
            return file.read(size)
