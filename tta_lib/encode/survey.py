"""Decoding every image once before the model starts, so that a bad file costs no hours."""

from collections.abc import Container
from typing import NamedTuple

from tta_lib.data.dataset import Dataset
from tta_lib.data.images import MAX_PIXELS, content_hash, is_too_large, open_image
from tta_lib.encode.pipeline import map_ahead
from tta_lib.support.errors import TTAError, some, warn
from tta_lib.support.runtime import progress_bar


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


def refuse_oversized(dataset: Dataset) -> None:
    """From the headers alone, so that nobody waits for a model first."""
    if large := [name for name in dataset.paths if is_too_large(dataset.root / name)]:
        raise TTAError(
            f"{some(large)}: more than the limit of {MAX_PIXELS:,} pixels. Shrink such an image, "
            "or pass --skip-unreadable."
        )


def survey_images(dataset: Dataset, progress: bool, known_good: Container[str] = ()) -> Survey:
    """Hash and decode every image, except that a `known_good` hash needs no decoding."""

    def inspect(name: str) -> str | TTAError:
        path = dataset.root / name
        try:
            sha256 = content_hash(path)
            if sha256 not in known_good:
                open_image(path, dataset.exif_rotation)
        except TTAError as error:
            return error
        except OSError as error:
            return TTAError(f"{path}: {error.strerror}")
        return sha256

    rows, hashes, problems = [], [], {}
    with progress_bar("checking", len(dataset), progress) as bar:
        for row, outcome in enumerate(map_ahead(inspect, dataset.paths)):
            if isinstance(outcome, str):
                rows.append(row)
                hashes.append(outcome)
            else:
                problems[dataset.paths[row]] = str(outcome)
            bar.update()
    return Survey(dataset.take(rows), hashes, problems)
