"""TPS (Sui et al., 2024): one gradient step on a shift of each prototype, for each image."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.baselines.parts import adamw_step, marginal_entropy
from tta_lib.methods.base import cosine_logits
from tta_lib.methods.options import Portion, Weight
from tta_lib.methods.selection import Selector, ViewSelection, by_entropy


class Tps(ViewSelection):
    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        lr: Weight = 5e-3,
        selector: Selector = by_entropy,
        keep: Portion = 0.1,
    ) -> None:
        super().__init__(text_features, logit_scale, selector=selector, keep=keep)
        self.lr = lr

    def shifted_logits(self, views: Tensor, shift: Tensor) -> Tensor:
        return cosine_logits(views, normalize(self.text_features + shift), self.logit_scale)

    @torch.enable_grad()
    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Views (views, dim) -> view 0's logits (classes,) after the step."""
        kept = views[self.select(views, self.logits(views), boxes)]
        shift = torch.zeros_like(self.text_features, requires_grad=True)
        (gradient,) = torch.autograd.grad(marginal_entropy(self.shifted_logits(kept, shift)), shift)
        return self.shifted_logits(views[0], adamw_step(shift, gradient, self.lr))
