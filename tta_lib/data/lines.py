"""Names and lists, as people type them."""

import re
import unicodedata
from pathlib import Path

from tta_lib.support.errors import TTAError
from tta_lib.support.text_files import read_text


def tidy_name(name: str) -> str:
    """One spelling for text that looks the same: accents composed, and nothing invisible."""
    visible = re.sub("[\x00\u200b]", "", unicodedata.normalize("NFC", name))
    return " ".join(visible.split())


def read_lines(path: Path, most_mb: int = 1000) -> list[str]:
    """The lines that are not blank, with their spacing tidied."""
    lines = [tidy for line in read_text(path, most_mb).split("\n") if (tidy := tidy_name(line))]
    if not lines:
        raise TTAError(f"{path} is empty. Put one entry on each line.")
    return lines
