"""SURE: Semantic Uncertainty Regularization for Test-Time Adaptation in Vision-Language Models.

Algorithm 1 and the updates are here; the graph's equations are in sure_graph.py.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.methods import sure_graph
from tta_lib.methods.base import Method, Needs, cosine_logits
from tta_lib.methods.options import Count, Portion, Positive, Share, Weight
from tta_lib.methods.selection import Selector, best_views, by_entropy, views_needed


def update_prototype(prototype: Tensor, count: float, feature: Tensor) -> Tensor:
    """Eqs. 2 and 12. A prototype (dim,) that stands for `count` images takes one more (dim,)."""
    return normalize((count * prototype + feature) / (count + 1), dim=0)


def confidence_statistics(confidences: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 13. A class's latest confidences (at most L,) -> their mean and population deviation."""
    return confidences.mean(), confidences.std(correction=0)


class Graph(NamedTuple):
    similarity: Tensor  # S (C, C)
    reliability: Tensor  # R (C,)
    weights: Tensor  # W (C, C)
    neighbours: Tensor  # T, a mask (C, C)
    adjacency: Tensor  # A (C, C)


class Trace(NamedTuple):
    """What the latest step saw and did."""

    raw: Tensor  # Eq. 1
    from_graph: Tensor  # Eq. 9
    posterior: Tensor  # Eq. 10
    label: int  # Eq. 11
    confidence: float
    updated: bool


class Sure(Method):
    """Algorithm 1, in its plain dense form. docs/methods.md explains each option."""

    streaming = True
    needs = Needs(class_tables=5)
    returns = "probabilities"
    remembers = ("prototypes", "counts", "confidences", "mean", "deviation", "recent_graphs")

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        threshold: Share = 0.3,  # theta
        neighbours: Count | None = None,  # k; by default neighbour_multiple * ln C
        neighbour_multiple: Positive = 3.0,
        window: Count = 5,  # L
        prior_count: Weight = 30000,  # N at the start: a pseudo-count, not stored images
        sigma_max: Positive = 0.5,
        edges: Literal["mutual", "incoming"] = "mutual",  # the two readings of Eq. 9
        denominator: bool = True,  # False leaves out Eq. 9's
        precision: Literal["float32", "float16"] = "float32",  # of the prototypes
        against: Literal["prototypes", "text"] = "prototypes",  # what Eq. 1 scores an image against
        views: Literal["centre", "pooled"] = "centre",
        selector: Selector = by_entropy,  # these two pick the views that are pooled
        keep: Portion = 0.1,
        update: bool = True,  # these four are Table 4's ablation
        graph: bool = True,
        reliability: bool = True,
        propagate: bool = True,
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.selector, self.keep = selector, keep
        classes = len(self.text_features)
        self.k = min(
            classes - 1, neighbours or sure_graph.neighbour_count(classes, neighbour_multiple)
        )
        self.threshold, self.window, self.prior_count = threshold, window, prior_count
        self.sigma_max, self.edges, self.denominator = sigma_max, edges, denominator
        self.precision, self.against = precision, against
        self.views_needed = views_needed(views, selector)
        self.updates, self.uses_graph = update, graph
        self.uses_reliability, self.propagates = reliability, propagate
        if graph and classes == 2:
            self.uses_graph = False
            self.note = (
                "no graph, since Eq. 9 makes two classes tie whatever the image (lesson 04)."
            )
        elif graph and self.k == 1:
            self.warning = self.note = (
                "with one neighbour each, two classes that hear only each other tie whatever the "
                "image (lesson 04)."
            )
        self.reset()

    @classmethod
    def needs_with(cls, options: Mapping[str, Any]) -> Needs:
        needs = super().needs_with(options)
        return needs if options.get("graph", True) else Needs(views=needs.views)

    def reset(self) -> None:
        super().reset()
        classes = len(self.text_features)
        self.prototypes = self.text_features.clone()
        self.counts = [self.prior_count] * classes
        self.confidences: list[deque[float]] = [deque(maxlen=self.window) for _ in range(classes)]
        self.mean = self.prototypes.new_ones(classes)
        self.deviation = self.prototypes.new_zeros(classes)
        self.recent_graphs: deque[Tensor] = deque(maxlen=self.window)
        self.trace: Trace | None = None

    def select(self, views: Tensor, logits: Tensor, boxes: Tensor | None) -> Tensor:
        """The indices of the views that are pooled."""
        return best_views(self.selector, self.keep, views, logits, boxes)

    def reliabilities(self) -> Tensor:
        """Eq. 4. Each class's R (C,). This and the next two are the parts to replace."""
        scores = sure_graph.reliability(self.mean, self.deviation, self.sigma_max)
        return scores if self.uses_reliability else torch.ones_like(scores)

    def edge_weights(self, similarity: Tensor, reliability: Tensor) -> Tensor:
        """Eqs. 5 and 6. S (C, C) and R (C,) -> W (C, C), with no negative weight."""
        return sure_graph.weights(similarity, reliability)

    def updated_prototype(self, label: int, feature: Tensor, confidence: float) -> Tensor:
        """Eq. 12. An image's feature (dim,) -> its class's next unit prototype (dim,)."""
        return update_prototype(self.prototypes[label], self.counts[label], feature)

    def graph(self) -> Graph:
        """Lines 4 to 7: the graph that the next image will meet."""
        similarity, reliability = sure_graph.similarity(self.prototypes), self.reliabilities()
        weights = self.edge_weights(similarity, reliability)
        neighbours = sure_graph.top_neighbours(weights, self.k)
        adjacency = sure_graph.adjacency(weights, neighbours)
        return Graph(similarity, reliability, weights, neighbours, adjacency)

    def messages(self, raw: Tensor) -> Tensor:
        """Lines 8 to 10. p (C,) -> p_graph (C,)."""
        graph = self.graph()
        self.recent_graphs.append(graph.adjacency)
        senders = graph.neighbours if self.edges == "mutual" else None
        return sure_graph.propagate(
            raw, sure_graph.smooth(self.recent_graphs), senders, self.denominator
        )

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Predict, then update. Views (views, dim) -> the posterior (C,)."""
        classes = self.prototypes if self.against == "prototypes" else self.text_features
        logits = cosine_logits(views, classes, self.logit_scale)
        kept = self.select(views, logits, boxes) if len(views) > 1 else slice(1)
        raw = logits[kept].mean(dim=0).softmax(dim=0)  # Eq. 1
        from_graph = self.messages(raw) if self.uses_graph else torch.zeros_like(raw)
        posterior = sure_graph.combine(raw, from_graph)  # Eq. 10
        label = int(posterior.argmax())  # Eq. 11
        confidence = float(posterior[label])
        updated = self.updates and confidence > self.threshold
        if updated:
            self.learn(label, views[kept].mean(dim=0), confidence)
        self.trace = Trace(raw, from_graph, posterior, label, confidence, updated)
        return posterior if self.propagates else raw

    def learn(self, label: int, feature: Tensor, confidence: float) -> None:
        """Lines 14 to 17. The count rises once, though Eq. 12 and line 15 both raise it."""
        prototype = self.updated_prototype(label, feature, confidence)
        self.prototypes[label] = prototype.half() if self.precision == "float16" else prototype
        self.counts[label] += 1
        self.confidences[label].append(confidence)
        recent = self.mean.new_tensor(self.confidences[label])
        self.mean[label], self.deviation[label] = confidence_statistics(recent)
