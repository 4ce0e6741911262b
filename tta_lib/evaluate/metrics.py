"""Accuracy, paired differences and calibration, in percent, with 95% intervals.

Each takes (images,) or (runs, images), with NaN where a run did not meet an image. An interval
has two parts. One is for the images, and more runs on the same images do not narrow it. The other
is for all that differs between runs: the order, the draw of classes, and a regressor's rows.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tta_lib.support.errors import TTAError

Z = 1.959964
ECE_BINS = 15
GAIN_BOUNDS = (-100, 100)


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1f} [{self.low:.1f}, {self.high:.1f}]"


class _OverRuns(Interval):
    """It keeps its two parts, since a mean over datasets adds each in its own way."""

    over_images: Interval
    runs: np.ndarray

    def __repr__(self) -> str:
        return repr(Interval(*self))


def mean_interval(values: ArrayLike) -> Interval:
    """The mean of independent values, with Student's interval. One value has none."""
    from scipy.special import stdtrit

    values = np.asarray(values, dtype=float)
    mean, freedom = float(values.mean()), len(values) - 1
    half = float(stdtrit(freedom, 0.975) * values.std() / freedom**0.5) if freedom else np.nan
    return Interval(mean, mean - half, mean + half)


def over_runs(
    over_images: Interval, runs: ArrayLike, bounds: tuple[float, float] = (0, 100)
) -> Interval:
    """Widen an interval by Student's interval of the `runs`' own values, in quadrature."""
    runs, (value, low, high) = np.asarray(runs, dtype=float), over_images
    if len(runs) > 1 and np.ptp(runs) > 0:
        half = mean_interval(runs).high - runs.mean()
        low = max(bounds[0], value - float(np.hypot(value - low, half)))
        high = min(bounds[1], value + float(np.hypot(high - value, half)))
    found = _OverRuns(value, low, high)
    found.over_images, found.runs = over_images, runs
    return found


def mean_over_datasets(
    intervals: Sequence[tuple[float, float, float]], groups: Iterable[Hashable]
) -> Interval:
    """The plain mean over fixed datasets. Those in one of the `groups` may share images.

    Their errors add in full, which is the worst case. The groups' errors add in quadrature.
    Runs are averaged over the datasets first, since they may share a regressor.
    """
    values, lows, highs = np.array([getattr(i, "over_images", i) for i in intervals], float).T
    _, group = np.unique(list(map(str, groups)), return_inverse=True)
    below, above = (
        float(np.linalg.norm(np.bincount(group, gap))) / len(values)
        for gap in (values - lows, highs - values)
    )
    runs = np.mean(np.broadcast_arrays(*(getattr(i, "runs", i[:1]) for i in intervals)), axis=0)
    mean = float(values.mean())
    is_gain = min(i[1] for i in intervals) < 0
    return over_runs(Interval(mean, mean - below, mean + above), runs, (-100 * is_gain, 100))


def _by_image(values: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each image's mean value; its weight, which sums to the number of equal images that would
    tell as much; and each run's mean, in percent."""
    values = np.atleast_2d(np.asarray(values, dtype=float))
    met = ~np.isnan(values)
    shares = met / met.sum(axis=1, keepdims=True)
    parts, weights = shares * np.nan_to_num(values), shares.sum(axis=0)
    means = parts.sum(axis=0) / np.where(weights > 0, weights, 1)
    return means, weights * weights.sum() / (weights**2).sum(), 100 * np.nanmean(values, axis=1)


def accuracy_interval(correct: ArrayLike) -> Interval:
    """The share of correct answers, with Wilson's score interval."""
    _, weights, runs = _by_image(correct)
    n, share = round(float(weights.sum()), 6), float(runs.mean()) / 100
    centre = (share + Z**2 / (2 * n)) / (1 + Z**2 / n)
    half = Z * (share * (1 - share) / n + Z**2 / (4 * n**2)) ** 0.5 / (1 + Z**2 / n)
    low, high = max(0.0, centre - half), min(1.0, centre + half)
    return over_runs(Interval(100 * share, 100 * min(low, share), 100 * max(high, share)), runs)


def paired_difference(correct: ArrayLike, baseline: ArrayLike) -> Interval:
    """The gain in accuracy on the same images, with Agresti and Min's interval.

    That is Wald's interval after adding half an image to each of fixed, broken, both right and
    both wrong. Unlike a bootstrap, it keeps a width when few images change.
    """
    ours, theirs = (np.atleast_2d(np.asarray(each, dtype=float)) for each in (correct, baseline))
    if len({len(ours), len(theirs), 1}) > 2:
        raise TTAError(f"{len(ours)} runs cannot be paired with {len(theirs)}. Give both as many.")
    gains, weights, runs = _by_image(ours - theirs)
    n = float(weights.sum()) + 2
    centre = float(weights @ gains) / n
    half = Z * ((float(weights @ gains**2 + 1) / n - centre**2) / n) ** 0.5
    low, high = 100 * max(-1.0, centre - half), 100 * min(1.0, centre + half)
    return over_runs(Interval(float(runs.mean()), low, high), runs, GAIN_BOUNDS)


def order_deviation(correct: ArrayLike) -> Interval:
    """The standard deviation of accuracy between orders, with its chi-squared interval."""
    from scipy.special import chdtri

    accuracies = _by_image(correct)[2]
    deviation, freedom = float(accuracies.std(ddof=1)), len(accuracies) - 1
    low, high = deviation * np.sqrt(freedom / chdtri(freedom, [0.025, 0.975]))
    return Interval(deviation, float(low), float(high))


def auroc(confidence: ArrayLike, is_stray: np.ndarray) -> Interval:
    """How often a known image is surer than a stray, with DeLong's interval. 50 is chance."""
    from scipy.stats import rankdata

    def of_run(values: np.ndarray) -> tuple[float, float, float]:
        values, strays, variance = values[~np.isnan(values)], is_stray[~np.isnan(values)], 0.0
        for own in (strays, ~strays):
            beaten = (rankdata(values)[own] - rankdata(values[own])) / (~own).sum()
            variance += (beaten.var() + 1 / len(beaten)) / len(beaten)  # a width, however few
        value, half = float(beaten.mean()), Z * variance**0.5
        return value, max(0.0, value - half), min(1.0, value + half)

    runs = 100 * np.array(list(map(of_run, np.atleast_2d(confidence))))
    return over_runs(Interval(*runs.mean(axis=0).tolist()), runs[:, 0])


def bootstrap_interval(
    statistic: Callable[[np.ndarray], np.ndarray],
    images: int,
    bounds: tuple[float, float] = (0, 100),
) -> Interval:
    """`statistic` of all rows, give or take Z standard errors from 200 seeded resamples.

    It may have a value for each run. Centred on the estimate, as resampling biases ECE and mAP
    enough to move percentiles off it. A few images can all look alike, so the error is at least
    one image's share of the scale.
    """
    draw, runs = np.random.default_rng(0), np.atleast_1d(statistic(np.arange(images)))
    resampled = [np.mean(statistic(draw.integers(images, size=images))) for _ in range(200)]
    value, half = float(runs.mean()), Z * max(bounds[1] / images, float(np.std(resampled, ddof=1)))
    low, high = max(bounds[0], value - half), min(bounds[1], value + half)
    return over_runs(Interval(value, low, high), runs, bounds)


def confidence_bins(confidence: np.ndarray, bins: int = ECE_BINS) -> np.ndarray:
    """They are equal, and closed above."""
    return np.clip(np.ceil(confidence * bins).astype(int) - 1, 0, bins - 1)


def calibration_statistic(
    confidence: ArrayLike, correct: ArrayLike, bins: int = ECE_BINS
) -> Callable[[np.ndarray], np.ndarray]:
    """Each run's ECE, as a function of which images are drawn."""
    from scipy.sparse import csr_array

    confidence = np.atleast_2d(np.asarray(confidence, dtype=float))
    gaps = np.atleast_2d(np.asarray(correct, dtype=float)) - confidence
    met = ~np.isnan(gaps)
    run, image = met.nonzero()
    places = run * bins + confidence_bins(confidence[met], bins), image
    by_bin = csr_array((gaps[met], places), (len(gaps) * bins, gaps.shape[1]))
    counted = met.astype(float)

    def error(rows: np.ndarray) -> np.ndarray:
        drawn = np.bincount(rows, minlength=gaps.shape[1]).astype(float)
        totals = np.abs(by_bin @ drawn).reshape(-1, bins).sum(axis=1)
        return 100 * totals / np.maximum(1, counted @ drawn)

    return error


def calibration_error(confidence: ArrayLike, correct: ArrayLike, bins: int = ECE_BINS) -> Interval:
    """SURE Eq. 14 (ECE), as the mean over runs."""
    return bootstrap_interval(
        calibration_statistic(confidence, correct, bins), np.shape(correct)[-1]
    )
