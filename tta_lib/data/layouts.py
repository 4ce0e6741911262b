"""Recognising which layout a dataset has."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tta_lib.data.benchmarks import Benchmark, benchmark_at, plain
from tta_lib.data.class_names import Classes, check_class_names, class_list, names_from, source_of
from tta_lib.data.coop import find_split, load_aircraft, load_coop
from tta_lib.data.dataset import UNLABELLED, Dataset
from tta_lib.data.folders import load_folders
from tta_lib.data.images import find_images, is_image, visible_entries, warn_of_other_files
from tta_lib.data.label_tables import label_files
from tta_lib.data.multi_label import load_coco, load_nus_wide, load_voc
from tta_lib.data.packs import holds_packs, open_indexable, open_pack, with_labels
from tta_lib.data.splits import tables_beside
from tta_lib.support.errors import TTAError, warn
from tta_lib.support.text_files import readable

# A reader, what gives its layout away, and the folders in which archives nest it.
_LISTED_LAYOUTS = [
    (load_aircraft, "images_variant_test.txt", ["data", "fgvc-aircraft-2013b/data"]),
    (load_voc, "JPEGImages", ["VOC2007", "VOCdevkit/VOC2007"]),
    (load_coco, "annotations/instances_val*.json", []),
    (load_nus_wide, "Concepts81.txt", []),
]


def listed_layout(root: Path, nested: bool = True) -> Callable[[], Dataset] | None:
    """The reader for `root`, if files describe the dataset and its folders do not."""
    if split := find_split(root):
        return partial(load_coop, root, split)
    for reader, sign, nests in _LISTED_LAYOUTS:
        for folder in (root, *(root / nest for nest in nests if nested)):
            if any(folder.glob(sign)):
                return partial(reader, folder)
    return None


def load_dataset(
    path: Any, classes: Classes | None = None, split: str | Path | None = None
) -> Dataset:
    """List a labelled dataset: a folder, parquet files, shards, or any indexable of (image, label).

    `classes` replace the layout's own names: a file, a list or a mapping. `split` is a CoOp split
    file that is kept somewhere else.
    """
    dataset = open_dataset(path, classes, split)
    if not dataset.is_labelled:
        raise TTAError(
            f"{dataset.name} has images, but no labels. Expected one folder for each class, a CSV "
            "with the columns file_name and label, or a CoOp split_zhou_*.json beside the images."
        )
    return dataset


def open_dataset(
    path: Any, classes: Classes | None = None, split: str | Path | None = None
) -> Dataset:
    """`load_dataset`, but images with no labels will do."""
    if isinstance(classes, str | os.PathLike):
        is_list = re.search("[,;]", str(classes)) and not os.path.isfile(classes)  # noqa: PTH113
        classes = class_list(classes) if is_list else Path(classes).expanduser()
    elif not isinstance(classes, Mapping | None):
        classes = class_list(classes)
    if not isinstance(path, str | os.PathLike):
        dataset = with_labels(open_indexable(path), classes)
    elif holds_packs(root := Path(path).expanduser()) and not split and not listed_layout(root):
        dataset = with_labels(open_pack(root), classes)
    elif not split and not listed_layout(root) and _has_no_labels(root, classes):
        dataset = unlabelled_dataset(root)
    else:
        dataset = _from_files(root, classes, split)
    if classes is not None and not dataset.is_labelled:
        dataset = replace(dataset, class_names=class_list(classes))
    if dataset.class_names:
        source = dataset.name if classes is None else source_of(classes)
        check_class_names(dataset.class_names, source, dataset.layout == "ImageNet")
    return dataset


def _has_no_labels(root: Path, classes: Classes | None) -> bool:
    """A flat folder of images, with nothing in it or beside it that may hold their labels."""
    if not root.is_dir() or benchmark_at(root):
        return False
    entries = [entry for entry in visible_entries(root) if entry != classes]
    is_flat = not any(entry.is_dir() or entry.suffix == ".json" for entry in entries)
    tables = [table for table in (*label_files(root), *tables_beside(root)) if table != classes]
    return is_flat and any(map(is_image, entries)) and not tables


def unlabelled_dataset(folder: str | Path) -> Dataset:
    """Every image in or below `folder`, whatever labels it has."""
    root = Path(folder).expanduser()
    if holds_packs(root):
        return open_pack(root)
    if not root.is_dir():
        raise TTAError(f"There is no folder at {root}. Give the folder that holds the images.")
    paths = [path.relative_to(root).as_posix() for path in find_images(root)]
    warn_of_other_files({root, *((root / path).parent for path in paths)})
    if not paths:
        raise TTAError(f"{root} holds no images. Give a folder with JPEG, PNG or WebP files.")
    name, labels = readable(root.resolve().name), [UNLABELLED] * len(paths)
    return Dataset(name, "unlabelled", root, paths, labels, [], True)


def _from_files(root: Path, classes: Classes | None, split: str | Path | None) -> Dataset:
    benchmark = benchmark_at(root)
    try:
        dataset = _read(root, classes, split, benchmark)
        source = root if classes is None else source_of(classes)
        check_class_names(dataset.class_names, source, dataset.layout == "ImageNet")
    except TTAError as error:
        if benchmark is None or classes:
            raise
        raise TTAError(f"{error} {benchmark.advice()}") from None
    if benchmark and benchmark.family != "natural shift" and dataset.layout == "class folders":
        warn(
            f"{root} is read as plain class folders, not as the papers' split. {benchmark.advice()}"
        )
    name = root.resolve().name if root.name in ("", "..") else root.name
    return replace(dataset, name=readable(name))


def _read(
    root: Path, classes: Classes | None, split: str | Path | None, benchmark: Benchmark | None
) -> Dataset:
    if root.suffix == ".npz":
        raise TTAError(f"{root} already holds features. Pass it to `tta evaluate` as it is.")
    if not root.is_dir():
        raise TTAError(f"There is no folder at {root}. Give the folder that holds the dataset.")
    if (
        reader := partial(load_coop, root, Path(split).expanduser())
        if split
        else listed_layout(root)
    ):
        dataset = reader()
        names = names_from(classes, dataset.class_names) if classes else None
        return replace(dataset, class_names=names or dataset.class_names)
    if benchmark and benchmark.family == "natural shift":
        return replace(load_folders(_unwrapped(root), classes), benchmark=benchmark.name)
    return load_folders(root, classes)


def _unwrapped(root: Path) -> Path:
    """Down through the folders that projects wrap around an ImageNet set's classes."""
    folders = {plain(entry.name): entry for entry in visible_entries(root) if entry.is_dir()}
    wrappers = [
        "val",
        "images",
        "sketch",
        *(name for name in folders if name.startswith("imagenet")),
    ]
    return next((_unwrapped(folders[name]) for name in wrappers if name in folders), root)
