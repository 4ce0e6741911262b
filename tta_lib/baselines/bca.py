"""BCA (Zhou et al., 2025): running means of the prototypes and of a prior over classes.

It follows public ports, as the authors' code could not be read.
"""

import torch
from torch import Tensor

from tta_lib.methods.base import Method, Needs, cosine_logits
from tta_lib.methods.options import Portion, Share, Weight
from tta_lib.methods.selection import Selector, best_views, by_entropy
from tta_lib.methods.sure import update_prototype


class Bca(Method):
    streaming = True
    needs = Needs(class_tables=1)
    returns = "probabilities"
    remembers = ("prototypes", "prior", "prototype_counts", "prior_counts")

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        prototype_threshold: Share = 0.3,  # tau 1
        prototype_count: Weight = 30000,  # n 1
        prior_threshold: Share = 0.3,  # tau 2
        prior_count: Weight = 10,  # n 2
        selector: Selector = by_entropy,
        keep: Portion = 0.1,
    ) -> None:
        super().__init__(text_features, logit_scale)
        self.selector, self.keep = selector, keep
        self.prototype_threshold, self.prototype_count = prototype_threshold, prototype_count
        self.prior_threshold, self.prior_count = prior_threshold, prior_count
        self.reset()

    def reset(self) -> None:
        super().reset()
        classes = len(self.text_features)
        self.prototypes = self.text_features.clone()
        self.prior = torch.eye(classes).to(self.prototypes)  # row m: P(class | prototype m)
        self.prototype_counts = [self.prototype_count] * classes
        self.prior_counts = [self.prior_count] * classes

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Predict, then update. Views (views, dim) -> the posterior (classes,)."""
        logits = cosine_logits(views, self.prototypes, self.logit_scale)
        kept = best_views(self.selector, self.keep, views, logits, boxes)
        posterior = logits[kept].mean(dim=0).softmax(dim=0) @ self.prior
        label = int(posterior.argmax())
        if posterior[label] > self.prototype_threshold:
            count, feature = self.prototype_counts[label], views[kept].mean(dim=0)
            self.prototypes[label] = update_prototype(self.prototypes[label], count, feature)
            self.prototype_counts[label] += 1
        if posterior[label] > self.prior_threshold:
            count = self.prior_counts[label]
            self.prior[label] = (count * self.prior[label] + posterior) / (count + 1)
            self.prior_counts[label] += 1
        return posterior
