"""How sure to be of an adapted answer, with no labels to check it by."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

CLEAR_LIKENESS = 0.15  # at or above this, the text clearly knows these images


def faith(features: Tensor, text: Tensor, answers: Tensor) -> float:
    """Lesson 06, Eq. 8. Features (N, dim), text (C, dim) and answers (N,) -> the adapted
    probability's share.

    It grows with a class's images. But clean clusters can bear random names, so it is lost unless
    the images differ from one another in the directions in which their names do.
    """
    images, names = (normalize(each - each.mean(dim=0)) for each in (features, text))
    likeness = float(torch.linalg.vecdot(images, names[answers]).mean())
    earned = min(0.62, 0.38 + 0.003 * len(features) / len(text))
    return earned * min(1, max(0, likeness) / CLEAR_LIKENESS) ** 2


def with_shared_doubt(scores: Tensor, logits: Tensor, share: float) -> Tensor:
    """Lesson 06, Eq. 8. Adapted scores and the text's logits, both (..., C) -> logits (..., C).

    Images that look alike are often wrong together, so their evidence is surer than it is right.
    The ranking stays, and the answer's probability becomes a mean of the two that it was given.
    """
    top, answer = scores.max(dim=-1, keepdim=True)
    gaps = scores - top
    rivals = gaps.scatter(-1, answer, -1e9)
    shares = (scores, share + 1e-9), (logits, 1 - share)
    both = torch.stack([each.log_softmax(dim=-1) + math.log(part) for each, part in shares])
    is_answer = torch.zeros_like(scores, dtype=torch.bool).scatter(-1, answer, True)
    belief, doubt = (
        both.masked_fill(hidden, -torch.inf).logsumexp(dim=(0, -1))[..., None]
        for hidden in (~is_answer, is_answer)
    )
    # Newton's method finds the factor at which the log odds against the answer are those.
    factor = torch.ones_like(top)
    for _ in range(6):
        odds = (factor * rivals).logsumexp(dim=-1, keepdim=True)
        slope = ((factor * rivals - odds).exp() * gaps).sum(dim=-1, keepdim=True).clamp_max(-1e-3)
        factor = (factor - (odds - doubt + belief) / slope).clamp(0.05, 10)
    return (factor * gaps).log_softmax(dim=-1) + logits.logsumexp(dim=-1, keepdim=True)
