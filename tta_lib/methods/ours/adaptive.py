"""adaptive: take a few views at a time, until the answer is settled."""

from typing import Any

import torch
from torch import Tensor

from tta_lib.methods.options import Count, Signed, Weight
from tta_lib.methods.ours.rta_plus import RtaPlus


def margin(probabilities: Tensor) -> float:
    """Lesson 06, Eq. 10. Probabilities (classes,) -> the best less the second best."""
    best, second = probabilities.topk(2).values
    return float(best - second)


class Adaptive(RtaPlus):
    """It reads `views` in increasing slices, so views that are encoded on demand are saved."""

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        settled: Weight = 0.5,  # the margin that is enough for the centre view alone
        relax: Weight = 0.5,  # how much less is enough by the last view
        batch: Count = 4,
        cue_weights: list[Signed],
    ) -> None:
        super().__init__(text_features, logit_scale, cue_weights=cue_weights)
        self.settled, self.relax, self.batch = settled, relax, batch

    def step(self, views: Any, boxes: Tensor | None = None) -> Tensor:
        """Anything that slices like (views, dim) -> probabilities (classes,)."""
        seen, boxes = self.read(views, 0, 1), self.on_device(boxes)
        while True:
            scores = self.score(seen, None if boxes is None else boxes[: len(seen)])
            enough = self.settled - self.relax * (len(seen) - 1) / len(views)
            if len(seen) == len(views) or margin(scores) >= enough:
                return scores
            seen = torch.cat([seen, self.read(views, len(seen), len(seen) + self.batch)])
