"""A backbone that answers from the cache what it can, and loads only for the rest.

With its facts, its text features and its ONNX export on disk, labelling needs no model library.
"""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor

from tta_lib import __version__
from tta_lib.bank.shards import read_arrays, write_arrays
from tta_lib.data.views import centre_view
from tta_lib.models import catalogue
from tta_lib.models.backbone import Backbone
from tta_lib.models.names import POCKET_MODELS, SENTENCE_MODEL
from tta_lib.support.errors import TTAError
from tta_lib.support.files import digest
from tta_lib.support.folders import cache_folder
from tta_lib.support.runtime import pick_device, version_of

CACHE_VERSION = 1
_FACTS = "fingerprint architecture logit_scale image_size weight_count is_resnet is_vit".split()  # noqa: SIM905
_WEIGHTS = {
    "ViT-B/16": [("timm/vit_base_patch16_clip_224.openai", "open_clip_model.safetensors")],
    "RN50": [("timm/resnet50_clip.openai", "open_clip_model.safetensors")],
} | {
    name: [(each, "model.safetensors") for each in (model.repository, SENTENCE_MODEL)]
    for name, model in POCKET_MODELS.items()
}


def remembered_backbone(name: str, device: str) -> Backbone | str:
    """Just the name, for a model whose files may change unnoticed."""
    return _Remembered(name, device) if name in _WEIGHTS else name


class _Remembered(Backbone):
    def __init__(self, name: str, device: str) -> None:
        self.name, self.source, self.device = name, name, pick_device(device)
        self.first_view, self.is_vision_language = centre_view, name not in POCKET_MODELS

    def __getattr__(self, name: str) -> Any:
        if name not in ("image_tower", "text_tower", "token_embedding"):
            raise AttributeError(name)
        return getattr(self._loaded, name)

    @cached_property
    def _loaded(self) -> Backbone:
        model = catalogue.load_backbone(self.name, str(self.device))
        if "_facts" in vars(self) and model.fingerprint != self.fingerprint:
            raise TTAError(f"The weights of {self.name} were just updated. Run the command again.")
        return model

    def _file(self, what: object) -> tuple[Path, str]:
        """A cache entry's path and tag. A download's path holds the commit that it is from."""
        files = [str(try_to_load_from_cache(*each)) for each in _WEIGHTS[self.name]]
        libraries = [version_of(name) for name in ("open_clip_torch", "timm", "transformers")]
        tag = digest(self.name, self.device.type, files, libraries, __version__, what)
        return cache_folder("backbones") / f"{tag[:24]}-v{CACHE_VERSION}.safetensors", tag

    def _kept(self, what: object, compute: Any) -> np.ndarray:
        if (found := read_arrays(*self._file(what))) is None:
            found = {"value": np.asarray(compute(self._loaded))}
            path, tag = self._file(what)  # again, as loading may have downloaded
            with suppress(OSError):  # a full cache costs only time
                write_arrays(path, found, tag)
        return found["value"]

    @cached_property
    def _facts(self) -> dict[str, Any]:
        def written(model: Backbone) -> bytearray:
            return bytearray(json.dumps({name: getattr(model, name) for name in _FACTS}).encode())

        return json.loads(self._kept("facts", written).tobytes())

    def encode_prompts(self, prompts: list[str]) -> Tensor:
        return torch.tensor(self._kept(prompts, lambda model: model.encode_prompts(prompts)))

    @cached_property
    def base_text_features(self) -> Tensor:
        return torch.tensor(self._kept("base classes", lambda model: model.base_text_features))


for _name in _FACTS:
    setattr(_Remembered, _name, property(lambda self, name=_name: self._facts[name]))  # type: ignore[misc]
