"""What a reader finds, and what the user has chosen. A reader decides nothing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from tta_lib.data.class_names import Classes
from tta_lib.support.errors import TTAError

FOLDERS = "the folders"


class Ambiguous(TTAError):
    """The data can be read in several ways, and the message names the flag that chooses."""


class Choices(NamedTuple):
    classes: Classes | None = None
    split: str | None = None
    image_column: str | None = None
    label_column: str | None = None


@dataclass(frozen=True)
class Column:
    """Something that is written about the images, and may be their labels."""

    heading: str
    source: str  # a file's name, or FOLDERS
    cells: dict[str, Any]  # an image's path -> its cell, as written. It may leave images out
    names: list[str] | None = None  # the classes that the source lists, which numbers count
    # What the layout shows: these are labels, or ticks that allow several; they are all that a
    # table has to say; or they are a model's answers.
    sign: Literal["", "labels", "ticks", "alone", "answers"] = ""
    empty: tuple[str, ...] = ()  # folders that lie among the classes and hold nothing


@dataclass(frozen=True)
class Rows:
    paths: list[str]
    columns: list[Column]
    splits: dict[str, str] = field(default_factory=dict)  # an image's path -> its split, if any
    unread: list[str] = field(default_factory=list)  # files that seem to hold labels, and gave none

    def only(self, paths: list[str]) -> "Rows":
        columns = [
            replace(column, cells={p: column.cells[p] for p in paths if p in column.cells})
            for column in self.columns
        ]
        return replace(self, paths=paths, columns=columns)


# A split's name -> what reads it, which for a pack may be slow. With no splits, the name is "".
Parts = dict[str, Callable[[], Rows]]


def joined_columns(columns: Iterable[Column]) -> list[Column]:
    """Like columns about different images are one, as those of a split's shards are."""
    whole: list[Column] = []
    for column in columns:
        kind = (column.heading, column.sign, column.source == FOLDERS)
        alike = (c for c in whole if (c.heading, c.sign, c.source == FOLDERS) == kind)
        first = next((c for c in alike if c.cells.keys().isdisjoint(column.cells.keys())), None)
        if first is None:
            whole.append(replace(column, cells=dict(column.cells)))
        elif first.names != column.names:
            raise TTAError(
                f"{column.source} names other classes than {first.source}. Keep them apart."
            )
        else:
            first.cells.update(column.cells)
    return whole


def joined_rows(each: list[Rows]) -> Rows:
    return Rows(
        [path for rows in each for path in rows.paths],
        joined_columns(column for rows in each for column in rows.columns),
        {path: split for rows in each for path, split in rows.splits.items()},
        sorted({name for rows in each for name in rows.unread}),
    )
