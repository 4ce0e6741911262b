"""R-TPT (Sheng et al., 2025): TPT on each view's own entropy, then a weighted mean of all views."""

import torch
from torch import Tensor

from tta_lib.baselines.tpt import Tpt
from tta_lib.methods.base import cosine_logits
from tta_lib.methods.selection import entropy


class RobustTpt(Tpt):
    def loss(self, logits: Tensor, text: Tensor) -> Tensor:
        return entropy(logits).mean()

    def predict(self, views: Tensor, text: Tensor) -> Tensor:
        """A view counts by how like its 20 nearest other views it is."""
        if len(views) == 1:
            return super().predict(views, text)
        cosines = (views @ views.T).fill_diagonal_(-torch.inf)
        typicality = cosines.topk(min(20, len(views) - 1)).values.mean(dim=1)
        return (typicality / 0.01).softmax(dim=0) @ cosine_logits(views, text, self.logit_scale)
