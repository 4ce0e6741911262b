"""Recognising which layout a dataset has."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from tta_lib.data.benchmarks import Benchmark, benchmark_at, plain
from tta_lib.data.class_names import check_class_names, names_from_file
from tta_lib.data.coop import find_split, load_aircraft, load_coop
from tta_lib.data.dataset import Dataset
from tta_lib.data.folders import load_folders
from tta_lib.data.images import visible_entries
from tta_lib.data.multi_label import load_coco, load_nus_wide, load_voc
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
    path: str | Path, classes: str | Path | None = None, split: str | Path | None = None
) -> Dataset:
    """List a labelled dataset.

    `classes` is a file of names that replace the layout's own. `split` is a CoOp split file
    that is kept somewhere else.
    """
    root = Path(path).expanduser()
    class_file = None if classes is None else Path(classes).expanduser()
    benchmark = benchmark_at(root)
    try:
        dataset = _read(root, class_file, split, benchmark)
        check_class_names(dataset.class_names, class_file or root, dataset.layout == "ImageNet")
    except TTAError as error:
        if benchmark is None or class_file:
            raise
        raise TTAError(f"{error} {benchmark.advice()}") from None
    if benchmark and benchmark.family != "natural shift" and dataset.layout == "class folders":
        warn(
            f"{root} is read as plain class folders, not as the papers' split. {benchmark.advice()}"
        )
    name = root.resolve().name if root.name in ("", "..") else root.name
    return replace(dataset, name=readable(name))


def _read(
    root: Path, class_file: Path | None, split: str | Path | None, benchmark: Benchmark | None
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
        names = names_from_file(class_file, dataset.class_names) if class_file else None
        return replace(dataset, class_names=names or dataset.class_names)
    if benchmark and benchmark.family == "natural shift":
        return replace(load_folders(_unwrapped(root), class_file), benchmark=benchmark.name)
    return load_folders(root, class_file)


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
