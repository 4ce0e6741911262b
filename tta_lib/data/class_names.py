"""Reading and checking the names of a task's classes."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tta_lib.bank.recipe import MAX_CLASSES
from tta_lib.data.benchmarks import plain
from tta_lib.data.imagenet import is_wordnet_id
from tta_lib.errors import TTAError, some, warn
from tta_lib.text_files import read_lines

__all__: list[str] = []


def read_class_file(path: Path) -> tuple[list[str], list[str] | None]:
    """The names in a class file, and their WordNet ids if its lines are "<wnid> <name>"."""
    lines = read_lines(path)
    parts = [line.partition(" ") for line in lines]
    if all(is_wordnet_id(first) and rest for first, _, rest in parts):
        return [rest for _, _, rest in parts], [first for first, _, _ in parts]
    return lines, None


def class_list(classes: str | Path) -> list[str]:
    """The names in a file, or in a list such as "cat,dog"."""
    path = os.path.expanduser(classes)  # noqa: PTH111
    # Unlike Path.is_file, this does not fail on a list too long to be a file's name.
    if "," not in str(classes) or os.path.isfile(path):  # noqa: PTH113
        if not Path(path).is_file():
            raise TTAError(f"There is no file at {path}. Give a file of names, or a list: cat,dog.")
        return read_class_file(Path(path))[0]
    return [name.strip() for name in str(classes).split(",") if name.strip()]


def names_from_file(path: Path, keys: Sequence[str]) -> list[str]:
    """One name for each of `keys`, which are a dataset's folders or own names in label order."""
    names, ids = read_class_file(path)
    if ids is not None and all(map(is_wordnet_id, keys)):
        by_id = dict(zip(ids, names, strict=True))
        if missing := [key for key in keys if key not in by_id]:
            raise TTAError(f"{path} has no name for {some(missing)}. Add a line for each.")
        return [by_id[key] for key in keys]
    if len(names) != len(keys):
        raise TTAError(
            f"{path} has {len(names)} names, but the dataset has {len(keys)} classes. "
            f"Give one name on each line, in this order: {some(keys)}."
        )
    by_spelling = {plain(name): name for name in names}
    if sorted(by_spelling) == sorted(map(plain, keys)):
        # The dataset's own names. Taken by position, another order would mislabel every image.
        return [by_spelling[plain(key)] for key in keys]
    return names


def check_class_names(names: Sequence[str], source: object, known_repeats: bool = False) -> None:
    if len(names) < 2:
        raise TTAError(f"{source} has {len(names)} class; classifying needs at least 2.")
    if len(names) > MAX_CLASSES:
        raise TTAError(f"{source} has {len(names):,} classes; the limit is {MAX_CLASSES:,}.")
    if "" in names:
        raise TTAError(f"{source} has no name for class {names.index('')}. Give it one.")
    repeated = [repr(name) for name, count in Counter(names).items() if count > 1]
    if repeated and not known_repeats:
        warn(
            f"{source} names {some(repeated)} more than once. They stay separate classes, "
            "but their scores tie, and the first always wins."
        )
