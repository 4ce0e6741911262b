"""Writing files so that a failure leaves either the old content or the new."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tta_lib.support.errors import TTAError

PARTIAL_SUFFIX = ".partial"


def digest(*parts: object) -> str:
    """A stable SHA-256 of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def stamps(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """The name, size and time of each file that is there."""
    stats = ((path, path.stat()) for path in paths if path.exists())
    return [(str(path), stat.st_size, stat.st_mtime_ns) for path, stat in stats]


def check_format(folder: Path, kind: str, content: object, version: int) -> None:
    """`version` is the newest that we read."""
    if isinstance(content, dict) and content.get("format_version") not in range(1, version + 1):
        raise TTAError(
            f"{folder} has {kind} format {content.get('format_version')!r}, and this tta_lib "
            f"reads format {version}. Upgrade tta_lib."
        )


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
    """Return the nearest existing folder at or above `out`, if files can be written there."""
    absolute = out.absolute()
    existing = next(path for path in (absolute, *absolute.parents) if os.path.lexists(path))
    if not existing.exists():
        raise TTAError(
            f"Cannot write to {out}: {existing} is a link to {existing.readlink()}, which is not "
            "there. Make that folder first."
        )
    if not existing.is_dir():
        raise TTAError(f"Cannot write to {out}: {existing} is a file. Give a folder as --out.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise TTAError(f"Cannot write to {out}: {existing} is read-only. Give another --out.")
    return existing
