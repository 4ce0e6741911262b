"""A prior over the classes that follows the stream, whatever kind of stream it is."""

import torch
from torch import Tensor

STICKINESS = (0.7, 0.95)  # the chance that an image has the last one's class: bursts, and sorted
WINDOW = 128  # the images from which the recent classes' shares are found
HEAD_START = 8.0  # in nats: the even expert's, and the furthest that any expert falls behind
# A text that gives every image a little of one class looks like an endless run of that class.
# An expert that believes so overrules most of the images, and a true one overrules far fewer.
MOST_OVERRULED = 0.55


class StreamPrior:
    """Four experts each propose a prior, and those that foresaw the images so far count most."""

    remembers = ("last", "recent", "overruled", "count", "standing")

    def __init__(self, text_features: Tensor, toll: float) -> None:
        classes, like = len(text_features), text_features
        self.stickiness = like.new_tensor([0, *STICKINESS])[:, None]
        self.tolls = like.new_tensor([0, toll, toll, toll])
        self.last = like.new_full((3, classes), 1 / classes)  # the first three's posteriors
        self.recent, self.count = like.new_zeros(WINDOW, classes), 0  # and the fourth's
        self.overruled = like.new_zeros(WINDOW, 4)  # whether each expert changed their answers
        self.standing = like.new_tensor([0, -HEAD_START, -HEAD_START, -HEAD_START])

    def proposals(self) -> Tensor:
        """Lesson 06, Eq. 6. The even, the two sticky and the recent expert's priors (4, C)."""
        even = 1 / self.last.shape[1]
        sticky = (1 - self.stickiness) * even + self.stickiness * self.last
        counts = self.recent.sum(dim=0) + even  # one more image is spread over all of the classes
        return torch.cat([sticky, counts[None] / counts.sum()])

    def step(self, scores: Tensor, belonging: float = 1.0) -> Tensor:
        """Lesson 06, Eq. 6. An image's logits (C,) -> its adapted logits (C,).

        An image that may be of no class says that much less about which expert is right.
        """
        priors, probabilities = self.proposals(), scores.softmax(dim=0).clamp_min(1e-20)
        evidence = priors @ probabilities
        posteriors, slot = priors * probabilities / evidence[:, None], self.count % WINDOW
        self.last, self.recent[slot], self.count = posteriors[:3], posteriors[3], self.count + 1
        self.overruled[slot] = posteriors.amax(dim=1) > posteriors[:, probabilities.argmax()]
        is_barred = self.overruled.sum(dim=0) > MOST_OVERRULED * min(self.count, WINDOW)
        standing = self.standing + belonging * (evidence.log() - self.tolls)
        standing = standing.masked_fill(is_barred, -torch.inf)
        self.standing = (standing - standing.max()).clamp_min(-HEAD_START)
        return scores + ((self.standing.softmax(dim=0) / evidence) @ priors).log()
