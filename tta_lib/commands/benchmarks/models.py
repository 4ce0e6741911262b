"""Real architectures on seeded random weights. They show speed, and never accuracy."""

from typing import Any

import open_clip
import timm
import torch
from torch import nn

from tta_lib.models.backbone import Backbone, ImageTower
from tta_lib.models.catalogue import OPENAI_MODELS
from tta_lib.models.clip import as_backbone
from tta_lib.models.logs import without_library_logs

ARCHITECTURES = ("ResNet-18", "RN50", "ViT-B/16")


def random_clip(name: str, device: torch.device) -> tuple[Backbone, Any]:
    """Our backbone, and the open_clip model inside it."""
    torch.manual_seed(0)
    with without_library_logs():
        clip = open_clip.create_model(OPENAI_MODELS[name])
    for layer in clip.modules():
        if isinstance(layer, nn.BatchNorm2d):  # some start at 0, which would hide their branch
            nn.init.constant_(layer.weight, 0.7)
    tokenizer = open_clip.get_tokenizer(OPENAI_MODELS[name])
    return as_backbone(f"{name} (random weights)", name, clip, tokenizer, device), clip


def random_backbone(name: str, device: torch.device) -> Backbone:
    if name in OPENAI_MODELS:
        return random_clip(name, device)[0]
    torch.manual_seed(0)
    model = timm.create_model("resnet18", num_classes=0, zero_init_last=False)
    tower = ImageTower(model, [0.5] * 3, [0.25] * 3).to(device)
    no_text: Any = None
    return Backbone(f"{name} (random weights)", name, tower, no_text, no_text, 100.0, 224, device)
