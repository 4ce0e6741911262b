"""Pieces that several baselines share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from tta_lib.methods.selection import entropy


class PromptEncoder(Protocol):
    """The text tower, bound to a task's classes."""

    class_names: Sequence[str]

    @property
    def context(self) -> Tensor:
        """The starting context vectors (tokens, width)."""

    def __call__(self, context: Tensor) -> Tensor:
        """Context vectors -> unit text features (classes, dim), with gradients."""

    def class_texts(self, descriptions: str | None) -> Tensor | None:
        """Unit features (classes, texts, dim), or None if each class has just its one prompt."""

    def sentence_features(self, sentences: list[str]) -> Tensor:
        """Unit features (sentences, dim)."""


class BankImages(Protocol):
    """A bank's images, by content hash. `encode/bank_images.py` says what each part gives."""

    def adaptable_tower(self, blocks: int) -> Any: ...
    def pixels(self, folder: str) -> Callable[[str], Tensor]: ...
    def variations(self, folder: str) -> Callable[[str], Tensor]: ...
    def second_opinion(self, path: str) -> tuple[Callable[[str], Tensor], str]: ...


class Pooled(NamedTuple):
    feature: Tensor  # the mean, which is not normalised again
    logits: Tensor
    probabilities: Tensor
    entropy: float  # of the mean probabilities
    label: int


def marginal_entropy(logits: Tensor) -> Tensor:
    """The entropy of the views' mean probabilities, in log space. (views, classes) -> ()."""
    return entropy(logits.log_softmax(dim=1).logsumexp(dim=0))


def pool(views: Tensor, logits: Tensor) -> Pooled:
    """The kept views (kept, dim) and their logits (kept, classes), as one image."""
    mean, probabilities = logits.mean(dim=0), logits.softmax(dim=1).mean(dim=0)
    return Pooled(
        views.mean(dim=0), mean, probabilities, float(marginal_entropy(logits)), int(mean.argmax())
    )


def adamw_step(
    value: Tensor, gradient: Tensor, lr: float, eps: float = 1e-8, decay: float = 0.01
) -> Tensor:
    """One step of a fresh AdamW, whose bias corrections leave just the gradient's sign."""
    return value.detach() * (1 - lr * decay) - lr * gradient / (gradient.abs() + eps)


class EntropyCache:
    """For each class, the features with the lowest entropy so far."""

    remembers = ("features", "filled", "entropies")

    def __init__(self, text_features: Tensor, size: int) -> None:
        classes, dim = text_features.shape
        self.features = text_features.new_zeros(classes, size, dim)
        self.filled = torch.zeros(classes, size, dtype=torch.bool, device=text_features.device)
        self.entropies = [[math.inf] * size for _ in range(classes)]

    def offer(self, image: Pooled) -> int | None:
        """Take the place of the class's worst entry, if better. Returns that place."""
        entropies = self.entropies[image.label]
        place = entropies.index(max(entropies))
        if not image.entropy < entropies[place]:
            return None
        entropies[place] = image.entropy
        self.features[image.label, place], self.filled[image.label, place] = image.feature, True
        return place

    def affinities(self, feature: Tensor, beta: float) -> Tensor:
        """exp(-beta (1 - f . k)) for each entry k, and 0 for an empty place: (classes, size)."""
        return torch.exp(-beta * (1 - self.features @ feature)) * self.filled


def solved(covariance: Tensor, rows: Tensor) -> Tensor:
    """`rows` times the inverse of `covariance`. MPS lacks `cholesky_solve` in older torch."""
    lower = torch.linalg.cholesky(covariance)
    half = torch.linalg.solve_triangular(lower, rows.T, upper=False)
    return torch.linalg.solve_triangular(lower.T, half, upper=True).T
