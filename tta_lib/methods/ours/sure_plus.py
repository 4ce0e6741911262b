"""sure-plus: learning from a stream without moving the text.

SURE moves text prototypes towards images, across the gap between the two. Here the text stays
put, and image prototypes are built beside it, in a centred and whitened space. N is the number
of remembered images and C the number of classes.
"""

from collections import deque
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize, pad

from tta_lib.methods.base import cosine_logits
from tta_lib.methods.options import Positive, Steps, Weight
from tta_lib.methods.ours import confidence, relabelling
from tta_lib.methods.ours.earlier_states import KeepsItsImages
from tta_lib.methods.ours.restraint import Restraint
from tta_lib.methods.ours.stream_prior import STICKINESS, StreamPrior

MOST_PROTOTYPES = 2048  # a memory of 4,096 images cannot support more
FEWEST_IMAGES = 16  # before the first fit, and between two
PATIENCE = 50  # half trust takes an image for each class, and this many more
DAMPING = 0.1


class _Fit(NamedTuple):
    space: relabelling.Space
    prototypes: Tensor  # (C, dim), with their weight folded in
    offsets: Tensor  # (C,), added to the logits
    good_match: float
    faith: float


def stickiness(labels: Tensor) -> float:
    """Lesson 06, step 3. Labels (N, C) in stream order -> 0 if neighbours agree only by chance,
    and near 1 if they always do."""
    labels = normalize(labels, p=1)
    chance = 1 / (labels.shape[1] * relabelling.evenness(labels))
    in_turn = float(torch.linalg.vecdot(labels[1:], labels[:-1]).mean()) - chance
    with_itself = float(torch.linalg.vecdot(labels, labels).mean()) - chance
    return min(max(STICKINESS), max(0.0, in_turn / max(with_itself, 1e-6)))


def votes_in_time(labels: Tensor) -> Tensor:
    """Lesson 06, Eq. 4. Labels (N, C) in stream order -> the log prior (N, C) that each image gets
    from the one before and the one after it."""
    sticky = stickiness(labels)
    odds = normalize(labels, p=1) * labels.shape[1] * sticky / (1 - sticky)
    votes = pad(odds.log1p(), (0, 0, 1, 1))
    return votes[:-2] + votes[2:]


class SurePlus(KeepsItsImages):
    """It predicts from the images before this one, and refits each time they grow by 3%."""

    streaming = True
    remembers = ("remembered", "fit", "until_refit", "prior", "restraint")
    views_needed = 1

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        weight: Weight = 25.0,  # of the image prototypes, against the text's logits
        memory: Annotated[int, Field(ge=2, le=10**6)] = 4096,
        reach: Weight = 4.5,  # an image this far below a good match, in logits, counts half
        whiten: bool = True,
        shrinkage: Positive = 0.4,
        softness: Positive = 0.7,
        balance: Weight = 1.0,
        rounds: Steps = 5,  # of relabelling the remembered images
        anchor: Weight = 0.6,  # how many images the text counts as, in a prototype
        answer_tilt: Weight = 0.8,  # how much of the labels' tilt the answer gets too
        bar: Weight = 0.17,  # the cosine above which a well-known class gains on an unseen one
        toll: Weight = 0.3,  # what an uneven prior pays for each image, in nats
        allowance: Weight = 0.08,  # the share of the images that may be taken from one class
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.weight, self.memory, self.reach, self.whiten = weight, memory, reach, whiten
        self.shrinkage, self.softness, self.balance = shrinkage, softness, balance
        self.rounds, self.anchor, self.answer_tilt = rounds, anchor, answer_tilt
        self.bar, self.toll, self.allowance = bar, toll, allowance
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.remembered: deque[Tensor] = deque(maxlen=self.memory)
        self.fit: _Fit | None = None
        self.until_refit = FEWEST_IMAGES
        self.prior = StreamPrior(self.text_features, self.toll)
        self.restraint = Restraint(self.text_features, self.allowance)

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Lesson 06, Eqs. 5 to 8. Views (1, dim) -> logits (C,)."""
        return self.adapt(views[0])

    def adapt(self, feature: Tensor, opinion: Tensor | None = None) -> Tensor:
        """Score a feature (dim,), and then remember it. An `opinion` (C,) replaces its logits."""
        if self.until_refit == 0:
            self.fit = self.refit(torch.stack(list(self.remembered)))
            self.until_refit = max(FEWEST_IMAGES, len(self.remembered) // 32)
        logits, belonging, faith = self.logits(feature), 1.0, 0.0
        scores = opinion = logits if opinion is None else opinion
        if self.fit:
            fit = _Fit(*self.fit)  # a list, if it was loaded
            point = relabelling.Space(*fit.space).points(feature)
            scores = opinion + fit.prototypes @ point + fit.offsets
            belonging = float(relabelling.belonging(logits, fit.good_match, self.reach))
            faith = fit.faith
        scores = self.restraint.step(self.prior.step(scores, belonging), opinion)
        self.remembered.append(feature)
        self.until_refit -= 1
        return confidence.with_shared_doubt(scores, opinion, faith)

    def likely(self, features: Tensor) -> Tensor | slice:
        """The classes that get a prototype, so that only this one pass grows with their number."""
        if len(self.text_features) <= MOST_PROTOTYPES:
            return slice(None)
        sizes = sum(self.logits(part).softmax(dim=1).sum(dim=0) for part in features.split(128))
        return torch.as_tensor(sizes).topk(MOST_PROTOTYPES).indices

    def refit(self, features: Tensor) -> _Fit:
        """Lesson 06, Eqs. 1 to 5, on the remembered features (N, dim)."""
        likely = self.likely(features)
        text = self.text_features[likely]
        logits = cosine_logits(features, text, self.logit_scale)
        shrinkage = self.shrinkage if self.whiten else None
        images = relabelling.placed(features, text, logits, self.reach, shrinkage)
        trust = images.trust(PATIENCE)
        found = relabelling.Relabelling(
            self.weight * trust,
            self.softness,
            self.anchor,
            DAMPING,
            self.rounds,
            lambda evenness: self.balance * evenness**2,
            votes_in_time,
            stickiness,
        )(images)

        prototypes = torch.zeros_like(self.text_features)
        prototypes[likely] = found.prototypes
        tilt = self.answer_tilt * (found.tilt - found.tilt.mean())
        bar = self.weight * self.bar * found.sizes / (found.sizes + 3)
        offsets = torch.zeros_like(prototypes[:, 0])
        offsets[likely] = found.offsets + trust * (tilt - bar)
        faith = confidence.faith(features, text, found.scores.argmax(dim=1))
        return _Fit(images.space, prototypes, offsets, relabelling.good_match(logits), faith)
