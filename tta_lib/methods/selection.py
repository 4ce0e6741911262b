"""Confident-view selection: rank an image's views, keep the best, and fuse them."""

import math
import zlib
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from tta_lib.methods.base import Method, Needs, cosine_logits, require
from tta_lib.methods.options import Portion

# Views (views, dim), logits (views, classes), boxes (views, 4) or None -> costs (views,).
Selector = Callable[[Tensor, Tensor, Tensor | None], Tensor]
Fusion = Literal["logits", "probabilities", "votes"]


def entropy(logits: Tensor) -> Tensor:
    """RTA Eq. 1, in nats. (..., classes) -> (...)."""
    log_probabilities = logits.log_softmax(dim=-1)
    return -(log_probabilities.exp() * log_probabilities).sum(dim=-1)


def pseudo_label_loss(logits: Tensor) -> Tensor:
    """RTA Eq. 4, with the argmax as the pseudo-label. (..., classes) -> (...)."""
    return -logits.log_softmax(dim=-1).amax(dim=-1)


def keep_lowest(costs: Tensor, keep: float = 0.1) -> Tensor:
    """RTA Eq. 10. Costs (..., views) -> the indices of the max(1, floor(keep * views)) lowest.

    Ties go to the earlier view.
    """
    count = max(1, math.floor(keep * costs.shape[-1] + 1e-9))  # 0.29 * 100 is just under 29
    return costs.argsort(stable=True)[..., :count]


def count_votes(answers: Tensor, logits: Tensor) -> Tensor:
    """Classes (..., voters) -> counts (..., classes), of the same type as `logits`."""
    votes = torch.zeros_like(logits[..., 0, :])
    return votes.scatter_add_(-1, answers, logits.new_ones(answers.shape))


def fuse_views(logits: Tensor, fuse: Fusion = "logits") -> Tensor:
    """RTA's answer after Eq. 10. The kept views' logits (..., kept, classes) -> (..., classes).

    Appendix B averages logits. The other two are how TPT and ZERO fuse their views.
    """
    if fuse == "logits":
        return logits.mean(dim=-2)
    if fuse == "probabilities":
        return logits.softmax(dim=-1).mean(dim=-2)
    # The mean probabilities share one more vote, which can only break a tie.
    return count_votes(logits.argmax(dim=-1), logits) + fuse_views(logits, "probabilities")


def by_entropy(views: Tensor, logits: Tensor, boxes: Tensor | None) -> Tensor:
    return entropy(logits)


def by_max_probability(views: Tensor, logits: Tensor, boxes: Tensor | None) -> Tensor:
    return pseudo_label_loss(logits)


def by_base_max_probability(base_text_features: Tensor, logit_scale: float) -> Selector:
    """The quantity that RTA's regressor is trained to imitate, computed exactly."""
    return lambda views, logits, boxes: pseudo_label_loss(
        cosine_logits(views, base_text_features.to(views), logit_scale)
    )


def at_random(views: Tensor, logits: Tensor, boxes: Tensor | None) -> Tensor:
    """Seeded by the image, so that the order of the stream cannot change the draw."""
    signs = (views[0] > 0).cpu().numpy().tobytes()  # the same on every device
    generator = torch.Generator().manual_seed(zlib.crc32(signs))
    return torch.rand(len(views), generator=generator).to(views.device)


def views_needed(views: Literal["centre", "pooled"], selector: Selector) -> int | None:
    """`Method.views_needed`, for a method that can take the centre view alone."""
    require(views == "pooled" or selector is by_entropy, "a selector needs views=pooled as well")
    return 1 if views == "centre" else None


def view_costs(selector: Selector, views: Tensor, logits: Tensor, boxes: Tensor | None) -> Tensor:
    costs = torch.as_tensor(selector(views, logits, boxes), device=views.device)
    if costs.shape != views.shape[:1]:
        raise ValueError(f"a selector returns one cost for each view, not {tuple(costs.shape)}")
    return costs


def best_views(
    selector: Selector, keep: float, views: Tensor, logits: Tensor, boxes: Tensor | None
) -> Tensor:
    """The indices of the views to keep, best first."""
    return keep_lowest(view_costs(selector, views, logits, boxes), keep)


class ViewSelection(Method):
    """RTA Algorithm 2. Entropy selection, RTA and their controls differ only in `selector`."""

    needs = Needs(views=True)

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        selector: Selector = by_entropy,
        keep: Portion = 0.1,
        fuse: Fusion = "logits",
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.selector, self.keep, self.fuse = selector, keep, fuse
        if fuse != "logits":
            self.returns = fuse

    def costs(self, views: Tensor, logits: Tensor, boxes: Tensor | None) -> Tensor:
        return view_costs(self.selector, views, logits, boxes)

    def select(self, views: Tensor, logits: Tensor, boxes: Tensor | None) -> Tensor:
        """The indices of the views to keep, best first."""
        return keep_lowest(self.costs(views, logits, boxes), self.keep)

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        logits = self.logits(views)
        return fuse_views(logits[self.select(views, logits, boxes)], self.fuse)
