"""Datasets whose labels are words, WordNet ids or numbers: as folders' names, or in a table."""

import unicodedata
from pathlib import Path

from tta_lib.data.benchmarks import BENCHMARKS, benchmark_at
from tta_lib.data.class_names import Classes, listed_classes, names_for, names_from, source_of
from tta_lib.data.dataset import Dataset
from tta_lib.data.imagenet import imagenet_names, is_wordnet_id, wordnet_ids
from tta_lib.data.images import warn_of_other_files
from tta_lib.data.splits import labelled_images
from tta_lib.support.errors import TTAError, some, warn
from tta_lib.support.text_files import readable


def load_folders(root: Path, classes: Classes | None) -> Dataset:
    images = labelled_images(root, classes if isinstance(classes, Path) else None)
    warn_of_other_files({path.parent for found in images.values() for path in found})
    folders = list(images)
    if any(map(is_wordnet_id, folders)):
        layout, keys, names = _wordnet_classes(root, folders, classes)
    elif all(folder.isdecimal() for folder in folders):
        layout, keys, names = _numbered_classes(root, folders, classes)
    else:
        layout, keys = "class folders", folders
        # macOS stores accents decomposed; a tokenizer and a class file have them composed.
        names = [unicodedata.normalize("NFC", readable(folder)) for folder in folders]
        if not classes and (garbled := [readable(f) for f in folders if readable(f) != f]):
            raise TTAError(
                f"The name of the folder {some(garbled)} is not UTF-8, so it makes no prompt. "
                "Rename it, or name the classes with --classes FILE."
            )
        names = names_from(classes, names) if classes else names
    rows = [
        (path.relative_to(root).as_posix(), label)
        for label, key in enumerate(keys)
        for path in images.get(key, [])
    ]
    paths, labels = [path for path, _ in rows], [label for _, label in rows]
    return Dataset(root.resolve().name, layout, root, paths, labels, names, layout != "ImageNet")


def _wordnet_classes(
    root: Path, folders: list[str], classes: Classes | None
) -> tuple[str, list[str], list[str]]:
    known = dict(zip(wordnet_ids(), imagenet_names(), strict=True))
    if strangers := [folder for folder in folders if folder not in known]:
        if classes:
            return "class folders", folders, names_from(classes, folders)
        raise TTAError(
            f"{root} has WordNet-id folders, but {some(strangers)} are not among ImageNet's 1000. "
            "Move them away, or name every folder with --classes FILE."
        )
    is_200_way = tuple(folders) in (wordnet_ids("imagenet_a"), wordnet_ids("imagenet_r"))
    keys = folders if is_200_way else list(known)
    # Tiny ImageNet lists its 200 classes in wnids.txt.
    beside = (folder / "wnids.txt" for folder in (root, root.absolute().parent))
    if classes := classes or next(filter(Path.is_file, beside), None):
        listed = listed_classes(classes, len(folders))
        if listed.keys and set(folders) <= set(listed.keys) <= set(known) and not is_200_way:
            keys = sorted(listed.keys)
        elif len(listed.names) == len(folders):
            keys = folders
        names = names_for(keys, listed, source_of(classes))
    else:
        names = [known[key] for key in keys]
    return "ImageNet", keys, names


def _numbered_classes(
    root: Path, folders: list[str], classes: Classes | None
) -> tuple[str, list[str], list[str]]:
    folders = sorted(folders, key=int)
    by_number = {int(folder): folder for folder in folders}
    if len(by_number) < len(folders):
        raise TTAError(f"{root} has two folders for one number, such as 1 and 01. Merge them.")
    if classes:
        listed, last = listed_classes(classes, len(folders)), int(folders[-1])
        count, numbers = len(listed.names), listed.keys or []
        if all(n.isdecimal() for n in numbers) and set(map(str, by_number)) <= set(numbers):
            return "class folders", [by_number.get(int(n), "") for n in numbers], listed.names
        if count <= len(folders) or count < last or (count == last and 0 in by_number):
            return "class folders", folders, names_for(folders, listed, source_of(classes))
        # Some classes have no folder, so where do the numbers start?
        if count > last and 0 not in by_number:
            raise TTAError(
                f"{root} has no folder 0, and fewer folders than {source_of(classes)} has names, "
                f"so the numbers could count from 0 or from 1. Put each number before its name, "
                "as in "
                f'"0 {listed.names[0]}" or "1 {listed.names[0]}".'
            )
        first = int(count == last)
        return "class folders", [by_number.get(n + first, "") for n in range(count)], listed.names
    is_v2 = benchmark_at(root) == BENCHMARKS["ImageNet-V2"] and int(folders[-1]) < 1000
    if is_v2 or list(by_number) == list(range(1000)):
        return "ImageNet", [by_number.get(n, "") for n in range(1000)], imagenet_names()
    warn(f"{root}: the labels are numbers, and so are the prompts. Name them with --classes FILE.")
    return "class folders", folders, folders
