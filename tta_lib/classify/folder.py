"""Labelling a folder of images that have no labels, in a way that can be stopped and resumed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from tta_lib.bank import Bank
from tta_lib.classify.classifier import Classifier
from tta_lib.classify.journal import Journal, journal_path, open_journal
from tta_lib.classify.ranking import Row, ranked_columns, ranked_rows
from tta_lib.data import Dataset, unlabelled_dataset
from tta_lib.data.class_names import Classes, class_list
from tta_lib.data.images import Unreadable
from tta_lib.data.own_answers import remember_answers
from tta_lib.encode.survey import survey_images
from tta_lib.evaluate import method_for
from tta_lib.evaluate.building import check_memory, needs_of, warn_of_one_view
from tta_lib.evaluate.runner import samples_of
from tta_lib.evaluate.streams import stream_order
from tta_lib.methods.base import Sample
from tta_lib.methods.guards import own_torch
from tta_lib.support.errors import TTAError, warn
from tta_lib.support.files import digest
from tta_lib.support.runtime import progress_bar
from tta_lib.support.text_files import any_names

# The samples from a place in the stream on, with a function to call after each is read.
SamplesFrom = Callable[[int, Callable[[Any], object]], Iterator[Sample]]


def default_method(classes: int, images: int) -> str:
    """For a whole folder. Both read one view of each image."""
    try:
        check_memory("collection", {}, classes, images)
    except TTAError:
        warn("There is too little memory for collection, so sure-plus takes the images in turn.")
        return "sure-plus"
    return "collection"


def predict_folder(
    folder: str | Path | Dataset,
    class_names: Classes,
    *,
    method: str | None = None,
    top: int = 1,
    skip_unreadable: bool = False,
    progress: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """`path`, `label` and `confidence` for each image below `folder`; blank if it was skipped.

    `settings` are `Classifier`'s.
    """
    dataset = folder if isinstance(folder, Dataset) else unlabelled_dataset(folder)
    names = class_list(class_names)
    method = method or default_method(len(names), len(dataset))
    classifier = Classifier(names, method=method, **settings)
    return label_dataset(classifier, dataset, skip_unreadable, progress, top=top)


@own_torch()
def label_dataset(
    classifier: Classifier,
    dataset: Dataset,
    skip_unreadable: bool,
    progress: bool,
    deliver: Callable[[pd.DataFrame], None] | None = None,
    top: int = 1,
) -> pd.DataFrame:
    """With `deliver`, the work is kept on disk as it is done, until that has taken the table."""
    columns, method = ranked_columns(top, classifier.class_names), classifier.method
    classifier.check_room_for(len(dataset.paths))
    dataset = replace(dataset, exif_rotation=True)
    survey = survey_images(dataset, progress).accepted(skip_unreadable)
    classifier.check_engine_on(survey, progress)
    # Shuffled, as folders are often sorted by subject, which misleads a streaming method.
    order = stream_order(len(survey.readable), classifier.seed)
    paths, gone = [survey.readable.paths[row] for row in order], set()
    kept = journal_path(digest(classifier.key(), survey.hashes, top)) if deliver else None
    with open_journal(kept) as journal, progress_bar("predicting", len(paths), progress) as bar:

        def skip(file: object, error: Unreadable) -> None:
            if not skip_unreadable:
                raise Unreadable(f"{error}. Restore it, or pass --skip-unreadable.")
            warn(f"{error}, so it is skipped.")
            gone.add(str(file))
            journal.stop()  # its rows go by their place in the stream

        def samples(start: int, when_read: Callable[[Any], object]) -> Iterator[Sample]:
            bar.update(start)
            files = map(dataset.file, paths[start:])
            return classifier.samples(files, lambda s: (when_read(s), bar.update()), skip)

        resume = _from_features if method.streaming or method.needs.whole_set else _from_answers
        rows, views = resume(classifier, samples, journal, top)
        answered = [path for path in paths if str(dataset.file(path)) not in gone]
        table = _table(rows, answered, columns, dataset.paths, views)
        if deliver:
            deliver(table)
    return table


@any_names()
def _table(
    rows: list[Row], answered: list[str], columns: list[str], paths: list[str], views: int
) -> pd.DataFrame:
    table = pd.DataFrame(rows, answered, columns).reindex(paths).rename_axis("path").reset_index()
    remember_answers(paths)
    table.attrs["views_used"] = views / max(1, len(rows))
    return table


def _from_features(
    classifier: Classifier, samples: SamplesFrom, journal: Journal, top: int
) -> tuple[list[Row], int]:
    """Replaying the features restores any method, whatever it remembers, with no model."""
    views = []

    def keep(sample: Any) -> None:
        views.append(len(sample.views.encoded))
        journal.add(features=sample.views.encoded, boxes=sample.boxes.numpy())

    def stream() -> Iterator[Sample]:
        for _, row in journal.rows():
            views.append(len(row["features"]))
            unread = (0, 0, 0, len(row["boxes"]) - views[-1])  # it never asks for these
            features = torch.nn.functional.pad(torch.tensor(row["features"]), unread)
            yield Sample(features, torch.tensor(row["boxes"]))
        yield from samples(len(views), keep)

    return list(classifier.label_samples(stream(), top)), sum(views)


def _from_answers(
    classifier: Classifier, samples: SamplesFrom, journal: Journal, top: int
) -> tuple[list[Row], int]:
    """A method with no memory needs only what it has answered."""
    found = [(tuple(row), int(arrays["views"].item())) for row, arrays in journal.rows()]
    method, read = classifier.method, classifier.method.views_used
    for row in classifier.label_samples(samples(len(found), lambda _: None), top):
        found.append((row, method.views_used - read))
        journal.add(row, views=method.views_used - read)
        read = method.views_used
    return [row for row, _ in found], sum(views for _, views in found)


@own_torch()
def predict_bank(
    bank: Bank, method: str | None = None, *, top: int = 1, seed: int = 0, **options: Any
) -> pd.DataFrame:
    """`predict_folder`'s table for images that are already encoded. No label is read.

    `options` are the method's, and `device` and `regressor`.
    """
    method = method or default_method(len(bank.class_names), len(bank))
    own = {name: value for name, value in options.items() if name not in ("device", "regressor")}
    if needs_of(method, own).label:
        raise TTAError(f"{method} is an oracle: it needs the labels. Choose another method.")
    warn_of_one_view(method, own, bank.views)
    check_memory(method, own, len(bank.class_names), len(bank))
    built = method_for(bank, method, **options)
    columns, order = ranked_columns(top, bank.class_names), stream_order(len(bank), seed)
    rows = list(
        ranked_rows({method: built}, samples_of(bank, order, [built]), bank.class_names, top)
    )
    skipped = bank._manifest.skipped if bank._manifest else []
    answered = [bank.paths[row] for row in order]
    return _table(rows, answered, columns, [*bank.paths, *skipped], built.views_used)
