"""A labelled list of image files, whatever layout it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

from tta_lib.bank.recipe import seeded_subset
from tta_lib.data.images import ImageFile, PackedFile, content_hash
from tta_lib.support.files import stamps

UNLABELLED = -1


class Pack(Protocol):
    """Images that are not files of their own."""

    files: list[Path]  # that hold them, if any do

    def read(self, path: str) -> bytes: ...


@dataclass(frozen=True)
class Dataset:
    name: str
    layout: str
    root: Path
    paths: list[str]  # below `root`, with forward slashes
    labels: list[int] | list[list[int]]  # each image's class or UNLABELLED, or all of its classes
    class_names: list[str]
    # Published numbers ignore EXIF, so benchmarks do too; a user's photos are turned upright.
    exif_rotation: bool = False
    benchmark: str | None = None  # a key of BENCHMARKS
    ignored: dict[str, list[int]] | None = None  # a path -> classes that it neither has nor lacks
    pack: Pack | None = None

    def __repr__(self) -> str:
        return f"Dataset({self.name}: {len(self)} images, {len(self.class_names)} classes)"

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def multi_label(self) -> bool:
        return any(isinstance(label, list) for label in self.labels[:1])

    @property
    def is_labelled(self) -> bool:
        return self.layout != "unlabelled"

    def file(self, path: str) -> ImageFile:
        """What `open_image` and `content_hash` take, for one of `paths`."""
        if self.pack is None:
            return self.root / path
        return PackedFile(str(self.root / path), cache(partial(self.pack.read, path)))

    def stamps(self) -> list[Any]:
        """Something that changes whenever an image does, and is quick to find if it can be."""
        if self.pack is None:
            return stamps(self.root / path for path in self.paths)
        return [
            self.paths,
            stamps(self.pack.files) or [*map(content_hash, map(self.file, self.paths))],
        ]

    def take(self, indices: Sequence[int]) -> "Dataset":
        labels: list[Any] = [self.labels[index] for index in indices]
        return replace(self, paths=[self.paths[index] for index in indices], labels=labels)

    def labelled_part(self) -> "Dataset":
        return self.take([row for row, label in enumerate(self.labels) if label != UNLABELLED])

    def subset(self, limit: int | None, seed: int = 0) -> "Dataset":
        return self.take(seeded_subset(len(self), limit, seed))
