"""SURE's prototype-reliability graph, Eqs. 3 to 10. C is the number of classes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def similarity(prototypes: Tensor) -> Tensor:
    """Eq. 3. Unit prototypes (C, dim) -> S (C, C), without self-loops.

    A negative cosine counts as 0, as Eq. 7 needs weights that can be normalised.
    """
    return (prototypes @ prototypes.T).clamp_min(0).fill_diagonal_(0)


def reliability(mean: Tensor, deviation: Tensor, sigma_max: float = 0.5) -> Tensor:
    """Eq. 4. The mean and deviation (C,) of each class's recent confidences -> R (C,)."""
    return (mean * (1 - deviation / sigma_max)).clamp(0, 1)


def weights(similarities: Tensor, reliabilities: Tensor) -> Tensor:
    """Eqs. 5 and 6. S (C, C) and R (C,) -> W (C, C)."""
    return similarities * torch.outer(reliabilities, reliabilities)


def neighbour_count(classes: int, multiple: float = 3.0) -> int:
    """Section 5.1: k = 3 ln C, rounded, and from 1 to C - 1."""
    return max(1, min(classes - 1, round(multiple * math.log(classes))))


def top_neighbours(edge_weights: Tensor, k: int) -> Tensor:
    """The sets T of Eq. 7. W (C, C) -> a mask (C, C) of each row's k heaviest edges.

    A class is never its own neighbour, and ties go to the lower index.
    """
    candidates = edge_weights.clone().fill_diagonal_(-1)
    heaviest = candidates.argsort(dim=1, descending=True, stable=True)[:, :k]
    return torch.zeros_like(edge_weights, dtype=torch.bool).scatter_(1, heaviest, True)


def ratio_or_zero(numerator: Tensor, denominator: Tensor) -> Tensor:
    return torch.where(denominator > 0, numerator / denominator, 0)


def adjacency(edge_weights: Tensor, neighbours: Tensor) -> Tensor:
    """Eq. 7. W and T (C, C) -> A (C, C). A[j, i] is the edge from j to i.

    A row sums to 1, or stays 0 if it has no weight.
    """
    kept = edge_weights * neighbours
    return ratio_or_zero(kept, kept.sum(dim=1, keepdim=True))


def smooth(recent: Sequence[Tensor]) -> Tensor:
    """Eq. 8. The latest matrices A -> their mean (C, C). Early on there are fewer than L."""
    return torch.stack(list(recent)).mean(dim=0)


def propagate(
    probabilities: Tensor, smoothed: Tensor, neighbours: Tensor | None, denominator: bool = True
) -> Tensor:
    """Eq. 9. p (C,) and the smoothed A (C, C) -> p_graph (C,). An empty sum gives 0.

    As printed, class i hears from j only if j is among i's own neighbours T as well.
    With `neighbours` None it hears from every class that has an edge into it.
    Without the `denominator`, it takes the sum of what it hears and not the mean.
    """
    into = smoothed.T if neighbours is None else smoothed.T * neighbours
    heard = into @ probabilities
    return ratio_or_zero(heard, into.sum(dim=1)) if denominator else heard


def combine(probabilities: Tensor, from_graph: Tensor) -> Tensor:
    """Eq. 10. p and p_graph (C,) -> the posterior (C,)."""
    total = probabilities + from_graph
    return total / total.sum()
