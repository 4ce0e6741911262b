"""AWT (Zhu et al., 2024): optimal transport between weighted views and weighted texts."""

import torch
from torch import Tensor

from tta_lib.baselines.parts import PromptEncoder
from tta_lib.methods.selection import Selector, ViewSelection, by_entropy

TEMPERATURE, SMOOTHING = 0.5, 0.1


def text_entropies(logits: Tensor) -> Tensor:
    """View 0's logits (classes, texts) -> the entropy if that text stood in for its class's mean.

    Swapping one term of a softmax's sums saves a (classes, texts, classes) tensor.
    """
    logits = (logits - logits.mean(dim=1).max()).cpu().double()  # float32 would cancel badly
    means = logits.mean(dim=1, keepdim=True)
    others = 1 - torch.eye(len(means), dtype=means.dtype)
    total = others @ means.exp() + logits.exp()
    return total.log() - (others @ (means * means.exp()) + logits * logits.exp()) / total


def transport(cosines: Tensor, view_weights: Tensor, text_weights: Tensor) -> Tensor:
    """Sinkhorn's plan (classes, views, texts) between weights (views,) and (classes, texts)."""
    kernel = torch.exp(-(1 - cosines) / SMOOTHING)
    rows, columns = torch.ones_like(cosines[..., 0]), torch.ones_like(text_weights)
    for _ in range(100):
        rows, previous = view_weights / (kernel * columns[:, None]).sum(dim=2), rows
        columns = text_weights / (kernel * rows[..., None]).sum(dim=1)
        if (rows - previous).abs().mean() < 0.01:
            break
    return rows[..., None] * kernel * columns[:, None]


class Awt(ViewSelection):
    """No view is discarded: the selector's costs take the place of entropy in the weights."""

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        prompt_encoder: PromptEncoder | None = None,
        descriptions: str | None = None,  # a JSON file: class name -> list of sentences
        selector: Selector = by_entropy,
    ) -> None:
        super().__init__(text_features, logit_scale, selector=selector)
        if descriptions and prompt_encoder is None:
            raise ValueError(
                "descriptions need a model to encode them, and a feature file has none"
            )
        texts = None if prompt_encoder is None else prompt_encoder.class_texts(descriptions)
        self.texts = self.text_features[:, None] if texts is None else texts.to(self.text_features)
        self.heavy = texts is not None
        described = descriptions or getattr(prompt_encoder, "has_descriptions", False)
        source = "descriptions" if described else "templates, no descriptions"
        self.note = f"{source}: {self.texts.shape[1]} for each class"

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Views (views, dim) -> logits (classes,)."""
        cosines = (self.texts @ views.T).transpose(1, 2)  # (classes, views, texts)
        logits = self.logit_scale * cosines
        view_weights = (-self.costs(views, logits.mean(dim=2).T, boxes) / TEMPERATURE).softmax(
            dim=0
        )
        text_weights = torch.ones_like(logits[:, 0])
        if self.texts.shape[1] > 1:
            text_weights = (-text_entropies(logits[:, 0]) / TEMPERATURE).softmax(dim=1).to(logits)
        return (transport(cosines, view_weights.to(logits), text_weights) * logits).sum(dim=(1, 2))
