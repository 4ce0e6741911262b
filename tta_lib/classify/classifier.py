"""Class names and images in, labels out."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from tta_lib.bank.recipe import Prompts, ViewRecipe
from tta_lib.bank.ties import describe_ties
from tta_lib.classify import stored
from tta_lib.classify.on_demand import ViewsOnDemand
from tta_lib.classify.ranking import Row, ranked_columns, ranked_rows
from tta_lib.data.class_names import Classes, check_class_names, class_list
from tta_lib.data.images import Unreadable, content_hash, open_image
from tta_lib.data.pictures import Picture, each_picture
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
from tta_lib.methods.base import Sample
from tta_lib.methods.guards import own_torch
from tta_lib.models.backbone import Backbone
from tta_lib.models.catalogue import DEFAULT_BACKBONE, cached_backbone, load_backbone
from tta_lib.models.descriptions import check_descriptions
from tta_lib.models.places import found_again
from tta_lib.models.prompt_encoder import PromptEncoder
from tta_lib.models.prompt_sets import GivenPrompts, load_prompts
from tta_lib.models.text_tower import TextTower, weights_digest
from tta_lib.registry import METHODS, load_plugin, plugin_hashes
from tta_lib.regressor.stored import Regressor, load_regressor
from tta_lib.support.errors import PLUGIN_FILES, TTAError, some
from tta_lib.support.files import digest
from tta_lib.support.runtime import progress_bar, threads


class Classifier:
    """Labels images with a backbone and a method. A streaming method remembers between calls."""

    @own_torch()
    def __init__(
        self,
        class_names: Classes,
        backbone: str | Path | Backbone = DEFAULT_BACKBONE,
        method: str = "zero-shot",
        views: int = 64,
        *,
        options: Mapping[str, Any] | None = None,
        prompts: GivenPrompts = "basic",
        regressor: str | Path | Regressor | None = None,
        min_area: float = 0.08,
        flip: bool = True,
        seed: int = 0,
        engine: str = "auto",
        device: str = "auto",
        _is_stored: bool = False,  # what was saved opens, whatever a new one's names must be
    ) -> None:
        self._class_names, self._turn = class_list(class_names), RLock()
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
        self._prompts = load_prompts(prompts, name)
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

    @property
    def class_names(self) -> list[str]:
        return list(self._class_names)

    @class_names.setter
    def class_names(self, _: object) -> None:
        raise TTAError(
            "Its scores are for the classes that it was made with. Make a new Classifier."
        )

    @own_torch()
    def predict(self, images: Any, progress: bool = False, *, top: int = 1) -> pd.DataFrame:
        """A row of `label` and `confidence` for each image, in the order given.

        `top=3` adds `label_2`, `confidence_2` and so on. A pandas column keeps its index.
        If the call fails or is interrupted, a streaming method is left as it was. A transductive
        method takes the images of one call as its whole set.
        """
        columns, is_list = (
            ranked_columns(top, self._class_names),
            isinstance(images, list | pd.Series),
        )
        count = len(images) if is_list else 0
        self.check_room_for(count)
        with self._turn, self._all_or_nothing(), progress_bar("predicting", count, progress) as bar:
            samples = self.samples(each_picture(images), lambda _: bar.update())
            rows = list(self.label_samples(samples, top))
            return pd.DataFrame(
                rows, images.index if isinstance(images, pd.Series) else None, columns
            )

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        attributes, state = dict(vars(self.method)), None
        with suppress(ValueError):  # a plug-in may hold what cannot be copied
            state = self.method.state_dict() if self.method.streaming else None
        try:
            yield
        except BaseException:
            if state:
                self.method.__dict__ = attributes
                self.method.load_state_dict(state)
            raise

    def samples(
        self,
        pictures: Iterable[Picture],
        when_read: Callable[[Sample], object],
        when_unreadable: Callable[[Picture, Unreadable], object] | None = None,
    ) -> Iterator[Sample]:
        """Each picture's views, encoded as far as the method reads them."""
        engine = partial(self._embed, torch.get_num_threads())

        def cut(picture: Picture) -> tuple[Picture, Any]:
            try:
                return picture, self.backbone.cut_views(*_opened(picture), self._recipe)
            except Unreadable as error:
                return picture, error

        def each() -> Iterator[Sample]:
            for picture, views in map_ahead(cut, pictures):
                if not isinstance(views, Unreadable):
                    sample = Sample(ViewsOnDemand(views[0], engine), torch.from_numpy(views[1]))
                    yield sample
                    when_read(sample)
                elif when_unreadable:
                    when_unreadable(picture, views)
                else:
                    raise views

        return each()

    def _embed(self, thread_count: int, pixels: np.ndarray) -> np.ndarray:
        with threads(thread_count):  # a method's step runs on one, and the model should not
            return embed_pixels(self._engine, pixels, batch_size(self.backbone))

    def label_samples(self, samples: Iterable[Sample], top: int = 1) -> Iterator[Row]:
        return ranked_rows({self._method_name: self.method}, samples, self._class_names, top)

    def key(self) -> str:
        """Identifies all that decides its answers, other than the images that it meets."""
        trees = self._regressor and self._regressor.record.model_sha256
        run = [self._engine_name, self.backbone.device.type, trees, dict(self.method.built_with)]
        text = weights_digest([self.method.text_features])
        return digest(self._record.settings(), run, text, plugin_hashes())

    def centre_key(self) -> str:
        """Identifies all that decides the features of an image's centre view."""
        model = self.backbone
        seen = [model.source, model.fingerprint, model.image_settings, model.resizing]
        return digest(seen, self._engine_name, model.device.type)

    def check_room_for(self, images: int) -> None:
        check_memory(self._method_name, self._options, len(self.class_names), images)

    def check_engine_on(self, survey: Survey, progress: bool) -> None:
        if self._engine_name == "int8":
            check_drift(self._engine, self.backbone, survey, self._recipe, progress)

    def reset(self) -> None:
        """Forget every image seen so far."""
        with self._turn:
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
            recipe={key: value for key, value in self._recipe.stored().items() if key != "shift"},
            engine=self._engine_asked,
            prompts=self._prompts._replace(context=None, start_token=None)._asdict(),
        )

    def save(self, folder: str | Path) -> None:
        """Keep its settings and what its method remembers. Saving there again replaces that."""
        if not isinstance(self._regressor, Regressor | None):
            raise TTAError("Only a regressor from `tta train` can be saved. Register a selector.")
        stored.write(Path(folder).expanduser(), self._record, self._state(), self._regressor)

    def _state(self) -> dict[str, Any]:
        try:
            with self._turn:
                return {"method": self.method.state_dict(), "context": self._prompts.context}
        except ValueError as error:
            raise TTAError(f"Cannot save {self._method_name}: {error}.") from error

    def __reduce__(self) -> tuple[Any, ...]:
        """For a worker process, which loads the model itself and gets a copy of the memory."""
        parts = self._record, self._state(), self._regressor
        return _in_worker, (*parts, str(self.backbone.device), sorted(PLUGIN_FILES))

    @classmethod
    def load(
        cls,
        folder: str | Path,
        *,
        class_names: Classes | None = None,
        backbone: str | Path | Backbone | None = None,
        device: str = "auto",
    ) -> "Classifier":
        """Go on from `save`. `class_names` and `backbone`, if given, must be those that were saved;
        `backbone` also finds a model whose folder has moved."""
        folder = Path(folder).expanduser()
        record, state, regressor = stored.read(folder)
        if class_names is not None and class_list(class_names) != record.class_names:
            raise TTAError(
                f"{folder} was saved for the classes {some(record.class_names)}, in that order, "
                f"and not for {some(class_list(class_names))}."
            )
        return cls._restored(record, state, regressor, backbone, device, folder)

    @classmethod
    def _restored(
        cls,
        record: stored.Record,
        state: Any,
        regressor: Any,
        backbone: Any,
        device: str,
        folder: object,
    ) -> "Classifier":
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
            if isinstance(tower := backbone.text_tower, TextTower) and tower.cleans:
                # What it remembers rests on the prompts as they were tokenized then.
                as_then = replace(backbone, text_tower=replace(tower, cleans=False))
                return cls._restored(record, state, regressor, as_then, device, folder)
            raise TTAError(f"{folder} does not fit {backbone.name}. {error}") from error
        loaded._record = record.model_copy(update={"source": backbone.source})  # to be saved over
        return loaded


def _in_worker(
    record: stored.Record, state: Any, regressor: Any, device: str, plugins: list[str]
) -> Classifier:
    for file in plugins:
        if file not in PLUGIN_FILES or record.method not in METHODS:
            load_plugin(file)
    backbone = cached_backbone(found_again(record.source, record.fingerprint), device, True)
    return Classifier._restored(record, state, regressor, backbone, device, "The classifier")


def _opened(picture: Picture) -> tuple[Image.Image, str]:
    """The image, upright and in RGB, and the hash that seeds its views."""
    if isinstance(picture, Image.Image):
        return picture, hashlib.sha256(picture.tobytes()).hexdigest()
    return open_image(picture), content_hash(picture)
