"""TransCLIP (Zanella et al., 2024): Gaussian classes on the whole set, held near zero-shot."""

from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.methods.whole_set import Neighbours, WholeSet


class TransClip(WholeSet):
    def score_set(self, features: Tensor) -> Tensor:
        """Features (images, dim) -> logits (images, classes)."""
        prior, neighbours = self.logits(features).log_softmax(dim=1), Neighbours(features, 3)
        means, variance = self.text_features, features.new_tensor(1 / features.shape[1])
        scores, squares = prior, features.square().mean(dim=0)
        for _ in range(11):
            # Terms that every class shares are left out, as the softmax cancels them.
            likelihood = (features / variance) @ means.T - (means**2 / variance).sum(dim=1) / 2
            for _ in range(5):
                scores = prior + likelihood / 50 + neighbours.mean(scores.softmax(dim=1))
            labels = scores.softmax(dim=1)
            sums = labels.T @ features
            means = normalize(sums)
            change = labels.sum(dim=0) @ means**2 - 2 * (sums * means).sum(dim=0)
            variance = (squares + change / len(features)).clamp_min(1e-8)
        return scores
