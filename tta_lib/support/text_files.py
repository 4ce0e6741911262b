"""The one place that turns a user's text file into a string."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from tta_lib.support.errors import TTAError

# The mark between two joined files, the Ctrl-Z of old Windows tools, and a pasted code fence.
_NOT_CONTENT = re.compile(r"\ufeff|\x1a+\Z|\A```\w*$|^```\s*\Z", re.MULTILINE)


def check_size(path: Path, most_mb: int) -> None:
    if not path.is_file():
        raise TTAError(f"There is no file at {path}. Check the path.")
    if (size := path.stat().st_size / 1e6) > most_mb:
        raise TTAError(f"{path} has {size:,.0f} MB; the limit for such a file is {most_mb:,} MB.")


def read_text(path: Path, most_mb: int = 1000) -> str:
    """Read UTF-8, UTF-16 or UTF-32, with any line ending."""
    check_size(path, most_mb)
    content = path.read_bytes()
    # Almost any bytes pass for UTF-16 with no mark, so that is allowed only where UTF-8 is not.
    zeros, allowed = content.count(0), ["utf_16", "utf_32"]
    is_utf_8 = 20 * zeros <= len(content) and content.decode(errors="ignore").encode() == content
    allowed += ["utf_16_le", "utf_16_be"] if zeros and not is_utf_8 else ["utf_8"]
    if (found := from_bytes(content, cp_isolation=allowed, threshold=math.inf).best()) is None:
        raise TTAError(f"{path} is not UTF-8. Save the file with the encoding UTF-8.")
    return _NOT_CONTENT.sub("", re.sub(r"\r+\n|\r", "\n", str(found)))


def readable(name: str) -> str:
    """A file's name as text that can be shown, though its bytes may not be UTF-8."""
    return re.sub("[\ud800-\udfff]", "\ufffd", name)


def each_key_once(path: object, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON or YAML reader would keep the last of a repeated key, and lose the others."""
    if len(found := dict(pairs)) < len(pairs):
        twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise TTAError(f"{path} has {twice[:80]!r} twice. Join the two, or rename one.")
    return found


def read_json(path: Path, most_mb: int = 1000) -> Any:
    text = read_text(path, most_mb)
    try:
        return json.loads(text, object_pairs_hook=partial(each_key_once, path))
    except TTAError:
        raise
    except json.JSONDecodeError as error:
        raise TTAError(
            f"{path} is not valid JSON (line {error.lineno}: {error.msg}). "
            "Mend it, or restore it from its source."
        ) from None
    except (RecursionError, ValueError):
        raise TTAError(
            f"{path} is nested too deeply, or holds a number that is too long."
        ) from None


@contextmanager
def any_names() -> Iterator[None]:
    """A block in which pandas takes a file name that is not UTF-8. Arrow's strings cannot."""
    import pandas as pd

    with pd.option_context("mode.string_storage", "python"):
        yield
