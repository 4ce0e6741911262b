"""collection: sure-plus's relabelling on a whole set of images at once.

Each image's neighbours vote too, as in TransCLIP (Zanella et al., 2024).
"""

import torch
from torch import Tensor

from tta_lib.methods.options import Count, Positive, Slots, Steps, Weight
from tta_lib.methods.ours import confidence, relabelling, restraint
from tta_lib.methods.whole_set import Neighbours, WholeSet

# These keep its time in proportion to the images.
MOST_VOTERS = 4096  # in a larger set nobody votes, as finding neighbours takes quadratic time
MOST_FITTED, FITTED_PER_CLASS = 8192, 40  # the prototypes come from this many, whichever is more

TURNING_POINT = 0.62  # below this evenness, the tilt favours the common classes


class Collection(WholeSet):
    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        weight: Weight = 30.0,  # of the image prototypes, against the text's logits
        neighbours: Slots = 5,
        neighbour_weight: Weight = 20.0,
        reach: Weight = 6.0,  # an image this far below a good match, in logits, counts half
        anchor: Weight = 0.7,  # how many images the text counts as, in a prototype
        shrinkage: Positive = 1.2,
        softness: Positive = 0.6,
        damping: Positive = 0.35,
        rounds: Steps = 10,
        turning: Weight = 3.0,  # how fast the tilt turns round as the classes grow uneven
        patience: Count = 30,  # half trust takes an image for each class, and this many more
        allowance: Weight = 0.05,  # the share of the images that may be taken from one class
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.weight, self.neighbours, self.neighbour_weight = weight, neighbours, neighbour_weight
        self.reach, self.anchor, self.shrinkage, self.softness = reach, anchor, shrinkage, softness
        self.damping, self.rounds, self.turning, self.patience = damping, rounds, turning, patience
        self.allowance = allowance

    def score_set(self, features: Tensor) -> Tensor:
        """Lesson 06, Eq. 11. Features (N, dim) -> logits (N, C)."""
        text = self.text_features
        most = max(MOST_FITTED, FITTED_PER_CLASS * len(text))
        drawn = torch.randperm(len(features), generator=torch.Generator().manual_seed(0))
        rows = drawn[:most].sort().values
        fitted = features[rows]
        images = relabelling.placed(fitted, text, self.logits(fitted), self.reach, self.shrinkage)
        found = self.relabel(images)
        # With few images for each class, their counts say little about the text's bias.
        tilt = found.tilt / self.softness * len(rows) / (len(rows) + len(text))

        scores = features.new_empty(len(features), len(text))
        by_text = scores.new_empty(len(features), dtype=torch.long)
        scores[rows], by_text[rows] = found.scores + tilt, images.logits.argmax(dim=1)
        for rest in drawn[most:].split(1024):
            logits, points = self.logits(features[rest]), images.space.points(features[rest])
            scores[rest] = logits + points @ found.prototypes.T + found.offsets + tilt
            by_text[rest] = logits.argmax(dim=1)

        kept = restraint.too_many(scores, by_text, self.allowance)
        scores[kept] = self.logits(features[kept])
        faith = confidence.faith(fitted, text, scores[rows].argmax(dim=1))
        for part, own in zip(scores.split(1024), features.split(1024), strict=True):
            part.copy_(confidence.with_shared_doubt(part, self.logits(own), faith))
        return scores

    def relabel(self, images: relabelling.Images) -> relabelling.Relabelled:
        """Lesson 06, Eq. 11, before the tilt of the answers."""
        trust = images.trust(self.patience)
        is_small = len(images.points) <= MOST_VOTERS
        voters = Neighbours(images.points, self.neighbours) if is_small else None

        def balance(evenness: float) -> float:
            return min(1, max(-1, self.turning * (evenness - TURNING_POINT)))

        def votes(labels: Tensor) -> Tensor | float:
            return trust * self.neighbour_weight * voters.mean(labels) if voters else 0.0

        weight = self.weight * trust
        return relabelling.Relabelling(
            weight, self.softness, self.anchor, self.damping, self.rounds, balance, votes
        )(images)
