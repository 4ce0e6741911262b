"""sure-plus, our own streaming method. It is not from either paper; lesson 06 derives it.

SURE moves text prototypes towards images, across the gap between the two. Here the text stays
put, and image prototypes are built beside it, in a centred and whitened space. N is the number
of remembered images and C the number of classes.
"""

from collections import deque
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.methods.base import Method, cosine_logits
from tta_lib.methods.options import Positive, Steps, Weight

__all__ = ["SurePlus", "held_out_affinities", "soft_labels", "variety", "whitener"]

DAMPING = 0.05  # added to a prototype's length, so that one with no support stays short
MOST_PROTOTYPES = 2048  # a memory of 4,096 images cannot support more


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


def soft_labels(logits: Tensor, softness: float, balance: float, steps: int = 1) -> Tensor:
    """Lesson 06, Eq. 2. Scores (N, C) -> tilted labels (N, C)."""
    return (softness * logits + class_tilt(logits, softness, balance, steps)).softmax(dim=1)


def placed(features: Tensor, transform: Tensor) -> Tensor:
    """Lesson 06, Eq. 1. Images or texts (n, dim), each centred on their own mean -> unit points."""
    return normalize((features - features.mean(dim=0)) @ transform)


def held_out_affinities(
    points: Tensor, labels: Tensor, anchors: Tensor | float = 0.0, damping: float = DAMPING
) -> Tensor:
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


class _Fit(NamedTuple):
    mean: Tensor  # (dim,)
    transform: Tensor  # (dim, dim)
    prototypes: Tensor  # (C, dim), with their weight folded in
    temperature: float
    tilt: Tensor | float = 0.0  # (C,), added to the logits


class SurePlus(Method):
    """It predicts from the images before this one, and refits each time they grow by 3%."""

    streaming = True
    remembers = ("remembered", "fit", "until_refit")
    views_needed = 1

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        weight: Weight = 25.0,  # of the image prototypes, against the text's logits
        shrinkage: Positive = 0.4,
        softness: Positive = 0.7,
        balance: Weight = 1.0,
        rounds: Steps = 5,  # of relabelling the remembered images
        cooling: Annotated[
            float, Field(ge=0, lt=1)
        ] = 0.3,  # how much flatter than zero-shot's its logits end up
        caution: Weight = 12.0,  # how fast trust falls as the stream loses variety; 0 for never
        memory: Annotated[int, Field(ge=2, le=10**6)] = 4096,
        centre: bool = True,  # these two are the ablation
        whiten: bool = True,
        anchor: Weight = 0.6,  # how many images the text counts as, in a prototype
        damping: Positive = 0.1,
        tilt_caution: Weight = 2.5,  # how fast `balance` falls as the classes grow uneven
        patience: tuple[Weight, Weight] = (1, 50),  # half trust takes C times one, plus the other
        tilt_steps: Steps = 5,
        answer_tilt: Weight = 0.8,  # how much of the labels' tilt the answer gets too
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.weight, self.shrinkage, self.softness = weight, shrinkage, softness
        self.balance, self.rounds, self.cooling, self.memory = balance, rounds, cooling, memory
        self.caution, self.centre, self.whiten, self.anchor = caution, centre, whiten, anchor
        self.damping, self.tilt_caution, self.patience = damping, tilt_caution, patience
        self.tilt_steps, self.answer_tilt = tilt_steps, answer_tilt
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.remembered: deque[Tensor] = deque(maxlen=self.memory)
        self.fit: _Fit | None = None
        self.until_refit = 16

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Lesson 06, Eq. 6. Views (1, dim) -> logits (C,)."""
        return self.adapt(self.logits(views[0]), views[0])

    def adapt(self, scores: Tensor, feature: Tensor) -> Tensor:
        """Add the evidence for a feature (dim,) to its logits (C,), and then remember it."""
        if self.fit:
            mean, transform, prototypes, temperature, tilt = _Fit(*self.fit)  # a list, if loaded
            evidence = prototypes @ normalize((feature - mean) @ transform, dim=0)
            scores = temperature * with_spread_of(scores, scores + evidence + tilt)
        self.remembered.append(feature)
        self.until_refit -= 1
        if self.until_refit == 0:
            self.fit = self.refit(torch.stack(list(self.remembered)))
            self.until_refit = max(16, len(self.remembered) // 32)
        return scores

    def likely(self, features: Tensor) -> Tensor | slice:
        """The classes that get a prototype, so that only this one pass grows with their number."""
        if len(self.text_features) <= MOST_PROTOTYPES:
            return slice(None)
        sizes = sum(self.logits(part).softmax(dim=1).sum(dim=0) for part in features.split(128))
        return torch.as_tensor(sizes).topk(MOST_PROTOTYPES).indices

    def refit(self, features: Tensor) -> _Fit:
        count, classes, likely = len(features), len(self.text_features), self.likely(features)
        scores = logits = cosine_logits(features, self.text_features[likely], self.logit_scale)
        mean, zero_shot = features.mean(dim=0) * self.centre, logits.softmax(dim=1)
        transform = torch.eye(features.shape[1]).to(features)
        if self.whiten:
            transform = whitener(features - mean, zero_shot, self.shrinkage)
        points = normalize((features - mean) @ transform)
        anchors = self.anchor * placed(self.text_features[likely], transform)
        # Lesson 06, Eq. 5: little trust in a short stream, or in one that keeps to one class.
        needed = self.patience[0] * classes + self.patience[1]
        trust = count / (count + needed) * variety(zero_shot) ** self.caution
        weight, balance = self.weight * trust, evenness(zero_shot) ** self.tilt_caution
        labelling = self.softness, self.balance * balance, self.tilt_steps

        for _ in range(self.rounds):
            labels = soft_labels(scores, *labelling)
            scores = logits + weight * held_out_affinities(points, labels, anchors, self.damping)
        tilt = class_tilt(scores, *labelling)
        sums = anchors + (self.softness * scores + tilt).softmax(dim=1).T @ points
        prototypes, tilts = torch.zeros_like(self.text_features), logits.new_zeros(classes)
        prototypes[likely] = weight * sums / (sums.norm(dim=1, keepdim=True) + self.damping)
        tilts[likely] = self.answer_tilt * trust * (tilt - tilt.mean())
        return _Fit(mean, transform, prototypes, 1 - self.cooling * trust, tilts)
