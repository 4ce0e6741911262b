"""Writing files so that a failure leaves either the old content or the new."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import BaseFileLock, FileLock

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


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A full disk's error does not say what was being written."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with naming(path), partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
    parent = require_folder_path(out)  # on the same file system, so that the moves are renames
    _remove_abandoned_stages(parent)
    _remove_abandoned_stages(out.absolute().parent)
    stage = parent / f".tta-{uuid.uuid4().hex[:8]}"
    lock = FileLock(f"{stage}.lock")  # held for as long as the stage is in use
    try:
        lock.acquire()
        stage.mkdir()
        yield stage
        files = [path for path in stage.rglob("*") if path.is_file()]
        # Top-level files describe the rest, so they move last.
        for path in sorted(files, key=lambda path: -len(path.parts)):
            target = out / path.relative_to(stage)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    except OSError as error:
        name = Path(error.filename or stage)
        if error.errno is None or not str(name).startswith(str(stage)):
            raise
        inside = name.relative_to(stage) if name.is_relative_to(stage) else ""
        raise OSError(error.errno, error.strerror, str(out / inside)) from error
    finally:
        _remove_stage(stage, lock)


def _remove_stage(stage: Path, lock: BaseFileLock) -> None:
    shutil.rmtree(stage, ignore_errors=True)
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()


def _remove_abandoned_stages(folder: Path) -> None:
    for stage in filter(Path.is_dir, folder.glob(".tta-*")):
        with suppress(OSError):  # which a timeout is: another run is using it
            (lock := FileLock(f"{stage}.lock")).acquire(timeout=0)
            _remove_stage(stage, lock)
