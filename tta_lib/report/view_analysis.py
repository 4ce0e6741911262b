"""Looking inside images, view by view. These use labels to explain, never to predict."""

from collections.abc import Mapping

import pandas as pd
from torch import Tensor

from tta_lib.bank.bank import Bank
from tta_lib.methods.base import cosine_logits
from tta_lib.methods.ceiling import label_loss
from tta_lib.methods.selection import (
    Selector,
    entropy,
)
from tta_lib.support.runtime import pick_device, threads


def view_logits(bank: Bank, image: int, device: str = "auto") -> Tensor:
    """(views, classes) for one image, returned on the CPU."""
    target = pick_device(device)
    views, text = bank.feature_rows.one(image).to(target), bank.text_features.to(target)
    return cosine_logits(views, text, bank.logit_scale).cpu()


@threads(1)
def describe_views(
    bank: Bank, selectors: Mapping[str, Selector] | None = None, device: str = "auto"
) -> pd.DataFrame:
    """One row for each view, with its entropy, its label loss and each selector's cost."""
    tables = []
    for image, label in enumerate(bank.labels.tolist()):
        logits, views = view_logits(bank, image, device), bank.feature_rows.one(image)
        boxes = bank.box_rows.one(image) if bank.box_rows else None
        costs = {"entropy": entropy(logits), "label loss": label_loss(logits, label)}
        costs |= {name: each(views, logits, boxes) for name, each in (selectors or {}).items()}
        tables.append(pd.DataFrame(costs).assign(image=image, view=range(bank.views)))
    return pd.concat(tables, ignore_index=True)
