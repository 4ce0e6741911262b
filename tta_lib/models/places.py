"""Finding a model on disk again. What we store names it as it was typed, since that gets shared."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tta_lib.models.names import OPENAI_MODELS, POCKET_MODELS
from tta_lib.support.errors import TTAError
from tta_lib.support.files import write_atomically
from tta_lib.support.folders import cache_folder


def _split(source: str) -> tuple[str, Path | None]:
    """What stands before a folder or a weights file, and that path, if the source could be one."""
    if source in (*OPENAI_MODELS, *POCKET_MODELS, "siglip") or source.startswith(
        ("hf:", "hf-hub:")
    ):
        return source, None
    model, colon, rest = source.rpartition(":")
    is_folder = not colon or Path(source).expanduser().is_dir() or Path(source).is_absolute()
    return ("", Path(source).expanduser()) if is_folder else (model + colon, Path(rest))


def note_place(source: str, fingerprint: Callable[[], str]) -> None:
    """Keep the whole path in this machine's cache."""
    before, path = _split(source)
    if path and path.exists() and not path.is_absolute():
        with suppress(OSError):
            place = os.fsencode(f"{before}{path.absolute()}")
            write_atomically(cache_folder("places") / fingerprint(), place)


def found_again(source: str, fingerprint: str) -> str:
    """`source`, as `load_backbone` can take it from the present folder."""
    before, path = _split(source)
    if path is None:
        return source
    with suppress(OSError, ValueError):
        noted = os.fsdecode((cache_folder("places") / fingerprint).read_bytes())
        if noted.startswith(before) and Path(noted.removeprefix(before)).exists():
            return noted
    if not (before or path.exists()):
        raise TTAError(
            f"The model's folder, {source}, is not here. Run this from the folder in which the "
            "model was first named, or put it back."
        )
    return source
