"""A labelled list of image files, whatever layout it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tta_lib.bank.recipe import seeded_subset
from tta_lib.data.images import find_images, warn_of_other_files
from tta_lib.support.errors import TTAError


@dataclass(frozen=True)
class Dataset:
    name: str
    layout: str
    root: Path
    paths: list[str]  # below `root`, with forward slashes
    labels: list[int] | list[list[int]]  # for each image, its class or all of its classes
    class_names: list[str]
    # Published numbers ignore EXIF, so benchmarks do too; a user's photos are turned upright.
    exif_rotation: bool = False
    benchmark: str | None = None  # a key of BENCHMARKS
    ignored: dict[str, list[int]] | None = None  # a path -> classes that it neither has nor lacks

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def multi_label(self) -> bool:
        return any(isinstance(label, list) for label in self.labels[:1])

    def take(self, indices: Sequence[int]) -> "Dataset":
        labels: list[Any] = [self.labels[index] for index in indices]
        return replace(self, paths=[self.paths[index] for index in indices], labels=labels)

    def subset(self, limit: int | None, seed: int = 0) -> "Dataset":
        return self.take(seeded_subset(len(self), limit, seed))


def unlabelled_dataset(folder: str | Path) -> Dataset:
    """Every image below `folder`, flat or nested."""
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise TTAError(f"There is no folder at {root}. Give the folder that holds the images.")
    paths = [path.relative_to(root).as_posix() for path in find_images(root)]
    warn_of_other_files({root, *((root / path).parent for path in paths)})
    if not paths:
        raise TTAError(f"{root} holds no images. Give a folder with JPEG, PNG or WebP files.")
    no_labels: list[list[int]] = [[] for _ in paths]
    return Dataset(root.resolve().name, "unlabelled", root, paths, no_labels, [], True)
