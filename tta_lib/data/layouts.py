"""Opening a dataset: a reader finds its rows, and the same steps then make sense of any of them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tta_lib.data.benchmarks import Benchmark, benchmark_at
from tta_lib.data.class_names import (
    Classes,
    check_class_names,
    class_list,
    is_typed_list,
    listed_classes,
    names_for,
    source_of,
    typed_classes,
)
from tta_lib.data.coop import find_split, load_aircraft, load_coop
from tta_lib.data.dataset import UNLABELLED, Dataset
from tta_lib.data.multi_label import load_coco, load_nus_wide, load_voc
from tta_lib.data.naming import name_classes
from tta_lib.data.readings import Reading, choose_labels, refuse_combinations, refuse_unread
from tta_lib.data.rows import Ambiguous, Choices, Rows
from tta_lib.data.sources import Source, open_source
from tta_lib.data.splits import choose_split, every_split
from tta_lib.support.errors import TTAError, some, warn
from tta_lib.support.names import plain
from tta_lib.support.text_files import any_names, readable

# A reader, what gives its layout away, and the folders in which archives nest it.
_LISTED_LAYOUTS = [
    (load_aircraft, "images_variant_test.txt", ["data", "fgvc-aircraft-2013b/data"]),
    (load_voc, "JPEGImages", ["VOC2007", "VOCdevkit/VOC2007"]),
    (load_coco, "annotations/instances_val*.json", []),
    (load_nus_wide, "Concepts81.txt", []),
]


def listed_layout(root: Path, nested: bool = True) -> Callable[[], Dataset] | None:
    """The reader for `root`, if it is laid out as a benchmark whose files list its test set."""
    if split := find_split(root):
        return partial(load_coop, root, split)
    for reader, sign, nests in _LISTED_LAYOUTS:
        for folder in (root, *(root / nest for nest in nests if nested)):
            if any(folder.glob(sign)):
                return partial(reader, folder)
    return None


def load_dataset(
    path: Any,
    classes: Classes | None = None,
    split: str | Path | None = None,
    *,
    image_column: str | None = None,
    label_column: str | None = None,
) -> Dataset:
    """List a labelled dataset: a folder, packed images, or any indexable of (image, label).

    `classes` replace the dataset's own names: a file, a list or a mapping. `split` is a split's
    name, "all", or a CoOp split file. The columns are needed only where several would fit.
    """
    dataset = open_dataset(
        path, classes, split, image_column=image_column, label_column=label_column
    )
    if not dataset.is_labelled:
        raise TTAError(
            f"{dataset.name} has images, but no labels. Expected one folder for each class, a CSV "
            "with the columns file_name and label, or a CoOp split_zhou_*.json beside the images."
        )
    return dataset


@any_names()
def open_dataset(
    path: Any,
    classes: Classes | None = None,
    split: str | Path | None = None,
    *,
    image_column: str | None = None,
    label_column: str | None = None,
) -> Dataset:
    """`load_dataset`, but images with no labels will do."""
    if isinstance(classes, str | os.PathLike):
        classes = (
            typed_classes(str(classes)) if is_typed_list(classes) else Path(classes).expanduser()
        )
    if not isinstance(classes, Path | Mapping | None):
        classes = class_list(classes)
    root = Path(path).expanduser() if isinstance(path, str | os.PathLike) else None
    choices = Choices(classes, str(split) if split else None, image_column, label_column)
    try:
        dataset = (root is not None and _listed(root, choices)) or _read(root or path, choices)
        if classes is not None and not dataset.is_labelled:
            dataset = replace(dataset, class_names=class_list(classes))
        if dataset.class_names:
            source = dataset.name if classes is None else source_of(classes)
            check_class_names(dataset.class_names, source, dataset.layout == "ImageNet")
    except TTAError as error:
        benchmark = root and benchmark_at(root)
        if benchmark and not classes and not isinstance(error, Ambiguous):
            raise TTAError(f"{error} {benchmark.advice()}") from None
        raise
    return dataset


@any_names()
def unlabelled_dataset(
    folder: str | Path, split: str | None = None, image_column: str | None = None
) -> Dataset:
    """Every image in or below `folder`, or in one split of it, whatever labels it has."""
    choices = Choices(None, split, image_column, "none")
    source = open_source(Path(folder).expanduser(), choices)
    rows, _ = choose_split(source.parts, split or "all", lambda _: None, folder)
    return _without_labels(source, rows)


def _listed(root: Path, choices: Choices) -> Dataset | None:
    reader: Callable[[], Dataset] | None = None
    file = Path(choices.split or "").expanduser()
    if is_file := file.suffix.lower() == ".json" or file.is_file():
        reader = partial(load_coop, root, file)
    if not root.is_dir() or not (reader := reader or listed_layout(root)):
        return None
    dataset = reader()
    is_test = is_file or choices.split in (None, "test")
    if not is_test or choices.image_column or choices.label_column:
        raise TTAError(
            f"{root} is read as a benchmark ({dataset.layout}), whose own files list its test "
            "images and their labels. Leave out --split, --image-column and --label-column."
        )
    names = dataset.class_names
    if choices.classes is not None:
        listed = listed_classes(choices.classes, len(names))
        names = names_for(names, listed, source_of(choices.classes))
    return replace(dataset, name=readable(Path(os.path.abspath(root)).name), class_names=names)  # noqa: PTH100


def _without_labels(source: Source, rows: Rows) -> Dataset:
    if not rows.paths:
        raise TTAError(f"{source.name} holds no images.")
    labels = [UNLABELLED] * len(rows.paths)
    return Dataset(
        source.name, "unlabelled", source.root, rows.paths, labels, [], True, pack=source.pack
    )


def _read(given: Any, choices: Choices) -> Dataset:
    source, wanted = open_source(given, choices), choices.label_column
    listed = None if choices.classes is None else listed_classes(choices.classes)
    expected = {plain(name) for name in [*listed.names, *(listed.keys or ())]} if listed else set()

    def labels_in(rows: Rows) -> Reading | None:
        return None if wanted == "none" else choose_labels(rows, wanted, expected)

    rows, reading = choose_split(source.parts, choices.split, labels_in, source.name)
    if reading is None:
        if wanted != "none":
            refuse_unread(rows, wanted, source.name)
            if source.benchmark and not source.pack:
                raise TTAError(f"{source.name} has images, but no labels.")
        return _without_labels(source, rows)
    refuse_combinations(reading)
    if rows.unread:
        warn(
            f"Not used: {some(rows.unread)}. The labels are from {reading.column.source}. If that "
            "is a list of class names, pass it as --classes."
        )

    def elsewhere() -> list[Reading]:
        columns = (column for each in every_split(source.parts) for column in each.columns)
        return [Reading(c, expected) for c in columns if c.heading == reading.column.heading]

    classes = choices.classes or (source.wordnet_ids if reading.kind == "ids" else None)
    labels, naming = name_classes(reading, elsewhere, classes, source.benchmark, source.name)
    dataset = _with_labels(_without_labels(source, rows), reading, labels)
    dataset = replace(dataset, class_names=naming.names)
    if naming.is_imagenet:
        is_shift = source.benchmark and source.benchmark.family == "natural shift"
        benchmark = source.benchmark.name if source.benchmark and is_shift else None
        return replace(dataset, layout="ImageNet", exif_rotation=False, benchmark=benchmark)
    return _as_benchmark(dataset, source.benchmark)


def _with_labels(dataset: Dataset, reading: Reading, labels: dict[str, list[int]]) -> Dataset:
    """An image with a blank label stays in. One that the labels do not mention is left out."""
    source, is_multi = reading.column.source, any(each[1:] for each in labels.values())
    mentioned = labels if is_multi else set(dataset.paths) if dataset.pack else reading.column.cells
    paths = [path for path in dataset.paths if path in mentioned]
    if left := [path for path in dataset.paths if path not in mentioned]:
        warn(f"{dataset.name} has no label for {some(left)} in {source}, so those are left out.")
    if blank := [path for path in paths if path not in labels]:
        warn(
            f"{len(blank):,} of {len(paths):,} images have no label in {source}: {some(blank)}. "
            "Methods see them, and they are not scored."
        )
    if not dataset.pack:
        paths.sort(key=lambda path: (path not in labels, labels.get(path)))
    found: Any = [labels[p] if is_multi else labels.get(p, [UNLABELLED])[0] for p in paths]
    layout = "packed" if dataset.pack else "class folders"
    return replace(dataset, layout=layout, paths=paths, labels=found)


def _as_benchmark(dataset: Dataset, benchmark: Benchmark | None) -> Dataset:
    """Hubs often hold another split than the papers', which its size gives away."""
    if benchmark is None or benchmark.family == "natural shift":
        return dataset
    size, is_single = (len(dataset.class_names), len(dataset)), benchmark.family == "cross-domain"
    if not dataset.pack:
        fault = "is read as plain class folders, not as the papers' split"
    elif is_single and size == (benchmark.classes, benchmark.images):
        return replace(dataset, benchmark=benchmark.name, exif_rotation=False)
    else:
        fault = f"has {size[1]:,} images of {size[0]} classes, and is not the papers' split"
    warn(f"{dataset.name} {fault}. {benchmark.advice()}")
    return dataset
