"""Labelling a folder of images that have no labels, in a way that can be stopped and resumed."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from tta_lib.classify.classifier import Classifier
from tta_lib.classify.journal import Journal, journal_path, open_journal
from tta_lib.data.dataset import Dataset, unlabelled_dataset
from tta_lib.encode.survey import survey_images
from tta_lib.evaluate.streams import stream_order
from tta_lib.methods.base import Sample
from tta_lib.support.files import digest
from tta_lib.support.runtime import progress_bar


def predict_folder(
    folder: str | Path,
    class_names: Sequence[str],
    *,
    skip_unreadable: bool = False,
    progress: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """`path`, `label` and `confidence` for each image below `folder`; blank if it was skipped.

    `settings` are `Classifier`'s.
    """
    dataset = unlabelled_dataset(folder)
    return label_dataset(Classifier(class_names, **settings), dataset, skip_unreadable, progress)


def label_dataset(
    classifier: Classifier,
    dataset: Dataset,
    skip_unreadable: bool,
    progress: bool,
    deliver: Callable[[pd.DataFrame], None] | None = None,
) -> pd.DataFrame:
    """With `deliver`, the work is kept on disk as it is done, until that has taken the table."""
    classifier.check_room_for(len(dataset.paths))
    survey, method = survey_images(dataset, progress).accepted(skip_unreadable), classifier.method
    classifier.check_engine_on(survey, progress)
    # Shuffled, as folders are often sorted by subject, which misleads a streaming method.
    order = stream_order(len(survey.readable), classifier.seed)
    paths = [survey.readable.paths[row] for row in order]
    # SQLite takes no name for a file of its own, which it deletes.
    kept = journal_path(digest(classifier.key(), survey.hashes)) if deliver else ""
    with (
        open_journal(kept) as journal,
        progress_bar("predicting", len(paths), progress, initial=journal.count) as bar,
    ):
        files = [dataset.root / path for path in paths[journal.count :]]
        resume = _from_features if method.streaming or method.needs.whole_set else _from_answers
        rows, views = resume(classifier, files, journal, bar.update)
    table = pd.DataFrame(rows, paths, ["label", "confidence"]).reindex(dataset.paths)
    table = table.rename_axis("path").reset_index()
    table.attrs["views_used"] = views / len(paths)
    if deliver:
        deliver(table)
        Path(kept).unlink(missing_ok=True)
    return table


def _from_features(
    classifier: Classifier, files: list[Path], journal: Journal, tick: Callable[[], object]
) -> tuple[list[tuple[str, float]], int]:
    """Replaying the features restores any method, whatever it remembers, with no model."""

    def replayed(row: dict[str, Any]) -> Sample:
        unread = (0, 0, 0, len(row["boxes"]) - len(row["features"]))  # it never asks for these
        views = torch.nn.functional.pad(torch.tensor(row["features"]), unread)
        return Sample(views, torch.tensor(row["boxes"]))

    def keep(sample: Any) -> None:
        journal.add(features=sample.views.encoded, boxes=sample.boxes.numpy())
        tick()

    samples = chain(map(replayed, journal.rows()), classifier.samples(files, keep))
    rows = list(classifier.label_samples(samples))
    return rows, sum(len(row["features"]) for row in journal.rows())


def _from_answers(
    classifier: Classifier, files: list[Path], journal: Journal, tick: Callable[[], object]
) -> tuple[list[tuple[str, float]], int]:
    """A method with no memory needs only what it has answered."""
    names, method, read = classifier.class_names, classifier.method, classifier.method.views_used
    for name, confidence in classifier.label_samples(classifier.samples(files, lambda _: tick())):
        journal.add(label=names.index(name), confidence=confidence, views=method.views_used - read)
        read = method.views_used
    kept = [(names[r["label"][0]], r["confidence"][0], r["views"][0]) for r in journal.rows()]
    return [row[:2] for row in kept], sum(row[2] for row in kept)
