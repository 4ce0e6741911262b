"""Transductive methods, which look at all of the images before they answer for any."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from tta_lib.methods.base import Method, Needs, Sample
from tta_lib.methods.guards import own_torch


class WholeSet(Method):
    needs = Needs(whole_set=True)
    views_needed: int | None = 1
    heavy = True

    def score_each(self, samples: Iterable[Sample]) -> Iterator[Tensor]:
        yield from self.score_all(sample.views for sample in samples)

    @own_torch()
    def score_all(self, images: Iterable[Any]) -> Tensor:
        """Each image's views (views, dim) -> scores (images, classes)."""
        features = [self.feature(self.read(views, 0, self.views_needed)) for views in images]
        return self.score_set(torch.cat(features)) if features else self.text_features[:0]

    def feature(self, views: Tensor) -> Tensor:
        """What stands for an image in the set. Its views (views, dim) -> (1, dim)."""
        return views

    def score_set(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        raise ValueError("this method needs every image at once: call score_all(images)")


class Neighbours:
    """Row i of W holds the cosines of unit point i to its `count` nearest others, if positive."""

    def __init__(self, points: Tensor, count: int) -> None:
        def nearest(start: int) -> tuple[Tensor, Tensor]:
            cosines = points[start : start + 1024] @ points.T
            cosines.diagonal(start).fill_(0)
            return cosines.clamp_min(0).topk(min(count, len(points)))

        cosines, places = zip(*map(nearest, range(0, len(points), 1024)), strict=True)
        self.weights, self.places = torch.cat(cosines) / (2 * count), torch.cat(places)

    def mean(self, labels: Tensor) -> Tensor:
        """(W + W') labels / (2 count). (points, classes) -> the same."""
        total = torch.zeros_like(labels)
        for weight, place in zip(self.weights.T[..., None], self.places.T, strict=True):
            total.addcmul_(weight, labels[place]).index_add_(0, place, weight * labels)
        return total
