"""Methods with no state, on many images at once and on logits that they share.

A method's own `score` is the definition, and the tests hold each form here to it.
B is the number of images, V of views and C of classes.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tta_lib.bank import Bank
from tta_lib.baselines.zero import Zero
from tta_lib.methods import rta_plus, selection
from tta_lib.methods.base import Method, ZeroShot
from tta_lib.methods.ceiling import Ceiling
from tta_lib.methods.rta import RegressedLoss
from tta_lib.methods.selection import ViewSelection, keep_lowest

__all__: list[str] = []


class Block:
    def __init__(self, reader: Method, bank: Bank, rows: slice) -> None:
        self.reader, self.bank, self.rows, views = reader, bank, rows, bank.features[rows]
        self.views = reader.read(views.flatten(0, 1)).view(views.shape)
        self.images = torch.arange(len(views), device=self.views.device)

    @cached_property
    def logits(self) -> Tensor:
        return self.reader.logits(self.views)

    @cached_property
    def log_probabilities(self) -> Tensor:
        return self.logits.log_softmax(dim=2)

    @cached_property
    def probabilities(self) -> Tensor:
        return self.log_probabilities.exp()

    @cached_property
    def entropy(self) -> Tensor:
        return -torch.linalg.vecdot(self.probabilities, self.log_probabilities)

    def costs(self, selector: Any) -> Tensor:
        """(B, V)."""
        if selector is selection.by_entropy:
            return self.entropy
        if selector is selection.by_max_probability:
            return -self.log_probabilities.amax(dim=2)
        if selector is selection.at_random:
            draws = [selector(views, views, None) for views in self.views.cpu()]
            return torch.stack(draws).to(self.views.device)
        return selector(self.views.flatten(0, 1), None, None).view(self.views.shape[:2])

    def kept(self, costs: Tensor, keep: float) -> Tensor:
        """The logits (B, kept, C) of the views of lowest cost."""
        if keep == 1:
            return self.logits
        return self.logits[self.images[:, None], keep_lowest(costs, keep)]


def _selection(method: ViewSelection, block: Block) -> Tensor:
    return selection.fuse_views(block.kept(block.costs(method.selector), method.keep), method.fuse)


def _ceiling(method: Ceiling, block: Block) -> Tensor:
    losses = -block.log_probabilities[block.images, :, block.bank.labels[block.rows]]
    return block.kept(losses, method.keep).mean(dim=1)


def _rta_plus(method: rta_plus.RtaPlus, block: Block) -> Tensor:
    boxes = None if block.bank.boxes is None else method.on_device(block.bank.boxes[block.rows])
    cues = rta_plus.cues_from(block.probabilities, block.entropy, boxes)
    return rta_plus.pooled(block.probabilities, cues, method.cue_weights)


def _answers(logits: Tensor) -> Tensor:
    """On a CPU, NumPy's argmax is ten times faster than torch's."""
    is_cpu = logits.device.type == "cpu"
    return torch.from_numpy(logits.numpy().argmax(axis=2)) if is_cpu else logits.argmax(dim=2)


def _zero(method: Zero, block: Block) -> Tensor:
    costs, answers = block.costs(method.selector), _answers(block.logits)
    kept = answers.gather(1, keep_lowest(costs, method.keep))
    votes = selection.count_votes(kept, block.logits)
    discarded = costs.argsort(stable=True)[:, kept.shape[1] :]
    if discarded.numel():
        tied = votes == votes.amax(dim=1, keepdim=True)
        first_backer = tied.gather(1, answers.gather(1, discarded)).int().argmax(dim=1)
        judge = block.logits[block.images, discarded[block.images, first_backer]]
        votes[block.images, judge.masked_fill(~tied, -torch.inf).argmax(1)] += tied.sum(1) > 1
    return votes


# By exact type, since a subclass may mean something else by any of its parts.
FORMS: dict[type, Callable[[Any, Block], Tensor]] = {
    ZeroShot: lambda method, block: method.logits(block.views[:, 0]),
    ViewSelection: _selection,
    Ceiling: _ceiling,
    rta_plus.RtaPlus: _rta_plus,
    Zero: _zero,
}
_SELECTORS = (selection.by_entropy, selection.by_max_probability, selection.at_random)


def can_share(method: Method, reader: Method) -> bool:
    """Whether `method` has a form here, and the same logits as `reader`."""
    selector = getattr(method, "selector", selection.by_entropy)
    ours, theirs = method.text_features, reader.text_features
    return (
        type(method) in FORMS
        and (selector in _SELECTORS or type(selector) is RegressedLoss)
        and (method.logit_scale, ours.device) == (reader.logit_scale, theirs.device)
        and torch.equal(ours, theirs)
    )
