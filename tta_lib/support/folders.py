"""Where results go: the cache, and folders that change only when all of their files are ready."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import platformdirs
from filelock import BaseFileLock, FileLock

from tta_lib.support.errors import TTAError, warn
from tta_lib.support.files import require_folder_path
from tta_lib.support.ownership import publish, require_ours


def cache_root() -> Path:
    return Path(os.environ.get("TTA_CACHE_DIR") or platformdirs.user_cache_dir("tta_lib"))


@cache
def _passing_cache() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tta-")


def cache_folder(name: str, must_last: bool = False) -> Path:
    """A folder that can be written. If the cache cannot be, one that ends with this process."""
    folder = cache_root() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except OSError:
        pass
    fault = f"The cache {folder} cannot be written"
    if must_last:
        raise TTAError(f"{fault}. Set TTA_CACHE_DIR to a folder that can.")
    warn(f"{fault}, so nothing is kept for the next run. TTA_CACHE_DIR names another folder.")
    (folder := Path(_passing_cache().name, name)).mkdir(exist_ok=True)
    return folder


@contextmanager
def staged_folder(
    out: Path, writer: str, expected: Collection[str] = (), outdated: Iterable[str] | None = None
) -> Iterator[Path]:
    """Yield a scratch folder whose files are published in `out` only if the block succeeds.

    Long work names its `expected` files, so that a clash is found before it starts. If one shows
    only afterwards, that work is kept in a folder of its own.
    """
    parent = require_folder_path(out)  # on the same file system, so that the moves are renames
    require_ours(out, writer, expected)
    _remove_abandoned_stages(parent)
    _remove_abandoned_stages(out.absolute().parent)
    stage = parent / f".tta-{uuid.uuid4().hex[:8]}"
    lock = FileLock(f"{stage}.lock")  # held for as long as the stage is in use
    try:
        lock.acquire()
        stage.mkdir()
        yield stage
        try:
            publish(stage, out, writer, outdated)
        except TTAError as error:
            if not expected:
                raise
            kept = stage.rename(parent / stage.name.replace(".tta", "unplaced"))
            raise TTAError(f"{error} The new results are in {kept}.") from None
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
    for stage in filter(Path.is_dir, folder.glob(".tta-" + "[0-9a-f]" * 8)):
        with suppress(OSError):  # which a timeout is: another run is using it
            (lock := FileLock(f"{stage}.lock")).acquire(timeout=0)
            _remove_stage(stage, lock)
