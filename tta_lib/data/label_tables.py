"""Tables beside the images: a column that names the images, and whatever else they say."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import filterfalse
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

from tta_lib.data import spreadsheets
from tta_lib.data.images import IMAGE_SUFFIXES
from tta_lib.data.lines import tidy_name
from tta_lib.data.own_answers import are_own_answers
from tta_lib.data.readings import ABOUT_LABELS
from tta_lib.data.rows import Ambiguous, Column, Rows, joined_columns
from tta_lib.data.splits import split_in
from tta_lib.data.spreadsheets import as_key
from tta_lib.support.errors import TTAError, first_line, some, warn
from tta_lib.support.names import plain
from tta_lib.support.text_files import check_size, read_json, read_text

MAX_MB = 100
TABLES = (".csv", ".tsv", ".jsonl", ".parquet")
_IMAGE_HEADING = re.compile("(file|image|img)(name|path|id)?|path")
_TABLE_OF_LABELS = re.compile("label|class|annot|metadata|truth|target|train|test|val")
_NO_TABLE = re.compile(r"(?i)submission|manifest\.json")  # Kaggle's dummy answers, and a bank's
_AN_IMAGE = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b", re.IGNORECASE)


def seems_to_hold_labels(path: Path) -> bool:
    """From its name and its first lines."""
    suffix, name = path.suffix.lower(), path.stem.lower()
    if suffix not in (*TABLES, ".txt", ".json", ".xml", ".mat") or not path.is_file():
        return suffix in (".xlsx", ".xls", ".ods")
    if _TABLE_OF_LABELS.search(name) or re.fullmatch("labels|annotations", path.parent.name):
        return True
    with path.open("rb") as file:
        start = file.read(1000).replace(b"\0", b"").decode("latin-1").lower()
    if suffix == ".txt":  # where prose may use any word
        return bool(re.search(rf"(?m){_AN_IMAGE.pattern}[ \t,;]+\S+ *($|\r)", start))
    return bool(ABOUT_LABELS.search(start) or "annot" in start or _AN_IMAGE.search(start))


def _records(path: Path) -> pd.DataFrame:
    if path.suffix.lower() == ".parquet":
        check_size(path, MAX_MB)
        return pd.read_parquet(path, dtype_backend="pyarrow")
    if path.suffix.lower() == ".jsonl":
        content = [json.loads(line) for line in read_text(path, MAX_MB).split("\n") if line.strip()]
    elif isinstance(content := read_json(path, MAX_MB), dict):  # {"a.jpg": "cat"}
        content = [{"file": k, "label": v} for k, v in content.items() if _AN_IMAGE.search(k)]
    return pd.json_normalize([dict(row) for row in content])


def read_table(path: Path) -> pd.DataFrame:
    """Every cell as text, with any header and title."""
    if path.suffix.lower() in (".json", ".jsonl", ".parquet"):
        try:
            table = _records(path).astype(object)
        except TTAError:
            raise
        except (ValueError, TypeError, RecursionError) as error:
            raise TTAError(f"{path} is no table of records ({first_line(error)}).") from None
        rows = [list(table), *table.where(table.notna(), "").to_numpy().tolist()]
        return pd.DataFrame(rows, dtype=object).map(str).map(tidy_name)
    if not re.search(r"[\t,;|]", text := read_text(path, MAX_MB)):  # "image.jpg 3"
        text = re.sub(r"(?m)(?<=\S) +(\S+) *$", r"\t\1", text)
    return spreadsheets.read_cells(text, path)


def _parts(name: str) -> tuple[list[str], str]:
    """A path's folders and stem, as they compare, and its suffix."""
    *folders, file = re.split(r"[/\\]", tidy_name(name).casefold())
    stem, dot, suffix = file.rpartition(".")
    stem, suffix = (stem, suffix) if dot + suffix in IMAGE_SUFFIXES else (file, "")
    return [*(folder for folder in folders if folder.strip(".")), as_key(stem)], suffix


class Finder:
    """The image that a cell names. It may say more of the path than we see, but nothing else."""

    def __init__(self, images: dict[str, str]) -> None:
        """`images` maps each path, as the table's folder sees it, to the dataset's own."""
        self._by_tail = defaultdict(list)
        for seen, path in images.items():
            parts, suffix = _parts(seen)
            for depth in range(1, len(parts) + 1):
                self._by_tail[tuple(parts[-depth:])].append((path, suffix, len(parts) == depth))

    def _exactly(self, name: str) -> str | None:
        parts, suffix = _parts(name)
        for start in range(len(parts)):
            fits = self._by_tail.get(tuple(parts[start:]), [])
            found = [p for p, own, whole in fits if suffix in ("", own) and (whole or not start)]
            if found:
                found = (found[1:] and [p for p in found if f"/{p}".endswith(f"/{name}")]) or found
                return None if found[1:] else found[0]
        return None

    def __call__(self, name: str) -> str | None:
        # An address is percent-encoded, and has the path before its query or in it.
        spellings = [name, *unquote(name).replace("=", "/", "?" in name).split("?")]
        return next(filter(None, map(self._exactly, dict.fromkeys(spellings))), None)


def _header(above: pd.DataFrame, images: Any) -> Any:
    """Which of the rows `above` the first image's is the header, if any is."""
    is_wide = (above != "").sum(axis=1) >= min(2, above.shape[1])  # a title fills one cell
    is_absent = [bool(_AN_IMAGE.search(cell)) or cell.isdecimal() for cell in above[images]]
    rows = [row for row, absent in zip(above.index, is_absent, strict=True) if not absent]
    rows = [row for row in rows if is_wide[row]]
    known = (row for row in rows if _IMAGE_HEADING.fullmatch(plain(above.at[row, images])))
    return next(known, rows[-1] if rows else None)


def named_images(
    path: Path, images: dict[str, str], image_column: str | None, least_share: float = 0.5
) -> tuple[pd.DataFrame, Any, pd.Series] | None:
    """The table under its header, its column of images, and the image of each row that has one."""
    table, find = read_table(path), cache(Finder(images))
    matches = {key: table[key].map(find).dropna() for key in table}
    counts = {key: found.nunique() for key, found in matches.items()}
    most = max(counts.values(), default=0)
    if not most or most <= least_share * min(len(images), len(table) - 1):
        return None
    best = max(counts, key=counts.__getitem__)
    headings = {key: str(number) for number, key in enumerate(table, 1)}
    if (row := _header(table[table.index < matches[best].index[0]], best)) is not None:
        header = table.loc[row].mask(table.loc[row].duplicated(), "")
        headings = {key: header[key] or headings[key] for key in table}
        table = table[(table.index > row) & (table != table.loc[row]).any(axis=1)]  # it may recur
    else:
        table = spreadsheets.without_title(table) if table.shape[1] > 1 else table
    keys = [key for key in table if counts[key] == most]
    keys = [key for key in keys if _IMAGE_HEADING.fullmatch(plain(headings[key]))] or keys
    if image_column is not None:
        keys = [key for key in table if counts[key] and plain(headings[key]) == plain(image_column)]
    if not keys or any(not matches[key].equals(matches[keys[0]]) for key in keys):
        choices = some([headings[key] for key in table if counts[key]])
        fault = Ambiguous if keys else TTAError
        raise fault(f"{path} names images in the columns {choices}. Give --image-column NAME.")
    found, names = matches[keys[0]], table[keys[0]]
    # If some rows name the table's own folder, those that name another mean other images.
    own = [tidy_name(path.absolute().parent.name).casefold()]
    said = names.map(lambda name: _parts(name)[0][-2:-1])
    if not any("/" in seen for seen in images) and own in said.tolist():
        found = found[[said[row] in ([], own) for row in found.index]]
    table = table.drop(columns=keys[1:]).rename(columns=headings)
    return table.loc[:, ~table.columns.duplicated()], headings[keys[0]], found


def _columns(path: Path, source: str, table: pd.DataFrame, images: Any, found: Any) -> list[Column]:
    if absent := [name for name in table[images].drop(found.index) if name]:
        warn(f"{path}: left out the rows of {some(absent)}, which name no image here.")
    is_ours = {"label", "confidence"} <= set(table) and are_own_answers(path, table[images])
    if is_ours:
        warn(
            f"{path} began as a model's own answers, so they are not taken for labels. If you have "
            "checked every row, delete its column `confidence`, or give --label-column label."
        )
    is_headless, table = images.isdecimal(), table.drop(columns=images).loc[found.index]
    if "confidence" in table:  # `predict --top` adds the runners-up
        table = table.drop(columns=table.filter(regex=r"^label_\d+$").columns)
    numbers = table.map(as_key)
    is_ticked = table.shape[1] > 1 and not is_headless and numbers.isin(["0", "1"]).all(axis=None)
    if is_ticked and not any(plain(name) in ("label", "class", "target") for name in table):
        ticks = [table.columns[row].tolist() for row in (numbers == "1").to_numpy()]
        return [Column("ticks", source, dict(zip(found, ticks, strict=True)), sign="ticks")]
    is_alone = is_headless or (table.shape[1] == 1 and _TABLE_OF_LABELS.search(path.stem.lower()))
    columns = []
    for heading in table:
        cells: dict[str, Any] = defaultdict(list)  # an image may have several rows
        for image, cell in zip(found, table[heading], strict=True):
            cell = re.sub(r"""^[\[({]\s*["']?([^,]*?)["']?,?\s*[\])}]$""", r"\1", cell)  # ['cat']
            cells[image] += [cell] * (cell not in cells[image])
        cells = {image: each if each[1:] else each[0] for image, each in cells.items()}
        sign: Any = "answers" if is_ours and heading == "label" else "alone" if is_alone else ""
        columns.append(Column(heading, source, cells, sign=sign))
    return columns


def _scope(table: str, rows: Rows, root: Path) -> dict[str, str]:
    """The images that a table could mean. Ids often start again in each split."""
    folder = table[: table.rfind("/") + 1]
    if folder == "../":
        return {f"{root.absolute().name}/{path}": path for path in rows.paths}
    below = {p[len(folder) :]: p for p in rows.paths if p.startswith(folder)}
    split = split_in(Path(table).stem)
    return {
        seen: path
        for seen, path in (below or {path: path for path in rows.paths}).items()
        if not split or split_in(rows.splits[path]) in ("", split)
    }


def _notes(rows: Rows, root: Path, files: set[str]) -> Iterator[Column]:
    """a.txt or a.cls beside a.jpg, as in an unpacked shard."""
    for kind in ("cls", "txt"):
        notes = {path: f"{path.rpartition('.')[0]}.{kind}" for path in rows.paths}
        notes = {path: note for path, note in notes.items() if note in files}
        with suppress(TTAError):  # a long text, or one in some old encoding, is no label
            if cells := {path: read_text(root / note, 1) for path, note in notes.items()}:
                yield Column(kind, "notes", cells)


def with_tables(rows: Rows, root: Path, files: list[str], image_column: str | None) -> Rows:
    """`rows` of the images below `root`, with what is said of them in any of the other `files`."""
    stems = {path.rpartition("/")[2].rpartition(".")[0] for path in rows.paths}
    columns, unread = [*rows.columns, *_notes(rows, root, set(files))], list(rows.unread)
    lists: dict[str, set[str]] = defaultdict(set)
    for file in filterfalse(_NO_TABLE.search, files):
        path, named = root / file, None
        is_likely = seems_to_hold_labels(path)
        is_readable = path.suffix.lower() in (*TABLES, ".txt", ".json") and path.stem not in stems
        if is_readable and (is_likely or path.suffix.lower() in TABLES):
            try:
                named = named_images(path, _scope(file, rows, root), image_column)
            except Ambiguous:
                raise
            except TTAError as error:  # which matters only if nothing else has the labels
                file = f"{file} ({str(error).removeprefix(str(path)).strip(' .')})"
        if named:
            columns += _columns(path, file, *named)
            lists[split_in(path.stem)] |= set(named[2])
        elif is_likely:
            unread.append(file)
    lists.pop("", None)
    splits = {image: split for split, images in lists.items() for image in images}
    # Tables that are named after splits divide the images, as folders would.
    if len(lists) > 1 and len(splits) == sum(map(len, lists.values())):
        rows = replace(rows, splits={p: rows.splits[p] or splits.get(p, "") for p in rows.paths})
    return replace(rows, columns=joined_columns(columns), unread=unread)
