"""Labelling a folder of images that have no labels, in a way that can be stopped and resumed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.bank import Bank
from tta_lib.classify.asking import Asking, taught_table
from tta_lib.classify.centres import kept_centres, skip_or_stop
from tta_lib.classify.classifier import Classifier
from tta_lib.classify.journal import Journal, journal_path, open_journal
from tta_lib.classify.ranking import Row, ranked_columns, ranked_rows
from tta_lib.data import Dataset, unlabelled_dataset
from tta_lib.data.class_names import Classes, class_list
from tta_lib.data.images import Unreadable
from tta_lib.data.known import Given, read_known
from tta_lib.data.own_answers import remember_answers
from tta_lib.encode.survey import survey_images
from tta_lib.evaluate import method_for
from tta_lib.evaluate.building import check_memory, needs_of, warn_of_one_view
from tta_lib.evaluate.runner import samples_of
from tta_lib.evaluate.streams import stream_order
from tta_lib.methods.base import Sample
from tta_lib.methods.guards import own_torch
from tta_lib.methods.ours.collection import Collection
from tta_lib.methods.ours.few_labels import FewLabels
from tta_lib.support.errors import TTAError, warn
from tta_lib.support.files import digest
from tta_lib.support.runtime import progress_bar
from tta_lib.support.text_files import any_names

# The samples from a place in the stream on, with a function to call after each is read.
SamplesFrom = Callable[[int, Callable[[Any], object]], Iterator[Sample]]


def chosen_method(method: str | None, classes: int, images: int, asking: Asking) -> str:
    """The one that was named, or else the default for a whole folder, if `asking` allows it."""
    asking.check(method := method or _default_method(classes, images, asking))
    return method


def _default_method(classes: int, images: int, asking: Asking) -> str:
    """Both read one view of each image."""
    try:
        check_memory("collection", {}, classes, images)
    except TTAError:
        if asking:
            raise
        warn("There is too little memory for collection, so sure-plus takes the images in turn.")
        return "sure-plus"
    return "collection"


def predict_folder(
    folder: str | Path | Dataset,
    class_names: Classes,
    *,
    method: str | None = None,
    top: int = 1,
    known: Given | None = None,
    ask: int = 0,
    sample: int = 0,
    skip_unreadable: bool = False,
    progress: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """`path`, `label` and `confidence` for each image below `folder`; blank if it was skipped.

    `known`, `ask` and `sample` are `predict_bank`'s, and `settings` are `Classifier`'s.
    """
    dataset = folder if isinstance(folder, Dataset) else unlabelled_dataset(folder)
    names, asking = class_list(class_names), Asking(known, ask, sample)
    method = chosen_method(method, len(names), len(dataset), asking)
    classifier = Classifier(names, method=method, **settings)
    return label_dataset(classifier, dataset, skip_unreadable, progress, None, top, asking)


@own_torch()
def label_dataset(
    classifier: Classifier,
    dataset: Dataset,
    skip_unreadable: bool,
    progress: bool,
    deliver: Callable[[pd.DataFrame], None] | None,
    top: int,
    asking: Asking,
) -> pd.DataFrame:
    """With `deliver`, the work is kept on disk as it is done, until that has taken the table."""
    columns, method = ranked_columns(top, classifier.class_names), classifier.method
    classifier.check_room_for(len(dataset.paths))
    dataset = replace(dataset, exif_rotation=True)
    if type(method) is Collection:
        names, paths = classifier.class_names, dataset.paths
        known = _known(asking, paths, names)  # before any waiting
        centres = kept_centres(classifier, dataset, skip_unreadable, progress)
        table = _collected(method, centres, classifier.seed, paths, names, known, asking, top)
        if deliver:
            deliver(table)
        return table
    survey = survey_images(dataset, progress).accepted(skip_unreadable)
    classifier.check_engine_on(survey, progress)
    # Shuffled, as folders are often sorted by subject, which misleads a streaming method.
    order = stream_order(len(survey.readable), classifier.seed)
    paths, gone = [survey.readable.paths[row] for row in order], set()
    kept = journal_path(digest(classifier.key(), survey.hashes, top)) if deliver else None
    with open_journal(kept) as journal, progress_bar("predicting", len(paths), progress) as bar:

        def skip(file: object, error: Unreadable) -> None:
            skip_or_stop(error, skip_unreadable)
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
    return _remembered(
        pd.DataFrame(rows, answered, columns).reindex(paths), views / max(1, len(rows))
    )


@any_names()
def _remembered(by_path: pd.DataFrame, views_used: float) -> pd.DataFrame:
    remember_answers(table := by_path.rename_axis("path").reset_index())
    table.attrs["views_used"] = views_used
    return table


def _known(asking: Asking, paths: list[str], names: list[str]) -> dict[str, int]:
    return {} if asking.known is None else read_known(asking.known, paths, names).labels


def _collected(
    method: Collection,
    centres: Mapping[str, Tensor],
    seed: int,
    paths: list[str],
    names: list[str],
    known: Mapping[str, int],
    asking: Asking,
    top: int,
) -> pd.DataFrame:
    """collection's table, from the features (dim,) of each readable image."""
    readable = list(centres)
    answered = [readable[row] for row in stream_order(len(readable), seed)]
    features = torch.stack([centres[path] for path in answered]).to(method.text_features)
    if asking:
        taught = FewLabels(method, normalize(features))
        return _remembered(taught_table(taught, answered, paths, names, known, asking, top), 1.0)
    rows = list(ranked_rows({"collection": method}, map(Sample, features[:, None]), names, top))
    return _table(rows, answered, ranked_columns(top, names), paths, len(rows))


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
    bank: Bank,
    method: str | None = None,
    *,
    top: int = 1,
    known: Given | None = None,
    ask: int = 0,
    sample: int = 0,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """`predict_folder`'s table for images that are already encoded. The bank's labels are not read.

    `known` maps paths to the classes that a person gave, or is a table's file. Those rows keep
    them, and the others improve. `ask` numbers that many rows whose labels would help most, and
    `sample` that many at random. Once a sample is known, `attrs["accuracy"]` has the accuracy
    without its labels, and the ends of the 95% interval.
    `options` are the method's, and `device` and `regressor`.
    """
    names, asking = bank.class_names, Asking(known, ask, sample)
    method = chosen_method(method, len(names), len(bank), asking)
    own = {name: value for name, value in options.items() if name not in ("device", "regressor")}
    if needs_of(method, own).label:
        raise TTAError(f"{method} is an oracle: it needs the labels. Choose another method.")
    warn_of_one_view(method, own, bank.views)
    check_memory(method, own, len(bank.class_names), len(bank))
    built = method_for(bank, method, **options)
    columns, paths = ranked_columns(top, names), bank.paths_with_skipped
    if asking:
        assert isinstance(built, Collection)
        given = _known(asking, paths, names)
        centres = dict(zip(bank.paths, bank.centres(), strict=True))
        return _collected(built, centres, seed, paths, names, given, asking, top)
    order = stream_order(len(bank), seed)
    rows = list(ranked_rows({method: built}, samples_of(bank, order, [built]), names, top))
    answered = [bank.paths[row] for row in order]
    return _table(rows, answered, columns, paths, built.views_used)
