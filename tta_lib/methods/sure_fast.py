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
    """The same predictions as `Sure`, in O(C dim) a step where that takes O(C^2 dim)."""

    @property
    def remembers(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*Sure.remembers, *(name for name in vars(self) if name.startswith("_")))

    def reset(self) -> None:
        super().reset()
        if not self.uses_graph:
            return
        classes, device = len(self.prototypes), self.prototypes.device
        similarity = sure_graph.similarity(self.prototypes)
        # Symmetric to the last bit, so that a row can stand for its column.
        self._similarity = torch.maximum(similarity, similarity.T)
        self._reliability = self.reliabilities()
        self._sources = torch.arange(classes, device=device)
        self._targets = torch.zeros(classes, self.k, dtype=torch.long, device=device)  # T
        self._strengths = self.prototypes.new_zeros(classes, self.k)  # A, along those edges
        self._lightest = self.prototypes.new_zeros(classes)  # each row's k-th weight in W
        self._summed = torch.zeros_like(self._similarity)  # the window's matrices A, added up
        self._unsettled = torch.zeros_like(self._sources)  # steps until a row of it stops changing
        self._recent: deque[tuple[Tensor, Tensor]] = deque(maxlen=self.window)
        self._rank_again(self._sources)

    def _rank_again(self, rows: Tensor) -> None:
        """Eqs. 5 to 7 for some rows (n,)."""
        weights = self._similarity.index_select(0, rows)
        weights *= torch.outer(self._reliability[rows], self._reliability)
        weights.scatter_(1, rows[:, None], -1)
        heaviest, targets = weights.topk(self.k + 1, dim=1)
        # topk breaks ties as it likes. Only one at the cut matters, and only it costs a sort.
        tied = heaviest[:, -1] == heaviest[:, -2]
        if tied.any():
            targets[tied] = weights[tied].argsort(dim=1, descending=True, stable=True)[
                :, : self.k + 1
            ]
        heaviest, targets = heaviest[:, :-1], targets[:, :-1]
        self._unsettled.index_fill_(0, rows, self.window)
        self._lightest[rows] = heaviest[:, -1]
        # Copies, as the window still holds the old ones.
        strengths = sure_graph.ratio_or_zero(heaviest, heaviest.sum(dim=1, keepdim=True))
        self._targets = self._targets.index_copy(0, rows, targets)
        self._strengths = self._strengths.index_copy(0, rows, strengths)

    def _slide_window(self) -> None:
        """Eq. 8, but for its 1 / L. Rows are summed afresh, so no error builds up."""
        self._recent.append((self._targets, self._strengths))
        rows = self._unsettled.nonzero()[:, 0]
        self._unsettled.sub_(1).clamp_min_(0)
        targets, strengths = (
            torch.cat([part.index_select(0, rows) for part in parts], dim=1)
            for parts in zip(*self._recent, strict=True)
        )
        places = targets + len(self._sources) * rows[:, None]
        self._summed.index_fill_(0, rows, 0).view(-1).scatter_add_(
            0, places.ravel(), strengths.ravel()
        )

    def messages(self, raw: Tensor) -> Tensor:
        """Eqs. 8 and 9. p (C,) -> p_graph (C,). A class with mutual edges hears only its k."""
        self._slide_window()
        if self.edges == "incoming":
            into, senders = self._summed.T, raw
        else:
            # On flat tensors, `index_select` is several times faster than `gather`.
            back = torch.add(self._sources[:, None], self._targets, alpha=len(raw))
            into = self._summed.view(-1).index_select(0, back.ravel()).view_as(back)
            senders = raw.index_select(0, self._targets.ravel()).view_as(back)
        heard = into @ senders if senders.ndim == 1 else (into * senders).sum(dim=1)
        if not self.denominator:
            return heard / len(self._recent)
        return sure_graph.ratio_or_zero(heard, into.sum(dim=1))  # in which the 1 / L cancels

    def _ranks_highly(self, label: int) -> Tensor:
        """A mask (C,) of the rows of W in which `label` weighs enough for the top k."""
        joint = self._reliability * self._reliability[label]
        return self._similarity[label] * joint >= self._lightest

    def learn(self, label: int, feature: Tensor, confidence: float) -> None:
        super().learn(label, feature, confidence)
        if not self.uses_graph:
            return
        before = self._ranks_highly(label)
        similarity = (self.prototypes @ self.prototypes[label]).clamp_min(0)
        similarity[label] = 0
        self._similarity[label] = self._similarity[:, label] = similarity
        self._reliability = self.reliabilities()
        changed = before | self._ranks_highly(label)
        changed[label] = True
        self._rank_again(changed.nonzero()[:, 0])
