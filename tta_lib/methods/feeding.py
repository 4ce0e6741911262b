"""Any selector in front of a streaming method that has none of its own."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from tta_lib.methods.base import Method, Sample
from tta_lib.methods.selection import Selector, best_views


class Fed(Method):
    """`method` meets only the kept views of RTA Eq. 10, or their mean if it reads one view."""

    def __init__(self, method: Method, selector: Selector, keep: float) -> None:
        super().__init__(method.text_features, method.logit_scale)
        self.method, self.selector, self.keep = method, selector, keep
        self.needs, self.returns = method.needs._replace(views=True), method.returns
        self.streaming, self.heavy, self.note = method.streaming, method.heavy, method.note

    def _fed(self, sample: Sample) -> Sample:
        views, boxes = self.read(sample.views), self.on_device(sample.boxes)
        kept = best_views(self.selector, self.keep, views, self.logits(views), boxes)
        if self.method.views_needed == 1:
            return sample._replace(views=views[kept].mean(dim=0, keepdim=True), boxes=None)
        return sample._replace(views=views[kept], boxes=None if boxes is None else boxes[kept])

    def step(self, views: Any, boxes: Tensor | None = None) -> Tensor:
        return self.method.step(*self._fed(Sample(views, boxes))[:2])

    def score_each(self, samples: Iterable[Sample]) -> Iterator[Tensor]:
        return self.method.score_each(map(self._fed, samples))

    def probabilities(self, scores: Tensor) -> Tensor:
        return self.method.probabilities(scores)

    def reset(self) -> None:
        super().reset()
        self.method.reset()

    def state_dict(self) -> dict[str, Any]:
        return self.method.state_dict() | {"views_used": self.views_used}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.method.load_state_dict(state)
        self.views_used = state["views_used"]
