"""A prior over the classes that follows the stream, whatever kind of stream it is."""

import torch
from torch import Tensor

STICKINESS = (0.7, 0.95)  # the chance that an image has the last one's class: bursts, and sorted
WINDOW = 128  # the images from which the recent classes' shares are found
UNSEEN = 2.0  # how many images' worth of those shares is spread over all of the classes
HEAD_START, FURTHEST_BEHIND = 2.0, 12.0  # in nats: the even expert's, and any expert's


def class_shares(probabilities: Tensor) -> Tensor:
    """Lesson 06, Eq. 6. (N, C) -> (C,), by three steps of expectation-maximisation."""
    shares = probabilities.new_ones(probabilities.shape[1])
    for _ in range(3):
        counts = shares * ((probabilities @ shares).reciprocal() @ probabilities)
        shares = counts + UNSEEN / len(shares)
    return shares / shares.sum()


class StreamPrior:
    """Four experts each propose a prior, and those that foresaw the images so far count most."""

    remembers = ("last", "recent", "count", "standing")

    def __init__(self, text_features: Tensor, toll: float) -> None:
        classes, like = len(text_features), text_features
        self.stickiness = like.new_tensor([0, *STICKINESS])[:, None]
        self.tolls = like.new_tensor([0, toll, toll, toll])
        self.last = like.new_full((3, classes), 1 / classes)  # the first three's posteriors
        self.recent, self.count = like.new_zeros(WINDOW, classes), 0
        self.standing = like.new_tensor([0, -HEAD_START, -HEAD_START, -HEAD_START])

    def proposals(self) -> Tensor:
        """Lesson 06, Eq. 6. The even, the two sticky and the recent expert's priors (4, C)."""
        sticky = (1 - self.stickiness) / self.last.shape[1] + self.stickiness * self.last
        return torch.cat([sticky, class_shares(self.recent[: self.count])[None]])

    def step(self, scores: Tensor, belonging: Tensor | float = 1.0) -> Tensor:
        """Lesson 06, Eq. 6. An image's logits (C,) -> the same, with the log prior added.

        An image that may be of no class says that much less about which expert is right.
        """
        priors, probabilities = self.proposals(), scores.softmax(dim=0).clamp_min(1e-20)
        evidence = priors @ probabilities
        standing = self.standing + belonging * (evidence.log() - self.tolls)
        self.standing = (standing - standing.max()).clamp_min(-FURTHEST_BEHIND)
        self.last = (priors * probabilities / evidence[:, None])[:3]
        self.recent[self.count % WINDOW] = probabilities
        self.count += 1
        return scores + ((self.standing.softmax(dim=0) / evidence) @ priors).log()
