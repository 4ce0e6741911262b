"""StatA (Zanella et al., 2025): Gaussian classes on each batch, anchored to the text.

A class that gets few of the batch's images stays near its text, so absent classes do no harm.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.methods.base import Sample
from tta_lib.methods.options import Count, Positive
from tta_lib.methods.whole_set import Neighbours, WholeSet


class StatA(WholeSet):
    streaming = True  # the order decides which images share a batch
    remembers = ()

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        batch: Count | None = None,  # by default the whole set
        alpha: Positive = 1.0,  # how many images the text counts as
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.batch, self.alpha = batch, alpha
        self.note = f"It sees {batch} images at a time." if batch else ""

    def score_each(self, samples: Iterable[Sample]) -> Iterator[Tensor]:
        waiting = iter(samples)
        while batch := list(islice(waiting, self.batch)):
            yield from super().score_each(batch)

    def score_set(self, features: Tensor) -> Tensor:
        """Features (images, dim) -> logits (images, classes)."""
        prior, neighbours = self.logits(features).log_softmax(dim=1), Neighbours(features, 3)
        text, squares = self.text_features, features.square()

        def scatter(labels: Tensor, means: Tensor) -> Tensor:
            """Each class's weighted sum of squared differences from its mean (classes, dim)."""
            sizes = labels.sum(dim=0)[:, None]
            return labels.T @ squares - 2 * means * (labels.T @ features) + sizes * means**2

        at_first = (scatter(prior.exp(), text).sum(dim=0) / len(features)).clamp_min(1e-8)
        scores, means, variances = prior, text, at_first.expand_as(text)
        for _ in range(11):
            constants = (means**2 / variances + variances.log()).sum(dim=1)
            distances = squares @ variances.reciprocal().T - 2 * features @ (means / variances).T
            likelihood = -(distances + constants) / 2
            for _ in range(5):
                scores = prior + likelihood / 50 + neighbours.mean(scores.softmax(dim=1))
            labels, counts = scores.softmax(dim=1), scores.argmax(dim=1).bincount(None, len(text))
            own = counts.to(text)[:, None] / (counts[:, None] + self.alpha)
            means = normalize(own * normalize(labels.T @ features) + (1 - own) * text)
            spread = scatter(labels, means) / labels.sum(dim=0)[:, None].clamp_min(1e-12)
            variances = own * spread + (1 - own) * (at_first + (text - means) ** 2)
            variances = variances.clamp_min(1e-8)
        return scores
