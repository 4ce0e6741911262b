"""Ceiling TTA, an oracle that ranks views with the true label, and its control."""

import zlib
from typing import Any, Literal

import torch
from torch import Tensor

from tta_lib.methods.base import Method, Needs
from tta_lib.methods.options import Portion
from tta_lib.methods.selection import keep_lowest


def label_loss(logits: Tensor, label: int) -> Tensor:
    """RTA Eq. 2. (..., classes) -> (...)."""
    return -logits.log_softmax(dim=-1)[..., label]


class Ceiling(Method):
    """RTA section 4.1. It is told the answer, so it is a bound to study, not a method to use."""

    needs = Needs(views=True, label=True)

    def __init__(
        self, text_features: Tensor, logit_scale: float = 100.0, *, keep: Portion = 0.1
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.keep = keep

    def step(self, views: Any, boxes: Tensor | None = None, label: int | None = None) -> Tensor:
        if label is None or not 0 <= label < len(self.text_features):
            raise ValueError(f"an oracle needs step(views, label=...), a class index, not {label}")
        logits = self.logits(self.read(views))
        costs = label_loss(logits, self.ranking_label(logits, int(label)))
        return logits[keep_lowest(costs, self.keep)].mean(dim=0)

    def ranking_label(self, logits: Tensor, label: int) -> int:
        return label


class WrongLabel(Ceiling):
    """The ceiling, told a wrong answer: the centre view's best wrong class, or a random one."""

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        keep: Portion = 0.1,
        decoy: Literal["rival", "random"] = "rival",
    ) -> None:
        super().__init__(text_features, logit_scale, keep=keep)
        self.decoy = decoy

    def ranking_label(self, logits: Tensor, label: int) -> int:
        """Logits (views, classes) -> a class other than `label`."""
        ranking = logits[0].argsort(descending=True, stable=True)
        wrong = ranking[ranking != label].tolist()
        if self.decoy == "rival":
            return wrong[0]
        seed = zlib.crc32(str(wrong[:5]).encode())  # from the image, not its place in the stream
        return wrong[
            int(torch.randint(len(wrong), (), generator=torch.Generator().manual_seed(seed)))
        ]
