"""The one rule for every output: we replace or delete only what we wrote and nobody has changed.

Each output folder has a hidden list of what was written there. docs/formats.md describes it.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from tta_lib.support.errors import TTAError, some
from tta_lib.support.files import check_format, digest, require_folder_path, write_atomically
from tta_lib.support.text_files import read_json

FORMAT_VERSION = 1
LIST_FILE = ".tta_written.json"


class _Written(BaseModel):
    format_version: int = FORMAT_VERSION
    # A writer -> a file's name -> its fingerprints, of which there are two during a replacement.
    writers: dict[str, dict[str, list[str]]] = {}


def _fingerprint(path: Path) -> str:
    """Running a notebook does not change it, so only what its cells say counts."""
    if path.suffix == ".ipynb":
        with suppress(ValueError, LookupError, TypeError):
            cells = json.loads(path.read_bytes())["cells"]
            return digest(["".join(cell["source"]) for cell in cells])
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read(out: Path) -> _Written:
    if not (out / LIST_FILE).exists():
        return _Written()
    content = read_json(out / LIST_FILE)
    check_format(out / LIST_FILE, "list", content, FORMAT_VERSION)
    try:
        return _Written.model_validate(content)
    except ValidationError:
        raise TTAError(f"{out / LIST_FILE} is damaged. Restore it, or delete it.") from None


def _write(out: Path, written: _Written) -> None:
    text = json.dumps(written.model_dump(), indent=1, sort_keys=True)
    write_atomically(out / LIST_FILE, f"{text}\n".encode())


def _holds(path: Path, fingerprints: Iterable[str]) -> bool:
    return not path.is_symlink() and path.is_file() and _fingerprint(path) in fingerprints


def not_ours(out: Path, writer: str, names: Iterable[str], stage: Path | None = None) -> list[str]:
    """Those of `names` in `out` that would take something with them, if they were replaced."""
    ours, nothing = _read(out).writers.get(writer, {}), hashlib.sha256().hexdigest()

    def is_free(name: str) -> bool:
        require_folder_path((out / name).parent)
        if not os.path.lexists(out / name):
            return True
        new = [_fingerprint(stage / name)] if stage else []
        return _holds(out / name, [*ours.get(name, []), *new, nothing])

    return [name for name in names if not is_free(name)]


def was_written(path: Path, writer: str) -> bool:
    """Whether or not it has been changed since."""
    return path.name in _read(path.parent).writers.get(writer, {})


def require_ours(out: Path, writer: str, names: Iterable[str], stage: Path | None = None) -> None:
    if found := not_ours(out, writer, sorted(set(names)), stage):
        raise TTAError(
            f"{some([out / name for name in found])}: {writer} did not write this, or it has been "
            "changed since, so it is not replaced. Move or delete it, or write somewhere else."
        )


def publish(stage: Path, out: Path, writer: str, outdated: Iterable[str] | None) -> None:
    """Move the files of `stage` into `out`, and delete the `outdated` ones that are still ours.

    With None, all that `writer` wrote there before is outdated.
    """
    files = (path for path in stage.rglob("*") if path.is_file())
    new = {path.relative_to(stage).as_posix(): [_fingerprint(path)] for path in files}
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(lock := out / ".lock-written"):
        try:
            require_ours(out, writer, new, stage)
            written = _read(out)
            old = written.writers.get(writer, {})
            # Listed first, so that after a kill each file is ours, whether it is old or new.
            written.writers[writer] = old | {n: old.get(n, []) + each for n, each in new.items()}
            _write(out, written)
            # Top-level files describe the rest, so they move last.
            for name in sorted(new, key=lambda name: -name.count("/")):
                (out / name).parent.mkdir(parents=True, exist_ok=True)
                (stage / name).replace(out / name)
            for name in set(old if outdated is None else outdated) & (old.keys() - new.keys()):
                is_inside = (out / name).resolve().is_relative_to(out.resolve())
                if _holds(out / name, old.pop(name)) and is_inside:
                    (out / name).unlink()
            written.writers[writer] = old | new
            _write(out, written)
        finally:
            with suppress(OSError):
                lock.unlink()
