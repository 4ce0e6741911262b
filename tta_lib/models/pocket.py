"""Pocket backbones: an ImageNet classifier given an open vocabulary by a sentence encoder.

They are not CLIP, and on ImageNet's classes they are not zero-shot. See docs/backbones.md.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from tta_lib.data.imagenet import imagenet_names
from tta_lib.data.prompts import BASIC_TEMPLATE, fill_template
from tta_lib.models.backbone import Backbone, ImageTower
from tta_lib.models.names import POCKET_MODELS, SENTENCE_MODEL

RIDGE = 0.01


def kernel_ridge(inputs: Tensor, targets: Tensor) -> Callable[[Tensor], Tensor]:
    """Fit unit inputs (n, e) to targets (n, dim) with the kernel exp(2 (cos - 1))."""
    # The system is badly conditioned, so it stays in float64, which MPS lacks.
    inputs = inputs.cpu().double()

    def kernel(queries: Tensor) -> Tensor:
        return torch.exp(2 * (queries.cpu().double() @ inputs.T - 1))

    system = kernel(inputs) + RIDGE * torch.eye(len(inputs), dtype=torch.float64)
    coefficients = torch.linalg.solve(system, targets.cpu().double())
    return lambda queries: (kernel(queries) @ coefficients).float()


class _ClassToken(nn.Module):
    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, images: Tensor) -> Tensor:
        return self.transformer(pixel_values=images).last_hidden_state[:, 0]


def _load_classifier(repository: str) -> tuple[ImageTower, Tensor]:
    """The tower below the classifier's head, and the head's rows (1000, dim)."""
    if repository.startswith("timm/"):
        import timm

        model = timm.create_model(repository.removeprefix("timm/"), pretrained=True)
        head = model.get_classifier().weight.detach()
        model.reset_classifier(0)
        return ImageTower(model, model.pretrained_cfg["mean"], model.pretrained_cfg["std"]), head
    from transformers import ViTForImageClassification

    model = ViTForImageClassification.from_pretrained(repository)
    tower = ImageTower(_ClassToken(model.vit), mean=[0.5] * 3, std=[0.5] * 3)
    return tower, model.classifier.weight.detach()


def _load_sentence_encoder(device: torch.device) -> tuple[Callable[[list[str]], Tensor], nn.Module]:
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SENTENCE_MODEL)
    model = AutoModel.from_pretrained(SENTENCE_MODEL).eval().requires_grad_(False).to(device)

    def embed(sentences: list[str]) -> Tensor:
        tokens = tokenizer(sentences, padding=True, truncation=True, return_tensors="pt").to(device)
        states = model(**tokens).last_hidden_state
        return normalize((states * tokens["attention_mask"][..., None]).sum(dim=1), dim=-1)

    return embed, model.get_input_embeddings()


def load_pocket(name: str, device: torch.device) -> Backbone:
    from transformers.utils import logging

    logging.disable_progress_bar()
    repository, logit_scale = POCKET_MODELS[name]
    tower, head = _load_classifier(repository)
    embed, token_embedding = _load_sentence_encoder(device)
    prompts = [fill_template(BASIC_TEMPLATE, class_name) for class_name in imagenet_names()]
    sentences = torch.cat([embed(prompts[start : start + 100]) for start in range(0, 1000, 100)])
    anchors = normalize(head - head.mean(dim=0), dim=-1)
    to_image_space = kernel_ridge(sentences, anchors)
    return Backbone(
        name=name,
        source=name,
        image_tower=tower.to(device),
        text_tower=lambda texts: to_image_space(embed(texts)),
        token_embedding=token_embedding,
        logit_scale=logit_scale,
        image_size=224,
        device=device,
        is_vision_language=False,
    )
