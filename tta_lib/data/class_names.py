"""Reading and checking the names of a task's classes."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tta_lib.bank.recipe import MAX_CLASSES
from tta_lib.data.benchmarks import plain
from tta_lib.data.class_files import ClassFile, read_class_file
from tta_lib.data.imagenet import is_wordnet_id
from tta_lib.data.spreadsheets import as_key
from tta_lib.errors import TTAError, some, warn

__all__: list[str] = []


def class_list(classes: str | Path) -> list[str]:
    """The names in a file, or in a list such as "cat,dog"."""
    text, path = str(classes), os.path.expanduser(classes)  # noqa: PTH111
    # Unlike Path.is_file, this does not fail on a list too long to be a file's name.
    if os.path.isfile(path):  # noqa: PTH113
        return read_class_file(Path(path)).names
    names = [name.strip() for name in re.split("," if "," in text else ";", text) if name.strip()]
    if len(names) < 2:
        raise TTAError(
            f"There is no file at {path}, and as a list that is one class. Classifying needs at "
            'least two: give a file of names, or a list such as "cat,something else".'
        )
    return names


def names_for(keys: Sequence[str], listed: ClassFile, path: Path) -> list[str]:
    """One name for each of `keys`, which are a dataset's folders or own names in label order."""
    by_key = dict(zip(listed.keys or (), listed.names, strict=False))
    if all(as_key(key) in by_key for key in keys):
        return [by_key[as_key(key)] for key in keys]
    are_numbers = all(key.isdecimal() for key in by_key)
    if not are_numbers and (any(key in by_key for key in keys) or all(map(is_wordnet_id, keys))):
        missing = [key for key in keys if key not in by_key]
        raise TTAError(f"{path} has no name for {some(missing)}. Add a line for each.")
    if len(listed.names) != len(keys):
        raise TTAError(
            f"{path} has {len(listed.names)} names ({some(listed.names, 3)}), but the dataset has "
            f"{len(keys)} classes. Give one name on each line, with no title or comment, in this "
            f"order: {some(keys)}."
        )
    by_spelling = {plain(name): name for name in listed.names}
    if sorted(by_spelling) == sorted(map(plain, keys)):
        # The dataset's own names. Taken by position, another order would mislabel every image.
        return [by_spelling[plain(key)] for key in keys]
    return listed.names


def names_from_file(path: Path, keys: Sequence[str]) -> list[str]:
    return names_for(keys, read_class_file(path, len(keys)), path)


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
