"""adaptive, our own view budget: take views a few at a time, and stop once the answer is settled."""

from typing import Any

import torch
from torch import Tensor

from tta_lib.methods.base import require
from tta_lib.methods.selection import Selector, ViewSelection, by_entropy

__all__ = ["Adaptive", "margin"]


def margin(scores: Tensor) -> float:
    """Lesson 06, Eq. 7. Logits (classes,) -> the best probability less the second best."""
    best, second = scores.softmax(dim=0).topk(2).values
    return float(best - second)


class Adaptive(ViewSelection):
    """It reads `views` in increasing slices, so views that are encoded on demand are saved."""

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        settled: float = 0.9,  # the margin that is enough for the centre view alone
        relax: float = 0.6,  # how much less is enough by the last view
        batch: int = 4,
        selector: Selector = by_entropy,
        keep: float = 0.1,
    ) -> None:
        super().__init__(text_features, logit_scale, selector=selector, keep=keep)
        require(batch >= 1, f"batch must be at least 1, not {batch}")
        self.settled, self.relax, self.batch = settled, relax, batch

    def step(self, views: Any, boxes: Tensor | None = None) -> Tensor:
        """Anything that slices like (views, dim) -> logits (classes,)."""
        seen, boxes = self.read(views, 0, 1), self.on_device(boxes)
        while True:
            scores = self.score(seen, None if boxes is None else boxes[: len(seen)])
            enough = self.settled - self.relax * (len(seen) - 1) / len(views)
            if len(seen) == len(views) or margin(scores) >= enough:
                return scores
            seen = torch.cat([seen, self.read(views, len(seen), len(seen) + self.batch)])
