"""A limit on how many of the text's answers may be overruled.

Without labels, a set of one class that the text mostly misnames looks just like one that it mostly
names well. No rule can tell them apart, so we bound what a wrong guess can cost.
"""

import torch
from torch import Tensor

FEW_CLASSES, FEW_IMAGES = 2, 70  # past both, a set is varied and large enough to be trusted more


def allowed(sizes: Tensor, share: float) -> float:
    """Lesson 06, Eq. 7. The number of answers (C,) for each class -> how many images may be taken
    from any one class of the text's."""
    images = float(sizes.sum())
    classes = images**2 / float(sizes.double().square().sum())
    return int(share * images + 1e-6) * max(1, min(classes / FEW_CLASSES, images / FEW_IMAGES))


def too_many(scores: Tensor, by_text: Tensor, share: float) -> Tensor:
    """Lesson 06, Eq. 7. Scores (N, C) and the text's answers (N,) -> the rows that must keep those.

    Of the images that a class would lose, those with the clearest lead go first.
    """
    best, answers = scores.max(dim=1)
    leads = best - scores.gather(1, by_text[:, None])[:, 0]
    rows = leads.argsort(descending=True, stable=True)
    classes, places = by_text[rows].sort(stable=True)
    rows = rows[places]
    ranks = torch.arange(1, len(rows) + 1).to(rows) - torch.searchsorted(classes, classes)
    return rows[(ranks > allowed(answers.bincount(), share)) & (answers != by_text)[rows]]


class Restraint:
    """The same limit along a stream, where the first to come go first."""

    remembers = ("sizes", "taken")

    def __init__(self, text_features: Tensor, share: float) -> None:
        self.share = share
        self.sizes, self.taken = (torch.zeros_like(text_features[:, 0]).long() for _ in range(2))

    def step(self, scores: Tensor, logits: Tensor) -> Tensor:
        """Lesson 06, Eq. 7. Adapted scores and the text's logits, both (C,) -> one of the two."""
        answer, by_text = int(scores.argmax()), int(logits.argmax())
        self.sizes[answer] += 1
        if answer != by_text:
            if self.taken[by_text] + 1 > allowed(self.sizes, self.share):
                return logits
            self.taken[by_text] += 1
        return scores
