"""TDA (Karmanov et al., 2024): caches of confident and of doubtful images adjust the logits."""

import math
from typing import Literal

from torch import Tensor

from tta_lib.baselines.parts import EntropyCache, pool
from tta_lib.methods.base import Method, Needs
from tta_lib.methods.options import Portion, Weight
from tta_lib.methods.selection import Selector, best_views, by_entropy, views_needed


class Tda(Method):
    streaming = True
    needs = Needs(class_tables=2)
    remembers = ("positive", "negative", "suspects")

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        alpha: Weight = 2.0,
        beta: Weight = 5.0,
        views: Literal["centre", "pooled"] = "pooled",  # its authors' is centre across domains
        selector: Selector = by_entropy,
        keep: Portion = 0.1,
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.selector, self.keep = selector, keep
        self.alpha, self.beta = alpha, beta
        self.views_needed = views_needed(views, selector)
        self.reset()

    def reset(self) -> None:
        super().reset()
        classes = len(self.text_features)
        self.positive = EntropyCache(self.text_features, 3)
        self.negative = EntropyCache(self.text_features, 2)
        self.suspects = self.text_features.new_zeros(classes, 2, classes)  # of each negative entry

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Views (views, dim) -> logits (classes,). The caches update first, with this image."""
        logits = self.logits(views)
        kept = best_views(self.selector, self.keep, views, logits, boxes)
        image = pool(views[kept], logits[kept])
        self.positive.offer(image)
        # Nats over a base-2 logarithm, as in the authors' code.
        doubtful = 0.2 < image.entropy / math.log2(len(image.logits)) < 0.5
        if doubtful and (place := self.negative.offer(image)) is not None:
            self.suspects[image.label, place] = (image.probabilities > 0.03) & (
                image.probabilities < 1
            )
        support = self.positive.affinities(image.feature, self.beta).sum(dim=1)
        suspicion = self.negative.affinities(image.feature, 1).ravel() @ self.suspects.flatten(0, 1)
        return image.logits + self.alpha * support - 0.117 * suspicion
