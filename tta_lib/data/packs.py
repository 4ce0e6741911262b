"""Datasets whose images are packed: finding their files, and naming their classes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tta_lib.data.benchmarks import Benchmark, benchmark_named
from tta_lib.data.class_names import Classes, names_from
from tta_lib.data.dataset import UNLABELLED, Dataset
from tta_lib.data.imagenet import imagenet_names, is_wordnet_id, place_by_wording, wordnet_ids
from tta_lib.data.images import find_images, visible_entries
from tta_lib.data.indexables import IndexedImages
from tta_lib.data.spreadsheets import as_key
from tta_lib.data.webdataset import ShardImages, shard_count
from tta_lib.support.errors import TTAError, some, warn
from tta_lib.support.text_files import readable

SUFFIXES = (".parquet", ".tar")
_SPLITS = ("test", "val", "dev", "eval", "train")
_SPLIT = r"(?<![a-z])(test|val|dev|eval|train)(?:ing|idation|id)?(?![a-z])"
# What a hub or a download wraps around a dataset's files.
_WRAPPER = rf"data|default|snapshots|[0-9a-f]{{40}}|(?:partial-)?{_SPLIT}"
_TWO_HUNDRED = ("ImageNet-A", "ImageNet-R")


def series(file: Path) -> str:
    """A file's name without its split and number. The shards of one dataset have the same."""
    counted = r"(-of-\d+.*|(?<![a-z\d])(?:part|shard|data|\d+)(?![a-z\d]))"
    return re.sub(rf"{_SPLIT}|{counted}", "", file.stem.lower()).strip("-_. ")


def packed_files(root: Path, depth: int = 3) -> list[Path]:
    """The parquet files or shards that are `root`, or lie in it or in its wrappers."""
    if not root.is_dir():
        return [root] if root.suffix.lower() in SUFFIXES and root.is_file() else []
    found = []
    for entry in visible_entries(root):
        if not entry.is_dir() or (depth and re.fullmatch(_WRAPPER, entry.name.lower())):
            found += packed_files(entry, depth - 1)
    return found


def holds_packs(root: Path) -> bool:
    """A table of labels, or an archive beside its unpacked images, does not count."""
    files = packed_files(root)
    if not files or root.is_file() or (root / "classnames.txt").is_file():
        return bool(files)
    if files[0].suffix.lower() == ".parquet":
        from tta_lib.data.parquet import image_column

        if image_column(files[0]):
            return True
    return next(find_images(root), None) is None


def _splits(root: Path) -> list[list[Path]]:
    """The files of each split, the likeliest test split first."""
    splits = defaultdict(list)
    for file in packed_files(root):
        named = re.findall(_SPLIT, file.relative_to(root).as_posix().lower())
        splits[_SPLITS.index(named[-1]) if named else -1].append(file)
    in_order = [splits[rank] for rank in sorted(splits)]
    return [sorted(s, key=lambda f: [int(n) for n in re.findall(r"\d+", f.name)]) for s in in_order]


def _open_split(base: Path, files: list[Path], is_whole: bool) -> Any:
    if len({(file.parent, series(file), file.suffix) for file in files}) > 1:
        raise TTAError(
            f"{base} holds several datasets: {some([f.relative_to(base) for f in files])}. "
            "Give one file, or a folder with the shards of one."
        )
    stated = re.search(r"-of-(\d+)", files[0].name)
    wanted = int(stated[1]) if stated else shard_count(files[0].parent)
    if is_whole and wanted not in (None, len(files)):
        raise TTAError(
            f"{files[0].parent} has {len(files)} of this split's {wanted} shards. Get the others, "
            "or give one file to use that alone."
        )
    if files[0].suffix.lower() == ".tar":
        return ShardImages(base, files)
    from tta_lib.data.parquet import ParquetImages

    return ParquetImages(base, files)


def _own_name(root: Path) -> str:
    """datasets--clip-benchmark--wds_imagenet-a/snapshots/HASH/test is wds_imagenet-a."""
    path = root.absolute()
    parts = [*(path.parts if root.is_dir() else path.parent.parts)]
    parts += [path.stem] if root.is_file() and series(root) else []
    name = next((p for p in reversed(parts) if not re.fullmatch(_WRAPPER, p.lower())), "")
    return readable(name.rpartition("--")[2])


def _has_labels(pack: Any) -> bool:
    return any(label is not None and str(label).strip() != "-1" for label in pack.labels)


def open_pack(root: Path) -> Dataset:
    """With no labels yet. ImageNet's test split has none, so the first that has any is taken."""
    base, splits = root if root.is_dir() else root.parent, _splits(root)
    packs = (_open_split(base, files, root.is_dir()) for files in splits)
    first = next(packs)
    pack = first if _has_labels(first) else next(filter(_has_labels, packs), first)
    if len(splits) > 1:
        used = pack.files[0].relative_to(base)
        warn(f"{root} has splits, and that of {used} is used. For another, give it alone.")
    return _unlabelled(_own_name(root), base, pack)


def open_indexable(items: Any) -> Dataset:
    return _unlabelled(type(items).__name__, Path(), IndexedImages(items))


def _unlabelled(name: str, root: Path, pack: Any) -> Dataset:
    if not pack.paths:
        raise TTAError(f"{name} holds no images.")
    labels = [UNLABELLED] * len(pack.paths)
    return Dataset(name, "unlabelled", root, pack.paths, labels, [], True, pack=pack)


def with_labels(dataset: Dataset, classes: Classes | None) -> Dataset:
    """One from `open_pack` or `open_indexable`, with whatever labels its pack has."""
    pack: Any = dataset.pack
    if not _has_labels(pack):
        return dataset
    labels, keys = _numbered(dataset, pack.labels, pack.names and list(map(str, pack.names)))
    spelling = re.sub(rf"^wds[-_](vtab[-_])?|[-_]{_SPLIT}.*", "", dataset.name.lower())
    benchmark = benchmark_named(spelling) if pack.files else None
    dataset = replace(dataset, layout="packed", labels=labels)
    if found := _as_imagenet(dataset, keys, benchmark):
        dataset, keys = found
    elif keys:
        dataset = replace(dataset, class_names=keys)
    if classes is not None:
        dataset = replace(dataset, class_names=names_from(classes, keys, max(labels) + 1))
    elif not keys:
        raise TTAError(f"{dataset.name} numbers its classes, and names none. Give --classes FILE.")
    if benchmark and benchmark.family == "cross-domain":
        return _as_cross_domain(dataset, benchmark)
    return dataset


def _numbered(
    dataset: Dataset, given: Sequence[Any], names: list[str] | None
) -> tuple[list[int], list[str] | None]:
    """Labels as numbers, and their names where those are known."""
    values = [each.tolist() if hasattr(each, "tolist") else each for each in given]
    values = [each[0] if isinstance(each, list) and len(each) == 1 else each for each in values]
    if any(isinstance(each, list | dict) for each in values):
        raise TTAError(f"{dataset.name} has several labels for an image. Give each image one.")
    cells = ["" if each is None else as_key(each) for each in values]
    if lacking := [p for p, c in zip(dataset.paths, cells, strict=True) if c in ("", "-1", "nan")]:
        raise TTAError(f"{dataset.name} has no label for {some(lacking)}. Leave those out.")
    if not all(map(str.isdecimal, cells)):
        names = names if names and set(cells) <= set(names) else sorted(set(cells))
        places = {name: place for place, name in enumerate(names)}
        return [places[cell] for cell in cells], names
    labels = list(map(int, cells))
    if names and max(labels) >= len(names):
        raise TTAError(
            f"{dataset.name} has the label {max(labels)}, and names only {len(names)} classes, "
            "which count from 0."
        )
    return labels, names


def _as_imagenet(
    dataset: Dataset, names: list[str] | None, benchmark: Benchmark | None
) -> tuple[Dataset, list[str]] | None:
    """The dataset in ImageNet's order and with OpenAI's names, and its classes' WordNet ids."""
    labels: Any = dataset.labels
    every, title = wordnet_ids(), benchmark.name if benchmark else ""
    subsets = {name: wordnet_ids(name.lower().replace("-", "_")) for name in _TWO_HUNDRED}
    is_shift = benchmark is not None and benchmark.family == "natural shift"
    wanted = subsets.get(title, every)
    if names and all(map(is_wordnet_id, names)):
        ids: Sequence[str] = names
    elif not is_shift:
        return None
    elif names and not all(map(str.isdecimal, names)):
        ids = place_by_wording(names, every if len(names) == 1000 else wanted)
    else:  # numbers, which count either the 200 classes or all 1000
        labels = [int(names[label]) for label in labels] if names else labels
        ids = wanted if max(labels) < len(wanted) else every
    used = {ids[label] if label < len(ids) else "" for label in labels}
    if not is_shift:  # its classes may still show which it is
        title = next((name for name, each in subsets.items() if set(each) in (used, set(ids))), "")
        wanted = subsets.get(title, every)
    if not used <= set(wanted):
        if is_shift:
            warn(f"The classes of {dataset.name} are not {title}'s, so it is not taken for that.")
        return None
    known = dict(zip(every, imagenet_names(), strict=True))
    places = {key: place for place, key in enumerate(wanted)}
    return replace(
        dataset,
        layout="ImageNet",
        labels=[places[ids[label]] for label in labels],
        class_names=[known[key] for key in wanted],
        exif_rotation=False,
        benchmark=title if is_shift else None,
    ), list(wanted)


def _as_cross_domain(dataset: Dataset, benchmark: Benchmark) -> Dataset:
    """Hubs often hold another split than the papers', which its size gives away."""
    if (len(dataset.class_names), len(dataset)) == (benchmark.classes, benchmark.images):
        return replace(dataset, benchmark=benchmark.name, exif_rotation=False)
    warn(
        f"{dataset.name} has {len(dataset):,} images of {len(dataset.class_names)} classes, so it "
        f"is not the papers' split, which has {benchmark.images:,} of {benchmark.classes}. "
        f"{benchmark.advice()}"
    )
    return dataset
