"""The step that sure-plus and collection share: label images, build prototypes, label again.

N is the number of images and C the number of classes. The equations are lesson 06's.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

GOOD_MATCH = 0.9  # the quantile of the images' best logits that counts as one


def good_match(logits: Tensor) -> float:
    """Lesson 06, Eq. 1. Text logits (N, C) -> the best logit of an image that fits its class."""
    return float(logits.amax(dim=1).quantile(GOOD_MATCH))


def belonging(logits: Tensor, good: float, reach: float) -> Tensor:
    """Lesson 06, Eq. 1. Text logits (..., C) -> near 1, or near 0 for an image of no class."""
    return torch.sigmoid(logits.amax(dim=-1) - good + reach)


def whitener(centred: Tensor, weights: Tensor, shrinkage: float) -> Tensor:
    """Lesson 06, Eq. 2. Features (N, dim) and their weights (N,) -> a matrix (dim, dim).

    It undoes their covariance, which is shrunk more while there are few images.
    """
    count, dim = weights.sum(), centred.shape[1]
    covariance = (weights * centred.T) @ centred / count
    ridge = shrinkage * covariance.trace().clamp_min(1e-6) / dim * (1 + dim / count)
    identity = torch.eye(dim).to(centred)
    lower = torch.linalg.cholesky(covariance + ridge * identity)
    return torch.linalg.solve_triangular(lower, identity, upper=False).T


def class_tilt(
    logits: Tensor, balance: float, weights: Tensor | float = 1.0, steps: int = 5
) -> Tensor:
    """Lesson 06, Eq. 3. (N, C) -> log t (C,), which favours the classes that have few images.

    At a `balance` of 1 these are Sinkhorn's steps, which make the classes equally common.
    """
    labels, tilt = logits.softmax(dim=1), torch.ones_like(logits[0])
    for _ in range(steps):
        tilt = ((weights / (labels @ tilt)) @ labels + 1e-3) ** -balance
    return tilt.log()


def evenness(probabilities: Tensor, weights: Tensor | None = None) -> float:
    """Lesson 06, Eq. 3. (N, C) -> 1 if the classes are equally common, down to 1 / C."""
    weights = torch.ones_like(probabilities[:, 0]) if weights is None else weights
    alone = weights.square() @ torch.linalg.vecdot(probabilities, probabilities)
    sharing = float((weights @ probabilities).square().sum() - alone)
    pairs = float(weights.sum() ** 2 - weights.square().sum())
    return 1 / max(1.0, probabilities.shape[1] * sharing / pairs) if pairs > 1e-3 else 1.0


def held_out_affinities(
    points: Tensor, labels: Tensor, sums: Tensor, damping: float, shared: float = 0.0
) -> Tensor:
    """Lesson 06, Eq. 4. Unit points (N, dim) and labels (N, C) -> cosines (N, C) to the `sums`.

    Those (C, dim) hold every point. Each is taken out, or it would vote for its own label.
    `shared` is the squared length of one more coordinate, which all of the points have in common.
    """
    products, others = points @ sums.T, labels.sum(dim=0) - labels
    squares = labels.sub(products, alpha=2).mul_(labels).add_(sums.square().sum(dim=1))
    lengths = squares.addcmul_(others, others, value=shared).clamp_min_(0).sqrt_()
    return products.sub_(labels).add_(others, alpha=shared).div_(lengths.add_(damping))


def removed_by_centring(even: float, classes: int) -> float:
    """Lesson 06, Eq. 4. The chance that two images share a class, beyond that of even classes.

    In a set of one class, the mean is that class's prototype, and centring leaves only noise.
    """
    return (1 - even) / (even * classes)


class Space(NamedTuple):
    mean: Tensor  # (dim,)
    transform: Tensor  # (dim, dim)

    def points(self, features: Tensor) -> Tensor:
        """Lesson 06, Eq. 2. Features (..., dim) -> centred, whitened, and of unit length."""
        return normalize((features - self.mean) @ self.transform, dim=-1)


class Images(NamedTuple):
    """A set of images and the classes' texts, in one centred and whitened space."""

    logits: Tensor  # (N, C), the text's
    weights: Tensor  # (N,), their belonging
    points: Tensor  # (N, dim), unit length
    texts: Tensor  # (C, dim), unit length, centred on their own mean
    space: Space

    def first_evenness(self) -> float:
        """Lesson 06, Eq. 3. That of the text's own answers."""
        return evenness(self.logits.softmax(dim=1))

    def trust(self, patience: float) -> float:
        """Lesson 06, Eq. 4. r is a half at one image for each class, and `patience` more."""
        count = float(self.weights.sum())
        return count / (count + self.first_evenness() * len(self.texts) + patience)


def placed(
    features: Tensor, text: Tensor, logits: Tensor, reach: float, shrinkage: float | None
) -> Images:
    """Lesson 06, Eqs. 1 and 2. Features (N, dim), text (C, dim) and logits (N, C).

    With no `shrinkage`, nothing is whitened.
    """
    weights = belonging(logits, good_match(logits), reach)
    mean = weights @ features / weights.sum()
    centred, transform = features - mean, torch.eye(len(mean)).to(mean)
    if shrinkage:
        transform = whitener(centred, weights, shrinkage)
    space, of_texts = Space(mean, transform), Space(text.mean(dim=0), transform)
    return Images(logits, weights, space.points(features), of_texts.points(text), space)


class Relabelled(NamedTuple):
    scores: Tensor  # (N, C), before the tilt
    tilt: Tensor  # (C,), as logarithms
    sizes: Tensor  # (C,), how many images each class has, softly counted
    # A new point (dim,) adds `prototypes @ point + offsets` to its logits (C,).
    prototypes: Tensor
    offsets: Tensor


class Relabelling(NamedTuple):
    weight: float  # of the image prototypes, against the text's logits
    softness: float  # of the labels; 1 leaves the scores as they are
    anchor: float  # how many images the text counts as, in a prototype
    damping: float  # added to a prototype's length, so that one with no support says little
    rounds: int
    balance: Callable[[float], float]  # the evenness -> the power of the tilt
    votes: Callable[[Tensor], Tensor | float]  # labels (N, C) -> what neighbours add to the scores
    # Labels -> how far they come in runs. The first classes of a sorted stream are not all it has.
    stickiness: Callable[[Tensor], float] = lambda labels: 0.0

    def __call__(self, images: Images) -> Relabelled:
        """Lesson 06, Eqs. 3 and 4, `rounds` times over."""
        scores, at_first, sticky = images.logits, images.first_evenness(), 0.0
        for left in range(self.rounds, -1, -1):
            even = max(at_first, evenness(scores.softmax(dim=1), images.weights))
            shared = (1 - sticky) * removed_by_centring(even, len(images.texts))
            tilt = class_tilt(self.softness * scores, self.balance(even), images.weights)
            labels = tilt.add(scores, alpha=self.softness).softmax(dim=1) * images.weights[:, None]
            sums = self.anchor * images.texts + labels.T @ images.points
            if left:
                cosines = held_out_affinities(images.points, labels, sums, self.damping, shared)
                scores = cosines.mul_(self.weight).add_(images.logits).add_(self.votes(labels))
                sticky = self.stickiness(labels)
        sizes = labels.sum(dim=0)
        lengths = (sums.square().sum(dim=1) + shared * sizes.square()).sqrt() + self.damping
        factors = self.weight / lengths
        return Relabelled(scores, tilt, sizes, factors[:, None] * sums, factors * shared * sizes)
