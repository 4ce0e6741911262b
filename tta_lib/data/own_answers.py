"""Recognising a table of our own answers, so that it is not taken for the truth.

One corrected row says nothing of the others, so a table stays ours however it is edited.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd

from tta_lib.support.files import digest, write_atomically
from tta_lib.support.folders import cache_folder, cache_root
from tta_lib.support.names import plain
from tta_lib.support.ownership import was_written

_SUFFIX = "-v1.json"
_ROUNDING = 0.01  # of a confidence, by a spreadsheet


def _mark(paths: Iterable[str]) -> str:
    """The same for a copy, and after a spreadsheet has sorted the rows and saved them its way."""
    return digest(sorted(plain(path).lstrip("'") for path in paths if path))


def remember_answers(table: pd.DataFrame) -> None:
    (mark := cache_folder("predicted") / _mark(table["path"])).touch()
    kept = table.filter(["path", "label", "confidence", "ask"]).astype(object)
    text = json.dumps(kept.where(kept.notna(), None).to_dict("list"))
    with suppress(OSError):  # a corrected copy is then refused, with the way round that
        write_atomically(Path(f"{mark}-{digest(text)[:12]}{_SUFFIX}"), text.encode())


def are_own_answers(table: Path, paths: Iterable[str]) -> bool:
    return was_written(table, "tta predict") or (cache_root() / "predicted" / _mark(paths)).exists()


def _remembered(*lists_of_paths: Iterable[str]) -> Iterator[pd.DataFrame]:
    for mark in set(map(_mark, lists_of_paths)):
        for file in (cache_root() / "predicted").glob(f"{mark}-*{_SUFFIX}"):
            with suppress(OSError, ValueError, KeyError):
                yield pd.DataFrame(json.loads(file.read_bytes())).set_index("path")


def asked_images(paths: Iterable[str]) -> set[str]:
    tables = (table for table in _remembered(paths) if "ask" in table)
    return {path for table in tables for path in table["ask"].dropna().index}


def answers_behind(copy: pd.DataFrame, paths: Iterable[str]) -> pd.Series | None:
    """Each path's label in the table that this began as, which its confidences identify.

    The folder's `paths` find it if rows were deleted, and the copy's if images were added.
    """
    if "confidence" not in copy:
        return None
    sure = pd.to_numeric(copy["confidence"].str.replace(",", "."), errors="coerce")

    def gap(table: pd.DataFrame) -> float:
        gaps = (copy["image"].map(table["confidence"].astype(float)) - sure).abs()
        return gaps[sure.notna()].fillna(1).clip(upper=_ROUNDING).mean()

    best = min(_remembered(paths, copy["image"]), key=gap, default=None)
    return best["label"] if best is not None and gap(best) < _ROUNDING / 2 else None
