"""Means and deviations for tables, with 95% intervals."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tta_lib.evaluate.metrics import Interval, Z


def mean_interval(values: ArrayLike) -> Interval:
    """The mean of independent values, in their own unit. One value has no interval."""
    values = np.asarray(values, dtype=float)
    half = Z * float(values.std()) / (len(values) - 1) ** 0.5 if len(values) > 1 else np.nan
    return Interval(mean := float(values.mean()), mean - half, mean + half)


def mean_over_datasets(
    intervals: Sequence[tuple[float, float, float]], groups: Iterable[Hashable]
) -> Interval:
    """The plain mean over fixed datasets. Those in one of the `groups` may share images.

    Their errors add in full, which is the worst case. The groups' errors add in quadrature.
    """
    values, lows, highs = np.array(intervals, dtype=float).T
    _, group = np.unique(list(map(str, groups)), return_inverse=True)
    below, above = (
        float(np.linalg.norm(np.bincount(group, gap))) / len(values)
        for gap in (values - lows, highs - values)
    )
    return Interval(mean := float(values.mean()), mean - below, mean + above)


def order_deviation(correct: ArrayLike) -> Interval:
    """The standard deviation of accuracy between orders, with its chi-squared interval."""
    from scipy.stats import chi2

    accuracies = 100 * np.asarray(correct, dtype=float).mean(axis=1)
    deviation, freedom = float(accuracies.std(ddof=1)), len(accuracies) - 1
    low, high = deviation * np.sqrt(freedom / chi2.ppf([0.975, 0.025], freedom))
    return Interval(deviation, float(low), float(high))
