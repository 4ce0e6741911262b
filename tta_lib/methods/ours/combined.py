"""combined: adaptive's few views of this image, then sure-plus's evidence from others."""

from typing import Any

from torch import Tensor

from tta_lib.methods.base import Needs
from tta_lib.methods.options import Signed
from tta_lib.methods.ours.adaptive import Adaptive
from tta_lib.methods.ours.earlier_states import KeepsItsImages
from tta_lib.methods.ours.sure_plus import SurePlus


class Combined(Adaptive, KeepsItsImages):
    needs, streaming, remembers = Needs(), True, ("stream",)

    def __init__(
        self, text_features: Tensor, logit_scale: float = 100.0, *, cue_weights: list[Signed]
    ) -> None:
        super().__init__(text_features, logit_scale, cue_weights=cue_weights)
        self.stream = SurePlus(text_features, logit_scale)

    def reset(self) -> None:
        super().reset()
        self.stream.reset()

    def step(self, views: Any, boxes: Tensor | None = None) -> Tensor:
        """Lesson 06, Eq. 5, with the log of Eq. 9 as z. (views, dim) -> probabilities (C,)."""
        pooled = super().step(views, boxes).clamp_min(1e-30).log()
        return self.stream.adapt(self.stream.read(views, 0, 1)[0], pooled).softmax(dim=0)
