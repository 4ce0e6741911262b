"""Means for tables, with 95% intervals."""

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
