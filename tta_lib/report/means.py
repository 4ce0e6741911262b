"""Means and deviations for tables, with 95% intervals."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tta_lib.evaluate.metrics import Interval, Z

__all__: list[str] = []


def mean_interval(values: ArrayLike) -> Interval:
    """The mean of independent values, in their own unit."""
    values = np.asarray(values, dtype=float)
    mean, half = float(values.mean()), Z * float(values.std()) / max(1, len(values) - 1) ** 0.5
    return Interval(mean, mean - half, mean + half)


def mean_over_datasets(intervals: Sequence[tuple[float, float, float]]) -> Interval:
    """The plain mean over fixed datasets with different images, whose errors add in quadrature."""
    values, lows, highs = np.array(intervals, dtype=float).T
    below, above = (
        float(np.linalg.norm(gap)) / len(values) for gap in (values - lows, highs - values)
    )
    return Interval(
        float(values.mean()), float(values.mean()) - below, float(values.mean()) + above
    )


def order_deviation(correct: ArrayLike) -> Interval:
    """The standard deviation of accuracy between orders, with its chi-squared interval."""
    from scipy.stats import chi2

    accuracies = 100 * np.asarray(correct, dtype=float).mean(axis=1)
    deviation, freedom = float(accuracies.std(ddof=1)), len(accuracies) - 1
    low, high = deviation * np.sqrt(freedom / chi2.ppf([0.975, 0.025], freedom))
    return Interval(deviation, float(low), float(high))
