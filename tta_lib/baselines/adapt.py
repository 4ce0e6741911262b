"""ADAPT (Zhang et al., 2025): Gaussian classes, fitted to a cache of confident images."""

from typing import Literal

import torch
from torch import Tensor

from tta_lib.baselines.parts import EntropyCache, Pooled, pool, solved
from tta_lib.methods.base import Method
from tta_lib.methods.options import Portion, Positive, Slots
from tta_lib.methods.selection import Selector, best_views, by_entropy, views_needed
from tta_lib.methods.whole_set import WholeSet

_OUR_SOFTMAX = "Its authors give no probabilities, so its confidence and ECE are from our softmax."


class Adapt(Method):
    streaming = heavy = True
    note = _OUR_SOFTMAX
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
        self.directions = dim * solved(scatter, self.means)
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


class AdaptSet(WholeSet):
    """Its transductive form, which fills the cache in one pass over the whole set."""

    note = _OUR_SOFTMAX

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        scale: Positive = 20.0,  # s
        size: Slots = 6,  # of each class's cache
        views: Literal["centre", "pooled"] = "pooled",
        keep: Portion = 0.1,
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.scale, self.size, self.keep = scale, size, keep
        self.views_needed = views_needed(views, by_entropy)

    def feature(self, views: Tensor) -> Tensor:
        """The confident views' mean, not normalised again. (views, dim) -> (1, dim)."""
        if len(views) > 1:
            views = views[best_views(by_entropy, self.keep, views, self.logits(views), None)]
        return views.mean(dim=0, keepdim=True)

    def score_set(self, features: Tensor) -> Tensor:
        """Features (images, dim) -> logits (images, classes)."""
        logits, text = self.logits(features), self.text_features
        probabilities, labels = logits.softmax(dim=1), logits.argmax(dim=1)
        surest = torch.special.entr(probabilities).sum(dim=1).argsort(stable=True)
        rows = torch.cat([surest[labels[surest] == c][: self.size] for c in labels.unique()])
        cached, owners, weights = features[rows], labels[rows], probabilities[rows, labels[rows]]
        cache_sums = torch.zeros_like(text).index_add(0, owners, weights[:, None] * cached)

        totals = probabilities.sum(dim=0).index_add(0, owners, weights)[:, None]
        found = 0.9 * (cache_sums + probabilities.T @ features) / totals + 0.1 * text
        means = torch.where(owners.bincount(None, len(text))[:, None] > 0, found, text)

        offsets = cached - means[owners]
        offsets -= offsets.mean(dim=0)
        scatter, dim = offsets.T @ offsets, text.shape[1]
        spread = scatter.trace().clamp_min(1e-4) / (len(rows) - 1) if len(rows) > 1 else dim
        scatter.diagonal().add_(spread)
        directions = dim * solved(scatter, means)

        gaussian = features @ directions.T - torch.linalg.vecdot(directions, means) / 2
        evidence = gaussian + self.scale / (2 * len(rows)) * features @ cache_sums.T
        return logits * ((evidence - evidence.amax(dim=1, keepdim=True)) / self.scale).exp()
