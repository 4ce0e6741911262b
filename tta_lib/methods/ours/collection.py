"""collection: sure-plus's relabelling on a whole set of images at once.

Each image's neighbours vote too, as in TransCLIP (Zanella et al., 2024).
"""

from torch import Tensor

from tta_lib.methods.options import Count, Positive, Share, Slots, Steps, Weight
from tta_lib.methods.ours import relabelling
from tta_lib.methods.whole_set import WholeSet


class Collection(WholeSet):
    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        weight: Weight = 30.0,  # of the image prototypes, against the text's logits
        neighbours: Slots = 5,
        neighbour_weight: Weight = 10.0,
        anchor: Weight = 0.3,  # how many images the text counts as, in a prototype
        shrinkage: Positive = 0.4,
        softness: Positive = 0.6,
        damping: Positive = 0.2,
        rounds: Steps = 8,
        tilt_steps: Steps = 5,
        tilt_caution: Weight = 3.0,  # how fast the tilt turns round as the classes grow uneven
        patience: Count = 200,  # half trust takes an image for each class, and this many more
        caution: Weight = 10.0,  # how fast trust falls as the set loses variety; 0 for never
        cooling: Share = 0.45,  # how much flatter than zero-shot's its logits end up
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.weight, self.neighbours, self.neighbour_weight = weight, neighbours, neighbour_weight
        self.anchor, self.shrinkage, self.softness = anchor, shrinkage, softness
        self.damping, self.rounds, self.tilt_steps = damping, rounds, tilt_steps
        self.tilt_caution, self.patience = tilt_caution, patience
        self.caution, self.cooling = caution, cooling

    def score_set(self, features: Tensor) -> Tensor:
        """Lesson 06, Eq. 9. Features (N, dim) -> logits (N, C)."""
        logits = self.logits(features)
        (count, classes), zero_shot = logits.shape, logits.softmax(dim=1)

        transform = relabelling.whitener(features - features.mean(dim=0), zero_shot, self.shrinkage)
        points = relabelling.placed(features, transform)
        anchors = self.anchor * relabelling.placed(self.text_features, transform)

        evenness = relabelling.evenness(zero_shot)
        variety = relabelling.variety(zero_shot, agreement=1 / (classes * evenness))
        trust = count / (count + classes + self.patience) * variety**self.caution
        relabel = relabelling.Relabelling(
            weight=self.weight * trust,
            softness=self.softness,
            balance=max(-1, 1 - self.tilt_caution * (1 - evenness)),
            tilt_steps=self.tilt_steps,
            damping=self.damping,
            rounds=self.rounds,
            neighbours=self.neighbours,
            neighbour_weight=self.neighbour_weight * trust,
        )
        scores, tilt = relabel(logits, points, anchors)
        cooled = 1 - self.cooling * trust
        return cooled * relabelling.with_spread_of(logits, scores + trust * tilt)
