"""Mean average precision, for images that have several labels."""

from collections.abc import Callable

import numpy as np

from tta_lib.evaluate.metrics import Interval, bootstrap_interval

__all__ = ["map_difference", "mean_average_precision"]


def map_statistic(scores: np.ndarray, truth: np.ndarray) -> Callable[[np.ndarray], float]:
    """Scores (images, classes) -> mAP in percent, as a function of which rows are drawn.

    scikit-learn gives the same value, but sorts again for each resample: up to 170 times slower.
    """
    order = np.argsort(-scores.T, axis=1, kind="stable")
    ranked = np.take_along_axis(-scores.T, order, axis=1)
    positive = np.take_along_axis(truth.T, order, axis=1)
    # Tied scores pass a threshold together, so each takes the precision after the last of them.
    last_tied = np.stack([np.searchsorted(row, row, side="right") - 1 for row in ranked])

    def value(rows: np.ndarray) -> float:
        drawn = np.bincount(rows, minlength=len(scores))[order]
        hits = drawn * positive
        precision = hits.cumsum(axis=1) / np.maximum(drawn.cumsum(axis=1), 1)
        totals = (hits * np.take_along_axis(precision, last_tied, axis=1)).sum(axis=1)
        present = hits.any(axis=1)
        return 100 * float(np.mean(totals[present] / hits.sum(axis=1)[present]))

    return value


def _over_orders(scores: np.ndarray, truth: np.ndarray) -> Callable[[np.ndarray], float]:
    each = [map_statistic(order, truth) for order in scores.reshape(-1, *truth.shape)]
    return lambda rows: float(np.mean([statistic(rows) for statistic in each]))


def mean_average_precision(scores: np.ndarray, truth: np.ndarray) -> Interval:
    """Raw scores ([orders,] images, classes) against a mask of labels (images, classes).

    AP is not interpolated, and the mean is over the classes that have a positive image.
    """
    return bootstrap_interval(_over_orders(scores, truth), len(truth))


def map_difference(scores: np.ndarray, baseline: np.ndarray, truth: np.ndarray) -> Interval:
    """The gain in mAP, with both methods resampled on the same images."""
    ours, theirs = _over_orders(scores, truth), _over_orders(baseline, truth)
    return bootstrap_interval(lambda rows: ours(rows) - theirs(rows), len(truth), (-100, 100))
