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
from torch.nn.functional import normalize

from tta_lib.methods.base import Method, cosine_logits
from tta_lib.methods.options import Positive, Steps, Weight
from tta_lib.methods.ours import relabelling

MOST_PROTOTYPES = 2048  # a memory of 4,096 images cannot support more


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
            scores = temperature * relabelling.with_spread_of(scores, scores + evidence + tilt)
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

    def space(self, features: Tensor, zero_shot: Tensor) -> tuple[Tensor, Tensor]:
        """Lesson 06, Eq. 1. Features (N, dim) -> their mean (dim,) and whitening (dim, dim)."""
        mean = features.mean(dim=0) * self.centre
        if not self.whiten:
            return mean, torch.eye(len(mean)).to(mean)
        return mean, relabelling.whitener(features - mean, zero_shot, self.shrinkage)

    def trust(self, zero_shot: Tensor) -> float:
        """Lesson 06, Eq. 5. Probabilities (N, C) -> little for a short or monotonous stream."""
        per_class, more = self.patience
        length = len(zero_shot) / (len(zero_shot) + per_class * len(self.text_features) + more)
        return length * relabelling.variety(zero_shot) ** self.caution

    def refit(self, features: Tensor) -> _Fit:
        """Lesson 06, Eqs. 1 to 5, on the remembered features (N, dim)."""
        likely = self.likely(features)
        text = self.text_features[likely]
        logits = cosine_logits(features, text, self.logit_scale)
        zero_shot = logits.softmax(dim=1)

        mean, transform = self.space(features, zero_shot)
        points = normalize((features - mean) @ transform)
        anchors = self.anchor * relabelling.placed(text, transform)

        trust = self.trust(zero_shot)
        relabel = relabelling.Relabelling(
            weight=self.weight * trust,
            softness=self.softness,
            balance=self.balance * relabelling.evenness(zero_shot) ** self.tilt_caution,
            tilt_steps=self.tilt_steps,
            damping=self.damping,
            rounds=self.rounds,
        )
        scores, tilt = relabel(logits, points, anchors)

        sums = anchors + (self.softness * scores + tilt).softmax(dim=1).T @ points
        prototypes = torch.zeros_like(self.text_features)
        prototypes[likely] = relabel.weight * sums / (sums.norm(dim=1, keepdim=True) + self.damping)
        tilts = torch.zeros_like(prototypes[:, 0])
        tilts[likely] = self.answer_tilt * trust * (tilt - tilt.mean())
        return _Fit(mean, transform, prototypes, 1 - self.cooling * trust, tilts)
