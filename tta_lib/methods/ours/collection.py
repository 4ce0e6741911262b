"""collection: sure-plus's relabelling on a whole set of images at once.

Each image's neighbours vote too, as in TransCLIP (Zanella et al., 2024).
"""

import torch
from torch import Tensor

from tta_lib.methods.options import Count, Positive, Slots, Steps, Weight
from tta_lib.methods.ours import relabelling
from tta_lib.methods.ours.confidence import with_shared_doubt
from tta_lib.methods.whole_set import Neighbours, WholeSet

# These keep its time in proportion to the images.
MOST_VOTERS = 4096  # in a larger set nobody votes, as finding neighbours takes quadratic time
MOST_FITTED, FITTED_PER_CLASS = 8192, 40  # the prototypes come from this many, whichever is more


class Collection(WholeSet):
    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        weight: Weight = 30.0,  # of the image prototypes, against the text's logits
        neighbours: Slots = 5,
        neighbour_weight: Weight = 10.0,
        reach: Weight = 6.0,  # an image this far below a good match, in logits, counts half
        anchor: Weight = 0.3,  # how many images the text counts as, in a prototype
        shrinkage: Positive = 0.6,
        softness: Positive = 0.6,
        damping: Positive = 0.2,
        rounds: Steps = 10,
        turning: Weight = 2.8,  # how fast the tilt turns round as the classes grow uneven
        patience: Count = 100,  # half trust takes an image for each class, and this many more
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.weight, self.neighbours, self.neighbour_weight = weight, neighbours, neighbour_weight
        self.reach, self.anchor, self.shrinkage, self.softness = reach, anchor, shrinkage, softness
        self.damping, self.rounds, self.turning, self.patience = damping, rounds, turning, patience

    def score_set(self, features: Tensor) -> Tensor:
        """Lesson 06, Eq. 10. Features (N, dim) -> logits (N, C)."""
        text, most = (
            self.text_features,
            max(MOST_FITTED, FITTED_PER_CLASS * len(self.text_features)),
        )
        drawn = torch.randperm(len(features), generator=torch.Generator().manual_seed(0))
        rows = drawn[:most].sort().values
        fitted = features[rows]
        images = relabelling.placed(fitted, text, self.logits(fitted), self.reach, self.shrinkage)
        found, trust = self.relabel(images)

        answers = features.new_empty(len(features), len(text))
        answers[rows] = with_shared_doubt(
            found.scores + trust * found.tilt, images.logits, len(rows)
        )
        for rest in drawn[most:].split(1024):
            logits, points = self.logits(features[rest]), images.space.points(features[rest])
            scores = logits + points @ found.prototypes.T + trust * found.tilt
            answers[rest] = with_shared_doubt(scores, logits, len(rows))
        return answers

    def relabel(self, images: relabelling.Images) -> tuple[relabelling.Relabelled, float]:
        """Lesson 06, Eq. 10: the relabelled images, and the trust r."""
        at_first = relabelling.evenness(images.logits.softmax(dim=1))
        count = float(images.weights.sum())
        trust = count / (count + at_first * len(self.text_features) + self.patience)
        is_small = len(images.points) <= MOST_VOTERS
        voters = Neighbours(images.points, self.neighbours) if is_small else None

        def tilt(scores: Tensor) -> Tensor:
            evenness = max(at_first, relabelling.evenness(scores.softmax(dim=1), images.weights))
            balance = max(-1, 1 - self.turning * (1 - evenness))
            return relabelling.class_tilt(self.softness * scores, balance)

        def votes(labels: Tensor) -> Tensor | float:
            return trust * self.neighbour_weight * voters.mean(labels) if voters else 0.0

        return relabelling.Relabelling(
            self.weight * trust, self.softness, self.anchor, self.damping, self.rounds, tilt, votes
        )(images), trust
