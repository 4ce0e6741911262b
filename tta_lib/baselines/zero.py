"""ZERO (Farina et al., 2024): the confident views vote."""

import torch
from torch import Tensor

from tta_lib.methods.options import Portion
from tta_lib.methods.selection import Selector, ViewSelection, by_entropy, count_votes, keep_lowest


class Zero(ViewSelection):
    returns = "votes"

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        selector: Selector = by_entropy,
        keep: Portion = 0.3,
    ) -> None:
        super().__init__(text_features, logit_scale, selector=selector, keep=keep)

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Views (views, dim) -> votes (classes,)."""
        logits = self.logits(views)
        costs = self.costs(views, logits, boxes)
        kept = keep_lowest(costs, self.keep)
        answers, discarded = logits.argmax(dim=1), costs.argsort(stable=True)[len(kept) :]
        votes = torch.bincount(answers[kept], minlength=logits.shape[1]).to(logits)
        tied = votes == votes.max()
        if tied.sum() > 1 and len(discarded):
            # The best discarded view that backs a tied class decides; failing that, the very best.
            backers = discarded[tied[answers[discarded]]]
            judge = backers[0] if len(backers) else discarded[0]
            votes[logits[judge].masked_fill(~tied, -torch.inf).argmax()] += 1
        return votes

    def score_block(self, logits: Tensor, costs: Tensor) -> Tensor:
        """`score` for many images: logits (images, views, classes) and costs (images, views)."""
        is_cpu = logits.device.type == "cpu"  # where NumPy's argmax is ten times faster
        answers = torch.from_numpy(logits.numpy().argmax(2)) if is_cpu else logits.argmax(2)
        kept = answers.gather(1, keep_lowest(costs, self.keep))
        votes, discarded = count_votes(kept, logits), costs.argsort(stable=True)[:, kept.shape[1] :]
        if discarded.numel():
            images = torch.arange(len(votes), device=votes.device)
            tied = votes == votes.amax(dim=1, keepdim=True)
            first_backer = tied.gather(1, answers.gather(1, discarded)).int().argmax(dim=1)
            judge = logits[images, discarded[images, first_backer]]
            votes[images, judge.masked_fill(~tied, -torch.inf).argmax(1)] += tied.sum(1) > 1
        return votes
