"""DMN (Zhang et al., 2024), zero-shot: each class is read out of a memory of confident images."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.baselines.parts import EntropyCache, pool
from tta_lib.methods.base import Method, Needs, Sample, cosine_logits
from tta_lib.methods.options import Portion, Slots, Weight
from tta_lib.methods.selection import Selector, best_views, by_entropy

BETA = 5.5
ALPHAS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


class Dmn(Method):
    streaming = True
    returns = "probabilities"
    remembers = ("memory",)

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        alpha: Weight = 1.0,  # the memory's weight, against the text's 1
        size: Slots = 50,
        selector: Selector = by_entropy,
        keep: Portion = 0.1,
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.selector, self.keep = selector, keep
        self.alpha, self.size = alpha, size
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.memory = EntropyCache(self.text_features, self.size)

    def opinions(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Views (views, dim) -> the text's probabilities and the memory's (2, classes)."""
        logits, centre, text = self.logits(views), views[0], self.text_features
        kept = best_views(self.selector, self.keep, views, logits, boxes)
        image = pool(views[kept], logits[kept])
        self.memory.offer(image._replace(feature=centre, label=int(image.probabilities.argmax())))
        recalled = (self.memory.affinities(centre, BETA)[:, None] @ self.memory.features)[:, 0]
        recalled += torch.exp(-BETA * (1 - text @ centre))[:, None] * text
        from_memory = cosine_logits(centre, normalize(recalled), self.logit_scale)
        return torch.stack([logits[0], from_memory]).softmax(dim=1)

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        from_text, from_memory = self.opinions(views, boxes)
        return (from_text + self.alpha * from_memory) / (1 + self.alpha)


class DmnOracle(Method):
    """As its authors report it: with the alpha that turns out best on the test labels."""

    needs = Needs(label=True, whole_set=True)
    returns = "probabilities"
    streaming = True
    remembers = ()

    def score_each(self, samples: Iterable[Sample]) -> Iterator[Tensor]:
        dmn = Dmn(self.text_features, self.logit_scale)
        seen = [(dmn.opinions(self.read(each.views), None), each.label) for each in samples]
        opinions, labels = [pair for pair, _ in seen], torch.tensor([label for _, label in seen])
        from_text, from_memory = torch.stack(opinions, dim=1)
        answers = ((from_text + alpha * from_memory).argmax(dim=1).cpu() for alpha in ALPHAS)
        alpha = ALPHAS[int(torch.stack([(each == labels).sum() for each in answers]).argmax())]
        self.note = f"alpha chosen on the test labels: {alpha} in the last order"
        yield from (from_text + alpha * from_memory) / (1 + alpha)
