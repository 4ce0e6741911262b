"""A class's name as text, and the one way in which two names are compared."""

import re
import unicodedata
from typing import Any

from tta_lib.support.errors import TTAError

# A hyphen only joins words. In "A-" and "1-2" it is part of the name.
_SEPARATORS = re.compile(r"[\s_\x00\u200b]|(?<=\w)-(?=[^\W\d])|(?<=[^\W\d])-(?=\w)")


def plain(name: str) -> str:
    """A name without its case, spaces, underscores or hyphens."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold())


def as_name(given: Any) -> str:
    """Text, UTF-8 bytes, a number, or synonyms, of which the first that is no id stands for all."""
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, list | tuple) and given:
        synonyms = [as_name(each) for each in given]
        return next((name for name in synonyms if not re.fullmatch(r"n?\d+", name)), synonyms[0])
    if isinstance(given, list | tuple | dict | float | None):
        raise TTAError(f"A class's name is text, and not {given!r:.60}.")
    try:
        return given.decode() if isinstance(given, bytes) else str(given)
    except UnicodeDecodeError:
        raise TTAError(f"The name {given!r:.60} is not UTF-8. Give the names as text.") from None
