"""Mean average precision, for images that have several labels."""

from collections.abc import Callable

import numpy as np

from tta_lib.evaluate.metrics import GAIN_BOUNDS, Interval, bootstrap_interval

Mask = np.ndarray | None
Statistic = Callable[[np.ndarray], float]


def map_statistic(scores: np.ndarray, truth: np.ndarray, ignored: Mask = None) -> Statistic:
    """Scores (images, classes) -> mAP in percent, as a function of which rows are drawn.

    scikit-learn gives the same value, but sorts again for each resample: up to 170 times slower.
    """
    order = np.argsort(-scores.T, axis=1, kind="stable")
    ranked = np.take_along_axis(-scores.T, order, axis=1)
    positive = np.take_along_axis(truth.T, order, axis=1)
    counts = True if ignored is None else ~np.take_along_axis(ignored.T, order, axis=1)
    # Tied scores pass a threshold together, so each takes the precision after the last of them.
    last_tied = np.stack([np.searchsorted(row, row, side="right") - 1 for row in ranked])

    def value(rows: np.ndarray) -> float:
        drawn = np.bincount(rows, minlength=len(scores))[order] * counts
        hits = drawn * positive
        precision = hits.cumsum(axis=1) / np.maximum(drawn.cumsum(axis=1), 1)
        totals = (hits * np.take_along_axis(precision, last_tied, axis=1)).sum(axis=1)
        present = hits.any(axis=1)
        return 100 * float(
            (totals[present] / hits.sum(axis=1)[present]).sum() / max(1, present.sum())
        )

    return value


def _over_orders(
    scores: np.ndarray, truth: np.ndarray, ignored: Mask
) -> Callable[[np.ndarray], np.ndarray]:
    each = [map_statistic(order, truth, ignored) for order in scores.reshape(-1, *truth.shape)]
    return lambda rows: np.array([statistic(rows) for statistic in each])


def mean_average_precision(scores: np.ndarray, truth: np.ndarray, ignored: Mask = None) -> Interval:
    """Raw scores ([orders,] images, classes) against a mask of labels (images, classes).

    AP is not interpolated, and the mean is over the classes that have a positive image.
    An image is left out of the ranking of each class that `ignored` marks for it.
    """
    return bootstrap_interval(_over_orders(scores, truth, ignored), len(truth))


def map_difference(
    scores: np.ndarray, baseline: np.ndarray, truth: np.ndarray, ignored: Mask = None
) -> Interval:
    """The gain in mAP, with both methods resampled on the same images."""
    ours, theirs = _over_orders(scores, truth, ignored), _over_orders(baseline, truth, ignored)
    return bootstrap_interval(lambda rows: ours(rows) - theirs(rows), len(truth), GAIN_BOUNDS)
