"""The features of a folder's centre views, kept so that no later round encodes them again."""

import torch
from torch import Tensor

from tta_lib.classify.classifier import Classifier
from tta_lib.classify.journal import journal_path, open_journal
from tta_lib.data import Dataset
from tta_lib.data.images import Unreadable
from tta_lib.encode.survey import survey_images
from tta_lib.support.errors import warn
from tta_lib.support.files import digest
from tta_lib.support.runtime import progress_bar


def skip_or_stop(error: Unreadable, skip_unreadable: bool) -> None:
    """For an image that has gone since the survey."""
    if not skip_unreadable:
        raise Unreadable(f"{error}. Restore it, or pass --skip-unreadable.")
    warn(f"{error}, so it is skipped.")


def kept_centres(
    classifier: Classifier, dataset: Dataset, skip_unreadable: bool, progress: bool
) -> dict[str, Tensor]:
    """Each readable path's features (dim,). They go by content, so only new images are encoded."""
    key, gone = digest(classifier.centre_key(), str(dataset.root.resolve())), set()

    def skip(file: object, error: Unreadable) -> None:
        skip_or_stop(error, skip_unreadable)
        gone.add(str(file))

    with open_journal(journal_path(key), keep=True) as journal:
        kept = {sha256: torch.tensor(row["features"]) for sha256, row in journal.rows()}
        survey = survey_images(dataset, progress, kept).accepted(skip_unreadable)
        hashes = dict(zip(survey.readable.paths, survey.hashes, strict=True))
        if new := [path for path, sha256 in hashes.items() if sha256 not in kept]:
            classifier.check_engine_on(survey, progress)
            with progress_bar("encoding", len(new), progress) as bar:
                samples = classifier.samples(map(dataset.file, new), lambda _: bar.update(), skip)
                left = (path for path in new if str(dataset.file(path)) not in gone)
                for sample, path in zip(samples, left, strict=True):
                    kept[hashes[path]] = sample.views[:1][0]
                    journal.add(hashes[path], features=kept[hashes[path]].numpy())
    if not (found := {path: kept[sha256] for path, sha256 in hashes.items() if sha256 in kept}):
        raise Unreadable(f"None of the images in {dataset.root} can be read any more.")
    return found
