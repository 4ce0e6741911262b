"""A labelled list of image files, whatever layout it came from."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tta_lib.errors import TTAError

__all__ = ["Dataset"]


@dataclass(frozen=True)
class Dataset:
    name: str
    layout: str
    root: Path
    paths: list[str]  # below `root`, with forward slashes
    labels: list[int]
    class_names: list[str]
    # Published numbers ignore EXIF, so benchmarks do too; a user's photos are turned upright.
    exif_rotation: bool = False

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, indices: Sequence[int]) -> "Dataset":
        paths, labels = [self.paths[i] for i in indices], [self.labels[i] for i in indices]
        return replace(self, paths=paths, labels=labels)

    def subset(self, limit: int | None, seed: int = 0) -> "Dataset":
        return self.take(seeded_subset(len(self), limit, seed))


def seeded_subset(count: int, limit: int | None, seed: int) -> list[int]:
    """At most `limit` random indices, sorted. A smaller subset lies inside a larger one."""
    if limit is not None and limit < 1:
        raise TTAError(f"limit must be at least 1, not {limit}.")
    draw = random.Random(f"{seed}:subset").random
    return sorted(sorted(range(count), key=lambda _: draw())[:limit])
