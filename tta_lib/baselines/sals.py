"""SaLS (Murugesan et al., 2024): stretch adapted logits to the range of the zero-shot ones."""

from typing import Literal

from torch import Tensor

from tta_lib.baselines.c_tpt import CalibratedTpt
from tta_lib.baselines.parts import PromptEncoder
from tta_lib.baselines.r_tpt import RobustTpt
from tta_lib.baselines.tpt import Tpt
from tta_lib.methods.base import Method
from tta_lib.methods.selection import Selector, by_entropy


def match_range(adapted: Tensor, zero_shot: Tensor) -> Tensor:
    """Both (classes,). The map is increasing, so it cannot change an answer."""
    ours, theirs = adapted.max() - adapted.min(), zero_shot.max() - zero_shot.min()
    if ours == 0 or theirs == 0:
        return adapted
    return (adapted - adapted.min()) / ours * theirs + zero_shot.min()


class Sals(Method):
    heavy = True
    needs = Tpt.needs

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        prompt_encoder: PromptEncoder,
        on: Literal["tpt", "c-tpt", "r-tpt"] = "tpt",
        selector: Selector = by_entropy,
    ) -> None:
        super().__init__(text_features, logit_scale)
        kind: type[Tpt] = {"tpt": Tpt, "c-tpt": CalibratedTpt, "r-tpt": RobustTpt}[on]
        self.tuner = kind(
            text_features, logit_scale, prompt_encoder=prompt_encoder, selector=selector
        )
        self.note = self.tuner.note

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        return match_range(self.tuner.score(views, boxes), self.tuner.logits(views[0]))
