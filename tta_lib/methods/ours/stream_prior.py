"""A prior over the classes that follows the stream, whatever kind of stream it is."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

STICKINESS = (0.7, 0.95)  # the chance that an image has the last one's class: bursts, and sorted
WINDOW = 128  # the images from which the recent classes' shares are found
UNSEEN = 2.0  # how many images' worth of those shares is spread over all of the classes
HEAD_START, FURTHEST_BEHIND = 5.0, 12.0  # in nats: the even expert's, and any expert's
# A text that gives every image a little of one class looks like an endless run of that class.
# An expert that believes so overrules most of the images, and a true one overrules far fewer.
MOST_OVERRULED = 0.55


def class_shares(probabilities: Tensor) -> Tensor:
    """Lesson 06, Eq. 6. (N, C) -> (C,), by three steps of expectation-maximisation."""
    shares = probabilities.new_ones(probabilities.shape[1])
    for _ in range(3):
        counts = shares * ((probabilities @ shares).reciprocal() @ probabilities)
        shares = counts + UNSEEN / len(shares)
    return shares / shares.sum()


def lookalike_votes(feature: Tensor, others: Tensor, probabilities: Tensor) -> Tensor:
    """Lesson 06, step 5. A feature (dim,), and others (N, dim) with their probabilities (N, C) ->
    logits (C,) for the classes of those that look like it. They are flat if none does."""
    mean = (others.sum(dim=0) + feature) / (len(others) + 1)
    cosines = normalize(others - mean) @ normalize(feature - mean, dim=0)
    alike = torch.sigmoid((cosines - 0.3) / 0.07)
    return 2 * (alike @ probabilities / (alike.sum() + 1) + 0.05).log()


class StreamPrior:
    """Four experts each propose a prior, and those that foresaw the images so far count most."""

    remembers = ("last", "recent", "features", "overruled", "count", "standing")

    def __init__(self, text_features: Tensor, toll: float) -> None:
        classes, like = len(text_features), text_features
        self.stickiness = like.new_tensor([0, *STICKINESS])[:, None]
        self.tolls = like.new_tensor([0, toll, toll, toll])
        self.last = like.new_full((3, classes), 1 / classes)  # the first three's posteriors
        self.recent, self.count = like.new_zeros(WINDOW, classes), 0
        self.features = like.new_zeros(WINDOW, like.shape[1])  # of the recent images
        self.overruled = like.new_zeros(WINDOW, 4)  # whether each expert changed their answers
        self.standing = like.new_tensor([0, -HEAD_START, -HEAD_START, -HEAD_START])

    def proposals(self) -> Tensor:
        """Lesson 06, Eq. 6. The even, the two sticky and the recent expert's priors (4, C)."""
        sticky = (1 - self.stickiness) / self.last.shape[1] + self.stickiness * self.last
        return torch.cat([sticky, class_shares(self.recent[: self.count])[None]])

    def step(self, scores: Tensor, feature: Tensor, belonging: float = 1.0) -> Tensor:
        """Lesson 06, Eq. 6. An image's logits (C,) and feature (dim,) -> its adapted logits (C,).

        An image that may be of no class says that much less about which expert is right.
        """
        priors, probabilities = self.proposals(), scores.softmax(dim=0).clamp_min(1e-20)
        evidence = priors @ probabilities
        posteriors, slot = priors * probabilities / evidence[:, None], self.count % WINDOW
        self.overruled[slot] = posteriors.amax(dim=1) > posteriors[:, probabilities.argmax()]
        is_barred = self.overruled.sum(dim=0) > MOST_OVERRULED * min(self.count + 4, WINDOW)
        standing = self.standing + belonging * (evidence.log() - self.tolls)
        standing = standing.masked_fill(is_barred, -torch.inf)
        self.standing = (standing - standing.max()).clamp_min(-FURTHEST_BEHIND)
        self.last = posteriors[:3]
        say = self.standing.softmax(dim=0)
        # Few classes are easy to tell apart by their looks. Among many, a vote would spread errors.
        votes = lookalike_votes(feature, self.features[: self.count], self.recent[: self.count])
        self.recent[slot], self.features[slot] = probabilities, feature
        self.count += 1
        return scores + ((say / evidence) @ priors).log() + say[3] * votes
