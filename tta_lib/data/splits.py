"""What splits are called, and the one function that chooses among them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from tta_lib.data.readings import Reading
from tta_lib.data.rows import FOLDERS, Column, Parts, Rows, joined_rows
from tta_lib.support.errors import TTAError, some, unknown, warn
from tta_lib.support.names import plain

_PREFERRED = ["test", "val", "dev", "eval", "train"]
SPLIT = rf"(?<![a-z])({'|'.join(_PREFERRED)})(?:ing|idation|id)?(?:labels?|set|data)?(?![a-z])"


def split_in(name: str) -> str:
    """The split that a longer name mentions: "val" for validation-0.parquet. Otherwise ""."""
    return "".join(re.findall(SPLIT, name.lower())[-1:])


def is_split(name: str) -> bool:
    endings = r"(?:ing|id|idation)?[-_ ]?(?:set|data|images|\d{0,4})"
    return bool(re.fullmatch(rf"(?:seg_)?(?:{'|'.join(_PREFERRED)}){endings}", name.lower()))


def _rank(name: str) -> tuple[int, str]:
    places = (place for place, each in enumerate(_PREFERRED) if each in name.lower())
    return next(places, len(_PREFERRED)) if is_split(name) else len(_PREFERRED), name


def _typed(cell: object) -> str:
    return plain(str(cell)).rstrip(".")


def _holds_splits(column: Column) -> bool:
    if column.source == FOLDERS or column.names or "label" in column.heading.lower():
        return False
    cells = set(map(_typed, {c for c in column.cells.values() if isinstance(c, str) and c}))
    is_headed = plain(column.heading) in ("split", "subset", "set", "partition")
    return sum(map(is_split, cells)) > (0 if is_headed else len(cells) / 2)


def _without_splits(rows: Rows) -> Rows:
    return replace(rows, columns=[column for column in rows.columns if not _holds_splits(column)])


def _divided(rows: Rows, name: str) -> dict[str, Rows]:
    """A column that tells several splits apart counts before the folders and the file's name."""
    columns = filter(_holds_splits, rows.columns)
    written = {path: _typed(cell) for c in columns for path, cell in c.cells.items() if cell}
    splits = rows.splits | (written if len(set(written.values())) > 1 else {})
    groups, rows = defaultdict(list), _without_splits(rows)
    for path in rows.paths:
        groups[splits.get(path) or name or "other"].append(path)
    return {split: rows.only(groups[split]) for split in sorted(groups, key=_rank)}


def every_split(parts: Parts) -> Iterator[Rows]:
    for name, read in parts.items():
        with suppress(TTAError):  # few people download the whole of a training split
            yield from _divided(read(), name).values()


def _named_split(parts: Parts, wanted: str) -> Rows:
    likely = [name for name in parts if name in (wanted, split_in(wanted))] or parts
    found = {s: rows for name in likely for s, rows in _divided(parts[name](), name).items()}
    same = [split for split in found if plain(split) == plain(wanted)]
    same += [split for split in found if is_split(wanted) and _rank(split)[0] == _rank(wanted)[0]]
    if not same:
        raise unknown("split", wanted, sorted({*found, "all"} - {"other"}))
    return found[same[0]]


def choose_split(
    parts: Parts, wanted: str | None, labels_in: Callable[[Rows], Reading | None], source: object
) -> tuple[Rows, Reading | None]:
    """The `wanted` split, or else the first with labels. With no labels anywhere, every image."""
    if wanted not in (None, "all"):
        return (rows := _named_split(parts, wanted)), labels_in(rows)
    for name in sorted(parts, key=_rank) if wanted is None else ():
        for split, rows in (splits := _divided(parts[name](), name)).items():
            if reading := labels_in(rows):
                if rest := sorted({*splits, *(parts.keys() - {name})} - {split}, key=_rank):
                    warn(
                        f"{source} has splits, and {split} is used, but not {some(rest)}. "
                        "For another, give --split NAME or --split all."
                    )
                return rows, reading
    rows = _without_splits(joined_rows([read() for read in parts.values()]))
    return rows, labels_in(rows) if wanted else None
