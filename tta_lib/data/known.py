"""The labels that a person gave for a few images, and the random sample that they are scored on."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
import torch

from tta_lib.bank.bank import NO_LABEL, STRAY, Bank
from tta_lib.data.label_tables import Finder, named_images, read_table
from tta_lib.data.own_answers import answers_behind, asked_images
from tta_lib.support.errors import TTAError, some, warn
from tta_lib.support.files import digest
from tta_lib.support.names import as_name, plain
from tta_lib.support.text_files import any_names

NONE_OF_THESE = "none of these"
LEAST_SAMPLE = 10  # fewer rows could be the start of the random draw by accident
_OUR_COLUMNS = re.compile(r"confidence\d*|label\d+|known|ask|sample")
_YES, _NO = {"true", "yes", "y", "x", "1", "1.0", "ok"}, {"false", "no", "n", "0", "0.0", ""}

Given: TypeAlias = str | Path | Mapping[Any, Any] | pd.Series  # a file, or each path's class


class Known(NamedTuple):
    labels: dict[str, int]  # a path -> its class, or the number of classes for "none of these"
    is_chosen: bool  # by us or by our mistakes, so that they are not typical of the folder


def random_draw(paths: Sequence[str]) -> list[str]:
    """It depends on the paths alone, so a sample is recognised in any table, and can grow."""
    return sorted(paths, key=digest)


def labelled_sample(known: Collection[str], paths: Sequence[str]) -> list[str]:
    """The random draw, as far as it has been labelled with no gap."""
    sample = list(takewhile(known.__contains__, random_draw(paths)))
    return sample if len(sample) >= min(LEAST_SAMPLE, len(paths)) else []


def _classes(class_names: Sequence[str]) -> dict[str, int]:
    """Each spelling's class. Our tables put a quote before a name that looks like a formula."""
    exact = {name: label for label, name in reversed(list(enumerate(class_names)))}
    loose = {quote + plain(name): label for name, label in exact.items() for quote in ("", "'")}
    return {plain(NONE_OF_THESE): len(class_names)} | loose | exact


def _checked(table: pd.DataFrame, file: Path, paths: Sequence[str]) -> pd.DataFrame:
    """The rows of a copy of our own answers that a person changed or confirmed."""
    marks = table.get("known", pd.Series("", table.index)).str.lower()
    if odd := sorted(set(marks) - _YES - _NO):
        raise TTAError(f"{file}: the column `known` has {some(odd)}. Write yes, or leave it blank.")
    is_known, ours = marks.isin(_YES), answers_behind(table, paths)
    if ours is not None:
        then, now = table["image"].map(ours).fillna(""), table["label"]
        is_known |= now.map(plain).str.lstrip("'") != then.map(plain).str.lstrip("'")
    else:
        fault = (
            f"{file} looks like a copy of a model's answers, but the original is not in this "
            "machine's cache, so a changed row cannot be told from the others. Put yes in a column "
            "`known` on each row that you have checked"
        )
        if not is_known.any():
            raise TTAError(f"{fault}. If that is all of them, keep only `path` and `label`.")
        warn(f"{fault}: only those {is_known.sum()} count.")
    wanted = table.filter(["ask", "sample"]).ne("").any(axis=1) & ~is_known
    if wanted.any():
        warn(
            f"{file}: {some(list(table['image'][wanted]))} were asked about, and neither changed "
            "nor confirmed, so they do not count. Where the label is right, put yes under `known`."
        )
    return table[is_known]


def _pairs_in(
    file: Path, paths: Sequence[str], classes: Collection[str]
) -> tuple[list[tuple[str, str]], bool]:
    """Each image's name and label as they are written, and whether we chose the rows."""
    quoted = {f"'{path}": path for path in paths if path[0] in "=+-@"}
    named = named_images(file, quoted | {path: path for path in paths}, None, least_share=0)
    if named is None:
        cells = read_table(file)
        if len(cells) == 1 and "label" in map(plain, cells.iloc[0]):  # no label as yet
            return [], False
        start = some(cells.to_numpy().ravel()[:6], 6) or "no row"
        raise TTAError(
            f"{file} names none of these images: it has {start}. "
            f"Give the columns `path` and `label`, with paths such as {paths[0]}."
        )
    table, images, found = named
    names, table = table[images], table.drop(columns=images).rename(columns=plain)
    table = table.loc[:, ~table.columns.duplicated()]
    free = [name for name in table if not _OUR_COLUMNS.fullmatch(name)]
    fits = [n for n in free if n == "label" or any(plain(c) in classes for c in set(table[n]))]
    if len(fits := fits or free) != 1:
        fault = f"could have labels in {some(fits)}" if fits else "has no labels"
        raise TTAError(f"{file} {fault}. Keep them in one column, headed `label`.")
    table = table.assign(label=table[fits[0]], image=found.reindex(table.index).fillna(names))
    is_copy = "confidence" in table or "known" in table
    table = _checked(table, file, paths) if is_copy else table
    return list(zip(table["image"], table["label"], strict=True)), is_copy or "ask" in table


@any_names()
def read_known(given: Given, paths: Sequence[str], class_names: Sequence[str]) -> Known:
    """What does not fit these images and classes is refused by name. Blanks are left out."""
    classes, source, is_chosen = _classes(class_names), "known", False
    if isinstance(given, str | Path):
        pairs, is_chosen = _pairs_in(Path(source := str(given)).expanduser(), paths, classes)
    elif isinstance(given, Mapping | pd.Series):
        filled = ((path, name) for path, name in given.items() if pd.isna(name) is not True)
        pairs = [(str(path), as_name(name)) for path, name in filled]
    else:
        raise TTAError(f"known is a file or a dict of path: class, not a {type(given).__name__}.")
    here, pairs = {path: path for path in paths}, [pair for pair in pairs if pair[1].strip()]
    find = here.get if all(path in here for path, _ in pairs) else Finder(here)
    if absent := [path or "a blank path" for path, _ in pairs if not (path in here or find(path))]:
        raise TTAError(
            f"{source} names {some(absent)}, which is not one image here. Give paths such as "
            f"{paths[0]}."
        )
    if strange := {name: 0 for _, name in pairs if not {name, plain(name)} & classes.keys()}:
        raise TTAError(
            f"{source} has the label {some(list(map(repr, strange)))}, which is none of the "
            f"classes: {some(class_names, 12)}. Mend it, list it, or write {NONE_OF_THESE!r}."
        )
    labels: dict[str, int] = {}
    for path, name in pairs:
        image, label = here.get(path) or str(find(path)), classes.get(name)
        label = classes[plain(name)] if label is None else label
        if (first := labels.setdefault(image, label)) != label:
            other = [*class_names, NONE_OF_THESE][first]
            raise TTAError(f"{source} labels {image} both {other!r} and {name!r}. Keep one.")
    if isinstance(given, str | Path) and not labels:
        warn(f"{source} gives no label of yours as yet: each is blank, or as the model gave it.")
    return Known(labels, is_chosen)


def with_known(bank: Bank, known: Given) -> Bank:
    """All of the bank's images, with a label only on those that may be scored.

    Where we chose the labelled images, that is only the random sample among them.
    """
    if bank.multi_label or not bank.class_names:
        raise TTAError(f"{bank.name} needs a list of classes, with one for each image.")
    paths = bank.paths_with_skipped
    labels, is_chosen = read_known(known, paths, bank.class_names)
    sample, asked = labelled_sample(labels, bank.paths), asked_images(paths)
    if is_chosen or 2 * len(asked & labels.keys()) > len(labels):
        if not sample:
            raise TTAError(
                "These labels are of images that were asked about or corrected, so accuracy on "
                "them says nothing of the others. Draw a random sample with `tta predict --sample "
                "100`, and label or confirm its rows in order, with no gap."
            )
        labels = {path: labels[path] for path in sample}
    found = torch.tensor([labels.get(path, NO_LABEL) for path in bank.paths])
    kind = "random sample" if len(sample) == len(labels) else "labelled rows"
    found[found == len(bank.class_names)] = STRAY
    return replace(bank, labels=found, name=f"{bank.name} ({kind})")
