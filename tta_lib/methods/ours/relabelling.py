"""The step that sure-plus and collection share: label images, build prototypes, label again.

N is the number of images and C the number of classes. The equations are lesson 06's.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.methods.whole_set import Neighbours


def whitener(centred: Tensor, labels: Tensor, shrinkage: float) -> Tensor:
    """Lesson 06, Eq. 1. Features (N, dim) and soft labels (N, C) -> a matrix (dim, dim).

    It undoes the covariance that the classes share, shrunk more while there are few images.
    """
    count, dim = centred.shape
    sizes = labels.sum(dim=0)[:, None]
    means = labels.T @ centred / (sizes + 2)
    within = (centred.T @ centred - means.T @ (sizes * means)) / count
    ridge = shrinkage * within.trace().clamp_min(1e-6) / dim * (1 + dim / count)
    identity = torch.eye(dim).to(centred)
    lower = torch.linalg.cholesky(within + ridge * identity)
    return torch.linalg.solve_triangular(lower, identity, upper=False).T


def class_tilt(logits: Tensor, softness: float, balance: float, steps: int) -> Tensor:
    """Lesson 06, Eq. 2. (N, C) -> log t (C,), which favours the classes that have few images.

    At a `balance` of 1 these are Sinkhorn's steps, which make the classes equally common.
    """
    labels, tilt = (softness * logits).softmax(dim=1), torch.ones_like(logits[0])
    for _ in range(steps):
        tilt = ((labels @ tilt).reciprocal() @ labels + 1e-3) ** -balance
    return tilt.log()


def soft_labels(logits: Tensor, softness: float, balance: float, steps: int) -> Tensor:
    """Lesson 06, Eq. 2. Scores (N, C) -> tilted labels (N, C)."""
    return (softness * logits + class_tilt(logits, softness, balance, steps)).softmax(dim=1)


def placed(features: Tensor, transform: Tensor) -> Tensor:
    """Lesson 06, Eq. 1. Images or texts (n, dim), each centred on their own mean -> unit points."""
    return normalize((features - features.mean(dim=0)) @ transform)


def held_out_affinities(points: Tensor, labels: Tensor, anchors: Tensor, damping: float) -> Tensor:
    """Lesson 06, Eq. 3. Unit points (N, dim) and labels (N, C) -> cosines (N, C) to the prototypes.

    Those start at `anchors` (C, dim). Each point is taken out, or it would vote for its own label.
    """
    sums = anchors + labels.T @ points
    products = points @ sums.T
    lengths = (sums.square().sum(dim=1) - 2 * labels * products + labels**2).clamp_min(0).sqrt()
    return (products - labels * points.square().sum(dim=1, keepdim=True)) / (lengths + damping)


def evenness(probabilities: Tensor) -> float:
    """Lesson 06, Eq. 2. (N, C) -> 1 if the classes are equally common, down to 1 / C."""
    count, classes = probabilities.shape
    pairs = float(probabilities.sum(dim=0).square().sum() - probabilities.square().sum())
    return 1 / max(1.0, classes * pairs / max(1, count * (count - 1)))


def variety(probabilities: Tensor, agreement: float | None = None) -> float:
    """Lesson 06, Eq. 4. Probabilities (N, C) in stream order -> 1 if one image says nothing about
    the next one's class, down to 0 if it says everything: a sorted or very imbalanced stream."""
    chance = 1 / probabilities.shape[1]
    if agreement is None:  # the chance that two images share a class
        agreement = float((probabilities[1:] * probabilities[:-1]).sum(dim=1).mean())
    with_itself = float(probabilities.square().sum(dim=1).mean()) - chance
    return min(1.0, max(0.0, 1 - (agreement - chance) / max(with_itself, 1e-9)))


def with_spread_of(logits: Tensor, scores: Tensor) -> Tensor:
    """Lesson 06, Eq. 6. Evidence inflates confidence more than accuracy. Both are (..., C)."""
    wanted, found = (each.std(dim=-1, keepdim=True) + 1e-6 for each in (logits, scores))
    return scores * wanted / found


class Relabelling(NamedTuple):
    weight: float  # of the image prototypes, against the text's logits
    softness: float  # of the labels; 1 leaves the scores as they are
    balance: float  # 1 tilts the labels towards even classes, and -1 towards the common ones
    tilt_steps: int
    damping: float  # added to a prototype's length, so that one with no support says little
    rounds: int
    neighbours: int = 0  # how many vote on an image's class
    neighbour_weight: float = 0.0

    def __call__(self, logits: Tensor, points: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        """Eqs. 2, 3 and 9. Text logits (N, C), unit points (N, dim) and the prototypes' starts
        (C, dim) -> the last scores (N, C), and their log tilt (C,)."""
        scores, labelling = logits, (self.softness, self.balance, self.tilt_steps)
        voters = Neighbours(points, self.neighbours) if self.neighbours else None
        for _ in range(self.rounds):
            labels = soft_labels(scores, *labelling)
            scores = logits + self.weight * held_out_affinities(
                points, labels, anchors, self.damping
            )
            if voters:
                scores += self.neighbour_weight * voters.mean(labels)
        return scores, class_tilt(scores, *labelling)
