"""sure-plus: learning from a stream without moving the text.

SURE moves text prototypes towards images, across the gap between the two. Here the text stays
put, and image prototypes are built beside it, in a centred and whitened space. N is the number
of remembered images and C the number of classes.
"""

from collections import deque
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize, pad

from tta_lib.methods.base import Method, cosine_logits
from tta_lib.methods.options import Positive, Steps, Weight
from tta_lib.methods.ours import relabelling
from tta_lib.methods.ours.confidence import with_shared_doubt
from tta_lib.methods.ours.stream_prior import StreamPrior
from tta_lib.methods.state import exported

MOST_PROTOTYPES = 2048  # a memory of 4,096 images cannot support more
FEWEST_IMAGES = 16  # before the first fit, and between two
PATIENCE = 50  # half trust takes an image for each class, and this many more
DAMPING = 0.1


class _Fit(NamedTuple):
    space: relabelling.Space
    prototypes: Tensor  # (C, dim), with their weight folded in
    offsets: Tensor  # (C,), added to the logits
    good_match: float


def votes_in_time(labels: Tensor) -> Tensor:
    """Lesson 06, Eq. 4. Labels (N, C) in stream order -> the log prior (N, C) that each image gets
    from the one before and the one after it. It is flat if neighbours agree only by chance."""
    labels, classes = normalize(labels, p=1), labels.shape[1]
    chance = 1 / (classes * relabelling.evenness(labels))
    in_turn = float(torch.linalg.vecdot(labels[1:], labels[:-1]).mean()) - chance
    with_itself = float(torch.linalg.vecdot(labels, labels).mean()) - chance
    stickiness = min(0.95, max(0.0, in_turn / max(with_itself, 1e-6)))
    votes = pad((labels * classes * stickiness / (1 - stickiness)).log1p(), (0, 0, 1, 1))
    return votes[:-2] + votes[2:]


class SurePlus(Method):
    """It predicts from the images before this one, and refits each time they grow by 3%."""

    streaming = True
    remembers = ("remembered", "fit", "until_refit", "prior")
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
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.weight, self.memory, self.reach, self.whiten = weight, memory, reach, whiten
        self.shrinkage, self.softness, self.balance = shrinkage, softness, balance
        self.rounds, self.anchor, self.answer_tilt = rounds, anchor, answer_tilt
        self.bar, self.toll = bar, toll
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.remembered: deque[Tensor] = deque(maxlen=self.memory)
        self.fit: _Fit | None = None
        self.until_refit = FEWEST_IMAGES
        self.prior = StreamPrior(self.text_features, self.toll)

    def from_format_1(self, memory: dict[str, Any]) -> dict[str, Any]:
        """Its images stay, and all else is fitted to them again."""
        wait = max(0, FEWEST_IMAGES - len(memory.get("remembered", ()))) * (not memory.get("fit"))
        prior = exported(StreamPrior(self.text_features, self.toll))
        return memory | {"fit": None, "until_refit": wait, "prior": prior}

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Lesson 06, Eqs. 5 to 7. Views (1, dim) -> logits (C,)."""
        return self.adapt(views[0])

    def adapt(self, feature: Tensor, opinion: Tensor | None = None) -> Tensor:
        """Score a feature (dim,), and then remember it. An `opinion` (C,) replaces its logits."""
        if self.until_refit == 0:
            self.fit = self.refit(torch.stack(list(self.remembered)))
            self.until_refit = max(FEWEST_IMAGES, len(self.remembered) // 32)
        logits, belonging = self.logits(feature), 1.0
        scores = opinion = logits if opinion is None else opinion
        if self.fit:
            fit = _Fit(*self.fit)  # a list, if it was loaded
            point = relabelling.Space(*fit.space).points(feature)
            scores = opinion + fit.prototypes @ point + fit.offsets
            belonging = float(relabelling.belonging(logits, fit.good_match, self.reach))
        scores = self.prior.step(scores, feature, belonging)
        self.remembered.append(feature)
        self.until_refit -= 1
        return with_shared_doubt(scores, opinion, len(self.remembered))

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
        count = float(images.weights.sum())
        trust = count / (count + len(self.text_features) + PATIENCE)

        def tilt(scores: Tensor) -> Tensor:
            evenness = relabelling.evenness(scores.softmax(dim=1), images.weights)
            balance = self.balance * evenness**2.5
            return relabelling.class_tilt(self.softness * scores, balance, images.weights)

        weight = self.weight * trust
        found = relabelling.Relabelling(
            weight, self.softness, self.anchor, DAMPING, self.rounds, tilt, votes_in_time
        )(images)

        prototypes = torch.zeros_like(self.text_features)
        prototypes[likely] = found.prototypes
        offsets = torch.zeros_like(prototypes[:, 0])
        offsets[likely] = self.answer_tilt * trust * (found.tilt - found.tilt.mean())
        offsets[likely] -= weight * self.bar * found.sizes / (found.sizes + 3)
        good_match = relabelling.good_match(logits)
        return _Fit(images.space, prototypes, offsets, good_match)
