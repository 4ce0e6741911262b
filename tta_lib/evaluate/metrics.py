"""Accuracy, paired differences and calibration, in percent, with 95% intervals.

Each takes (images,) or (orders, images). The image is the unit of evidence: running the same
images in more orders averages the order away, but does not make the sample larger.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Z = 1.959964
ECE_BINS = 15


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1f} [{self.low:.1f}, {self.high:.1f}]"


def _per_image(values: ArrayLike) -> np.ndarray:
    return np.atleast_2d(np.asarray(values, dtype=float)).mean(axis=0)


def accuracy_interval(correct: ArrayLike) -> Interval:
    """The share of correct answers, with Wilson's score interval."""
    outcomes = _per_image(correct)
    n, share = len(outcomes), float(outcomes.mean())
    centre = (share + Z**2 / (2 * n)) / (1 + Z**2 / n)
    half = Z * (share * (1 - share) / n + Z**2 / (4 * n**2)) ** 0.5 / (1 + Z**2 / n)
    low, high = max(0.0, centre - half), min(1.0, centre + half)
    return Interval(100 * share, 100 * min(low, share), 100 * max(high, share))


def paired_difference(correct: ArrayLike, baseline: ArrayLike) -> Interval:
    """The gain in accuracy on the same images, with Agresti and Min's interval.

    That is Wald's interval after adding half an image to each of fixed, broken, both right and
    both wrong. Unlike a bootstrap, it keeps a width when few images change.
    """
    gains = _per_image(correct) - _per_image(baseline)
    n = len(gains) + 2
    centre = float(gains.sum()) / n
    half = Z * ((float((gains**2).sum() + 1) / n - centre**2) / n) ** 0.5
    value = float(gains.mean())
    return Interval(100 * value, 100 * max(-1.0, centre - half), 100 * min(1.0, centre + half))


def partly_paired_difference(gains: np.ndarray, counted: np.ndarray) -> Interval:
    """The mean of the `counted` among `gains`, both (orders, images), such as those that came
    early in their order. An image that is counted in several orders is still one piece of evidence.
    """
    totals, counts = (gains * counted).sum(axis=0), counted.sum(axis=0)
    value = float(totals.sum() / counts.sum())
    # As in Agresti and Min's interval, one more image keeps a width when nothing changes.
    half = Z * float(
        (((totals - value * counts) ** 2).sum() + counts.max() ** 2) ** 0.5 / counts.sum()
    )
    return Interval(100 * value, 100 * max(-1.0, value - half), 100 * min(1.0, value + half))


def auroc(confidence: ArrayLike, is_stray: np.ndarray) -> Interval:
    """How often a known image is surer than a stray, with DeLong's interval. 50 is chance."""
    from scipy.stats import rankdata

    confidence = np.atleast_2d(confidence)
    ranks, variance = rankdata(confidence, axis=1), 0.0
    for own in (is_stray, ~is_stray):
        beaten = (ranks[:, own] - rankdata(confidence[:, own], axis=1)).mean(axis=0) / (~own).sum()
        variance += (beaten.var() + 1 / len(beaten)) / len(beaten)  # a width, however few they are
    value, half = float(beaten.mean()), Z * variance**0.5
    return Interval(100 * value, 100 * max(0.0, value - half), 100 * min(1.0, value + half))


def bootstrap_interval(
    statistic: Callable[[np.ndarray], float], images: int, bounds: tuple[float, float] = (0, 100)
) -> Interval:
    """`statistic` of all rows, give or take Z standard errors from 200 seeded resamples.

    Centred on the estimate, as resampling biases ECE and mAP enough to move percentiles off it.
    A few images can all look alike, so the error is at least one image's share of the scale.
    """
    from scipy.stats import bootstrap

    rows, error = np.arange(images), bounds[1] / images
    if images > 1:
        found = bootstrap([rows], statistic, n_resamples=200, batch=10, method="basic", rng=0)
        error = max(error, float(found.standard_error))
    value = statistic(rows)
    return Interval(value, max(bounds[0], value - Z * error), min(bounds[1], value + Z * error))


def calibration_statistic(
    confidence: ArrayLike, correct: ArrayLike, bins: int = ECE_BINS
) -> Callable[[np.ndarray], float]:
    """ECE as a function of which images are drawn."""
    confidence = np.atleast_2d(np.asarray(confidence, dtype=float))
    gaps = np.atleast_2d(np.asarray(correct, dtype=float)) - confidence
    cells = np.clip(np.ceil(confidence * bins).astype(int) - 1, 0, bins - 1)
    cells += bins * np.arange(len(cells))[:, None]  # each order has bins of its own

    def error(rows: np.ndarray) -> float:
        totals = np.bincount(cells[:, rows].ravel(), weights=gaps[:, rows].ravel())
        return 100 * float(np.abs(totals).sum()) / gaps.size

    return error


def calibration_error(confidence: ArrayLike, correct: ArrayLike, bins: int = ECE_BINS) -> Interval:
    """SURE Eq. 14 (ECE), over equal bins that are closed above; the mean over orders."""
    return bootstrap_interval(
        calibration_statistic(confidence, correct, bins), np.shape(correct)[-1]
    )
