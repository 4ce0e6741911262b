"""A dataset that is a Python object, such as torchvision's or Hugging Face's."""

import io
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

from PIL import Image

from tta_lib.data.images import Unreadable, open_image
from tta_lib.data.pictures import IMAGE_COLUMNS, as_picture
from tta_lib.data.readings import ABOUT_LABELS
from tta_lib.data.rows import Column, Rows
from tta_lib.support.errors import TTAError, some
from tta_lib.support.names import as_name


def _pair(item: Any) -> tuple[Any, Any]:
    if not (isinstance(item, tuple | list) and len(item) == 2):
        raise TTAError(
            f"A dataset's items are (image, label) pairs, and not {type(item).__name__}."
        )
    return item[0], item[1]


class IndexedImages:
    def __init__(self, items: Any, image_column: str | None) -> None:
        if not (hasattr(items, "__getitem__") and hasattr(items, "__len__")) or isinstance(
            items, Mapping
        ):
            raise TTAError(
                f"A dataset is a path, or can be indexed for (image, label), and a "
                f"{type(items).__name__} is neither. Of several splits, give one."
            )
        self.files: list[Path] = []
        features = getattr(items, "features", None)
        self._features = features if isinstance(features, Mapping) else {}
        coded = [name for name, feature in self._features.items() if hasattr(feature, "decode")]
        for name in coded:  # for the files' own bytes
            items = items.cast_column(name, type(self._features[name])(decode=False))
        self._items, self._lock, self._column = items, Lock(), None
        if len(items) and isinstance(first := items[0], Mapping):
            usual = [name for name in first if name in IMAGE_COLUMNS] or coded
            usual = usual or [name for name in ("bytes", "path") if name in first][:1]
            found = usual if image_column is None else [n for n in first if n == image_column]
            if len(found) != 1:
                raise TTAError(f"The rows have {some(list(first))}. Give one as `image_column`.")
            self._column = found[0]

    def _split(self, item: Any) -> tuple[Any, Mapping[str, Any]]:
        """Its image, and the rest."""
        if self._column is None:
            return _pair(item)[0], {"label": _pair(item)[1]}
        rest = (n for n in item if isinstance(item[n], str | int) or ABOUT_LABELS.search(str(n)))
        return item[self._column], {str(name): item[name] for name in rest if name != self._column}

    def rows(self) -> Rows:
        paths, whole = [f"item {row}" for row in range(len(self._items))], self._items
        cells: dict[str, dict[str, Any]] = defaultdict(dict)
        for row, path in enumerate(paths):
            for heading, cell in self._split(self._items[row])[1].items():
                cells[heading][path] = cell
        while not hasattr(whole, "classes") and hasattr(whole, "dataset"):  # torch's Subset
            whole = whole.dataset
        columns = []
        for heading, each in cells.items():
            own = getattr(whole, "classes", None) if heading in ("label", "labels", "cls") else None
            listed = getattr(self._features.get(heading), "names", own)
            names = None if listed is None else [as_name(name) for name in listed]
            columns.append(Column(heading, type(self._items).__name__, each, names))
        return Rows(paths, columns)

    def read(self, path: str) -> bytes:
        """The image's own file if it has one, so that its views are those of a folder's."""
        row = int(path.removeprefix("item "))
        with self._lock:
            given = self._split(self._items[row])[0]
            picture = as_picture(given)
        if isinstance(picture, Image.Image):
            samples = getattr(self._items, "samples", None)  # torchvision's ImageFolder
            with suppress(Unreadable, TypeError, LookupError):
                file = Path(samples[row][0] if samples else getattr(given, "filename", ""))
                original = open_image(file)
                if (original.size, original.tobytes()) == (picture.size, picture.tobytes()):
                    return file.read_bytes()
            picture.save(content := io.BytesIO(), "PNG")
            return content.getvalue()
        with picture.open("rb") as opened:
            return opened.read()
