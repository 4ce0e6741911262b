"""How well one quantity tracks another. Intervals resample images, whose views are alike."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from scipy.stats import ConstantInputWarning, pearsonr, rankdata
from sklearn.decomposition import PCA

from tta_lib.bank.bank import Bank
from tta_lib.evaluate.metrics import Interval, bootstrap_interval
from tta_lib.methods.ceiling import label_loss
from tta_lib.report.view_analysis import view_logits


def pearson(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Along the last axis. A constant correlates with nothing."""
    with warnings.catch_warnings(action="ignore", category=ConstantInputWarning):
        return np.nan_to_num(pearsonr(first, second, axis=-1).statistic)


def spearman(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """RTA Appendix F.3, along the last axis, with tied values sharing a rank."""
    return pearson(rankdata(first, axis=-1), rankdata(second, axis=-1))


def correlation_over_views(first: np.ndarray, second: np.ndarray, ranks: bool = True) -> Interval:
    """Spearman's or Pearson's correlation of two arrays (images, views), over all views."""
    if ranks:
        first, second = (rankdata(values).reshape(values.shape) for values in (first, second))
    return bootstrap_interval(
        lambda rows: pearson(first[rows].ravel(), second[rows].ravel()), len(first), (-1, 1)
    )


def logits_and_losses(bank: Bank, device: str) -> tuple[torch.Tensor, np.ndarray]:
    """Every view's logits (images, views, classes) and label loss (images, views)."""
    logits = torch.stack([view_logits(bank, image, device) for image in range(len(bank))])
    return logits, torch.stack(list(map(label_loss, logits, bank.labels.tolist()))).numpy()


def principal_components(bank: Bank, device: str = "auto") -> pd.DataFrame:
    """Each view's first five principal components of the logits, its image and its label loss."""
    logits, losses = logits_and_losses(bank, device)
    rows = logits.flatten(0, 1).numpy()
    components = PCA(min(5, *rows.shape), svd_solver="randomized", random_state=0).fit_transform(
        rows
    )
    table = pd.DataFrame(components).rename(columns=lambda index: f"component {index + 1}")
    return table.assign(
        **{"label loss": losses.ravel(), "image": np.arange(len(rows)) // bank.views}
    )


def within_image_correlation(views: pd.DataFrame, runs: Sequence[str], truth: str) -> Interval:
    """The mean over images of Spearman's correlation between columns of `describe_views`."""
    by_image = views.pivot(index="image", columns="view")
    each = np.array(
        [spearman(by_image[run].to_numpy(), by_image[truth].to_numpy()) for run in runs]
    )
    return bootstrap_interval(lambda rows: each[:, rows].mean(axis=1), each.shape[1], (-1, 1))
