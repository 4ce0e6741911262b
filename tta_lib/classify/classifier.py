"""Class names and images in, labels out."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from tta_lib.bank.recipe import Prompts, ViewRecipe
from tta_lib.bank.ties import describe_ties
from tta_lib.classify import stored
from tta_lib.classify.on_demand import ViewsOnDemand
from tta_lib.data.class_names import check_class_names, class_list
from tta_lib.data.images import content_hash, open_image, to_rgb, upright
from tta_lib.encode.drift import check_drift
from tta_lib.encode.pipeline import embed_pixels, map_ahead
from tta_lib.encode.survey import Survey
from tta_lib.engines.choice import choose_engine, device_for, make_engine
from tta_lib.engines.eager import Engine, batch_size
from tta_lib.engines.names import ENGINES, check_engine
from tta_lib.evaluate.building import (
    check_memory,
    check_options,
    make_method,
    needs_of,
    warn_of_one_view,
)
from tta_lib.evaluate.runner import answer
from tta_lib.methods.base import Sample
from tta_lib.models.backbone import Backbone
from tta_lib.models.catalogue import DEFAULT_BACKBONE, load_backbone
from tta_lib.models.descriptions import check_descriptions
from tta_lib.models.places import found_again
from tta_lib.models.prompt_encoder import PromptEncoder
from tta_lib.models.prompt_sets import load_prompts
from tta_lib.models.text_tower import weights_digest
from tta_lib.registry import plugin_sources
from tta_lib.regressor.stored import Regressor, load_regressor
from tta_lib.support.errors import TTAError, some
from tta_lib.support.files import digest
from tta_lib.support.runtime import progress_bar, threads

DEFAULT_METHOD = "adaptive"
Picture = Image.Image | str | PathLike[str]


class Classifier:
    """Labels images with a backbone and a method. A streaming method remembers between calls."""

    def __init__(
        self,
        class_names: Sequence[str] | str | Path,
        backbone: str | Path | Backbone = DEFAULT_BACKBONE,
        method: str = DEFAULT_METHOD,
        views: int = 64,
        *,
        options: Mapping[str, Any] | None = None,
        prompts: str | Path | Prompts = "basic",
        regressor: str | Path | Regressor | None = None,
        min_area: float = 0.08,
        flip: bool = True,
        seed: int = 0,
        engine: str = "auto",
        device: str = "auto",
        _is_stored: bool = False,  # what was saved opens, whatever a new one's names must be
    ) -> None:
        names = class_list(class_names) if isinstance(class_names, str | Path) else class_names
        self.class_names = [str(name) for name in names]
        if not _is_stored:
            check_class_names(self.class_names, "The list of classes")
        self._options, self._method_name = check_options(method, options or {}), method
        needs = needs_of(method, self._options)
        if needs.label:
            raise TTAError(f"{method} is an oracle: it needs the labels. Choose another method.")
        if needs.image:
            raise TTAError(f"{method} runs only on a bank from `tta encode`, in `tta evaluate`.")
        check_engine(engine)
        check_memory(method, self._options, len(self.class_names))
        recipe = ViewRecipe(views, seed, None, min_area, flip)
        name = backbone.name if isinstance(backbone, Backbone) else str(backbone)
        self._prompts = prompts if isinstance(prompts, Prompts) else load_prompts(prompts, name)
        check_descriptions(self._prompts, self.class_names)
        self._regressor = (
            load_regressor(regressor) if isinstance(regressor, str | Path) else regressor
        )

        device = device_for(engine, device)
        model = backbone if isinstance(backbone, Backbone) else load_backbone(name, device)
        encoder = PromptEncoder(model, self.class_names, self._prompts)
        self.backbone, self._engine_name = model, choose_engine(engine, model)
        text = encoder.text_features()
        if (ties := describe_ties(text, self.class_names)) and not _is_stored:
            raise TTAError(ties)
        self.method = make_method(
            method,
            text.to(model.device),
            model.logit_scale,
            base_text_features=lambda: model.base_text_features,
            regressor=self._regressor,
            prompt_encoder=encoder,
            **self._options,
        )
        if not _is_stored:
            warn_of_one_view(method, self._options, views)
        self._engine_asked, self.seed = engine, seed
        self._recipe = replace(recipe, views=min(views, self.method.views_needed or views))

    def __repr__(self) -> str:
        return f"Classifier({some(self.class_names)}; {self._method_name} on {self.backbone.name})"

    @cached_property
    def _engine(self) -> Engine:
        return make_engine(self._engine_name, self.backbone)

    def predict(self, images: Picture | Iterable[Picture], progress: bool = False) -> pd.DataFrame:
        """A row of `label` and `confidence` for each PIL image or path, in the order given.

        If an image cannot be read, a streaming method is left as it was. A transductive method
        takes the images of one call as its whole set.
        """
        pictures = [images] if isinstance(images, Image.Image | str | PathLike) else list(images)
        for picture in pictures:
            if not isinstance(picture, Image.Image | str | PathLike):
                raise TTAError(f"predict takes PIL images or paths, not {type(picture).__name__}.")
            if isinstance(picture, Image.Image):
                picture.load()  # here, as one image may be given twice and threads would clash
        self.check_room_for(len(pictures))
        if self.method.streaming and len(pictures) > 1:
            for _ in map_ahead(_opened, pictures):
                pass
        with progress_bar("predicting", len(pictures), progress) as bar:
            rows = list(self.label_samples(self.samples(pictures, lambda _: bar.update())))
        return pd.DataFrame(rows, columns=["label", "confidence"])

    def samples(
        self, pictures: Iterable[Picture], when_read: Callable[[Sample], object]
    ) -> Iterator[Sample]:
        """Each picture's views, encoded as far as the method reads them."""
        cut = map_ahead(lambda p: self.backbone.cut_views(*_opened(p), self._recipe), pictures)
        engine = partial(self._embed, torch.get_num_threads())

        def each() -> Iterator[Sample]:
            for pixels, boxes in cut:
                yield (sample := Sample(ViewsOnDemand(pixels, engine), torch.from_numpy(boxes)))
                when_read(sample)

        return each()

    def _embed(self, thread_count: int, pixels: np.ndarray) -> np.ndarray:
        with threads(thread_count):  # a method's step runs on one, and the model should not
            return embed_pixels(self._engine, pixels, batch_size(self.backbone))

    def label_samples(self, samples: Iterable[Sample]) -> Iterator[tuple[str, float]]:
        """Each sample's class and confidence."""
        for found in answer({self._method_name: self.method}, samples):
            yield self.class_names[found.labels[0]], float(found.confidences[0])

    def key(self) -> str:
        """Identifies all that decides its answers, other than the images that it meets."""
        trees = self._regressor and self._regressor.record.model_sha256
        run = [self._engine_name, self.backbone.device.type, trees, dict(self.method.built_with)]
        text = weights_digest([self.method.text_features])
        return digest(self._record.settings(), run, text, plugin_sources())

    def check_room_for(self, images: int) -> None:
        check_memory(self._method_name, self._options, len(self.class_names), images)

    def check_engine_on(self, survey: Survey, progress: bool) -> None:
        if self._engine_name == "int8":
            check_drift(self._engine, self.backbone, survey, self._recipe, progress)

    def reset(self) -> None:
        """Forget every image seen so far."""
        self.method.reset()

    @cached_property
    def _record(self) -> stored.Record:
        """Everything that decides its answers, other than the images that it has seen."""
        return stored.Record(
            class_names=self.class_names,
            backbone=self.backbone.name,
            source=self.backbone.source,
            fingerprint=self.backbone.fingerprint,
            method=self._method_name,
            options=self._options,
            recipe={key: value for key, value in asdict(self._recipe).items() if key != "shift"},
            engine=self._engine_asked,
            prompts=self._prompts._replace(context=None, start_token=None)._asdict(),
        )

    def save(self, folder: str | Path) -> None:
        """Keep its settings and what its method remembers. Saving there again replaces that."""
        try:
            state = {"method": self.method.state_dict(), "context": self._prompts.context}
        except ValueError as error:
            raise TTAError(f"Cannot save {self._method_name}: {error}.") from error
        stored.write(Path(folder).expanduser(), self._record, state, self._regressor)

    @classmethod
    def load(
        cls,
        folder: str | Path,
        *,
        class_names: Sequence[str] | None = None,
        backbone: str | Path | Backbone | None = None,
        device: str = "auto",
    ) -> "Classifier":
        """Go on from `save`. `class_names` and `backbone`, if given, must be those that were saved;
        `backbone` also finds a model whose folder has moved."""
        folder = Path(folder).expanduser()
        record, state, regressor = stored.read(folder)
        if class_names is not None and list(class_names) != record.class_names:
            raise TTAError(
                f"{folder} was saved for the classes {some(record.class_names)}, in that order, "
                f"and not for {some(list(class_names))}."
            )
        engine = record.engine if record.engine in ENGINES else "auto"
        if not isinstance(backbone, Backbone):
            source = str(backbone or found_again(record.source, record.fingerprint))
            backbone = load_backbone(source, device_for(engine, device), True)
        if engine == "int8" and not backbone.is_resnet:
            engine = "auto"
        if backbone.fingerprint != record.fingerprint:
            raise TTAError(
                f"{folder} was saved for the backbone {record.backbone}, and {backbone.name} has "
                "other weights. Give the model that it was saved with, or make a new Classifier."
            )
        loaded = cls(
            record.class_names,
            backbone,
            record.method,
            options=stored.applied_options(record, state["method"]),
            prompts=Prompts(**record.prompts | {"context": state["context"]}),
            regressor=regressor,
            engine=engine,
            _is_stored=True,
            **record.recipe,
        )
        try:
            loaded.method.load_state_dict(state["method"])
        except ValueError as error:
            raise TTAError(f"{folder} does not fit {backbone.name}. {error}") from error
        loaded._record = record.model_copy(update={"source": backbone.source})  # to be saved over
        return loaded


def _opened(picture: Picture) -> tuple[Image.Image, str]:
    """The image, upright and in RGB, and the hash that seeds its views."""
    if isinstance(picture, Image.Image):
        image = to_rgb(upright(picture))
        return image, hashlib.sha256(image.tobytes()).hexdigest()
    path = Path(picture).expanduser()
    if path.is_dir():
        raise TTAError(f"{path} is a folder. Pass its files, such as sorted(folder.glob('*.jpg')).")
    return open_image(path), content_hash(path)
