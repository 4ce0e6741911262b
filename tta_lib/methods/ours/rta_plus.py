"""rta-plus: learnt shares for an image's views.

RTA regresses a known function of class-ordered logits, on centre crops. This learns, on augmented
views, how much each should count, from cues that ignore class order and so suit any task.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from tta_lib.methods.base import Method, Needs, require
from tta_lib.methods.options import Signed
from tta_lib.methods.selection import entropy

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
    return cues_from(logits.softmax(dim=-1), entropy(logits), boxes)


def cues_from(probabilities: Tensor, entropies: Tensor, boxes: Tensor | None) -> Tensor:
    """`view_cues`, from probabilities (..., views, classes) and their entropies (..., views)."""
    views, classes = probabilities.shape[-2:]
    best, second = probabilities.topk(2).values.unbind(dim=-1)
    certainty = 1 - entropies / math.log(classes)
    rank = -(1 + certainty.argsort(descending=True, stable=True).argsort()).to(best).log()
    # The other views' opinion, in which a confident one counts for more.
    everyone = best[..., None, :] @ probabilities
    others = torch.addcmul(everyone, best[..., None], probabilities, value=-1)
    lengths = others.norm(dim=-1).clamp_min(1e-12) * probabilities.norm(dim=-1)
    agreement = torch.linalg.vecdot(others, probabilities) / lengths
    area, is_centre, sure = torch.zeros_like(best), torch.zeros_like(best), best[..., :1]
    if boxes is not None:
        area = (boxes[..., 2:] - boxes[..., :2]).prod(dim=-1).abs()
    # The centre stands against all the others, so its share must not shrink as they multiply.
    is_centre[..., 0] = math.log(views)
    opinions = [certainty, rank, best - second, agreement]
    return torch.stack([*opinions, area, area * sure, is_centre, is_centre * sure], dim=-1)


def pooled(probabilities: Tensor, cues: Tensor, cue_weights: Tensor) -> Tensor:
    """Lesson 06, Eq. 9. Probabilities (..., views, C) and cues (..., views, 8) -> (..., C).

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
    needs = Needs(views=True)
    returns = "probabilities"

    def __init__(
        self, text_features: Tensor, logit_scale: float = 100.0, *, cue_weights: list[Signed]
    ) -> None:
        super().__init__(text_features, logit_scale)
        require(len(cue_weights) == len(CUES), f"cue_weights needs {len(CUES)} numbers")
        self.cue_weights = self.text_features.new_tensor(cue_weights)

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Views (views, dim) -> probabilities (classes,)."""
        logits = self.logits(views)
        return pooled(logits.softmax(dim=1), view_cues(logits, boxes), self.cue_weights)
