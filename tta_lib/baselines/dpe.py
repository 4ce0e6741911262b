"""DPE (Zhang et al., 2024): text and image prototypes evolve, and are aligned for each image."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from tta_lib.baselines.parts import EntropyCache, adamw_step, pool
from tta_lib.methods.base import Method, cosine_logits
from tta_lib.methods.options import Portion, Weight
from tta_lib.methods.selection import Selector, best_views, by_entropy, entropy, views_needed


class Dpe(Method):
    streaming = True
    remembers = ("evolved", "evolutions", "cache")

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        alpha: Weight = 6.0,
        beta: Weight = 5.0,
        lr: Weight = 6e-4,
        alignment: Weight = 0.5,  # lambda
        pool_again: bool = False,  # predict from the views and not view 0, as on ImageNet-A
        views: Literal["centre", "pooled"] = "pooled",  # its authors' is centre across domains
        selector: Selector = by_entropy,
        keep: Portion = 0.1,
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.selector, self.keep = selector, keep
        self.alpha, self.beta, self.lr = alpha, beta, lr
        self.alignment, self.pool_again = alignment, pool_again
        self.views_needed = views_needed(views, selector)
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.evolved, self.evolutions = self.text_features.clone(), 0
        self.cache = EntropyCache(self.text_features, 3)

    def kept_views(self, views: Tensor, text: Tensor, boxes: Tensor | None) -> Tensor:
        return views[
            best_views(
                self.selector, self.keep, views, cosine_logits(views, text, self.logit_scale), boxes
            )
        ]

    def combined(self, feature: Tensor, text: Tensor, visual: Tensor, cached: Tensor) -> Tensor:
        """Text logits (classes,), plus the pull of the `cached` classes' image prototypes."""
        pull = self.alpha * torch.exp(-self.beta * (1 - visual @ feature))
        return cosine_logits(feature, text, self.logit_scale).index_add(0, cached, pull)

    @torch.enable_grad()
    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Views (views, dim) -> logits (classes,)."""
        text = normalize(self.evolved)
        kept = self.kept_views(views, text, boxes)
        image = pool(kept, cosine_logits(kept, text, self.logit_scale))
        self.cache.offer(image)
        cached = self.cache.filled.any(dim=1).nonzero()[:, 0]
        means = self.cache.features[cached].sum(dim=1) / self.cache.filled[cached].sum(
            dim=1, keepdim=True
        )

        # The residuals start at 0, so their gradients are those of the prototypes themselves.
        starts = (self.evolved.clone().requires_grad_(), means.requires_grad_())
        text, visual = (normalize(start) for start in starts)
        matches = cosine_logits(visual, text[cached], self.logit_scale)
        loss = entropy(self.combined(image.feature, text, visual, cached))
        loss = loss + self.alignment * cross_entropy(matches, torch.arange(len(cached)).to(cached))
        text, visual = (
            normalize(adamw_step(start, gradient, self.lr, eps=1e-3, decay=0))
            for start, gradient in zip(starts, torch.autograd.grad(loss, starts), strict=True)
        )

        feature = self.kept_views(views, text, boxes).mean(dim=0) if self.pool_again else views[0]
        scores = self.combined(feature, text, visual, cached)
        if entropy(scores) / math.log2(len(scores)) < 0.1:
            self.evolutions += 1
            self.evolved = (self.evolutions * self.evolved + text) / (self.evolutions + 1)
        return scores
