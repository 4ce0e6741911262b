"""Where the maths runs, and how long work shows its progress."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from tta_lib.support.errors import TTAError
from tta_lib.support.paths import check_device


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """CUDA, then MPS, then the CPU for "auto"; otherwise the named device, if it is there.

    TTA_DEVICE in the environment says what "auto" means.
    """
    if (name := str(name)) == "auto":
        name = os.environ.get("TTA_DEVICE") or name
    counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        return torch.device(next(kind for kind, count in counts.items() if count))
    check_device(name)
    kind, _, index = name.partition(":")
    if int(index or 0) >= counts[kind]:
        raise TTAError(f"Device {name!r} is not available on this machine. Use auto or cpu.")
    return torch.device(name)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Use one for long runs of tiny operations. More gain nothing there, and on a busy machine
    each operation waits for a thread that is not running, which can cost a hundredfold."""
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


def free_memory() -> float:
    """In bytes, within any limit on this process's address space or on its container."""
    import psutil

    process, free = psutil.Process(), [float(psutil.virtual_memory().available)]
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free.append(cap - process.memory_info().vms)
    with suppress(OSError, ValueError):
        free.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - process.memory_info().rss)
    return max(0, min(free))


def version_of(library: str) -> str | None:
    """None for an extra that is not installed."""
    return next((each.version for each in distributions(name=library)), None)


def in_notebook() -> bool:
    """Not just whether ipykernel is loaded, which it also is in a program that runs notebooks."""
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def progress_bar(description: str, total: int, shown: bool, **options: Any) -> Any:
    # A log file gets an occasional line, not ten a second.
    interval = 0.2 if sys.stderr.isatty() or in_notebook() else 15.0
    return tqdm(
        desc=description,
        total=total,
        disable=not shown,
        mininterval=interval,
        maxinterval=60.0,
        **{"unit": "image", **options},
    )
