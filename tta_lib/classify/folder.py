"""Labelling a folder of images that have no labels, in a way that can be stopped and resumed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from tta_lib.bank.recipe import ViewRecipe
from tta_lib.classify.classifier import DEFAULT_METHOD, Answer, Classifier
from tta_lib.classify.journal import journal_path, open_journal
from tta_lib.data.dataset import Dataset, unlabelled_dataset
from tta_lib.encode.drift import check_drift
from tta_lib.encode.survey import survey_images
from tta_lib.evaluate.runner import take_step
from tta_lib.evaluate.streams import stream_order
from tta_lib.files import digest
from tta_lib.models.backbone import Backbone
from tta_lib.models.catalogue import DEFAULT_BACKBONE
from tta_lib.models.text_tower import weights_digest
from tta_lib.plugins import plugin_sources
from tta_lib.runtime import progress_bar

__all__ = ["predict_folder"]


def predict_folder(
    folder: str | Path,
    class_names: Sequence[str],
    *,
    method: str = DEFAULT_METHOD,
    options: Mapping[str, Any] | None = None,
    backbone: str | Backbone = DEFAULT_BACKBONE,
    recipe: ViewRecipe | None = None,
    prompts: str | Path = "basic",
    regressor: str | Path | None = None,
    engine: str = "auto",
    device: str = "auto",
    skip_unreadable: bool = False,
    progress: bool = False,
) -> pd.DataFrame:
    """`path`, `label` and `confidence` for each image below `folder`; blank if it was skipped."""
    dataset, recipe = unlabelled_dataset(folder), recipe or ViewRecipe()
    classifier = Classifier(
        class_names,
        backbone,
        method,
        recipe.views,
        options=options,
        prompts=prompts,
        regressor=regressor,
        min_area=recipe.min_area,
        flip=recipe.flip,
        seed=recipe.seed,
        engine=engine,
        device=device,
    )
    classifier._recipe = replace(classifier._recipe, shift=recipe.shift)
    return label_dataset(classifier, dataset, skip_unreadable, progress)


def label_dataset(
    classifier: Classifier,
    dataset: Dataset,
    skip_unreadable: bool,
    progress: bool,
    deliver: Callable[[pd.DataFrame], None] | None = None,
) -> pd.DataFrame:
    """With `deliver`, the answers are kept on disk as they come, until it has taken them all."""
    survey, method = survey_images(dataset, progress).accepted(skip_unreadable), classifier.method
    if classifier._engine_name == "int8":
        check_drift(classifier._engine, classifier.backbone, survey, classifier._recipe, progress)
    # Shuffled, as folders are often sorted by subject, which misleads a streaming method.
    order = stream_order(len(survey.readable), classifier._recipe.seed)
    paths = [survey.readable.paths[row] for row in order]
    kept = journal_path(_key(classifier, survey.hashes)) if deliver else Path(":memory:")
    answers: list[Answer] = []
    with open_journal(kept) as journal:
        for found in journal.answers():
            # Replaying the features restores any method, whatever it remembers, with no model.
            if method.streaming:
                _replay(classifier, found)
            answers.append(classifier._brief(found))
        with progress_bar("predicting", len(paths), progress, initial=len(answers)) as bar:
            for found in classifier._answers([dataset.root / p for p in paths[len(answers) :]]):
                answers.append(classifier._brief(found))
                if deliver:
                    journal.add(len(answers) - 1, found if method.streaming else answers[-1])
                bar.update()
    table = classifier._table(answers).set_axis(paths).reindex(dataset.paths)
    table = table.rename_axis("path").reset_index()
    table.attrs["views_used"] = sum(len(found.features) for found in answers) / len(paths)
    if deliver:
        deliver(table)
        kept.unlink(missing_ok=True)
    return table


def _replay(classifier: Classifier, found: Answer) -> None:
    unread = (0, 0, 0, len(found.boxes) - len(found.features))  # the method never asks for these
    views = torch.nn.functional.pad(torch.tensor(found.features), unread)
    take_step(classifier.method, views, torch.tensor(found.boxes))


def _key(classifier: Classifier, hashes: list[str]) -> str:
    regressor, device = classifier._regressor, classifier.backbone.device.type
    run = [classifier._engine_name, device, regressor and regressor.record.model_sha256]
    text = weights_digest([classifier.method.text_features])
    return digest(classifier._record().settings(), run, text, plugin_sources(), hashes)
