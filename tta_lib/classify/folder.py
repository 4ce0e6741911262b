"""Labelling a folder of images that have no labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tta_lib.data.class_names import check_class_names
from tta_lib.data.dataset import unlabelled_dataset
from tta_lib.data.images import open_image
from tta_lib.data.views import ViewRecipe
from tta_lib.encode.drift import check_drift
from tta_lib.encode.pipeline import embed_views, map_ahead
from tta_lib.encode.survey import survey_images
from tta_lib.engines.choice import check_engine, choose_engine, make_engine
from tta_lib.engines.eager import Engine, batch_size
from tta_lib.errors import TTAError, unknown
from tta_lib.evaluate.runner import answer, take_step
from tta_lib.evaluate.streams import stream_order
from tta_lib.models.backbone import Backbone
from tta_lib.models.catalogue import DEFAULT_BACKBONE, load_backbone
from tta_lib.models.prompt_encoder import PromptEncoder
from tta_lib.models.prompt_sets import load_prompts
from tta_lib.registry import check_options, make_method, method_names
from tta_lib.runtime import progress_bar, threads

__all__ = ["predict_folder"]

DEFAULT_METHOD = "adaptive"


class ViewsOnDemand:
    """Slices like a tensor (views, dim), but encodes a view only once it is asked for."""

    def __init__(self, pixels: np.ndarray, engine: Engine, batch: int) -> None:
        self._pixels, self._engine, self._batch = pixels, engine, batch
        self._threads = torch.get_num_threads()  # a method's step runs on one; the model should not
        self._encoded: list[np.ndarray] = []

    def __len__(self) -> int:
        return len(self._pixels)

    def __getitem__(self, part: slice) -> Tensor:
        wanted = self._pixels[len(self._encoded) : part.indices(len(self))[1]]
        if len(wanted):
            with threads(self._threads):
                self._encoded.extend(*embed_views(self._engine, [wanted], self._batch))
        return torch.from_numpy(np.stack(self._encoded))[part]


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
    if method not in method_names():
        raise unknown("method", method, method_names())
    check_options(method, options or {})
    check_engine(engine)
    check_class_names(class_names, "The list of classes")
    dataset, prompt_set, recipe = (
        unlabelled_dataset(folder),
        load_prompts(prompts, backbone if isinstance(backbone, str) else backbone.name),
        recipe or ViewRecipe(),
    )
    model = backbone if isinstance(backbone, Backbone) else load_backbone(backbone, device)
    encoder = PromptEncoder(model, class_names, prompt_set)
    adapter = make_method(
        method,
        encoder.text_features().to(model.device),
        model.logit_scale,
        base_text_features=lambda: model.base_text_features,
        regressor=regressor,
        prompt_encoder=encoder,
        **(options or {}),
    )
    if adapter.oracle:
        raise TTAError(f"{method} is an oracle: it needs the labels. Choose another --method.")
    survey = survey_images(dataset, progress).accepted(skip_unreadable)
    run = make_engine(choose_engine(engine, model), model)
    if engine == "int8":
        check_drift(run, model, survey, recipe, progress)
    recipe = replace(recipe, views=min(recipe.views, adapter.views_needed or recipe.views))
    paths = survey.readable.paths

    def cut_views(row: int) -> tuple[np.ndarray, np.ndarray]:
        image = open_image(dataset.root / paths[row])
        return model.cut_views(image, survey.hashes[row], recipe)

    answers = {}
    # Shuffled, as folders are often sorted by subject, which misleads a streaming method.
    order = stream_order(len(paths), recipe.seed)
    with progress_bar("predicting", len(order), progress) as bar:
        for row, (pixels, boxes) in zip(order, map_ahead(cut_views, order), strict=True):
            views = ViewsOnDemand(pixels, run, batch_size(model))
            scores = take_step(adapter, views, torch.from_numpy(boxes))
            label, confidence = answer(method, adapter, scores, paths[row])
            answers[paths[row]] = (class_names[label], confidence)
            bar.update()
    rows = [(path, *answers.get(path, (None, None))) for path in dataset.paths]
    table = pd.DataFrame(rows, columns=["path", "label", "confidence"])
    table.attrs["views_used"] = adapter.views_used / len(paths)
    return table
