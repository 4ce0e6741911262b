"""What the rest of the library needs from a vision-language model."""

import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import normalize

from tta_lib.data.imagenet import imagenet_names
from tta_lib.data.prompts import BASIC_TEMPLATE, fill_template
from tta_lib.data.views import Box, ViewRecipe, centre_view, make_views
from tta_lib.methods.guards import own_torch
from tta_lib.models.text_tower import TextTower, weights_digest
from tta_lib.support.errors import TTAError
from tta_lib.support.files import digest
from tta_lib.support.runtime import progress_bar

_PROMPTS_PER_BATCH = 128


class ImageTower(nn.Module):
    """uint8 pixels (batch, size, size, 3) -> unit embeddings (batch, dim).

    The model's own normalisation is inside, so every engine takes the same bytes.
    """

    mean: Tensor
    std: Tensor
    precision = torch.float32

    def __init__(self, model: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1))
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        images = (pixels.permute(0, 3, 1, 2).float() / 255 - self.mean) / self.std
        return normalize(self.model(images.to(self.precision)).float(), dim=-1)

    def copy_in(self, precision: torch.dtype) -> "ImageTower":
        """A copy whose model runs in `precision`. Pixels are still normalised in float32."""
        tower = copy.deepcopy(self)
        tower.precision = precision
        for layer in tower.model.modules():
            # These take mixed types, and rounding their statistics would shift every image alike.
            if not isinstance(layer, nn.BatchNorm2d):
                layer._apply(lambda t: t.to(precision) if t.is_floating_point() else t, False)
        return tower


@dataclass
class Backbone:
    """An image tower and a text tower that share one space. Get one from `load_backbone`."""

    name: str
    source: str  # what `load_backbone` takes to load it again
    image_tower: ImageTower
    text_tower: Callable[[list[str]], Tensor]
    token_embedding: nn.Module  # the text tower's first layer
    logit_scale: float
    image_size: int
    device: torch.device
    first_view: Callable[[Image.Image, int], tuple[Image.Image, Box]] = centre_view
    image_settings: str = ""  # what decides an embedding, other than the image tower's numbers
    resizing: str = ""  # how `first_view` differs from a bicubic centre crop, if that can vary
    is_vision_language: bool = True  # trained on images and text together

    def __repr__(self) -> str:
        return f"Backbone({self.name!r}, {self.image_size} px, on {self.device})"

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the image side of the model."""
        weights = weights_digest(self.image_tower.state_dict().values())
        return digest(weights, self.image_settings) if self.image_settings else weights

    @cached_property
    def architecture(self) -> str:
        """What else decides an embedding: the activations, the attention heads, and view 0."""
        layers = list(self.image_tower.modules())
        activations = {name for m in layers if re.search("[EeI]LU", name := type(m).__name__)}
        heads = {getattr(m, name, 0) for m in layers for name in ("num_heads", "head_dim")}
        return digest(sorted(activations), sorted(heads), self.resizing)[:12]

    def cut_views(
        self, image: Image.Image, content_hash: str, recipe: ViewRecipe
    ) -> tuple[np.ndarray, np.ndarray]:
        """`make_views`, at this model's size and with its own view 0."""
        return make_views(image, content_hash, recipe, self.image_size, self.first_view)

    @own_torch()
    @torch.no_grad()
    def encode_prompts(self, prompts: list[str]) -> Tensor:
        """Unit text features (prompts, dim) on the CPU, from the cache where there is one."""
        tower = self.text_tower
        features = tower.cached(prompts) if isinstance(tower, TextTower) else tower(prompts)
        return self.checked(normalize(features.float(), dim=-1).cpu())

    def checked(self, text_features: Tensor) -> Tensor:
        if not text_features.isfinite().all():
            raise TTAError(
                f"{self.name} gave text features that are not finite. Check its weights."
            )
        return text_features

    @property
    def weight_count(self) -> int:
        return sum(weights.numel() for weights in self.image_tower.parameters())

    @property
    def is_resnet(self) -> bool:
        return any("ResNet" in type(module).__name__ for module in self.image_tower.modules())

    @property
    def is_vit(self) -> bool:
        kinds = {"VisionTransformer", "ViTModel", "CLIPEncoder", "SiglipEncoder"}
        return any(type(module).__name__ in kinds for module in self.image_tower.modules())

    @own_torch()
    def encode_classes(
        self,
        class_names: Sequence[str],
        templates: Sequence[str] = (BASIC_TEMPLATE,),
        progress: bool = False,
    ) -> Tensor:
        """Unit text features (classes, dim): the normalised mean over each class's prompts."""
        features = []
        step = max(1, _PROMPTS_PER_BATCH // len(templates))
        with progress_bar("prompts", len(class_names), progress, unit="class") as bar:
            for start in range(0, len(class_names), step):
                names = class_names[start : start + step]
                prompts = [fill_template(t, name) for name in names for t in templates]
                unit = self.encode_prompts(prompts)
                features.append(unit.view(len(names), len(templates), -1).mean(dim=1))
                bar.update(len(names))
        return normalize(torch.cat(features), dim=-1)

    @cached_property
    def base_text_features(self) -> Tensor:
        """RTA's base classes (1000, dim): ImageNet's names in the basic prompt."""
        return self.encode_classes(imagenet_names())
