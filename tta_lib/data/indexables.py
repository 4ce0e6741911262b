"""A dataset that is a Python object, such as torchvision's or Hugging Face's."""

import io
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

from PIL import Image

from tta_lib.data.images import Unreadable, open_image
from tta_lib.data.pictures import IMAGE_COLUMNS, as_picture
from tta_lib.support.errors import TTAError


def _pair(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        return item, next((item[name] for name in ("label", "labels", "cls") if name in item), None)
    if isinstance(item, tuple | list) and len(item) == 2:
        return item[0], item[1]
    raise TTAError(f"A dataset's items are (image, label) pairs, and not {type(item).__name__}.")


class IndexedImages:
    def __init__(self, items: Any) -> None:
        if not (hasattr(items, "__getitem__") and hasattr(items, "__len__")) or isinstance(
            items, Mapping
        ):
            raise TTAError(
                f"A dataset is a path, or can be indexed for (image, label), and a "
                f"{type(items).__name__} is neither. Of several splits, give one."
            )
        self.files: list[Path] = []
        self.names = getattr(items, "classes", None)
        features = getattr(items, "features", None)
        for column, feature in features.items() if isinstance(features, Mapping) else ():
            if column in IMAGE_COLUMNS and hasattr(feature, "decode"):  # for the files' own bytes
                items = items.cast_column(column, type(feature)(decode=False))
            elif column in ("label", "labels", "cls"):
                self.names = getattr(feature, "names", None)
        self._items, self._lock = items, Lock()
        self.paths = [f"item {row}" for row in range(len(items))]
        self.labels = [_pair(items[row])[1] for row in range(len(items))]

    def read(self, path: str) -> bytes:
        """The image's own file if it has one, so that its views are those of a folder's."""
        row = int(path.removeprefix("item "))
        with self._lock:
            given = _pair(self._items[row])[0]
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
