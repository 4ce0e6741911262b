"""collection, our own method for a whole set of unlabelled images. Lesson 06 derives it.

It is sure-plus's relabelling on every image at once, and a vote of each image's neighbours, as
in TransCLIP (Zanella et al., 2024).
"""

from torch import Tensor

from tta_lib.methods import sure_plus
from tta_lib.methods.options import Steps, Weight
from tta_lib.methods.whole_set import Neighbours, WholeSet

__all__: list[str] = []


class Collection(WholeSet):
    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        weight: Weight = 30.0,  # of the image prototypes, against the text's logits
        neighbour_weight: Weight = 10.0,
        anchor: Weight = 0.3,
        rounds: Steps = 8,
        caution: Weight = 10.0,
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.weight, self.neighbour_weight, self.anchor = weight, neighbour_weight, anchor
        self.rounds, self.caution = rounds, caution

    def score_set(self, features: Tensor) -> Tensor:
        """Lesson 06, Eq. 9. Features (N, dim) -> logits (N, C)."""
        scores = logits = self.logits(features)
        (count, classes), zero_shot = logits.shape, logits.softmax(dim=1)
        transform = sure_plus.whitener(features - features.mean(dim=0), zero_shot, 0.4)
        points, anchors = (sure_plus.placed(x, transform) for x in (features, self.text_features))
        neighbours, evenness = Neighbours(points, 5), sure_plus.evenness(zero_shot)
        variety = sure_plus.variety(zero_shot, agreement=1 / (classes * evenness))
        trust = count / (count + classes + 200) * variety**self.caution
        # Towards rare classes in an even set, and towards common ones in a clearly uneven one.
        labelling = 0.6, max(-1, 3 * evenness - 2), 5
        for _ in range(self.rounds):
            labels = sure_plus.soft_labels(scores, *labelling)
            cosines = sure_plus.held_out_affinities(points, labels, self.anchor * anchors, 0.2)
            votes = self.neighbour_weight * neighbours.mean(labels)
            scores = logits + trust * (self.weight * cosines + votes)
        scores = scores + trust * sure_plus.class_tilt(scores, *labelling)
        return (1 - 0.45 * trust) * sure_plus.with_spread_of(logits, scores)
