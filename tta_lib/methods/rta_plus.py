"""rta-plus, our own learned selector. It is not from either paper; lesson 06 derives it.

RTA regresses a known function of class-ordered logits, on centre crops. This learns, on augmented
views, how much each should count, from cues that ignore class order and so suit any task.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from tta_lib.methods.base import Method, require
from tta_lib.methods.selection import entropy

__all__ = ["CUES", "RtaPlus", "fit_cue_weights", "pooled", "view_cues"]

CUES = (
    "certainty",
    "rank by certainty",
    "margin",
    "agreement",
    "crop area",
    "crop area, if the centre is sure",
    "is the centre",
    "is the centre, and sure",
)


def view_cues(logits: Tensor, boxes: Tensor | None) -> Tensor:
    """Logits (views, classes) and boxes (views, 4) -> the CUES of each view (views, 8)."""
    probabilities = logits.softmax(dim=1)
    best, second = probabilities.topk(2).values.T
    certainty = 1 - entropy(logits) / math.log(logits.shape[1])
    # The other views' opinion, in which a confident one counts for more.
    votes = best[:, None] * probabilities
    agreement = (normalize(votes.sum(dim=0) - votes) * normalize(probabilities)).sum(dim=1)
    area = (
        torch.zeros_like(best) if boxes is None else (boxes[:, 2:] - boxes[:, :2]).prod(dim=1).abs()
    )
    # The centre stands against all the others, so its share must not shrink as they multiply.
    is_centre = torch.zeros_like(best)
    is_centre[0] = math.log(len(logits))
    rank = -(1 + certainty.argsort(descending=True, stable=True).argsort()).to(logits).log()
    cues = [
        certainty,
        rank,
        best - second,
        agreement,
        area,
        area * best[0],
        is_centre,
        is_centre * best[0],
    ]
    return torch.stack(cues, dim=1)


def pooled(probabilities: Tensor, cues: Tensor, cue_weights: Tensor) -> Tensor:
    """Lesson 06, Eq. 7. Probabilities (..., views, C) and cues (..., views, 8) -> (..., C).

    Probabilities and not logits, so that a view of the background cannot veto a class.
    """
    shares = (cues @ cue_weights).softmax(dim=-1)
    return (shares[..., None, :] @ probabilities)[..., 0, :]


@torch.enable_grad()
def fit_cue_weights(
    probabilities: Tensor, cues: Tensor, labels: Tensor, penalty: float = 1e-3
) -> Tensor:
    """The weights (8,) with which `pooled` is right most often on labelled images.

    The loss is a smooth, bounded stand-in for errors, so that hopeless images cannot steer it.
    """
    weights = cues.new_zeros(cues.shape[-1], requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        sharpened = 3 * (pooled(probabilities, cues, weights) + 1e-9).log()
        errors = 1 - torch.exp(-cross_entropy(sharpened, labels, reduction="none") / 2)
        value = 4 * errors.mean() + penalty * weights.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    return weights.detach()


class RtaPlus(Method):
    needs_views = True

    def __init__(
        self, text_features: Tensor, logit_scale: float = 100.0, *, cue_weights: list[float]
    ) -> None:
        super().__init__(text_features, logit_scale)
        require(len(cue_weights) == len(CUES), f"cue_weights needs {len(CUES)} numbers")
        self.cue_weights = self.text_features.new_tensor(cue_weights)

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Views (views, dim) -> probabilities (classes,)."""
        logits = self.logits(views)
        return pooled(logits.softmax(dim=1), view_cues(logits, boxes), self.cue_weights)

    def probabilities(self, scores: Tensor) -> Tensor:
        return scores
