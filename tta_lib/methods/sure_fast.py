"""SURE with a sparse graph that is patched, not rebuilt. sure.py is the form to read first.

An update changes one prototype and one reliability: one row and one column of W. Only the rows
whose top k that column is in, or enters, have to be ranked again. That is many tiny operations,
on which NumPy is faster than torch on any device, so the graph is kept in NumPy.
"""

from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tta_lib.methods import sure_graph
from tta_lib.methods.sure import Sure

_TABLES: tuple[str, ...] = ("_similarity", "_reliability", "_sources", "_targets", "_strengths")
_TABLES += ("_lightest", "_summed", "_unsettled", "_recent")


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


def _ratio_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.inf)


class IncrementalSure(Sure):
    """The same predictions as `Sure`, in O(C dim) a step where that takes O(C^2 dim).

    A subclass may change any part, so it runs the plain form, which calls them all.
    """

    @property
    def is_patched(self) -> bool:
        return self.uses_graph and self.is_exactly(IncrementalSure)

    @property
    def remembers(self) -> tuple[str, ...]:  # type: ignore[override]
        return Sure.remembers + _TABLES * self.is_patched

    def reset(self) -> None:
        super().reset()
        if not self.is_patched:
            return
        classes, similarity = len(self.prototypes), sure_graph.similarity(self.prototypes)
        # Symmetric to the last bit, so that a row can stand for its column.
        self._similarity = _array(torch.maximum(similarity, similarity.T))
        self._reliability = _array(self.reliabilities())
        self._sources = np.arange(classes)
        self._targets = np.zeros((classes, self.k), np.int64)  # T
        self._strengths = np.zeros_like(self._targets, self._similarity.dtype)  # A, along those
        self._lightest = np.zeros_like(self._reliability)  # each row's k-th weight in W
        self._summed = np.zeros((classes, classes), self._strengths.dtype)  # the window's A, added
        self._unsettled = np.zeros_like(self._sources)  # steps until a row of it stops changing
        self._recent: deque[Any] = deque(maxlen=self.window)  # pairs of targets and strengths
        self._rank_again(self._sources)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.is_patched:
            super().load_state_dict(state)
            self._recent = deque((tuple(map(_array, pair)) for pair in self._recent), self.window)
            return
        # A subclass may have been saved while it still ran the patched form.
        memory = {name: each for name, each in state["memory"].items() if name not in _TABLES}
        settings = state["settings"]
        if len(self.prototypes) == 2:  # and two classes may have been saved with a graph
            settings = settings | {"uses_graph": False}
        super().load_state_dict(state | {"memory": memory, "settings": settings})
        empty = torch.zeros(len(self.prototypes), len(self.prototypes))
        for targets, strengths in state["memory"].get("_recent", []):
            self.recent_graphs.append(
                empty.to(strengths).scatter(1, targets, strengths).to(self.mean)
            )

    def _rank_again(self, rows: np.ndarray) -> None:
        """Eqs. 5 to 7 for some rows (n,)."""
        weights = self._similarity[rows]
        weights *= self._reliability[rows, None] * self._reliability
        weights[np.arange(len(rows)), rows] = -1
        self._lightest[rows] = np.partition(weights, -self.k)[:, -self.k]
        kept = weights >= self._lightest[rows, None]
        if np.count_nonzero(kept) > len(rows) * self.k:  # a tie at the cut: the lower index wins
            for row in np.flatnonzero(kept.sum(axis=1) > self.k):
                kept[row, np.argsort(-weights[row], kind="stable")[self.k :]] = False
        places = np.flatnonzero(kept).reshape(-1, self.k)
        heaviest = weights.take(places)
        self._unsettled[rows] = self.window
        # Copies, as the window still holds the old ones.
        self._targets, self._strengths = self._targets.copy(), self._strengths.copy()
        self._targets[rows] = places % len(self._sources)
        self._strengths[rows] = _ratio_or_zero(heaviest, heaviest.sum(axis=1, keepdims=True))

    def _slide_window(self) -> None:
        """Eq. 8, but for its 1 / L. Rows are summed afresh, so no error builds up."""
        self._recent.append((self._targets, self._strengths))
        rows = np.flatnonzero(self._unsettled)
        self._unsettled[rows] -= 1
        self._summed[rows] = 0
        summed, starts = self._summed.reshape(-1), len(self._sources) * rows[:, None]
        for targets, strengths in self._recent:
            places = targets.take(rows, axis=0) + starts
            np.add.at(summed, places.ravel(), strengths.take(rows, axis=0).ravel())

    def messages(self, raw: Tensor) -> Tensor:
        """Eqs. 8 and 9. p (C,) -> p_graph (C,). A class with mutual edges hears only its k."""
        if not self.is_patched:
            return super().messages(raw)
        self._slide_window()
        if self.edges == "incoming":
            into = self._summed.T
            heard = np.einsum("ij,j->i", into, _array(raw))
        else:
            into = self._summed.take(self._targets * len(raw) + self._sources[:, None])
            heard = np.einsum("ij,ij->i", into, _array(raw).take(self._targets))
        if not self.denominator:
            return torch.from_numpy(heard / len(self._recent)).to(raw)
        # The 1 / L cancels.
        return torch.from_numpy(_ratio_or_zero(heard, np.einsum("ij->i", into))).to(raw)

    def _ranks_highly(self, label: int) -> np.ndarray:
        """A mask (C,) of the rows of W in which `label` weighs enough for the top k."""
        joint = self._reliability * self._reliability[label]
        return self._similarity[label] * joint >= self._lightest

    def learn(self, label: int, feature: Tensor, confidence: float) -> None:
        super().learn(label, feature, confidence)
        if not self.is_patched:
            return
        before = self._ranks_highly(label)
        similarity = np.maximum(_array(self.prototypes @ self.prototypes[label]), 0)
        similarity[label] = 0
        self._similarity[label] = self._similarity[:, label] = similarity
        self._reliability = _array(self.reliabilities())
        changed = before | self._ranks_highly(label)
        changed[label] = True
        self._rank_again(np.flatnonzero(changed))
