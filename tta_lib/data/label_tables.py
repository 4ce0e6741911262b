"""Labels in a table beside the images, as Kaggle, Hugging Face and Tiny ImageNet keep them."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from tta_lib.data import spreadsheets
from tta_lib.data.images import IMAGE_SUFFIXES, visible_entries
from tta_lib.data.lines import tidy_name
from tta_lib.data.spreadsheets import as_key, column_headed
from tta_lib.support.errors import TTAError, first_line, some, warn
from tta_lib.support.text_files import read_text

MAX_MB = 100
_LABELS = "labelname classname label class labels category breed species target classid labelid"
_FILES = "filename filepath file path imagepath imagename imageid image img id"
_ABOUT_LABELS = re.compile("label|class|annot|metadata|truth|target|train|test|val", re.IGNORECASE)
_TABLES = (".csv", ".tsv", ".jsonl")


def label_files(folder: Path) -> Iterator[Path]:
    """The files in `folder` that look as if they held labels."""
    for path in filter(Path.is_file, visible_entries(folder)):
        suffix = path.suffix.lower()
        if "submission" in path.name.lower():
            continue
        if suffix in (*_TABLES, ".txt", ".json", ".xlsx", ".mat") and _ABOUT_LABELS.search(
            path.stem
        ):
            yield path
        elif suffix in _TABLES:
            with path.open("rb") as file:
                if re.search(
                    rb"label|class|categor|breed|species|target",
                    file.read(500).lower().replace(b"\0", b""),
                ):
                    yield path


def _read(path: Path) -> pd.DataFrame:
    text = read_text(path, MAX_MB)
    if path.suffix.lower() == ".jsonl":
        try:
            rows = [dict(json.loads(line)) for line in text.split("\n") if line.strip()]
            table = pd.DataFrame(rows, dtype=object)
        except (ValueError, TypeError, RecursionError) as error:
            raise TTAError(f"{path} is not valid JSON Lines ({first_line(error)}).") from None
        return table.fillna("").map(str).map(tidy_name).rename(columns=spreadsheets.heading)
    if not re.search(r"[\t,;|]", text):  # "image.jpg 3"
        text = re.sub(r"(?m)(?<=\S) +(\S+) *$", r"\t\1", text)
    cells = spreadsheets.read_cells(text, path)
    headed = spreadsheets.below_header(cells, f"{_LABELS} {_FILES}")
    return spreadsheets.without_title(cells) if headed is None else headed


def _without_suffix(name: str) -> str:
    stem, dot, suffix = name.replace("\\", "/").removeprefix("./").rpartition(".")
    return stem if f".{suffix.lower()}" in IMAGE_SUFFIXES else stem + dot + suffix


def _finder(images: list[Path]) -> dict[str, Path | None]:
    """Each way in which a table may name an image. None where that would fit several."""
    found: dict[str, Path | None] = {}
    for image in images:
        tails = ["/".join(image.parts[-depth:]) for depth in range(1, 5)]
        for key in {as_key(tidy_name(k)) for t in tails for k in (t, _without_suffix(t))}:
            found[key] = None if key in found else image
    return found


def _images_named(cells: pd.Series, finder: dict[str, Path | None], path: Path) -> pd.Series:
    """A row may say more of an image's path than lies below the table, but nothing else."""

    def folders(name: str) -> list[str]:
        return [part for part in tidy_name(name).casefold().split("/")[:-1] if part.strip(".")]

    def find(name: str) -> Path | None:
        tails = ("/".join(name.split("/")[-depth:]) for depth in range(4, 0, -1))
        if image := next(filter(None, (finder.get(as_key(tail)) for tail in tails)), None):
            below = Path(os.path.relpath(image, path.parent)).as_posix()
            pairs = zip(folders(name)[::-1], folders(below)[::-1], strict=False)
            return image if all(ours == theirs for ours, theirs in pairs) else None
        return None

    names = cells.str.replace("\\", "/").str.removeprefix("./")
    found = pd.Series([find(name) for name in names], names.index, object)
    # If some rows name the table's own folder, those that name another mean other images.
    own = [tidy_name(path.absolute().parent.name).casefold()]
    said = [folders(name)[-1:] for name in names]
    if own in said and all(image.parent == path.parent for image in found.dropna()):
        return found.where([each in ([], own) for each in said], None)
    return found


def _one_label_each(labels: pd.Series, path: Path) -> pd.Series:
    """A list of one is that label. A combination must never become a class."""
    labels = labels.str.replace(r"""^[\[({]\s*["']?([^,]*?)["']?,?\s*[\])}]$""", r"\1", regex=True)
    distinct = set(labels)
    parts = {label: re.split(r"\s*[,+&/]\s*", label) for label in distinct}
    listed = Counter(part for each in parts.values() for part in set(each))
    for label in sorted(distinct):
        is_list = re.search(r"^[\[({].*,.*[\])}]$|[|;].", label)
        # "tench, Tinca tinca" is one name: its parts are in no other label.
        is_joined = len(parts[label]) > 1 and all(listed[part] > 1 for part in parts[label])
        if is_list or is_joined or (" " in label and set(label.split()) <= distinct):
            raise TTAError(
                f"{path} has several labels in one cell, {label!r}. Give each image one."
            )
    return labels


def _are_captions(cells: pd.Series) -> bool:
    is_prose = cells.nunique() > 0.8 * len(cells) and cells.str.count(" ").median() >= 3
    return is_prose or cells.name in ("caption", "captions", "prompt", "sentence")


def _labels(table: pd.DataFrame, path: Path) -> pd.Series:
    if (column := column_headed(table, _LABELS)) or table.shape[1] == 1:
        return table[column or table.columns[0]]
    if table.shape[1] and not isinstance(table.columns[0], str):
        return table.iloc[:, 0]
    ticked = table.map(as_key) == "1"
    if table.map(as_key).isin(["0", "1"]).all(axis=None):  # a column for each class
        if (ticked.sum(axis=1) > 1).any():
            raise TTAError(f"{path} ticks several labels for an image. Give each image one.")
        return ticked.idxmax(axis=1).where(ticked.any(axis=1), "")
    raise TTAError(f"{path} has the columns {some(list(table))}. Head the one of labels `label`.")


def _is_plain(label: str) -> tuple[bool, bool, int]:
    return label.isascii(), label.islower(), -len(label)


def images_by_label(path: Path, images: list[Path]) -> dict[str, list[Path]] | None:
    """None if the table is not about these images."""
    if path.suffix.lower() not in (*_TABLES, ".txt") or (table := _read(path)).shape[1] < 2:
        return None
    finder = _finder(images)
    matches = {column: _images_named(table[column], finder, path) for column in table}
    named = column_headed(table, _FILES)
    column = max(matches, key=lambda each: (matches[each].nunique(), each == named))
    found = matches[column].dropna()
    if found.nunique() <= min(len(images), len(table)) / 2:
        return None
    labels = _labels(table.drop(columns=column), path).map(as_key)
    if _are_captions(labels):
        warn(f"{path} holds captions, such as {labels.iloc[0][:60]!r}, and those are no classes.")
        return None
    labels = _one_label_each(labels, path)
    # People type one label in several ways. The commonest spelling stands for them all.
    alike = labels.str.normalize("NFKC").str.casefold().str.rstrip(".")
    usual = labels.groupby(alike).transform(lambda each: max(each.mode(), key=_is_plain))
    if merged := sorted({*labels[(labels != usual) & (labels.str.len() > 1)]}):
        warn(f"{path}: {some(merged)} is taken for another spelling of a label that it also has.")
        labels = labels.where(~labels.isin(merged), usual)
    groups: dict[str, list[Path]] = defaultdict(list)
    label_of: dict[Path, str] = {}
    for row, image in found[labels[found.index] != ""].items():
        if label_of.setdefault(image, labels[row]) != labels[row]:
            raise TTAError(f"{path} labels {image.name} both {label_of[image]} and {labels[row]}.")
    for image in sorted(label_of):
        groups[label_of[image]].append(image)
    if absent := table[column].drop(found.index).tolist():
        warn(f"{path}: left out the rows of {some(absent)}, which name no image here.")
    if unlabelled := [image.name for image in images if image not in label_of]:
        warn(f"{path} has no label for {some(unlabelled)}, which are left out.")
    return dict(sorted(groups.items()))
