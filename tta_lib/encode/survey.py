"""Decoding every image once before the model starts, so that a bad file costs no hours."""

import json
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from tta_lib.data.dataset import Dataset
from tta_lib.data.images import MAX_PIXELS, Unreadable, content_hash, is_too_large, open_image
from tta_lib.encode.pipeline import map_ahead
from tta_lib.encode.ranks import ONLY_RANK, Rank
from tta_lib.support.errors import TTAError, some, warn
from tta_lib.support.files import digest, write_atomically
from tta_lib.support.runtime import progress_bar

Finding = tuple[str | None, str]  # an image's hash, or else what is wrong with it
_PART = 64  # images that a rank checks at a time


class Survey(NamedTuple):
    readable: Dataset
    hashes: list[str]  # of the readable images
    problems: dict[str, str]  # an unreadable image's path -> what is wrong with it

    def accepted(self, skip_unreadable: bool) -> "Survey":
        """Stop, or warn, with the whole list of unreadable images."""
        if self.problems:
            total, listing = (
                len(self.readable) + len(self.problems),
                "\n  ".join(self.problems.values()),
            )
            count = f"{len(self.problems)} of {total} images cannot be read"
            if not (skip_unreadable and len(self.readable)):
                raise TTAError(f"{count}. Mend them, or pass --skip-unreadable:\n  {listing}")
            warn(f"{count}, and are skipped:\n  {listing}")
        return self


def refuse_oversized(dataset: Dataset, rank: Rank = ONLY_RANK) -> None:
    """From the headers alone, so that nobody waits for a model first."""
    names = [] if dataset.pack else dataset.paths[rank.number :: rank.total]
    if large := [name for name in names if is_too_large(dataset.root / name)]:
        raise TTAError(
            f"{some(large)}: more than the limit of {MAX_PIXELS:,} pixels. Shrink such an image, "
            "or pass --skip-unreadable."
        )


def _findings(dataset: Dataset, known_good: Container[str]) -> Iterator[Finding]:
    def inspect(name: str) -> Finding:
        file = dataset.file(name)
        try:
            if (sha256 := content_hash(file)) not in known_good:
                open_image(file, dataset.exif_rotation)
        except Unreadable as error:
            return None, str(error)
        return sha256, ""

    return map_ahead(inspect, dataset.paths)


def _shared_findings(
    dataset: Dataset, known_good: Container[str], rank: Rank, folder: Path
) -> Iterator[Finding]:
    """Each rank checks its own parts, and then any that no other has, so it never waits idly."""
    starts = range(0, len(dataset), _PART)

    def part(start: int) -> list[Finding]:
        images = dataset.take(range(start, min(start + _PART, len(dataset))))
        path = folder / f"{digest(images.paths, images.stamps())[:24]}.json"
        with suppress(OSError):  # such as when the bank is finished, and the folder is gone
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    write_atomically(path, json.dumps([*_findings(images, known_good)]).encode())
                return json.loads(path.read_bytes())
        return list(_findings(images, known_good))

    for start in starts[rank.number :: rank.total]:
        part(start)
    return chain.from_iterable(map(part, starts))


def survey_images(
    dataset: Dataset,
    progress: bool,
    known_good: Container[str] = (),
    shared: tuple[Rank, Path] | None = None,
) -> Survey:
    """Hash and decode every image, except that a `known_good` hash needs no decoding.

    Several ranks pass on what they find through a `shared` folder.
    """
    rows, hashes, problems = [], [], {}
    with progress_bar("checking", len(dataset), progress) as bar:
        found = (
            _shared_findings(dataset, known_good, *shared)
            if shared
            else _findings(dataset, known_good)
        )
        for row, (sha256, problem) in enumerate(found):
            if sha256:
                rows.append(row)
                hashes.append(sha256)
            else:
                problems[dataset.paths[row]] = problem
            bar.update()
    return Survey(dataset.take(rows), hashes, problems)
