"""Looking inside images, view by view. These use labels to explain, never to predict."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tta_lib.bank.bank import Bank
from tta_lib.evaluate.metrics import accuracy_interval, bootstrap_interval
from tta_lib.methods.base import cosine_logits
from tta_lib.methods.ceiling import WrongLabel, label_loss
from tta_lib.methods.selection import (
    Selector,
    ViewSelection,
    entropy,
    keep_lowest,
    pseudo_label_loss,
)
from tta_lib.runtime import pick_device, threads

__all__ = ["describe_views", "mean_by_image", "view_logits", "wrong_label_wins"]


def view_logits(bank: Bank, image: int, device: str = "auto") -> Tensor:
    """(views, classes) for one image, returned on the CPU."""
    target = pick_device(device)
    views, text = bank.features[image].to(target), bank.text_features.to(target)
    return cosine_logits(views, text, bank.logit_scale).cpu()


@threads(1)
def describe_views(
    bank: Bank,
    selectors: Mapping[str, Selector] | None = None,
    keep: float = 0.1,
    device: str = "auto",
) -> pd.DataFrame:
    """One row for each view. Each ranking adds its cost, and a column "kept by NAME"."""
    tables = []
    for image, label in enumerate(bank.labels.tolist()):
        logits = view_logits(bank, image, device)
        boxes = None if bank.boxes is None else bank.boxes[image]
        costs = {"entropy": entropy(logits), "label loss": label_loss(logits, label)}
        for name, selector in (selectors or {}).items():
            costs[name] = selector(bank.features[image], logits, boxes)
        views = torch.arange(bank.views)
        columns = {
            "view": views,
            "prediction": logits.argmax(dim=1),
            "correct": logits.argmax(dim=1) == label,
            "confidence": torch.exp(-pseudo_label_loss(logits)),
            **costs,
            **{f"kept by {n}": torch.isin(views, keep_lowest(c, keep)) for n, c in costs.items()},
        }
        if boxes is not None:
            columns["area"] = (boxes[:, 2:] - boxes[:, :2]).prod(dim=1).abs()
        tables.append(pd.DataFrame({"image": image, **{n: c.numpy() for n, c in columns.items()}}))
    return pd.concat(tables, ignore_index=True)


def mean_by_image(views: pd.DataFrame, column: str) -> dict[str, float]:
    """A share over views, in percent. Its interval resamples images, whose views are alike."""
    means = 100 * views.groupby("image")[column].mean().to_numpy(dtype=float)
    value, low, high = bootstrap_interval(lambda rows: float(means[rows].mean()), len(means))
    return {"images": len(means), "percent": value, "ci_low": low, "ci_high": high}


@threads(1)
def wrong_label_wins(bank: Bank, keep: float = 0.1, device: str = "auto") -> pd.DataFrame:
    """How often a wrong label wins, when entropy ranks the views and when that label does."""
    text, rows = bank.text_features.to(pick_device(device)), []
    honest = ViewSelection(text, bank.logit_scale, keep=keep)
    for decoy in ("rival", "random"):
        oracle = WrongLabel(text, bank.logit_scale, keep=keep, decoy=decoy)
        wins = np.zeros((2, len(bank)), dtype=bool)
        for image, label in enumerate(bank.labels.tolist()):
            views = bank.features[image]
            logits = oracle.logits(oracle.read(views))
            answers = (
                int(honest.step(views).argmax()),
                int(oracle.step(views, label=label).argmax()),
            )
            wins[:, image] = np.equal(answers, oracle.ranking_label(logits, label))
        for ranking, won in zip(("ranked by entropy", "ranked by itself"), wins, strict=True):
            value, low, high = accuracy_interval(won)
            row = {
                "method": f"{decoy} label, {ranking}",
                "percent": value,
                "ci_low": low,
                "ci_high": high,
            }
            rows.append(bank.identity() | row)
    return pd.DataFrame(rows)
