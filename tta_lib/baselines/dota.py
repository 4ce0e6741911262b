"""DOTA (Han et al., 2025): a running Gaussian for each class, from the zero-shot probabilities."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from tta_lib.baselines.parts import solved
from tta_lib.methods.base import Method, require
from tta_lib.methods.options import Portion, Weight
from tta_lib.methods.selection import Selector, best_views, by_entropy, views_needed

NEGLIGIBLE = 1e-3  # a class with less of an image than this keeps its covariance


class Dota(Method):
    streaming = heavy = True
    remembers = ("means", "counts", "covariances", "shared")

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        eta: Weight = 0.2,  # the most weight that the Gaussians get
        rho: Weight = 0.005,  # how fast that weight grows
        epsilon: Annotated[float, Field(ge=1e-6, le=1)] = 1e-4,
        views: Literal["centre", "pooled"] = "pooled",
        selector: Selector = by_entropy,
        keep: Portion = 0.1,
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.selector, self.keep = selector, keep
        classes, dim = self.text_features.shape
        require(
            (size := 4e-9 * classes * dim**2) < 4,
            f"a covariance for each of {classes:,} classes takes {size:.1f} GB; the limit is 4",
        )
        self.eta, self.rho, self.epsilon = eta, rho, epsilon
        self.views_needed = views_needed(views, selector)
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._room = torch.empty(0)  # so that two blocks are never held at once
        self.means = torch.full_like(self.text_features, 0.001)
        self.counts = torch.ones_like(self.means[:, 0])
        self.shared = torch.full_like(self.means[0], 0.002).diag()  # the covariances' mean
        self.covariances: dict[int, Tensor] = {}  # of the classes that have left the first one
        # One block, whose pages are taken as they are used. Separate ones would leave gaps.
        self._room = self.shared.new_empty(len(self.counts), *self.shared.shape)

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Predict, then update. Views (views, dim) -> logits (classes,)."""
        logits = self.logits(views)
        kept = best_views(self.selector, self.keep, views, logits, boxes)
        views, logits = views[kept], logits[kept]
        shrunk = (1 - self.epsilon) * self.shared
        shrunk.diagonal().add_(self.epsilon)
        directions = solved(shrunk, self.means)
        gaussian = torch.linalg.vecdot(directions, views.mean(dim=0) - self.means / 2)
        weight = min(self.rho * float(self.counts.mean()) / len(views), self.eta)
        self.learn(views, logits.softmax(dim=1))
        return logits.mean(dim=0) + weight * gaussian

    def learn(self, views: Tensor, probabilities: Tensor) -> None:
        sizes, classes = probabilities.sum(dim=0), len(self.counts)
        totals = self.counts + sizes
        for label in (sizes > NEGLIGIBLE).nonzero()[:, 0].tolist():
            if label not in self.covariances:
                self.covariances[label] = self._room[label].zero_().fill_diagonal_(0.002)
            offsets, own = views - self.means[label], self.covariances[label]
            shares = probabilities[:, label] / totals[label]
            change = torch.addmm(own, shares * offsets.T, offsets, beta=-float(shares.sum()))
            own += change
            self.shared.add_(change, alpha=1 / classes)
        self.means = (self.counts[:, None] * self.means + probabilities.T @ views) / totals[:, None]
        self.counts = totals
