"""ADAPT (Zhang et al., 2025), online: Gaussian classes, fitted to a cache of confident images."""

from typing import Literal

import torch
from torch import Tensor

from tta_lib.baselines.parts import EntropyCache, Pooled, pool
from tta_lib.methods.base import Method
from tta_lib.methods.options import Portion, Positive
from tta_lib.methods.selection import Selector, best_views, by_entropy, views_needed


class Adapt(Method):
    streaming = heavy = True
    remembers = ("cache", "weights", "means", "directions", "products", "sums", "support")

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        scale: Positive = 20.0,  # s
        follow: Literal["code", "paper"] = "code",  # docs/baselines.md says where they differ
        views: Literal["centre", "pooled"] = "pooled",
        selector: Selector = by_entropy,
        keep: Portion = 0.1,
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.selector, self.keep = selector, keep
        self.scale, self.follow, self.views_needed = scale, follow, views_needed(views, selector)
        self.reset()

    def reset(self) -> None:
        super().reset()
        text = self.text_features
        self.cache, self.weights = EntropyCache(text, 16), text.new_zeros(len(text), 16)
        self.means, self.directions = text.clone(), text.clone()
        # Of every cached feature less its class's mean.
        self.sums, self.products = torch.zeros_like(text[0]), torch.zeros_like(text[0]).diag()
        self.support = torch.zeros_like(text[:, 0])

    def _offsets(self, label: int) -> Tensor:
        return (self.cache.features[label] - self.means[label]) * self.cache.filled[label, :, None]

    def learn(self, image: Pooled) -> bool:
        """Whether the cache took the image."""
        label, before = image.label, self._offsets(image.label)
        if (place := self.cache.offer(image)) is None:
            return False
        self.weights[label, place] = image.probabilities[label]
        weights = self.weights[label].clone()
        weights[place] *= 2 if self.follow == "code" else 0
        if weights.any():
            mean = weights @ self.cache.features[label] / weights.sum()
            self.means[label] = 0.9 * mean + 0.1 * self.text_features[label]
        after, count, dim = self._offsets(label), int(self.cache.filled.sum()), len(self.sums)
        self.sums += after.sum(dim=0) - before.sum(dim=0)
        self.products += after.T @ after - before.T @ before
        scatter = self.products - torch.outer(self.sums, self.sums) / count
        spread = scatter.trace().clamp_min(1e-4) / (count - 1) if count > 1 else dim
        scatter.diagonal().add_(spread)
        self.directions = dim * torch.cholesky_solve(self.means.T, torch.linalg.cholesky(scatter)).T
        return True

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Update, then predict. Views (views, dim) -> logits (classes,)."""
        logits = self.logits(views)
        kept = best_views(self.selector, self.keep, views, logits, boxes)
        image = pool(views[kept], logits[kept])
        if self.learn(image) or self.follow == "paper":
            self.support = torch.linalg.vecdot(self.weights, self.cache.features @ image.feature)
        gaussian = torch.linalg.vecdot(self.directions, image.feature - self.means / 2)
        evidence = gaussian + self.scale / (2 * self.cache.filled.sum()) * self.support
        return image.logits * ((evidence - evidence.max()) / self.scale).exp()
