"""Datasets with a folder for each class, named by word, by WordNet id or by number."""

import unicodedata
from pathlib import Path

from tta_lib.data.benchmarks import BENCHMARKS, benchmark_at
from tta_lib.data.class_names import names_from_file, read_class_file
from tta_lib.data.dataset import Dataset
from tta_lib.data.imagenet import imagenet_names, is_wordnet_id, wordnet_ids
from tta_lib.data.images import find_images, is_image, visible_entries
from tta_lib.errors import TTAError, some, warn

__all__: list[str] = []


def load_folders(root: Path, class_file: Path | None) -> Dataset:
    entries = visible_entries(root)
    images = {entry.name: list(find_images(entry)) for entry in entries if entry.is_dir()}
    if not any(images.values()):
        raise TTAError(
            f"{root} has no folders of images. Expected one folder for each class, "
            "or a CoOp split_zhou_*.json beside the images."
        )
    if loose := [entry.name for entry in entries if is_image(entry)]:
        warn(f"{root}: left out {some(loose)}, as an image needs a class folder.")

    if empty := [folder for folder, found in images.items() if not found]:
        warn(f"{root}: {some(empty)} has no images, but still counts as a class.")

    folders = list(images)
    if any(map(is_wordnet_id, folders)):
        layout, keys, names = _wordnet_classes(root, folders, class_file)
    elif all(folder.isdecimal() for folder in folders):
        layout, keys, names = _numbered_classes(root, folders, class_file)
    else:
        layout, keys = "class folders", folders
        # macOS stores accents decomposed; a tokenizer and a class file have them composed.
        names = [unicodedata.normalize("NFC", folder) for folder in folders]
        names = names_from_file(class_file, names) if class_file else names
    rows = [
        (path.relative_to(root).as_posix(), label)
        for label, key in enumerate(keys)
        for path in images.get(key, [])
    ]
    paths, labels = [path for path, _ in rows], [label for _, label in rows]
    return Dataset(root.resolve().name, layout, root, paths, labels, names, layout != "ImageNet")


def _wordnet_classes(
    root: Path, folders: list[str], class_file: Path | None
) -> tuple[str, list[str], list[str]]:
    known = dict(zip(wordnet_ids(), imagenet_names(), strict=True))
    if strangers := [folder for folder in folders if folder not in known]:
        if class_file:
            return "class folders", folders, names_from_file(class_file, folders)
        raise TTAError(
            f"{root} has WordNet-id folders, but {some(strangers)} are not among ImageNet's 1000. "
            "Move them away, or name every folder with --classes FILE."
        )
    is_200_way = tuple(folders) in (wordnet_ids("imagenet_a"), wordnet_ids("imagenet_r"))
    keys = folders if is_200_way else list(known)
    names = names_from_file(class_file, keys) if class_file else [known[key] for key in keys]
    return "ImageNet", keys, names


def _numbered_classes(
    root: Path, folders: list[str], class_file: Path | None
) -> tuple[str, list[str], list[str]]:
    folders = sorted(folders, key=int)
    by_number = {int(folder): folder for folder in folders}
    if len(by_number) < len(folders):
        raise TTAError(f"{root} has two folders for one number, such as 1 and 01. Merge them.")
    if class_file:
        names, _ = read_class_file(class_file)
        if len(names) > max(len(folders), int(folders[-1])):  # some classes have no folder
            return "class folders", [by_number.get(n, "") for n in range(len(names))], names
        return "class folders", folders, names_from_file(class_file, folders)
    is_v2 = benchmark_at(root) == BENCHMARKS["ImageNet-V2"] and int(folders[-1]) < 1000
    if is_v2 or list(by_number) == list(range(1000)):
        return "ImageNet", [by_number.get(n, "") for n in range(1000)], imagenet_names()
    warn(f"{root}: the folders are numbers, and so are the prompts. Name them with --classes FILE.")
    return "class folders", folders, folders
