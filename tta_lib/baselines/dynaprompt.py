"""DynaPrompt (Xiao et al., 2025): a buffer of tuned prompts, of which each image tunes a few."""

from typing import Literal

import torch
from torch import Tensor

from tta_lib.baselines.parts import PromptEncoder, adamw_step, marginal_entropy
from tta_lib.baselines.tpt import Tpt
from tta_lib.methods.base import Needs
from tta_lib.methods.options import Portion, Slots, Weight
from tta_lib.methods.selection import entropy, keep_lowest


class DynaPrompt(Tpt):
    needs = Needs(views=True, text_passes=36)
    streaming = True
    remembers = ("residuals", "texts", "queue", "used")

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        prompt_encoder: PromptEncoder,
        lr: Weight = 5e-3,
        prompts: Slots = 12,
        follow: Literal["code", "paper"] = "code",  # docs/baselines.md says where they differ
        keep: Portion = 0.1,
    ) -> None:
        super().__init__(
            text_features, logit_scale, prompt_encoder=prompt_encoder, lr=lr, keep=keep
        )
        self.prompts, self.follow = prompts, follow
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.residuals = self.context.new_zeros(self.prompts, *self.context.shape)
        self.texts = self.text_features.repeat(self.prompts, 1, 1)
        self.queue = list(range(self.prompts))  # the least recently used first
        self.used = [False] * self.prompts

    def choose(self, logits: Tensor) -> list[int]:
        """Logits (prompts, views, classes) -> the fresh prompt, and those that beat it twice:
        they are surer, and more sensitive to cropping. Ties go to the lower number."""
        tops, fresh = logits.amax(dim=2), self.queue[0]
        sensitivity = tops[:, 0] - tops[:, 1:].sum(dim=1) / max(1, tops.shape[1] - 1)
        by_doubt, by_sensitivity = (
            each.argsort(descending=True, stable=True).tolist()
            for each in (entropy(logits).mean(dim=1), sensitivity)
        )
        ahead = by_doubt.index(fresh)
        found = set(by_doubt[ahead + 1 :]) & set(by_sensitivity[:ahead])
        if self.follow == "code":
            found = {by_doubt[number] for number in found}
        return sorted({*found, fresh})

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Views (views, dim) -> logits (classes,)."""
        if all(self.used):
            self.residuals[self.queue[0]], self.texts[self.queue[0]] = 0, self.text_features
        logits = self.logit_scale * views @ self.texts.mT
        chosen = self.choose(logits)
        self.queue = [number for number in self.queue if number not in chosen] + chosen
        kept = views[keep_lowest(entropy(logits[chosen]).mean(dim=0), self.keep)]
        for number in chosen:
            residual, self.used[number] = self.residuals[number].clone().requires_grad_(), True
            with torch.enable_grad():
                text = self.encode(self.context.detach() + residual).to(views)
                loss = marginal_entropy(self.logit_scale * kept @ text.T) / len(chosen)
                (gradient,) = torch.autograd.grad(loss, residual)
            with torch.no_grad():
                self.residuals[number] = adamw_step(residual, gradient, self.lr)
                self.texts[number] = self.encode(self.context + self.residuals[number]).to(views)
        return self.logit_scale * self.texts[chosen].mean(dim=0) @ views[0]
