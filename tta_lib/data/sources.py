"""Which reader a path or an object needs."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tta_lib.data.benchmarks import Benchmark, benchmark_at, benchmark_named
from tta_lib.data.dataset import Pack
from tta_lib.data.folders import folder_rows
from tta_lib.data.images import (
    find_files,
    find_images,
    is_image,
    visible_entries,
    warn_of_other_files,
)
from tta_lib.data.indexables import IndexedImages
from tta_lib.data.label_tables import with_tables
from tta_lib.data.packs import is_pack, open_pack, own_name, refuse_photos_beside, with_own_images
from tta_lib.data.rows import Choices, Parts
from tta_lib.data.splits import SPLIT, is_split, split_in
from tta_lib.support.errors import TTAError
from tta_lib.support.names import plain
from tta_lib.support.text_files import readable


class Source(NamedTuple):
    name: str
    root: Path
    parts: Parts
    pack: Pack | None = None
    benchmark: Benchmark | None = None  # that it is named after
    wordnet_ids: Path | None = None  # Tiny ImageNet's list of its classes


def open_source(given: Any, choices: Choices) -> Source:
    if not isinstance(given, Path):
        items = IndexedImages(given, choices.image_column)
        return Source(type(given).__name__, Path(), {"": cache(items.rows)}, items)
    if given.is_file() and is_pack(given.name):
        return _packed(given, [given], [], choices)
    if given.suffix == ".npz":
        raise TTAError(f"{given} already holds features. Pass it to `tta evaluate` as it is.")
    if not given.is_dir():
        raise TTAError(f"There is no folder at {given}. Give the folder that holds the images.")
    root, benchmark = given, benchmark_at(given)
    is_asked = choices.split or choices.label_column == "none"
    if benchmark and benchmark.family == "natural shift" and not is_asked:
        root = _unwrapped(given) if next(find_images(_unwrapped(given)), None) else given
    files = list(find_files(root))
    images = [file for file in files if is_image(file)]
    others = [file for file in files if not (is_image(file) or file.endswith("/"))]
    if packs := with_own_images([root / file for file in others if is_pack(file)], images):
        source = _packed(root, packs, [file for file in others if not is_pack(file)], choices)
        if images and source.pack:
            refuse_photos_beside(root, packs, source.parts, source.pack, images)
        return source
    warn_of_other_files(file for file in others if not is_pack(file))
    if not images:
        raise TTAError(f"{given} holds no images. Give a folder with JPEG, PNG or WebP files.")
    empty = [file.removesuffix("/") for file in files if file.endswith("/")]
    rows = folder_rows({image: image for image in images}, empty)
    if choices.label_column != "none" or choices.split:
        rows = with_tables(rows, root, _tables(root, others, choices), choices.image_column)
    listings = (folder / "wnids.txt" for folder in (root, root.absolute().parent))
    name = readable(Path(os.path.abspath(given)).name)  # noqa: PTH100 (a link keeps its own name)
    wordnet_ids = next(filter(Path.is_file, listings), None)
    return Source(name, root, {"": lambda: rows}, None, benchmark, wordnet_ids)


def _packed(root: Path, packs: list[Path], beside: list[str], choices: Choices) -> Source:
    (pack, parts), name = open_pack(root, packs, beside, choices.image_column), own_name(root)
    benchmark = benchmark_named(re.sub(rf"^wds[-_](vtab[-_])?|[-_]{SPLIT}.*", "", name.lower()))
    return Source(name, root if root.is_dir() else root.parent, parts, pack, benchmark)


def _tables(root: Path, files: list[str], choices: Choices) -> list[str]:
    """The table of one split's images often lies beside that split's folder."""
    if is_split(name := root.absolute().name):
        beside = filter(Path.is_file, visible_entries(root.absolute().parent))
        files = files + [f"../{p.name}" for p in beside if split_in(p.stem) in ("", split_in(name))]
    names = choices.classes.resolve() if isinstance(choices.classes, Path) else None
    return [
        f for f in files if not (names and f.endswith(names.name) and (root / f).resolve() == names)
    ]


def _unwrapped(root: Path) -> Path:
    """Down through the folders that projects wrap around an ImageNet set's classes."""
    folders = {plain(entry.name): entry for entry in visible_entries(root) if entry.is_dir()}
    wrappers = [
        "val",
        "images",
        "sketch",
        *(name for name in folders if name.startswith("imagenet")),
    ]
    inner = next((folders[name] for name in wrappers if name in folders), None)
    has_classes = inner and (is_split(inner.name) or any(map(Path.is_dir, visible_entries(inner))))
    return _unwrapped(inner) if inner and has_classes else root
