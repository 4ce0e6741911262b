"""C-TPT (Yoon et al., 2024): TPT that also spreads the text features, for calibration."""

from torch import Tensor

from tta_lib.baselines.parts import PromptEncoder
from tta_lib.baselines.tpt import Tpt
from tta_lib.methods.options import Portion, Weight
from tta_lib.methods.selection import Selector, by_entropy


class CalibratedTpt(Tpt):
    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        prompt_encoder: PromptEncoder,
        dispersion: Weight = 20.0,  # lambda
        lr: Weight = 5e-3,
        selector: Selector = by_entropy,
        keep: Portion = 0.1,
    ) -> None:
        super().__init__(
            text_features,
            logit_scale,
            prompt_encoder=prompt_encoder,
            lr=lr,
            selector=selector,
            keep=keep,
        )
        self.dispersion = dispersion

    def loss(self, logits: Tensor, text: Tensor) -> Tensor:
        spread = (text - text.mean(dim=0)).norm(dim=1).mean()
        return super().loss(logits, text) - self.dispersion * spread
