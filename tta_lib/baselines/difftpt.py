"""DiffTPT (Feng et al., 2023): TPT, with generated variations of the image as more views."""

from typing import Any

import torch
from torch import Tensor

from tta_lib.baselines.parts import BankImages, PromptEncoder, marginal_entropy
from tta_lib.baselines.tpt import Tpt
from tta_lib.methods.base import Needs
from tta_lib.methods.options import Portion, Slots, Weight
from tta_lib.methods.selection import keep_lowest


class DiffTpt(Tpt):
    needs = Needs(views=True, image=True, text_passes=12, extra=("generated", "generated images"))

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        prompt_encoder: PromptEncoder,
        bank_images: BankImages,
        generated: str | None = None,  # the folder that `tta generate` writes
        steps: Slots = 4,
        lr: Weight = 5e-3,
        faithful: Portion = 0.8,  # the share of the other views that are enough like view 0
        keep: Portion = 0.3,
    ) -> None:
        if generated is None:
            raise ValueError(
                "without generated images it would only be TPT. Make them with `tta generate`, "
                "and add --set difftpt.generated=DIR"
            )
        self.variations = bank_images.variations(generated)
        super().__init__(
            text_features, logit_scale, prompt_encoder=prompt_encoder, lr=lr, keep=keep
        )
        self.steps, self.faithful = steps, faithful

    def step(self, views: Any, boxes: Tensor | None = None, *, image: str) -> Tensor:  # type: ignore[override]
        """Views (views, dim), and their image's hash -> logits (classes,)."""
        views = torch.cat([self.read(views), self.read(self.variations(image))])
        logits = self.logits(views)
        alike = 1 + keep_lowest(-torch.cosine_similarity(logits[1:], logits[:1]), self.faithful)
        views = torch.cat([views[:1], views[alike]])
        kept = views[self.select(views, self.logits(views), None)]

        def loss(text: Tensor) -> Tensor:
            return marginal_entropy(self.logit_scale * kept @ text.T)

        return self.predict(views, self.tuned(loss, self.lr, self.steps))
