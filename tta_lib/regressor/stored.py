"""RTA's trained regressor on disk: LightGBM's text, and JSON that says what it was made for."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor

from tta_lib.bank import Bank
from tta_lib.bank.overlap import SKETCH_SIZE, is_among, sketches
from tta_lib.support.errors import TTAError
from tta_lib.support.files import check_format, require_folder_path, write_atomically
from tta_lib.support.paths import SAMPLES
from tta_lib.support.text_files import read_json, read_text

if TYPE_CHECKING:
    from lightgbm import Booster


FORMAT_VERSION = 1
MODEL_FILE, RECORD_FILE = "model.txt", "regressor.json"
BUNDLED = SAMPLES / "regressors"
HOW_TO_TRAIN = (
    "Train one: `tta encode IMAGES --views 1 --backbone NAME --out BANK`, on about 1,000 varied "
    "photos that are not test images, then `tta train BANK --out DIR`, and pass --regressor DIR."
)


class RegressorRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    backbone: str
    fingerprint: str | None
    prompts: str = "basic"
    logit_scale: float
    dataset: str
    images: int
    excluded: int  # as they were also test images
    confident: int
    rows: int
    confidence: float
    seed: int
    model_sha256: str = ""
    base_signature: list[float]
    base_order: list[float] | None = None  # a number for each base class
    row_hashes: list[str]
    row_sketches: str = Field("", pattern=f"^([0-9a-f]{{{4 * SKETCH_SIZE}}})*$")  # float16, in hex


def base_signature(base_text_features: Tensor) -> list[float]:
    """A few numbers that tell text towers apart when there is no manifest to name the model."""
    return [round(value, 4) for value in base_text_features[[0, -1], :32].flatten().tolist()]


def base_order(base_text_features: Tensor) -> list[float]:
    return [round(value, 3) for value in base_text_features[:, :16].sum(dim=1).tolist()]


@dataclass(frozen=True)
class Regressor:
    trees: "Booster"
    record: RegressorRecord

    def __post_init__(self) -> None:
        if not self.trees.feature_importance().any():
            raise TTAError(
                f"The regressor has no splits: it would give every view the same loss. It had "
                f"{self.record.rows} rows, and LightGBM needs at least 40. Train on more images, "
                "or lower --confidence."
            )

    def predict(self, base_logits: np.ndarray) -> np.ndarray:
        """Base-class logits (rows, 1000) -> predicted losses (rows,)."""
        return np.asarray(self.trees.predict(base_logits, num_threads=1))

    def fits(self, base_text_features: Tensor, logit_scale: float) -> bool:
        ours = torch.tensor(self.record.base_signature)
        theirs = torch.tensor(base_signature(base_text_features))
        order = zip(self.record.base_order or [], base_order(base_text_features), strict=False)
        return (
            len(base_text_features) == self.trees.num_feature()
            and ours.shape == theirs.shape
            and torch.allclose(ours, theirs, atol=1e-3)
            and all(abs(one - other) < 0.01 for one, other in order)
            and abs(logit_scale - self.record.logit_scale) < 0.01
        )

    def trained_on(self, bank: Bank) -> int:
        """How many of the images of `bank` were among its rows."""
        if bank.hashes is not None and self.record.row_hashes:
            return len(set(bank.hashes) & set(self.record.row_hashes))
        rows = np.frombuffer(bytes.fromhex(self.record.row_sketches), "<f2")
        return int(is_among(sketches(bank), rows.reshape(-1, SKETCH_SIZE)).sum())

    def mismatch(self, features: str) -> TTAError:
        return TTAError(
            f"The regressor was trained for {self.record.backbone} at logit scale "
            f"{self.record.logit_scale:g}, and does not fit {features}. {HOW_TO_TRAIN}"
        )

    def save(self, out: str | Path) -> None:
        out = Path(out).expanduser()
        text = self.trees.model_to_string()
        record = self.record.model_copy(update={"model_sha256": _checksum(text)})
        check_regressor_folder(out, model_sha256=record.model_sha256)
        out.mkdir(parents=True, exist_ok=True)
        # The record first, so that a save which was cut short may be repeated.
        write_atomically(
            out / RECORD_FILE, f"{json.dumps(record.model_dump(), indent=1)}\n".encode()
        )
        write_atomically(out / MODEL_FILE, text.encode())


def check_regressor_folder(out: Path, **expected: object) -> None:
    """Refuse a folder in which saving would replace anything but a regressor with these values."""
    require_folder_path(out)
    if (out / RECORD_FILE).exists() or (out / MODEL_FILE).exists():
        found = read_json(out / RECORD_FILE) if (out / RECORD_FILE).exists() else None
        if not isinstance(found, dict) or any(found.get(k) != v for k, v in expected.items()):
            raise TTAError(f"{out} holds another regressor. Remove it, or give a new --out.")


def _checksum(text: str) -> str:
    return hashlib.sha256(text.strip().encode()).hexdigest()


def load_regressor(path: str | Path) -> Regressor:
    """Open the folder that `tta train` wrote."""
    import lightgbm

    folder = Path(path).expanduser()
    if not (folder / RECORD_FILE).is_file():
        raise TTAError(
            f"There is no regressor at {folder}: it has no {RECORD_FILE}. {HOW_TO_TRAIN}"
        )
    content = read_json(folder / RECORD_FILE)
    check_format(folder, "regressor", content, FORMAT_VERSION)
    damaged = TTAError(f"The regressor at {folder} is damaged. Restore it, or train it again.")
    try:
        record = RegressorRecord.model_validate(content)
    except ValidationError:
        raise damaged from None
    text = read_text(folder / MODEL_FILE)
    # Checked first, since LightGBM can abort the whole process on a truncated model.
    if _checksum(text) != record.model_sha256:
        raise damaged
    return Regressor(lightgbm.Booster(model_str=text), record)


def bundled_regressor(base_text_features: Tensor, logit_scale: float) -> Regressor:
    folders = sorted(record.parent for record in BUNDLED.glob(f"*/{RECORD_FILE}"))
    for regressor in map(load_regressor, folders):
        if regressor.fits(base_text_features, logit_scale):
            return regressor
    raise TTAError(
        "RTA needs a regressor for this backbone and logit scale; one is bundled only for "
        f"{', '.join(folder.name for folder in folders)}. {HOW_TO_TRAIN}"
    )
