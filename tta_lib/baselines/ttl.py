"""TTL (Imam et al., 2025): one gradient step on low-rank changes to the image tower."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from tta_lib.baselines.parts import BankImages, adamw_step
from tta_lib.methods.base import Method, Needs
from tta_lib.methods.options import Slots, Weight
from tta_lib.methods.selection import entropy

BLOCKS, ALPHA = 3, 32


class Ttl(Method):
    needs = Needs(
        views=True, image=True, transformer=True, extra=("images", "the images themselves")
    )
    heavy = True

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        bank_images: BankImages,
        images: str | None = None,  # the dataset's folder
        lr: Weight = 5e-3,
        rank: Slots = 16,
        seed: Annotated[int, Field(ge=0, lt=2**32)] = 0,  # of A, on which the answer depends
    ) -> None:
        super().__init__(text_features, logit_scale)
        if images is None:
            raise ValueError(
                "it tunes the image tower, so it needs the pixels. Add --set ttl.images=DIR, "
                "the folder that the bank was encoded from"
            )
        self.pixels, self.tower = bank_images.pixels(images), bank_images.adaptable_tower(BLOCKS)
        self.lr, self.factor, self.note = lr, ALPHA / rank, f"A drawn with seed {seed}"
        shape = (self.tower.blocks, 2, rank, self.tower.width)  # for the query and for the value
        normal = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
        self.a = (normal * (2 / (rank + self.tower.width)) ** 0.5).to(self.text_features)  # Xavier

    def step(self, views: Any, boxes: Tensor | None = None, *, image: str) -> Tensor:  # type: ignore[override]
        """Views (views, dim), which only give their number, and their image's hash -> logits."""
        pixels = self.pixels(image)[: len(self.read(views))]
        b, gradient = torch.zeros_like(self.a.mT, requires_grad=True), torch.zeros_like(self.a.mT)
        with torch.enable_grad():
            for part in pixels.split(8):  # the loss is a sum over views, so memory stays small
                entropies = entropy(self.logits(self.tower(part, self.factor * b @ self.a)))
                loss = (0.4 - entropies.detach()).exp() @ entropies / len(pixels)
                gradient += torch.autograd.grad(loss, b)[0]
        # While B is 0, A has no gradient, and only decays.
        a = adamw_step(self.a, torch.zeros_like(self.a), self.lr)
        changes = self.factor * adamw_step(b, gradient, self.lr) @ a
        return self.logits(self.tower(pixels[:1], changes)[0])
