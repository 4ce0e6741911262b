"""Which column or level of folders holds the labels, and which cells hold none."""

import re
from collections import Counter
from collections.abc import Container
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from shlex import quote
from statistics import median
from typing import Any

from tta_lib.bank.recipe import MAX_CLASSES
from tta_lib.data.imagenet import is_wordnet_id
from tta_lib.data.lines import tidy_name
from tta_lib.data.rows import FOLDERS, Ambiguous, Column, Rows
from tta_lib.data.spreadsheets import as_key
from tta_lib.support.errors import TTAError, some, warn
from tta_lib.support.names import as_name, plain

ABOUT_LABELS = re.compile("label|class|categor|breed|species|target|truth|wnid|synset|^cls$")
_THE_LABELS = ("label", "labels", "labelname", "finelabel", "cls")
_CORRECTIONS = re.compile("correct(ed|ion)|(true|new|final|fixed|reviewed|^re)(label|class)")
_NEVER_LABELS = re.compile("predict|pred(label|class|$)|score|confidence|caption|width|height")
# What pandas, R, spreadsheets and people write in a cell that has no value.
_MISSING = re.compile(r"(?i:#?n/?a|<na>|nan|null)|None|-1(\.0)?|[-?]")


def is_unlabelled(name: str) -> bool:
    """What exporters call the images that have no label."""
    return bool(re.fullmatch("unlabell?ed|nolabels?|notlabell?ed|unannotated", plain(name)))


@lru_cache(maxsize=MAX_CLASSES)  # a large dataset has few labels, many times over
def _tidied(text: str) -> str:
    return as_key(tidy_name(text))


def _texts(cell: Any) -> tuple[str, ...]:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, list | tuple):
        return tuple(text for each in cell for text in _texts(each))
    if cell is None or (isinstance(cell, int) and cell < 0):
        return ()
    text = as_name(cell) if isinstance(cell, bytes) else str(cell)
    return (_tidied(text),)


class Reading:
    """One column, taken as the labels. `expected` has the plain names of the user's classes."""

    def __init__(self, column: Column, expected: Container[str] = ()) -> None:
        self.column, self.expected = column, expected
        self.heading = plain(column.heading.rpartition(".")[2])
        self.in_folders = column.source == FOLDERS
        self.flag = column.heading if self.in_folders else f"{column.source}:{column.heading}"
        self.order: list[str] | None = None  # its labels, as a column beside it numbers them

    @cached_property
    def written(self) -> dict[str, tuple[str, ...]]:
        """Each labelled image's labels, with numbers as they stand."""
        texts = {path: _texts(cell) for path, cell in self.column.cells.items()}
        names, distinct = self.column.names or [], {t for each in texts.values() for t in each}
        missing = () if self.in_folders else filter(_MISSING.fullmatch, distinct - set(names))
        none = {text for text in missing if plain(text) not in self.expected}
        none |= {text for text in distinct if not text or is_unlabelled(self.name_of(text))}
        kept = ((path, tuple(t for t in each if t not in none)) for path, each in texts.items())
        return {path: each for path, each in kept if each}

    def name_of(self, text: str) -> str:
        names = self.column.names or []
        return names[int(text)] if text.isdecimal() and int(text) < len(names) else text

    @cached_property
    def labels(self) -> dict[str, tuple[str, ...]]:
        return {path: tuple(map(self.name_of, each)) for path, each in self.written.items()}

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(label for each in self.labels.values() for label in each)

    @cached_property
    def kind(self) -> str:
        if all(map(is_wordnet_id, self.counts)):
            return "ids"
        return "numbers" if all(map(str.isdecimal, self.counts)) else "words"

    @cached_property
    def could_be_labels(self) -> bool:
        """Measurements, captions and a model's answers could not."""
        if self.column.sign == "answers" or _NEVER_LABELS.search(self.heading) or not self.counts:
            return False
        if self.in_folders or self.column.names or self.is_expected:
            return True
        is_varied = len(self.counts) > 0.8 * len(self.labels)
        is_prose = is_varied and median(label.count(" ") for label in self.counts) >= 3
        is_measured = is_varied and any(re.fullmatch(r"-?\d*\.\d+", each) for each in self.counts)
        return not (is_prose or is_measured)

    @property
    def is_stated(self) -> bool:
        """Whether anything says that these are labels."""
        column, table = self.column, Path(self.column.source).stem.lower()
        is_whole_table = column.sign in ("alone", "ticks") and ABOUT_LABELS.search(table)
        is_headed = ABOUT_LABELS.search(self.heading) or _CORRECTIONS.search(self.heading)
        return bool(column.sign == "labels" or column.names or is_whole_table or is_headed)

    @property
    def is_expected(self) -> bool:
        return all(plain(label) in self.expected for label in self.counts)

    def covers(self, other: "Reading") -> bool:
        """Whether `other` says nothing more: the same labels, or numbers or ids for them."""
        pairs = {(self.labels.get(path, ()), each) for path, each in other.labels.items()}
        if self.kind == other.kind:
            return all([*map(plain, ours)] == [*map(plain, theirs)] for ours, theirs in pairs)
        is_one_to_one = len(pairs) == len(dict(pairs)) == len({theirs for _, theirs in pairs})
        return is_one_to_one and self.labels.keys() == other.labels.keys()

    def corrects(self, other: "Reading") -> bool:
        shared = set(map(plain, self.counts)) & set(map(plain, other.counts))
        return bool(_CORRECTIONS.search(self.heading) or (shared and self.kind != "numbers"))

    def __str__(self) -> str:
        labels = some([name[:30] for name in self.counts], 3)
        return f"--label-column {quote(self.flag)} ({'the folders ' * self.in_folders}{labels})"


def _rivals(readings: list[Reading]) -> list[Reading]:
    """The readings that the evidence leaves."""
    # Where the training split has a column `target`, what the test split has instead is no label.
    is_withheld = any(r.is_stated and not (r.labels or r.in_folders) for r in readings)
    readings = [each for each in readings if each.could_be_labels]
    found = [each for each in readings if each.is_stated]
    alone = [r for r in readings if r.column.sign in ("alone", "ticks") and not is_withheld]
    found = found or [each for each in readings if each in alone or each.is_expected]
    found = found or [each for each in readings if each.in_folders and each.kind == "ids"]
    if any(each.kind == "ids" for each in found):  # the numbers beside those are a box's corners
        found = [r for r in found if not (r.kind == "numbers" and r.column.sign == "alone")]
    if any(Path(each.column.source).stem == "metadata" for each in found):  # Hugging Face's rule
        found = [each for each in found if not each.in_folders]
    for main in [each for each in found if each.heading in _THE_LABELS][:1]:
        # A table may say much else beside its labels, but not other labels of the same classes.
        aside = [r for r in found if r.column.source == main.column.source]
        aside = [r for r in aside if r.heading not in _THE_LABELS and not main.covers(r)]
        found = [each for each in found if each not in aside]
    found += [r for r in readings if r not in found and any(map(r.corrects, found))]
    asked_for = [each for each in found if each.is_expected]
    unrelated = [r for r in found if not any(plain(label) in r.expected for label in r.counts)]
    is_settled = asked_for and all(r in asked_for or r in unrelated for r in found)
    return asked_for if is_settled and not any(r.kind == "numbers" for r in asked_for) else found


def _asked_for(readings: list[Reading], wanted: str) -> list[Reading]:
    """For "fixed,label", a blank cell of the first column is filled from the second."""
    found = [
        each
        for each in readings
        if plain(wanted) in map(plain, (each.flag, each.column.heading, each.column.source))
        and each.labels
    ]
    first, _, rest = wanted.partition(",")
    if not found and rest:
        for above, below in product(_asked_for(readings, first), _asked_for(readings, rest)):
            cells = dict.fromkeys(below.column.cells, ()) | below.labels | above.labels
            found.append(Reading(replace(below.column, cells=cells), below.expected))
    return found


def choose_labels(rows: Rows, wanted: str | None, expected: Container[str]) -> Reading | None:
    """The one reading that fits, or None if these images have no labels."""
    readings = [Reading(column, expected) for column in rows.columns]
    if wanted is None:
        found = _rivals(readings)
        for each in (r for r in readings if r.column.sign == "alone" and r.counts):
            if not each.could_be_labels:
                warn(f"{each.flag} holds captions or measurements, and those are no classes.")
    else:
        found = _asked_for(readings, wanted)
    if not found:
        return None
    kinds = ["numbers", "words", "ids"]
    best = max(found, key=lambda r: (len(r.labels), bool(r.column.names), kinds.index(r.kind)))
    if not all(map(best.covers, found)):
        listing = "".join(f"\n  {each}" for each in found)
        if sum(each.in_folders for each in found) > 1:
            listing += "\n  Or give one of the outer folders alone, such as one domain or severity."
        fewest = min(found, key=lambda each: len(each.labels))
        if len(fewest.labels) < len(best.labels) and not best.in_folders:
            both = quote(f"{fewest.flag},{best.flag}")
            listing += f"\n  --label-column {both} (the first, or the second where that is blank)"
        raise Ambiguous(f"The labels could be read in more than one way. Choose one:{listing}")
    for numbers in (r for r in found if r.kind == "numbers" != best.kind and not best.in_folders):
        paths = sorted(best.labels, key=lambda path: int(numbers.labels[path][0]))
        best.order = list(dict.fromkeys(best.labels[path][0] for path in paths))
    unused = (r for r in readings if r not in found and r.could_be_labels and r.is_stated)
    if wanted is None and (flags := [each.flag for each in unused]):
        warn(f"{best.flag} gives the labels, and not {some(flags)}. --label-column picks another.")
    return best


def refuse_unread(rows: Rows, wanted: str | None, source: object) -> None:
    """Images are taken to have no labels only if nothing beside them could be their labels."""
    readings = [each for each in map(Reading, rows.columns) if each.labels]
    if wanted is not None:
        listing = "".join(f"\n  {each}" for each in readings) or " It has none."
        raise TTAError(f"{source} has no column {wanted!r} with labels in it.{listing}")
    possible = [
        each
        for each in readings
        if not each.in_folders
        if (each.could_be_labels and 1 < len(each.counts) < len(each.labels))
        or (each.heading in _THE_LABELS and each.column.sign != "answers")
    ]
    if possible:
        listing = "".join(f"\n  {each}" for each in [*possible, "--label-column none"])
        raise TTAError(f"No header says which column has the labels of {source}. Choose:{listing}")
    if rows.unread:
        raise TTAError(
            f"{some(rows.unread)} gave no labels for the images of {source}. Expected a table with "
            "a column of the images' file names, and a column `label`. Pass a list of class names "
            "as --classes. If the images have no labels, give --label-column none."
        )


def refuse_combinations(reading: Reading) -> None:
    """Several labels in one cell must never become a class."""
    source = reading.column.source
    for path, labels in reading.labels.items():
        if len(labels) > 1 and reading.column.sign != "ticks":
            raise TTAError(
                f"{source} has several labels for {path}, both {labels[0]} and {labels[1]}. "
                "Give each image one."
            )
    if reading.in_folders:
        return
    distinct = set(reading.counts).difference(reading.column.names or ())
    parts = {label: re.split(r"\s*[,+&/]\s*", label) for label in distinct}
    listed = Counter(part for each in parts.values() for part in set(each))
    for label in sorted(distinct):
        is_list = re.search(r"^[\[({].*[,:].*[\])}]$|[|;].", label)
        # "tench, Tinca tinca" is one name: its parts are in no other label.
        is_joined = len(parts[label]) > 1 and all(listed[part] > 1 for part in parts[label])
        if is_list or is_joined or (" " in label and set(label.split()) <= distinct):
            raise TTAError(
                f"{source} has several labels in one cell, {label[:80]!r}. Give each image one."
            )
