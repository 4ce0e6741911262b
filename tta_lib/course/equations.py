"""The "implement" exercises: what is right, what to try it on, and the usual ways to be wrong.

An exercise's first case is small enough to work by hand, and tells its mistakes apart.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, tensor
from torch.nn.functional import normalize

from tta_lib.evaluate.average_precision import map_statistic
from tta_lib.evaluate.metrics import calibration_statistic
from tta_lib.methods import cosine_logits, sure_graph
from tta_lib.methods.ours import few_labels, relabelling
from tta_lib.methods.selection import entropy, keep_lowest


class Equation(NamedTuple):
    reference: Callable[..., Any]
    cases: Callable[[], list[tuple[Any, ...]]]
    mistakes: Mapping[str, Callable[..., Any]]  # a hint -> the function that earns it
    if_not_finite: str = "Look for a division by zero."
    tolerance: float = 1e-4


def _draw(*shape: int, seed: int = 0) -> Tensor:
    """Uniform from 0 to 1."""
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


def _logits(f: Tensor, t: Tensor, scale: float) -> Tensor:
    return cosine_logits(normalize(f), normalize(t), scale)


_ZERO_SHOT = Equation(
    lambda f, t, s: _logits(f, t, s).softmax(dim=1),
    lambda: [
        (tensor([[3.0, 4], [2, 0]]), tensor([[2.0, 0], [0, 0.5], [3, 4]]), 2.0),
        (_draw(5, 8) - 0.5, _draw(4, 8, seed=1) - 0.5, 10.0),
        (tensor([[1.0, 0]]), torch.eye(2), 100.0),
    ],
    {
        "These are logits. Turn them into probabilities.": _logits,
        "Each image's probabilities should sum to one, and yours do for each class.": (
            lambda f, t, s: _logits(f, t, s).softmax(dim=0)
        ),
        "A dot product is a cosine only between vectors of length 1.": (
            lambda f, t, s: cosine_logits(f, t, s).softmax(dim=1)
        ),
        "The prototypes need unit length too.": (
            lambda f, t, s: cosine_logits(normalize(f), t, s).softmax(dim=1)
        ),
        "The image features need unit length too.": (
            lambda f, t, s: cosine_logits(f, normalize(t), s).softmax(dim=1)
        ),
        "You never use the scale.": lambda f, t, s: _logits(f, t, 1).softmax(dim=1),
        "The scale multiplies. It is the temperature, its inverse, that divides.": (
            lambda f, t, s: _logits(f, t, 1 / s).softmax(dim=1)
        ),
    },
    "exp(100) overflows float32. torch has a function that avoids this.",
)

_ENTROPY = Equation(
    entropy,
    lambda: [
        (tensor([[1.0, 1, 1], [3, 2, 0.5]]),),
        (10 * _draw(6, 6) - 5,),
        (tensor([[120.0, 0], [0, 0]]),),
    ],
    {
        "Entropy is never negative. Check the sign.": lambda z: -entropy(z),
        "That is in bits. Use the natural logarithm.": lambda z: entropy(z) / math.log(2),
        "Sum over the classes, where you take their mean.": lambda z: entropy(z) / z.shape[1],
        "The inputs are logits, and not yet probabilities.": lambda z: -(z * z.log()).sum(dim=1),
        "The softmax should run over classes, and yours runs over views.": (
            lambda z: -(z.softmax(dim=0) * z.log_softmax(dim=0)).sum(dim=1)
        ),
        "Weight each logarithm by its probability.": lambda z: -z.log_softmax(dim=1).sum(dim=1),
    },
    "A very sure view has probabilities of exactly 0. Avoid taking their logarithm.",
)


def _over_sides(cost: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Tensor, float], Any]:
    return lambda x, y, cut: sum(cost(y[m] - y[m].mean()) for m in (x <= cut, x > cut) if m.any())


_squared_error = _over_sides(lambda errors: errors.square().sum())
_SPLIT_ERROR = Equation(
    _squared_error,
    lambda: [
        (tensor([8.0, 1, 9, 2, 7]), tensor([4.0, 0, 9, 3, 2]), 5.0),
        (tensor([1.0, 2, 3]), tensor([0.0, 1, 5]), 2.0),
        (_draw(20), _draw(20, seed=1), 0.3),
        (tensor([1.0, 2]), tensor([0.0, 2]), 7.0),
    ],
    {
        "Each side predicts its own mean, and not the mean of all rows.": (
            lambda x, y, cut: _squared_error(x, y, math.inf)
        ),
        "Add the squared errors up. A mean for each side lets a tiny side count as much as a big one.": (
            _over_sides(lambda errors: errors.square().mean())
        ),
        "Eq. 7 is a sum, and not a mean.": lambda x, y, cut: _squared_error(x, y, cut) / len(x),
        "Square the errors.": _over_sides(lambda errors: errors.abs().sum()),
        "The cut is on the inputs, and not on the targets.": (
            lambda x, y, cut: _squared_error(y, y, cut)
        ),
        "An input that equals the cut goes left.": lambda x, y, cut: _squared_error(-x, y, -cut),
    },
    "One side may be empty, and then it has no error.",
)


def _pool(logits: Tensor, costs: Tensor, count: int) -> Tensor:
    return logits[costs.argsort()[:count]].mean(dim=0)


_SELECTION = Equation(
    lambda z, c, keep: z[keep_lowest(c, keep)].mean(dim=0),
    lambda: [
        (tensor([[8.0, 0], [0, 4], [2, 2], [1, 7], [6, 3]]), tensor([5.0, 1, 4, 2, 3]), 0.55),
        (_draw(64, 3), _draw(64, seed=1), 0.1),
        (_draw(4, 3), _draw(4, seed=2), 0.1),
    ],
    {
        "You keep the highest costs. A low cost is a good view.": (
            lambda z, c, keep: z[keep_lowest(-c, keep)].mean(dim=0)
        ),
        "Round the number of views down.": lambda z, c, k: _pool(z, c, math.ceil(k * len(c))),
        "Take the mean of the kept logits. Their sum has the same winner, but is far too sure.": (
            lambda z, c, keep: z[keep_lowest(c, keep)].sum(dim=0)
        ),
        "Average the logits, and not the probabilities.": (
            lambda z, c, keep: z[keep_lowest(c, keep)].softmax(dim=1).mean(dim=0)
        ),
        "That is the mean of every view.": lambda z, c, keep: z.mean(dim=0),
        "That is the single best view.": lambda z, c, keep: _pool(z, c, 1),
    },
    "Keep at least one view.",
)


def _from_counts(error: Callable[..., float]) -> Callable[[Tensor, Tensor], float]:
    return lambda new, old: error(int((new & ~old).sum()), int((old & ~new).sum()), len(new))


_PAIRED_ERROR = Equation(
    _from_counts(lambda b, c, n: (b + c) ** 0.5 / n),
    lambda: [
        (tensor([1, 1, 1, 0, 1, 1, 0, 1]).bool(), tensor([0, 0, 0, 1, 1, 1, 0, 0]).bool()),
        (_draw(200) < 0.6, _draw(200, seed=1) < 0.7),
        (_draw(9) < 0.5, _draw(9) < 0.5),
    ],
    {
        "That is the gain itself, and not its error.": _from_counts(lambda b, c, n: (b - c) / n),
        "Broken images add to the noise. They do not cancel the fixed ones.": (
            _from_counts(lambda b, c, n: abs(b - c) ** 0.5 / n)
        ),
        "Count the broken images as well.": _from_counts(lambda b, c, n: b**0.5 / n),
        "Only the count is under the root.": _from_counts(lambda b, c, n: ((b + c) / n) ** 0.5),
        "A root is missing.": _from_counts(lambda b, c, n: (b + c) / n),
        "Return a share, and not points.": _from_counts(lambda b, c, n: 100 * (b + c) ** 0.5 / n),
        "That treats the two methods as if they had seen different images. Pair them.": (
            lambda new, old: (torch.stack([new, old]).float().var(1, False).sum() / len(new)).sqrt()
        ),
    },
)


def _average_precision(scores: Tensor, positive: Tensor) -> float:
    statistic = map_statistic(scores[:, None].numpy(), positive[:, None].numpy())
    return statistic(np.arange(len(scores))) / 100


_AVERAGE_PRECISION = Equation(
    _average_precision,
    lambda: [
        (tensor([2.0, 9, 1, 7, 4]), tensor([1, 1, 0, 0, 0]).bool()),
        (_draw(50) - 0.5, _draw(50, seed=1) < 0.3),
    ],
    {
        "The highest score comes first.": lambda s, y: _average_precision(-s, y),
        "Rank the images by their scores first.": (
            lambda s, y: _average_precision(-torch.arange(len(s)), y)
        ),
        "Divide by the number of positives, and not of images.": (
            lambda s, y: _average_precision(s, y) * y.float().mean()
        ),
        "Average only at the ranks that hold a positive.": (
            lambda s, y: (
                y[s.argsort(descending=True)].cumsum(0) / (1 + torch.arange(len(s)))
            ).mean()
        ),
        "Return a share, and not a percentage.": lambda s, y: 100 * _average_precision(s, y),
    },
    "Ranks start at 1.",
)

_RELIABILITY = Equation(
    sure_graph.reliability,
    lambda: [
        (tensor([0.9, 0.5]), tensor([0.1, 0.2]), 0.5),
        (_draw(6), _draw(6, seed=1) / 5, 0.25),
        (tensor([0.8, 1.0]), tensor([0.4, 0.0]), 0.2),
    ],
    {
        "A deviation above sigma_max makes yours negative. Keep R from 0 to 1.": (
            lambda m, d, top: m * (1 - d / top)
        ),
        "The mean multiplies the whole bracket.": lambda m, d, top: m - d / top,
        "Only the deviation is divided by sigma_max.": lambda m, d, top: m * (1 - d) / top,
        "The mean is missing: a class that is steadily unsure is not reliable.": (
            lambda m, d, top: 1 - d / top
        ),
        "Use the deviation, and not the variance.": lambda m, d, top: m * (1 - d**2 / top),
        "Use the argument sigma_max, and not 0.5.": lambda m, d, top: m * (1 - d / 0.5),
    },
)


def _graph_cases() -> list[tuple[Any, ...]]:
    small = tensor([[0, 0.6, 0.2], [0.6, 0, 0.4], [0.2, 0.4, 0]])
    large = _draw(6, 6).fill_diagonal_(0)
    return [
        (small, tensor([[0, 1, 1], [1, 0, 0], [0, 1, 0]]).bool()),
        (large, sure_graph.top_neighbours(large, 3)),
        (sure_graph.weights(small, tensor([1, 1, 0])), ~torch.eye(3).bool()),
    ]


_ADJACENCY = Equation(
    sure_graph.adjacency,
    _graph_cases,
    {
        "Scale each row to sum to one.": lambda w, t: w * t,
        "Edges outside the mask must be 0.": lambda w, t: w / w.sum(dim=1, keepdim=True),
        "Drop the other edges first, and normalise what is left.": (
            lambda w, t: t * w / w.sum(dim=1, keepdim=True)
        ),
        "Rows should sum to one, and your columns do.": lambda w, t: w * t / (w * t).sum(dim=0),
        "Your row sums divide the columns. Keep the summed dimension, so that they broadcast.": (
            lambda w, t: w * t / (w * t).sum(dim=1)
        ),
        "Eq. 7 divides by a sum. It is not a softmax.": (
            lambda w, t: w.masked_fill(~t, -math.inf).softmax(dim=1)
        ),
    },
    "A class with R = 0 has a row with no weight. That row should stay 0.",
)


def _ece(confidence: Tensor, correct: Tensor, bins: int) -> float:
    return calibration_statistic(confidence, correct, bins)(np.arange(len(correct))).item() / 100


def _mean_over_bins(confidence: Tensor, correct: Tensor, bins: int) -> Tensor:
    cells, gaps = (confidence * bins).ceil(), correct.float() - confidence
    return torch.stack([gaps[cells == cell].mean().abs() for cell in cells.unique()]).mean()


_CALIBRATION = Equation(
    _ece,
    lambda: [
        (tensor([0.9, 0.8, 0.7, 0.2, 0.4]), tensor([1, 0, 0, 1, 0]).bool(), 2),
        (_draw(100), _draw(100, seed=1) < 0.6, 15),
        (tensor([1.0, 0.3]), tensor([0, 0]).bool(), 4),
    ],
    {
        "Take the size of each bin's gap, or bins that are too sure cancel those that are too shy.": (
            lambda p, y, bins: _ece(p, y, 1)
        ),
        "Take the absolute value in each bin.": lambda p, y, bins: (y.float() - p).mean(),
        "Average within a bin before taking the absolute value.": (
            lambda p, y, bins: (y.float() - p).abs().mean()
        ),
        "Weight each bin by its share of the images.": _mean_over_bins,
        "Return a share, and not a percentage.": lambda p, y, bins: 100 * _ece(p, y, bins),
        "A confidence of exactly 1 belongs in the last bin.": (
            lambda p, y, bins: _ece(p, y | (p == 1), bins)
        ),
    },
    "An empty bin has no mean. Skip it.",
)


def _soft_labels(logits: Tensor, tau: float, beta: float) -> Tensor:
    return (tau * logits + relabelling.class_tilt(tau * logits, beta, steps=1)).softmax(dim=1)


def _tilted(logits: Tensor, softness: float, balance: float) -> Tensor:
    labels = (softness * logits).softmax(dim=1)
    return labels / labels.sum(dim=0) ** balance


_SOFT_LABELS = Equation(
    _soft_labels,
    lambda: [
        (tensor([[4.0, 0], [3, 0], [0, 1]]), 0.4, 0.7),
        (8 * _draw(20, 4) + tensor([3, 0, 0, 1]), 1.0, 0.3),
    ],
    {
        "Each image's labels must sum to one again at the end.": _tilted,
        "Nothing is tilted. A class's size is a sum over images, and not over classes.": (
            lambda z, tau, beta: _soft_labels(z, tau, 0)
        ),
        "You favour the large classes. Divide by their size.": (
            lambda z, tau, beta: _soft_labels(z, tau, -beta)
        ),
        "The power beta is missing.": lambda z, tau, beta: _soft_labels(z, tau, 1),
        "You never use tau.": lambda z, tau, beta: _soft_labels(z, 1, beta),
        "Here tau multiplies the logits.": (lambda z, tau, beta: _soft_labels(z, 1 / tau, beta)),
    },
    tolerance=1e-3,  # the library adds a little to each class's size
)


def _with_rest(steps: Tensor, rest: Tensor) -> Tensor:
    return torch.cat([steps, rest[None]])


_GAIN_PARTS = Equation(
    lambda a, gain: _with_rest(a.diff(), gain - (a[3] - a[0])),
    lambda: [(tensor([60.0, 63, 64, 66]), 8.5), (60 + 20 * _draw(4), 3.0)],
    {
        "Each part is measured from the step before it, and not from the start.": (
            lambda a, gain: _with_rest(a[1:] - a[0], gain - (a[3] - a[0]))
        ),
        "What is unexplained is the printed gain less all three parts.": (
            lambda a, gain: _with_rest(a.diff(), gain - (a[3] - a[2]))
        ),
        "Check the sign of what is unexplained: the four parts sum to the printed gain.": (
            lambda a, gain: _with_rest(a.diff(), a[3] - a[0] - gain)
        ),
    },
)


def _among(k: Tensor, rows: list[int], noise: float = few_labels.NOISE) -> Tensor:
    return k[rows][:, rows] + noise * torch.eye(len(rows))


_ESTIMATED_ERRORS = Equation(
    lambda k, rows, e: few_labels.influence(k, tensor(rows)) @ e,
    lambda: [
        (tensor([[1, 0.5, 0.2], [0.5, 1, 0], [0.2, 0, 1]]), [0, 1], tensor([[1, -1], [-0.5, 0.5]])),
        (
            few_labels.kernel(x := normalize(_draw(9, 4)), x, 0.5),
            [7, 2, 4],
            _draw(3, 5, seed=1) - 0.5,
        ),
    ],
    {
        "The inverse is missing, so labels on look-alikes count twice.": (
            lambda k, rows, e: k[:, rows] @ e
        ),
        "The noise is missing from the diagonal.": (
            lambda k, rows, e: k[:, rows] @ _among(k, rows, 0).inverse() @ e
        ),
        "The noise goes on the diagonal alone.": (
            lambda k, rows, e: k[:, rows] @ (_among(k, rows, 0) + 0.2).inverse() @ e
        ),
        "That is the change in the scores. Return the errors, before the factor 12.": (
            lambda k, rows, e: 12 * k[:, rows] @ _among(k, rows).inverse() @ e
        ),
    },
)

EQUATIONS = {
    "zero-shot": _ZERO_SHOT,
    "entropy": _ENTROPY,
    "split error": _SPLIT_ERROR,
    "view selection": _SELECTION,
    "paired error": _PAIRED_ERROR,
    "average precision": _AVERAGE_PRECISION,
    "reliability": _RELIABILITY,
    "adjacency": _ADJACENCY,
    "calibration error": _CALIBRATION,
    "gain parts": _GAIN_PARTS,
    "soft labels": _SOFT_LABELS,
    "estimated errors": _ESTIMATED_ERRORS,
}
