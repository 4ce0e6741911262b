"""RTA's first stage on a bank."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from tta_lib.bank.bank import Bank
from tta_lib.bank.overlap import can_tell, shared_rows, sketches
from tta_lib.methods.base import cosine_logits
from tta_lib.methods.guards import own_torch
from tta_lib.methods.rta import ROUNDS, fit_trees, training_rows
from tta_lib.regressor.stored import Regressor, RegressorRecord, base_order, base_signature
from tta_lib.support.errors import TTAError
from tta_lib.support.runtime import pick_device, progress_bar


def without_images_of(bank: Bank, tests: Iterable[Bank]) -> Bank:
    """`bank` without any image that is also in one of `tests`."""
    taken = np.zeros(len(bank), dtype=bool)
    for test in tests:
        shared = shared_rows(bank, test)
        if not (shared.any() or can_tell(bank, test)):
            raise TTAError(
                f"Cannot exclude the images of {test.name} ({test.backbone}) from {bank.name} "
                f"({bank.backbone}): a feature file has no hashes, and only one model's features "
                "can be compared. If the model is the same, store its name as `backbone` in the "
                "file. If not, exclude a bank of those images from `tta encode`."
            )
        taken |= shared
    return bank.take(np.flatnonzero(~taken).tolist())


def base_logits(bank: Bank, device: str = "auto") -> Tensor:
    """Each image's centre view against the base classes: (images, 1000)."""
    if bank.base_text_features is None:
        raise TTAError(
            f"{bank.name} has no base_text_features, which RTA's regressor reads. "
            "Use a bank from `tta encode`."
        )
    target = pick_device(device)
    centres, base = bank.centres().to(target), bank.base_text_features.to(target)
    return cosine_logits(centres, base, bank.logit_scale)


def regression_rows(
    bank: Bank, confidence: float = 0.8, rows: int = 1000, seed: int = 0, device: str = "auto"
) -> tuple[Tensor, Tensor]:
    """The logits (rows, 1000) that `train_regressor` would fit, and those images' labels."""
    logits = base_logits(bank, device).cpu()
    _, chosen = training_rows(logits, confidence, rows, seed)
    return logits[chosen], bank.labels[chosen]


@own_torch()
def train_regressor(
    bank: Bank,
    *,
    exclude: Iterable[Bank] = (),
    confidence: float = 0.8,
    rows: int = 1000,
    seed: int = 0,
    device: str = "auto",
    progress: bool = False,
) -> Regressor:
    """Filter, sample and fit, on centre views and without labels. `exclude` lists test banks."""
    pool = without_images_of(bank, exclude)
    logits = base_logits(pool, device)
    try:
        confident, chosen = training_rows(logits, confidence, rows, seed)
    except ValueError as error:
        raise TTAError(f"Cannot train: {error}.") from error
    if len(chosen) < 2:
        raise TTAError(
            f"Only {len(chosen)} of the {len(pool)} usable images of {bank.name} are left after "
            f"filtering at confidence {confidence}. Train on more images, or lower --confidence."
        )
    assert pool.base_text_features is not None
    record = RegressorRecord(
        backbone=bank.backbone,
        fingerprint=bank.fingerprint,
        logit_scale=bank.logit_scale,
        dataset=bank.name,
        images=len(bank),
        excluded=len(bank) - len(pool),
        confident=len(confident),
        rows=len(chosen),
        confidence=confidence,
        seed=seed,
        base_signature=base_signature(pool.base_text_features),
        base_order=base_order(pool.base_text_features),
        row_hashes=[pool.hashes[row] for row in chosen.tolist()] if pool.hashes else [],
        row_sketches=sketches(pool)[chosen.numpy()].astype("<f2").tobytes().hex(),
    )
    with progress_bar("training", ROUNDS, progress, unit="tree") as bar:
        return Regressor(fit_trees(logits[chosen], on_round=bar.update), record)
