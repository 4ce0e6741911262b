"""Safetensors files that carry their own checksum."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tta_lib.support.files import write_atomically


def _checksum(arrays: dict[str, np.ndarray], tag: str) -> str:
    total = hashlib.sha256(tag.encode())
    for name, array in sorted(arrays.items()):
        total.update(f"{name}:{array.dtype.name}:{'x'.join(map(str, array.shape))}".encode())
        total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()


def write_arrays(path: Path, arrays: dict[str, np.ndarray], tag: str) -> None:
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    write_atomically(path, save(arrays, metadata={"sha256": _checksum(arrays, tag)}))


def read_arrays(path: Path, tag: str) -> dict[str, np.ndarray] | None:
    """The file's arrays, or None if it is missing, damaged or was written under another tag."""
    try:
        with safe_open(path, framework="numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            expected = (file.metadata() or {}).get("sha256")
    except (FileNotFoundError, SafetensorError):
        return None
    return arrays if _checksum(arrays, tag) == expected else None


def stated_checksum(path: Path) -> str:
    """What the file's header says, with no array read. It is empty if the header is damaged."""
    with suppress(FileNotFoundError, SafetensorError), safe_open(path, framework="numpy") as file:
        return str((file.metadata() or {}).get("sha256", ""))
    return ""


def open_arrays(path: Path) -> dict[str, Any]:
    """Arrays that read, and copy, only the rows that are sliced from them."""
    file = safe_open(path, framework="numpy")
    return {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
