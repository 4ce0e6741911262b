"""Writing files so that a failure leaves either the old content or the new."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from tta_lib.errors import TTAError

__all__: list[str] = []

PARTIAL_SUFFIX = ".partial"


def cache_folder(name: str) -> Path:
    root = os.environ.get("TTA_CACHE_DIR") or platformdirs.user_cache_dir("tta_lib")
    folder = Path(root) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def digest(*parts: object) -> str:
    """A stable SHA-256 of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def partial_files(folder: Path) -> list[tuple[str, Path]]:
    """Each file that `write_atomically` has not finished, after the name that it was to get."""
    return [(path.name[1:].rsplit(".", 2)[0], path) for path in folder.glob(f".*{PARTIAL_SUFFIX}")]


def require_folder_path(out: Path) -> Path:
    """Return the nearest existing folder at or above `out`; refuse a path through a file."""
    absolute = out.absolute()
    existing = next(path for path in (absolute, *absolute.parents) if path.exists())
    if not existing.is_dir():
        raise TTAError(f"Cannot write to {out}: {existing} is a file. Give a folder as --out.")
    return existing


@contextmanager
def staged_folder(out: Path) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `out` only if the block succeeds.

    Other files in `out` are left alone.
    """
    # On the same file system, so that the moves are renames.
    stage = Path(tempfile.mkdtemp(prefix=".tta-", dir=require_folder_path(out)))
    try:
        yield stage
        files = [path for path in stage.rglob("*") if path.is_file()]
        # Top-level files describe the rest, so they move last.
        for path in sorted(files, key=lambda path: -len(path.parts)):
            target = out / path.relative_to(stage)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
