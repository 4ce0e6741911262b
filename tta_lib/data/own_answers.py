"""Recognising a table of our own answers, so that it is not taken for the truth.

One corrected row says nothing of the others, so a table stays ours however it is edited.
"""

from collections.abc import Iterable
from pathlib import Path

from tta_lib.support.files import digest
from tta_lib.support.folders import cache_folder, cache_root
from tta_lib.support.names import plain
from tta_lib.support.ownership import was_written


def _mark(paths: Iterable[str]) -> str:
    """The same for a copy, and after a spreadsheet has sorted the rows and saved them its way."""
    return digest(sorted(plain(path).lstrip("'") for path in paths if path))


def remember_answers(paths: Iterable[str]) -> None:
    (cache_folder("predicted") / _mark(paths)).touch()


def are_own_answers(table: Path, paths: Iterable[str]) -> bool:
    return was_written(table, "tta predict") or (cache_root() / "predicted" / _mark(paths)).exists()
