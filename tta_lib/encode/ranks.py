"""Several processes that write one bank. Each takes every Nth shard."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from tta_lib.support.errors import TTAError
from tta_lib.support.runtime import pick_device


class Rank(NamedTuple):
    number: int = 0
    total: int = 1
    local: int = 0  # its number on this machine

    def shards(self, count: int) -> range:
        return range(self.number, count, self.total)

    def device(self, name: str) -> str:
        """This rank's own GPU, unless `name` is a particular one or none."""
        chosen = pick_device(name)
        is_any_gpu = chosen.type == "cuda" and chosen.index is None
        return f"cuda:{self.local}" if is_any_gpu and self.total > 1 else name


ONLY_RANK = Rank()


def rank_from_environment() -> Rank:
    """What torchrun told this process, or the only rank."""
    given = {name: os.environ.get(name, "0") for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")}
    if not {"RANK", "WORLD_SIZE"} <= set(os.environ):
        return Rank()
    if all(value.isdecimal() for value in given.values()):
        rank = Rank(*map(int, given.values()))
        if rank.number < rank.total:
            return rank
    settings = ", ".join(f"{name}={value}" for name, value in given.items())
    raise TTAError(f"The environment has {settings}, which is no rank of a job. Unset them.")


@contextmanager
def writing_as(rank: Rank, out: Path) -> Iterator[None]:
    """Refuse a second process with this rank's number."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / (f".lock-{rank.number}" if rank.number else ".lock")).acquire(0)
    except Timeout:
        raise TTAError(
            f"Another `tta encode` is writing {out}. Wait for it, or give another --out."
        ) from None
    with lock:
        yield


def manifest_lock(out: Path) -> FileLock:
    """Held briefly, so that of two processes with different settings only one starts a bank."""
    return FileLock(out / ".lock-manifest")
