"""Reading and checking the names of a task's classes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from tta_lib.bank.recipe import MAX_CLASSES
from tta_lib.bank.ties import merged_classes
from tta_lib.data.class_files import (
    ClassFile,
    from_structure,
    in_order,
    read_class_file,
    structured,
)
from tta_lib.data.imagenet import is_wordnet_id
from tta_lib.data.spreadsheets import as_key
from tta_lib.support.errors import TTAError, some
from tta_lib.support.names import as_name, plain

Classes = str | Path | Iterable[Any] | Mapping[Any, Any]
_GIVEN = "The list of classes"


def listed_classes(classes: Classes, expected: int | None = None) -> ClassFile:
    """A file's names, or those of a list or of a mapping such as `id2label`."""
    if isinstance(classes, str | os.PathLike):
        return read_class_file(Path(classes).expanduser(), expected)
    if isinstance(classes, Mapping):
        content = {
            as_name(k): v if isinstance(v, list | dict) else as_name(v) for k, v in classes.items()
        }
        return in_order(from_structure(content, _GIVEN), _GIVEN)
    names = sorted(classes) if isinstance(classes, Set) else classes
    return ClassFile([as_name(name) for name in names])


def is_typed_list(classes: str | os.PathLike[str]) -> bool:
    # Unlike Path.is_file, this does not fail on a list too long to be a file's name.
    is_file = os.path.isfile(os.path.expanduser(classes))  # noqa: PTH111, PTH113
    return not is_file and bool(re.search(r"[,;]|^\s*[\[{]", str(classes)))


def typed_classes(text: str) -> Any:
    """What was typed in place of a file: JSON, or names with commas between them."""
    if (content := structured(text, Path("--classes"))) is not None:
        return content
    if re.match(r"""\s*[\[{]\s*["']""", text):
        raise TTAError(f"The classes {text[:60]} start as JSON, but lack its closing bracket.")
    if re.fullmatch(r"\s*\[[^\[\]]*\]\s*", text):  # a shell has taken the JSON's quotes
        text = text.strip()[1:-1]
    return [name.strip() for name in re.split("," if "," in text else ";", text) if name.strip()]


def class_list(classes: Classes) -> list[str]:
    """The names in a file, in a list or mapping, or in a text such as "cat,dog"."""
    if isinstance(classes, str | os.PathLike):
        if os.path.isfile(path := os.path.expanduser(classes)):  # noqa: PTH111, PTH113
            return read_class_file(Path(path)).names
        if len(classes := typed_classes(str(classes))) < 2:
            raise TTAError(
                f"There is no file at {path}, and as a list that is one class. Classifying needs "
                'at least two: give a file of names, or a list such as "cat,something else".'
            )
    listed = listed_classes(classes)
    if not all(key.isdecimal() or is_wordnet_id(key) for key in listed.keys or ()):
        raise TTAError(
            "In this mapping, either the keys or the values could be the classes. Give a list "
            "of names, and any sentences for them as `prompts`."
        )
    return listed.names


def names_for(keys: Sequence[str], listed: ClassFile, path: object) -> list[str]:
    """One name for each of `keys`, which are a dataset's own labels in order."""
    by_key = dict(zip(listed.keys or (), listed.names, strict=False))
    by_key = {plain(key): name for key, name in by_key.items()} | by_key
    found = [by_key.get(as_key(key)) or by_key.get(plain(key), "") for key in keys]
    if all(found):
        return found
    is_keyed = any(found) or all(map(is_wordnet_id, keys))
    if is_keyed and not all(map(str.isdecimal, by_key)):
        missing = [key for key, name in zip(keys, found, strict=True) if not name]
        raise TTAError(f"{path} has no name for {some(missing)}. Add a line for each.")
    if len(listed.names) != len(keys):
        named = set(map(plain, listed.names))
        missing = [key for key in keys if plain(key) not in named]
        hint = f", with {some(missing)} among them" * (0 < len(missing) < len(keys))
        raise TTAError(
            f"{path} has {len(listed.names)} names ({some(listed.names, 3)}), but the dataset has "
            f"{len(keys)} classes{hint}. Give one name on each line, with no title or comment, in "
            f"this order: {some(keys)}."
        )
    return _in_order_of(keys, listed.names, path)


def _is_short_for(key: str, name: str) -> bool:
    """As tv is for television, or the other way round."""
    short, long = sorted((plain(key), plain(name)), key=len)
    letters = iter(long)
    return all(letter in letters for letter in short)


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
    if len(labels_left) == 1:  # the name that is left over may be that of a class with no images
        is_reordered = labels_left != places_left
        is_reordered &= not _is_short_for(keys[labels_left[0]], names[places_left[0]])
    if labels_left and (is_reordered or (is_hinted and len(labels_left) > 1)):
        raise TTAError(
            f"{path} is not in the order of the dataset's labels, so it is unclear which name goes "
            f"to {some([keys[label] for label in labels_left])}. Write it as a table, with the "
            f'header "folder,name" and rows such as "{keys[labels_left[0]]},NAME".'
        )
    places |= zip(labels_left, places_left, strict=True)
    return [names[places[label]] for label in range(len(keys))]


def source_of(classes: Classes | None) -> object:
    """What a message calls them."""
    return classes if isinstance(classes, str | os.PathLike) else _GIVEN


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
