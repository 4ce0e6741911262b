"""A regressor that is not trained yet: which images, which draw of them, and which variant."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from tta_lib.bank import Bank
from tta_lib.bank.loading import load_bank
from tta_lib.bank.manifest import TEXT_FILE
from tta_lib.baselines.regressors import fit_regressor
from tta_lib.methods.rta import ROUNDS, Inputs, Predictor, regressor_inputs
from tta_lib.methods.selection import pseudo_label_loss
from tta_lib.regressor.training import regression_rows, train_regressor, without_images_of
from tta_lib.support.errors import TTAError

FEWEST_ROWS = 40  # LightGBM cannot split fewer


@dataclass(frozen=True)
class Training:
    """Give it as `regressor`. Each order of a comparison then trains on a draw of its own."""

    bank: Bank = field(compare=False)
    confidence: float = 0.8
    rows: int = 1000
    seed: int = 0
    kind: str = "LightGBM"  # RTA's Table 13
    labels: float | str = 0  # Table 10: "true", or the share of pseudo-labels that is made wrong
    draw: int = 0  # 0 is the images as they are, and any other a resample of them

    def without(self, test: Bank | None) -> "Training":
        return replace(self, bank=without_images_of(self.bank, [test] if test else []))

    def fitted(self, inputs: Inputs = "logits", trees: int = ROUNDS) -> Predictor:
        return _fitted(self, (self.bank.content, self.bank.fingerprint), inputs, trees)


def as_training(regressor: object) -> Training | None:
    """For whatever names regression images. A trained regressor, or its folder, gives None."""
    if isinstance(regressor, str | Path) and (
        "sample:" in str(regressor) or (Path(regressor).expanduser() / TEXT_FILE).exists()
    ):
        regressor = load_bank(regressor)
    if isinstance(regressor, Bank):
        return Training(regressor)
    return regressor if isinstance(regressor, Training) else None


def wrong_labels(labels: Tensor, classes: int, share: float, seed: int) -> Tensor:
    """`labels` (rows,), with that share of them moved to a random other class."""
    generator = torch.Generator().manual_seed(seed)
    moved = torch.randperm(len(labels), generator=generator) < round(share * len(labels))
    return (labels + moved * torch.randint(1, classes, labels.shape, generator=generator)) % classes


@lru_cache(maxsize=128)
def _fitted(how: Training, images: object, inputs: Inputs, trees: int) -> Predictor:
    """`images` stands for the bank in the cache."""
    pool, seed = how.bank, how.seed + how.draw
    if how.draw:
        draw = np.random.default_rng([how.seed, how.draw])
        pool = pool.take(draw.integers(len(pool), size=len(pool)).tolist())
    if (how.kind, how.labels, inputs, trees) == ("LightGBM", 0, "logits", ROUNDS):
        return train_regressor(pool, confidence=how.confidence, rows=how.rows, seed=seed)
    logits, truth = regression_rows(pool, how.confidence, how.rows, seed)
    if len(logits) < FEWEST_ROWS:
        raise TTAError(f"Too few images of {pool.name} are confident enough to train on.")
    losses = pseudo_label_loss(logits)
    if isinstance(how.labels, str):
        losses = cross_entropy(logits, truth, reduction="none")
    elif how.labels:
        wrong = wrong_labels(logits.argmax(dim=1), logits.shape[1], how.labels, seed)
        losses = cross_entropy(logits, wrong, reduction="none")
    return fit_regressor(how.kind, regressor_inputs(logits, inputs), losses, seed, trees)
