"""The one place that turns a user's text file into a string."""

import codecs
import json
import re
import unicodedata
from pathlib import Path
from typing import Any

from tta_lib.errors import TTAError

__all__: list[str] = []

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def _encoding(raw: bytes) -> str:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return encoding
    # UTF-16 without a mark shows itself by the zero half of each ASCII character.
    even, odd = raw[0::2].count(0), raw[1::2].count(0)
    if max(even, odd) > len(raw) // 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8-sig"


def read_text(path: Path) -> str:
    """Read UTF-8, UTF-16 or UTF-32, with any line ending."""
    if not path.is_file():
        raise TTAError(f"There is no file at {path}. Check the path.")
    raw = path.read_bytes()
    try:
        text = raw.decode(_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise TTAError(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8.") from None
    # Joined files carry a mark in the middle; old Windows tools end a file with Ctrl-Z.
    return re.sub(r"\r+\n|\r", "\n", text.replace("\ufeff", "").rstrip("\x1a"))


def tidy_name(name: str) -> str:
    """One spelling for text that looks the same: accents composed, and nothing invisible."""
    visible = re.sub("[\x00\u200b]", "", unicodedata.normalize("NFC", name))
    return " ".join(visible.split())


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, with their spacing tidied."""
    lines = [tidy for line in read_text(path).split("\n") if (tidy := tidy_name(line))]
    if not lines:
        raise TTAError(f"{path} is empty. Put one entry on each line.")
    return lines


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise TTAError(
            f"{path} is not valid JSON (line {error.lineno}: {error.msg}). "
            "Mend it, or restore it from its source."
        ) from None
