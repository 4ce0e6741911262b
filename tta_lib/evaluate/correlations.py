"""How well one quantity tracks another. Intervals resample images, whose views are alike."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from tta_lib.encode.bank import Bank
from tta_lib.evaluate.metrics import bootstrap_interval
from tta_lib.evaluate.streams import stream_order
from tta_lib.evaluate.view_analysis import view_logits
from tta_lib.methods.ceiling import label_loss
from tta_lib.methods.selection import entropy

__all__ = [
    "correlation_over_views",
    "explained_variance",
    "principal_components",
    "strongest_logits",
    "within_image_correlation",
]


def pearson(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Along the last axis. A constant correlates with nothing."""
    first, second = (values - values.mean(axis=-1, keepdims=True) for values in (first, second))
    spread = np.sqrt((first**2).sum(axis=-1) * (second**2).sum(axis=-1))
    return (first * second).sum(axis=-1) / np.maximum(spread, 1e-12)


def spearman(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """RTA Appendix F.3, along the last axis, with tied values sharing a rank."""
    return pearson(rankdata(first, axis=-1), rankdata(second, axis=-1))


def correlation_over_views(
    first: np.ndarray, second: np.ndarray, ranks: bool = True
) -> dict[str, float]:
    """Spearman's or Pearson's correlation of two arrays (images, views), over all views."""
    if ranks:
        first, second = (rankdata(values).reshape(values.shape) for values in (first, second))
    value, low, high = bootstrap_interval(
        lambda rows: float(pearson(first[rows].ravel(), second[rows].ravel())), len(first), (-1, 1)
    )
    return {"correlation": value, "ci_low": low, "ci_high": high}


def logits_and_losses(bank: Bank, device: str) -> tuple[torch.Tensor, np.ndarray]:
    """Every view's logits (images, views, classes) and label loss (images, views)."""
    logits = torch.stack([view_logits(bank, image, device) for image in range(len(bank))])
    return logits, torch.stack(list(map(label_loss, logits, bank.labels.tolist()))).numpy()


def strongest_logits(
    bank: Bank, count: int = 10, seed: int = 0, device: str = "auto"
) -> pd.DataFrame:
    """The logits that follow the label loss best on half of the images, and then entropy.

    `chosen_half` is Spearman's correlation there, and `correlation` is that on the other half.
    """
    logits, losses = logits_and_losses(bank, device)
    features = torch.cat([logits, entropy(logits)[..., None]], dim=-1).numpy()
    names = [*bank.class_names, "entropy (control)"]
    first, second = np.array_split(stream_order(len(bank), seed), 2)
    chosen = spearman(features[first].reshape(-1, len(names)).T, losses[first].ravel())
    columns = [*np.argsort(-np.abs(chosen[:-1]), kind="stable")[:count], len(names) - 1]
    return pd.DataFrame(
        bank.identity()
        | {"feature": names[column], "chosen_half": chosen[column]}
        | correlation_over_views(features[second, :, column], losses[second])
        for column in columns
    )


def principal_components(bank: Bank, device: str = "auto") -> pd.DataFrame:
    """Each view's first five principal components of the logits, its image and its label loss."""
    from sklearn.decomposition import PCA

    logits, losses = logits_and_losses(bank, device)
    rows = logits.flatten(0, 1).numpy()
    components = PCA(min(5, *rows.shape), svd_solver="randomized", random_state=0).fit_transform(
        rows
    )
    table = pd.DataFrame(components).rename(columns=lambda index: f"component {index + 1}")
    return table.assign(
        **{"label loss": losses.ravel(), "image": np.arange(len(rows)) // bank.views}
    )


def within_image_correlation(views: pd.DataFrame, first: str, second: str) -> dict[str, float]:
    """The mean over images of Spearman's correlation between two columns of `describe_views`."""
    columns = (
        views.pivot(index="image", columns="view", values=name).to_numpy()
        for name in (first, second)
    )
    each = spearman(*columns)
    value, low, high = bootstrap_interval(lambda rows: float(each[rows].mean()), len(each), (-1, 1))
    return {"correlation": value, "ci_low": low, "ci_high": high}


def explained_variance(targets: ArrayLike, predictions: ArrayLike) -> dict[str, float]:
    """R squared, for one value of each image."""
    truth = np.asarray(targets)
    errors = (truth - np.asarray(predictions)) ** 2
    value, low, high = bootstrap_interval(
        lambda rows: float(1 - errors[rows].mean() / max(truth[rows].var(), 1e-12)),
        len(truth),
        (-np.inf, 1),
    )
    return {"r_squared": value, "ci_low": low, "ci_high": high}
