"""A list of classes, in the forms that people keep one: lines, a table, JSON or YAML."""

import json
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import yaml

from tta_lib.bank.recipe import MAX_CLASSES
from tta_lib.data import spreadsheets
from tta_lib.data.imagenet import imagenet_names, is_wordnet_id, wordnet_ids
from tta_lib.data.lines import tidy_name
from tta_lib.data.spreadsheets import ID_HEADINGS, NAME_HEADINGS, as_key, column_headed
from tta_lib.support.errors import TTAError, first_line
from tta_lib.support.text_files import each_key_once, read_text

MAX_MB = 5
_HEADINGS = f"{NAME_HEADINGS} {ID_HEADINGS}"


class ClassFile(NamedTuple):
    names: list[str]  # by number if the file numbers them, and otherwise in its own order
    keys: list[str] | None = None  # what stands beside each: a number, a WordNet id or a folder
    is_bare: bool = False  # mere lines, of which the first could be a title


def read_class_file(path: Path, expected: int | None = None) -> ClassFile:
    """`expected` is the number of classes, if known. It tells a header from a class."""
    text, suffix = read_text(path, MAX_MB), path.suffix.lower()
    lines = [tidy for line in text.split("\n") if (tidy := tidy_name(line))]
    if not lines:
        raise TTAError(f"{path} is empty. Put one name on each line.")
    if (content := structured(text, path)) is not None:
        return in_order(from_structure(content, path), path)
    if len(lines) > MAX_CLASSES + 10:
        raise TTAError(f"{path} has {len(lines):,} lines; the limit is {MAX_CLASSES:,} classes.")
    listed = in_order(_from_text(text, lines, path, expected, suffix in (".csv", ".tsv")), path)
    return listed._replace(is_bare=listed.names == lines)


def in_order(listed: ClassFile, path: object) -> ClassFile:
    names, keys = listed.names, listed.keys
    if (
        keys is None
        and names
        and set(names) <= set(wordnet_ids() if is_wordnet_id(names[0]) else ())
    ):
        known = dict(zip(wordnet_ids(), imagenet_names(), strict=True))
        names, keys = [known[name] for name in names], names
    if keys and len(set(keys)) < len(keys):
        twice = pd.Index(keys)[pd.Index(keys).duplicated()][0]
        raise TTAError(f"{path} has two rows for {twice}. A class list has one for each class.")
    if keys and len({key.isdecimal() for key in keys}) > 1:
        odd = next(key for key in keys if not key.isdecimal())
        raise TTAError(f"{path} numbers its classes, but has {odd!r} in place of a number.")
    if keys and all(key.isdecimal() for key in keys):
        rows = sorted(zip(keys, names, strict=True), key=lambda row: int(row[0]))
        keys, names = [key for key, _ in rows], [name for _, name in rows]
    return ClassFile(names, keys)


def structured(text: str, path: Path) -> Any:
    """YAML's reader also takes a Python list or dict, as many published label files are."""
    is_bracketed = re.fullmatch(r"\s*(\{.*\}|\[\s*[\"'{\[].*\])\s*", text, re.DOTALL)
    if not (is_bracketed or path.suffix.lower() in (".json", ".yaml", ".yml")):
        return None
    with suppress(json.JSONDecodeError, RecursionError):
        return json.loads(text, parse_int=str, object_pairs_hook=partial(each_key_once, path))

    class Loader(yaml.BaseLoader):  # which makes nothing but text, lists and dicts
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            each_key_once(path, [(str(key.value), None) for key, _ in node.value])
            return super().construct_mapping(node, deep)

    try:
        return yaml.load(text, Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise TTAError(f"{path} is not valid JSON or YAML ({first_line(error)}).") from None


def from_structure(content: Any, path: object) -> ClassFile:
    if isinstance(content, dict):
        parts = {spreadsheets.heading(key): value for key, value in content.items()}
        for wrapper in ("id2label", "names", "classes", "classnames", "labels", "categories"):
            if isinstance(parts.get(wrapper), dict | list):
                return from_structure(parts[wrapper], path)
        # {"0": ["n01440764", "tench"]} and {"0": "tench"} both end with the name.
        content = [[k, v[-1] if isinstance(v, list) and v else v] for k, v in content.items()]
    rows = content if isinstance(content, list) else []
    if rows and all(isinstance(row, dict) for row in rows):
        table = pd.DataFrame(rows).fillna("").rename(columns=spreadsheets.heading)
        return _from_table(table.astype(str).map(tidy_name), path)
    rows = [row if isinstance(row, list) else [row] for row in rows]
    if not rows or not all(isinstance(cell, str | int | float) for row in rows for cell in row):
        raise TTAError(f'{path} is no list of classes. Write ["cat", "dog"] or {{"0": "cat"}}.')
    return _from_table(pd.DataFrame(rows).fillna("").astype(str).map(tidy_name), path)


def _from_text(
    text: str, lines: list[str], path: Path, expected: int | None, is_table: bool
) -> ClassFile:
    if len(lines) == 1:  # one row of names
        row = spreadsheets.read_cells(text, path).to_numpy().ravel().tolist()
        if set(map(spreadsheets.heading, row)) <= set(_HEADINGS.split()):
            raise TTAError(f"{path} has a header, and no classes below it.")
        return ClassFile(row)
    # A line of a plain list may hold a comma or a semicolon, so there a table has to show itself.
    if is_table or re.search("[,;|]|\\S\t+\\S", lines[-1] + text.strip().rpartition("\n")[2]):
        cells = spreadsheets.read_cells(text, path)
        headed = spreadsheets.below_header(cells, _HEADINGS)
        if headed is not None and not (cells.shape[1] == 1 and len(cells) == expected):
            return _from_table(headed, path)
        if cells.shape[1] == 1:
            lines = cells.iloc[:, 0].tolist() if is_table else lines
        elif _id_columns(rows := spreadsheets.without_title(cells)) or (
            is_table and rows.shape[1] == 2 and (cells != "").all(axis=None) and "," not in text
        ):
            return _from_table(rows, path)
    if len(lines) - 1 == expected and spreadsheets.heading(lines[0]) in _HEADINGS.split():
        lines = lines[1:]
    return _numbered(lines)


def _numbered(lines: list[str]) -> ClassFile:
    """Split "0 cat", "1. cat" or "n02123045 cat", but not "1 euro" and "2 euro"."""
    found = [re.fullmatch(r"(n\d{8}|\d+)(?:[.:)] ?| - | )(\D.*|\d.* .*)", line) for line in lines]
    if not all(found):
        return ClassFile(lines)
    keys, names = [as_key(each[1]) for each in found if each], [each[2] for each in found if each]
    counts = any(set(keys) == set(map(str, range(n, n + len(keys)))) for n in (0, 1))
    if all(map(is_wordnet_id, keys)) or (counts and len(set(names)) > 0.9 * len(names)):
        return ClassFile(names, keys)
    return ClassFile(lines)


def _id_columns(table: pd.DataFrame) -> list[Any]:
    """Those of WordNet ids, and then those of numbers."""
    kinds = (is_wordnet_id, lambda cell: as_key(cell).isdecimal())
    return [name for kind in kinds for name in table if len(table) and table[name].map(kind).all()]


def _from_table(table: pd.DataFrame, path: object) -> ClassFile:
    ids = _id_columns(table)
    words = table.drop(columns=ids)
    name = column_headed(words, NAME_HEADINGS)
    key = column_headed(table, ID_HEADINGS)
    has_only_ids = words.empty and key is not None and not column_headed(table, NAME_HEADINGS)
    if has_only_ids and not table[key].map(is_wordnet_id).all():
        raise TTAError(f"{path} has a column of numbers, and no column of names.")
    if name is None:
        # With no ids, two columns are a folder and its name.
        place = 1 if not ids and words.shape[1] == 2 else 0
        name = (words if words.shape[1] else table).columns[place if words.shape[1] else -1]
        key = words.columns[0] if place else key
    # A column of numbers with some other heading, such as a count, says nothing of the order.
    key = key if key is not None else next((c for c in ids if c != name and _may_be_id(c)), None)
    if len(blank := table[table[name] == ""]):
        raise TTAError(f"{path}, row {blank.index[0]}, has no name in its column of names.")
    keys = None if key is None or key == name else table[key].map(as_key).tolist()
    return ClassFile(table[name].tolist(), keys)


def _may_be_id(column: Any) -> bool:
    return not isinstance(column, str) or column in ("", *_HEADINGS.split())
