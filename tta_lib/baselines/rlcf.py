"""RLCF (Zhao et al., 2024): the prompt is tuned towards the classes that a second model rewards."""

from typing import Any

from torch import Tensor

from tta_lib.baselines.parts import BankImages, PromptEncoder
from tta_lib.baselines.tpt import Tpt
from tta_lib.methods.base import Needs
from tta_lib.methods.options import Portion, Slots, Weight


class Rlcf(Tpt):
    needs = Needs(
        views=True, image=True, text_passes=9, extra=("reward", "a stronger model's bank")
    )

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        prompt_encoder: PromptEncoder,
        bank_images: BankImages,
        reward: str | None = None,  # a bank of the same crops, from a stronger model
        steps: Slots = 3,
        lr: Weight = 7e-3,
        keep: Portion = 0.1,
    ) -> None:
        if reward is None:
            raise ValueError(
                "it needs --set rlcf.reward=BANK: these images, encoded by a stronger backbone"
            )
        self.reward_cosines, control = bank_images.second_opinion(reward)
        super().__init__(
            text_features, logit_scale, prompt_encoder=prompt_encoder, lr=lr, keep=keep
        )
        self.steps, self.note = steps, f"{control}. {self.note}".strip()

    def step(self, views: Any, boxes: Tensor | None = None, *, image: str) -> Tensor:  # type: ignore[override]
        """Views (views, dim), and their image's hash -> logits (classes,)."""
        views = self.read(views)
        kept = self.select(views, self.logits(views), None)
        scores = (2.5 * self.reward_cosines(image).to(views)[kept]).clamp_min(0)

        def loss(text: Tensor) -> Tensor:
            best = (
                (self.logit_scale * views[kept] @ text.T).log_softmax(dim=1).topk(min(3, len(text)))
            )
            rewards = scores.gather(1, best.indices)
            return -((rewards - rewards.mean(dim=1, keepdim=True)) * best.values).mean()

        return self.predict(views, self.tuned(loss, self.lr, self.steps, decay=5e-4))
