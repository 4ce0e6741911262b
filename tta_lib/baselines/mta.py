"""MTA (Zanella and Ben Ayed, 2024): a mean shift to the mode of the views."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.methods.base import Method, Needs
from tta_lib.methods.options import Positive, Weight


def _settle(update: Callable[[Tensor], Tensor], value: Tensor) -> Tensor:
    for _ in range(5):
        value, previous = update(value), value
        if (value - previous).norm() < 1e-6:
            break
    return value


class Mta(Method):
    needs = Needs(views=True)

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        lambda_y: Positive = 0.2,
        lambda_q: Weight = 4.0,
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.lambda_y, self.lambda_q = lambda_y, lambda_q

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Views (views, dim) -> the logits of their mode (classes,)."""
        if len(views) == 1:
            return self.logits(views[0])
        distances = (2 - 2 * views @ views.T).fill_diagonal_(torch.inf)
        nearest = distances.topk(max(1, 3 * (len(views) - 1) // 10), largest=False).values
        widths = nearest.mean(dim=1).clamp_min(1e-6)  # 2 b^2, which identical views would make 0
        probabilities = self.logits(views).softmax(dim=1)
        affinity = probabilities @ probabilities.T

        def log_density(mode: Tensor) -> Tensor:
            return -(views - mode).square().sum(dim=1) / widths

        def reweigh(density: Tensor, inliers: Tensor) -> Tensor:
            return ((density + self.lambda_q * affinity @ inliers) / self.lambda_y).softmax(dim=0)

        def shift(inliers: Tensor, mode: Tensor) -> Tensor:
            # In log space, so that tiny densities cannot all round to 0.
            return normalize((inliers.log() + log_density(mode)).softmax(dim=0) @ views, dim=0)

        inliers, mode = views.new_full((len(views),), 1 / len(views)), views[0]
        for _ in range(5):
            inliers = _settle(partial(reweigh, log_density(mode).exp()), inliers)
            mode = _settle(partial(shift, inliers), mode)
        return self.logits(mode)
