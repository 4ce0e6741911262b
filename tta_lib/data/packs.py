"""Which parquet, Arrow and tar files make up a dataset and each of its splits.

Hugging Face's `datasets` does not read them for us: it either copies them or cannot seek a row.
"""

import os
import re
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from typing import Any

from tta_lib.data.dataset import Pack
from tta_lib.data.images import visible_entries
from tta_lib.data.label_tables import TABLES, seems_to_hold_labels
from tta_lib.data.lines import tidy_name
from tta_lib.data.rows import Parts, Rows, joined_rows
from tta_lib.data.splits import SPLIT, split_in
from tta_lib.data.webdataset import ShardImages, first_image
from tta_lib.support.errors import TTAError, some, warn
from tta_lib.support.text_files import read_text, readable

SUFFIX = r"\.(?:parquet|arrow|tar|tar\.gz|tgz)"
# What a hub or a download wraps around a dataset's files.
_WRAPPER = rf"data|default|snapshots|[0-9a-f]{{40}}|(?:partial-)?{SPLIT}"


def is_pack(name: str) -> bool:
    """cache-HASH.arrow is what `datasets` has left of some earlier step."""
    return bool(re.search(rf"{SUFFIX}$", name.lower())) and not re.search(r"cache-\w+\.arrow", name)


def _is_tar(file: Path) -> bool:
    return file.suffix.lower() not in (".parquet", ".arrow")


def _stem(file: Path) -> str:
    return re.sub(rf"(?i){SUFFIX}$", "", file.name)


def series(file: Path) -> str:
    """A file's name without its split and number. The shards of one dataset have the same."""
    counted = r"(-of-\d+.*|(?<![a-z\d])(?:(?:part|shard|data)\d*|\d+)(?![a-z\d]))"
    return re.sub(rf"{SPLIT}|{counted}", "", _stem(file).lower()).strip("-_. ")


def packed_files(root: Path, depth: int = 3) -> list[Path]:
    """The packs that lie in `root` itself or in its wrappers."""
    found = []
    for entry in visible_entries(root):
        if not entry.is_dir():
            found += [entry] * is_pack(entry.name)
        elif depth and re.fullmatch(_WRAPPER, entry.name.lower()):
            found += packed_files(entry, depth - 1)
    return found


def own_name(root: Path) -> str:
    """datasets--clip-benchmark--wds_imagenet-a/snapshots/HASH/test is wds_imagenet-a."""
    path = root.absolute()
    parts = [*(path.parts if root.is_dir() else path.parent.parts)]
    parts += [_stem(path)] if root.is_file() and series(root) else []
    name = next((p for p in reversed(parts) if not re.fullmatch(_WRAPPER, p.lower())), "")
    return readable(name.rpartition("--")[2])


def with_own_images(packs: list[Path], images: list[str]) -> list[Path]:
    """Beside `images`, a table of their labels is no pack, and nor is the archive they came in."""
    if not (images and packs):
        return packs
    from tta_lib.data.parquet import holds_images

    names = {None, *(path.rpartition("/")[2] for path in images)}
    return [p for p in packs if (first_image(p) not in names if _is_tar(p) else holds_images(p))]


def _check_shards(files: list[Path]) -> None:
    folder, advice = files[0].parent, "Get the others, or give one file to use that alone."
    counted, stated = folder / "nshards.txt", re.findall(r"-of-(\d+)", files[0].name)
    stated += [tidy_name(read_text(counted, 1))] if counted.is_file() else []
    if stated and stated[0].isdecimal():
        if (count := int(stated[0])) != len(files):
            raise TTAError(f"{folder} has {len(files)} of this split's {count} shards. {advice}")
        return
    columns = zip(*(map(int, re.findall(r"\d+", file.name)) for file in files), strict=False)
    varying = [numbers for each in columns if len(numbers := sorted(set(each))) > 1]
    is_lone = len(files) == 1 and _stem(files[0]).isdecimal()
    for numbers in [[int(_stem(files[0]))]] if is_lone else varying[:1] * (len(varying) == 1):
        before = [0, *numbers[:-1]]
        if gaps := [a + 1 for a, b in zip(before, numbers, strict=True) if b > a + 1]:
            raise TTAError(
                f"Among the shards in {folder}, number {some(gaps)} is missing. {advice}"
            )
        if numbers[0]:
            warn(f"The shards in {folder} start at {files[0].name}. Is a number 0 missing?")


def _splits(base: Path, files: list[Path]) -> dict[str, list[Path]]:
    """Beside train and test, a name such as "extra" is another split. Otherwise it is a dataset."""

    def dataset_of(file: Path) -> str:
        folders = [
            p for p in file.relative_to(base).parts[:-1] if not re.fullmatch(_WRAPPER, p.lower())
        ]
        return "/".join([*folders, series(file)]).strip("/")

    named = {file: split_in(file.relative_to(base).as_posix()) for file in files}
    usual = [file for file in files if named[file]] or files
    splits = defaultdict(list)
    for file in sorted(files, key=lambda file: [int(n) for n in re.findall(r"\d+", file.name)]):
        splits[named[file] or dataset_of(file) * (len(usual) < len(files))].append(file)
    firsts = {(dataset_of(file), _is_tar(file)): file for file in usual}
    for each in splits.values():
        forms = {(file.parent, _is_tar(file), series(file)): file for file in each}
        if len(several := firsts if len(firsts) > 1 else forms) > 1:
            raise TTAError(
                f"{base} holds several datasets: "
                f"{some([file.relative_to(base) for file in several.values()])}. "
                "Give one file, or a folder with the shards of one."
            )
    if len({*map(_is_tar, files)}) > 1:
        raise TTAError(f"{base} holds both tar files and tables of images. Give one of them.")
    return splits


def open_pack(
    root: Path, files: list[Path], beside: list[str], image_column: str | None
) -> tuple[Pack, Parts]:
    """`files` are `root` itself, or the packs below it. `beside` are the other files there."""
    base = root if root.is_dir() else root.parent
    pack: Any
    if _is_tar(files[0]):
        pack = ShardImages(base, image_column)
    else:
        from tta_lib.data.parquet import ParquetImages

        pack = ParquetImages(base, image_column)
    tables = [f for f in beside if f.lower().endswith(TABLES) and seems_to_hold_labels(base / f)]

    def read(shards: list[Path]) -> Rows:
        if root.is_dir():
            _check_shards(shards)
        return joined_rows([pack.rows(shards), Rows([], [], unread=tables)])

    return pack, {name: cache(partial(read, each)) for name, each in _splits(base, files).items()}


def refuse_photos_beside(
    root: Path, packs: list[Path], parts: Parts, pack: Pack, images: list[str]
) -> None:
    """Unless the rows of the packs name them."""
    for read in parts.values():
        read()
    named = {os.path.realpath(file) for file in pack.files}
    if loose := [image for image in images if os.path.realpath(root / image) not in named]:
        raise TTAError(
            f"{root} has images both in {some([p.relative_to(root) for p in packs], 2)} and beside "
            f"that: {some(loose)}. Give one of the two alone, or move the other away."
        )
