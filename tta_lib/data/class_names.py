"""Reading and checking the names of a task's classes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from tta_lib.bank.recipe import MAX_CLASSES
from tta_lib.bank.ties import merged_classes
from tta_lib.data.benchmarks import plain
from tta_lib.data.class_files import ClassFile, from_structure, in_order, read_class_file
from tta_lib.data.imagenet import is_wordnet_id
from tta_lib.data.spreadsheets import as_key
from tta_lib.support.errors import TTAError, some

Classes = str | Path | Iterable[str] | Mapping[Any, Any]
_GIVEN = "The list of classes"


def listed_classes(classes: Classes, expected: int | None = None) -> ClassFile:
    """A file's names, or those of a list or of a mapping such as `id2label`."""
    if isinstance(classes, str | os.PathLike):
        return read_class_file(Path(classes).expanduser(), expected)
    if isinstance(classes, Mapping):
        plain_values = {
            str(k): v if isinstance(v, list | dict) else str(v) for k, v in classes.items()
        }
        return in_order(from_structure(plain_values, _GIVEN), _GIVEN)
    names = sorted(classes) if isinstance(classes, Set) else list(classes)
    if odd := [n for n in names if isinstance(n, list | tuple | dict | bytes | float | None)]:
        raise TTAError(f"A class's name is text, and not {odd[0]!r:.60}.")
    return ClassFile([str(name) for name in names])


def class_list(classes: Classes) -> list[str]:
    """The names in a file, in a list or mapping, or in a text such as "cat,dog"."""
    if not isinstance(classes, str | os.PathLike):
        listed = listed_classes(classes)
        if not all(key.isdecimal() or is_wordnet_id(key) for key in listed.keys or ()):
            raise TTAError(
                "In this mapping, either the keys or the values could be the classes. Give a list "
                "of names, and any sentences for them as `prompts`."
            )
        return listed.names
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


def names_for(keys: Sequence[str], listed: ClassFile, path: object) -> list[str]:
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
    return _in_order_of(keys, listed.names, path)


def _words(name: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"[^\W_]+", name.casefold())}


def _in_order_of(keys: Sequence[str], names: list[str], path: object) -> list[str]:
    """Names go by position, unless their wording shows that they are in another order."""
    unused: dict[str, list[int]] = defaultdict(list)
    for place, name in enumerate(names):
        unused[plain(name)].append(place)
    places = {
        label: unused[plain(key)].pop(0) for label, key in enumerate(keys) if unused[plain(key)]
    }
    labels_left = [label for label in range(len(keys)) if label not in places]
    places_left = sorted(place for each in unused.values() for place in each)
    is_reordered = labels_left != places_left or any(a != b for a, b in places.items())
    if len(labels_left) > 1:
        # Such as the name "a cat" beside the folder dog, while cat gets a name with no cat in it.
        key_words, name_words = (
            {label: _words(texts[label]) for label in labels_left} for texts in (keys, names)
        )
        astray = [label for label in labels_left if not key_words[label] <= name_words[label]]
        orphans = {frozenset(key_words[n]) for n in astray if re.search(r"[^\W\d]{2}", keys[n])}
        by_word = {min(words): words for words in orphans}
        is_hinted = any(
            by_word[word] <= name_words[n] for n in astray for word in name_words[n] & set(by_word)
        )
        if is_reordered or is_hinted:
            raise TTAError(
                f"{path} is not in the order of the folders, so it is unclear which name goes to "
                f"{some([keys[label] for label in labels_left])}. Write it as a table, with the "
                f'header "folder,name" and rows such as "{keys[labels_left[0]]},NAME".'
            )
    places |= zip(labels_left, places_left, strict=True)
    return [names[places[label]] for label in range(len(keys))]


def source_of(classes: Classes) -> object:
    """What a message calls them."""
    return classes if isinstance(classes, str | os.PathLike) else _GIVEN


def names_from(classes: Classes, keys: Sequence[str] | None, least: int = 0) -> list[str]:
    """New names for `keys`. With no keys, labels count from 0, and need at `least` so many."""
    listed = listed_classes(classes, len(keys) if keys else None)
    numbers = [str(label) for label in range(max(least, len(listed.names)))]
    return names_for(keys or numbers, listed, source_of(classes))


def check_class_names(names: Sequence[str], source: object, is_imagenet: bool = False) -> None:
    if len(names) < 2:
        raise TTAError(f"{source} has {len(names)} class; classifying needs at least 2.")
    if len(names) > MAX_CLASSES:
        raise TTAError(f"{source} has {len(names):,} classes; the limit is {MAX_CLASSES:,}.")
    if "" in names:
        raise TTAError(f"{source} has no name for class {names.index('')}. Give it one.")
    merged = merged_classes(names, is_imagenet)
    if repeated := [repr(names[first]) for label, first in enumerate(merged) if first != label]:
        raise TTAError(
            f"{source} names {some(repeated)} more than once, and only the first could ever win. "
            "Make them one class, or give them different names."
        )
