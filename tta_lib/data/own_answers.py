"""Recognising a table of our own answers that nobody has corrected, so that it is not the truth."""

from collections.abc import Iterable
from pathlib import Path

from tta_lib.support.files import digest
from tta_lib.support.folders import cache_folder, cache_root
from tta_lib.support.names import plain
from tta_lib.support.ownership import not_ours

Answers = Iterable[tuple[str, object]]  # an image's path and its label


def _mark(answers: Answers) -> str:
    """The same for a copy, and after a spreadsheet has sorted the rows and saved them its way."""
    given = ((path, label) for path, label in answers if label and isinstance(label, str))
    return digest(sorted([plain(text).lstrip("'") for text in pair] for pair in given))


def remember_answers(answers: Answers) -> None:
    (cache_folder("answers") / _mark(answers)).touch()


def are_own_answers(table: Path, answers: Answers) -> bool:
    is_as_written = not not_ours(table.parent, "tta predict", [table.name])
    return is_as_written or (cache_root() / "answers" / _mark(answers)).exists()
