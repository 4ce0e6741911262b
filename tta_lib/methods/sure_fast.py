"""SURE with a sparse graph that is patched, not rebuilt. sure.py is the form to read first.

An update changes one prototype and one reliability: one row and one column of W. Only the rows
whose top k that column is in, or enters, have to be ranked again.
"""

from collections import deque

import torch
from torch import Tensor

from tta_lib.methods import sure_graph
from tta_lib.methods.sure import Sure

__all__ = ["IncrementalSure"]


class IncrementalSure(Sure):
    """The same predictions as `Sure`, in O(k C) a step where that takes O(C^2 dim)."""

    def reset(self) -> None:
        super().reset()
        if not self.uses_graph:
            return
        classes, device = len(self.prototypes), self.prototypes.device
        self._similarity = sure_graph.similarity(self.prototypes)
        self._sources = torch.arange(classes, device=device)
        self._targets = torch.zeros(classes, self.k, dtype=torch.long, device=device)  # T
        self._strengths = self.prototypes.new_zeros(classes, self.k)  # A, along those edges
        self._lightest = self.prototypes.new_zeros(classes)  # each row's k-th weight in W
        self._named_by = torch.zeros(classes, classes, dtype=torch.bool, device=device)  # T.T
        self._recent: deque[tuple[Tensor, Tensor]] = deque(maxlen=self.window)
        self._rank_again(self._sources, self.reliabilities())

    def _rank_again(self, rows: Tensor, reliability: Tensor) -> None:
        """Eqs. 5 to 7 for some rows (n,), given R (C,)."""
        weights = self._similarity[rows] * torch.outer(reliability[rows], reliability)
        weights.scatter_(1, rows[:, None], -1)
        heaviest, targets = weights.topk(self.k + 1, dim=1)
        # topk breaks ties as it likes. Only one at the cut matters, and only it costs a sort.
        tied = heaviest[:, -1] == heaviest[:, -2]
        if tied.any():
            targets[tied] = weights[tied].argsort(dim=1, descending=True, stable=True)[
                :, : self.k + 1
            ]
        heaviest, targets = heaviest[:, :-1], targets[:, :-1]
        self._named_by[self._targets[rows], rows[:, None]] = False
        self._named_by[targets, rows[:, None]] = True
        self._lightest[rows] = heaviest[:, -1]
        # Copies, as the window still holds the old ones.
        strengths = sure_graph.ratio_or_zero(heaviest, heaviest.sum(dim=1, keepdim=True))
        self._targets = self._targets.index_copy(0, rows, targets)
        self._strengths = self._strengths.index_copy(0, rows, strengths)

    def messages(self, raw: Tensor) -> Tensor:
        """Eqs. 8 and 9 on lists of edges, where Eq. 8's 1 / L cancels. p (C,) -> p_graph (C,)."""
        self._recent.append((self._targets, self._strengths))
        targets, strengths = (torch.cat(parts, dim=1) for parts in zip(*self._recent, strict=True))
        if self.edges == "mutual":
            strengths = strengths * self._named_by.gather(1, targets)
        heard, total = torch.zeros_like(raw), torch.zeros_like(raw)
        heard.scatter_add_(0, targets.ravel(), (strengths * raw[:, None]).ravel())
        total.scatter_add_(0, targets.ravel(), strengths.ravel())
        return sure_graph.ratio_or_zero(heard, total)

    def learn(self, label: int, feature: Tensor, confidence: float) -> None:
        super().learn(label, feature, confidence)
        if not self.uses_graph:
            return
        similarity = (self.prototypes @ self.prototypes[label]).clamp_min(0)
        similarity[label] = 0
        self._similarity[label] = self._similarity[:, label] = similarity
        reliability = self.reliabilities()
        enters = similarity * (reliability * reliability[label]) >= self._lightest
        changed = self._named_by[label] | enters
        changed[label] = True
        self._rank_again(self._sources[changed], reliability)
