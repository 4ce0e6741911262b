"""Methods with no state, on many images at once and on logits that they share.

A method's own `score` is the definition, and the tests hold each form here to it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tta_lib.baselines.zero import Zero
from tta_lib.methods import selection
from tta_lib.methods.base import Method, Sample, ZeroShot
from tta_lib.methods.ceiling import Ceiling
from tta_lib.methods.ours import rta_plus
from tta_lib.methods.rta import RegressedLoss
from tta_lib.methods.selection import ViewSelection, keep_lowest


class Block:
    def __init__(self, reader: Method, samples: list[Sample]) -> None:
        self.samples = samples
        views = torch.stack([sample.views[: reader.views_needed] for sample in samples])
        self.views = reader.read(views.flatten(0, 1)).view(views.shape)
        self.images = torch.arange(len(views), device=self.views.device)
        self.logits = reader.logits(self.views)
        self.log_probabilities = self.logits.log_softmax(dim=2)
        self.probabilities = self.log_probabilities.exp()
        self.entropy = -torch.linalg.vecdot(self.probabilities, self.log_probabilities)

    def costs(self, selector: Any) -> Tensor:
        """(images, views)."""
        if selector is selection.by_entropy:
            return self.entropy
        if selector is selection.by_max_probability:
            return -self.log_probabilities.amax(dim=2)
        if selector is selection.at_random:
            draws = [selector(views, views, None) for views in self.views.cpu()]
            return torch.stack(draws).to(self.views.device)
        return selector(self.views.flatten(0, 1), None, None).view(self.views.shape[:2])

    def kept(self, costs: Tensor, keep: float) -> Tensor:
        """The logits (images, kept, classes) of the views of lowest cost."""
        if keep == 1:
            return self.logits
        return self.logits[self.images[:, None], keep_lowest(costs, keep)]


def _selection(method: ViewSelection, block: Block) -> Tensor:
    return selection.fuse_views(block.kept(block.costs(method.selector), method.keep), method.fuse)


def _ceiling(method: Ceiling, block: Block) -> Tensor:
    losses = -block.log_probabilities[block.images, :, [each.label for each in block.samples]]
    return block.kept(losses, method.keep).mean(dim=1)


def _rta_plus(method: rta_plus.RtaPlus, block: Block) -> Tensor:
    known = [each.boxes for each in block.samples if each.boxes is not None]
    boxes = method.on_device(torch.stack(known)) if known else None
    cues = rta_plus.cues_from(block.probabilities, block.entropy, boxes)
    return rta_plus.pooled(block.probabilities, cues, method.cue_weights)


# By exact type, since a subclass may mean something else by any of its parts.
FORMS: dict[type, Callable[[Any, Block], Tensor]] = {
    ZeroShot: lambda method, block: method.logits(block.views[:, 0].contiguous()),
    ViewSelection: _selection,
    Ceiling: _ceiling,
    rta_plus.RtaPlus: _rta_plus,
    Zero: lambda method, block: method.score_block(block.logits, block.costs(method.selector)),
}
_SELECTORS = (selection.by_entropy, selection.by_max_probability, selection.at_random)


def can_share(method: Method, reader: Method) -> bool:
    """Whether `method` has a form here, and the same logits as `reader`."""
    selector = getattr(method, "selector", selection.by_entropy)
    ours, theirs = method.text_features, reader.text_features
    return (
        any(map(method.is_exactly, FORMS))
        and (selector in _SELECTORS or type(selector) is RegressedLoss)
        and (method.logit_scale, ours.device) == (reader.logit_scale, theirs.device)
        and torch.equal(ours, theirs)
    )
