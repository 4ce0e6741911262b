"""Several methods on the same images, in the same orders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tta_lib.encode.bank import Bank
from tta_lib.errors import TTAError, unknown, warn
from tta_lib.evaluate.metrics import (
    Interval,
    accuracy_interval,
    calibration_error,
    paired_difference,
)
from tta_lib.evaluate.runner import Outcome, run
from tta_lib.evaluate.streams import stream_order
from tta_lib.methods.base import Method
from tta_lib.methods.rta import Predictor
from tta_lib.registry import make_method
from tta_lib.regressor import Regressor, load_regressor
from tta_lib.runtime import pick_device, progress_bar

__all__ = ["Comparison", "compare", "method_for"]

# A method's name, or its name and options, or a method that is already built.
Choice = str | tuple[str, Mapping[str, Any]] | Method
ZERO_SHOT = "zero-shot"


def method_for(
    bank: Bank,
    name: str,
    /,
    *,
    device: str = "auto",
    regressor: str | Path | Predictor | None = None,
    **options: Any,
) -> Method:
    """`make_method`, with the text features, scale and base classes taken from `bank`."""
    if fixed := sorted(
        {"name", "text_features", "logit_scale", "base_text_features"} & set(options)
    ):
        raise TTAError(f"{fixed[0]} is not an option of {name}: all methods take it from the bank.")
    if isinstance(regressor, str | Path):
        regressor = load_regressor(regressor)
    if isinstance(regressor, Regressor):
        _check_regressor(regressor, bank)
    method = make_method(
        name,
        bank.text_features.to(pick_device(device)),
        bank.logit_scale,
        base_text_features=bank.base_text_features,
        regressor=regressor,
        **options,
    )
    bundled = getattr(getattr(method, "selector", None), "regressor", None)
    if regressor is None and isinstance(bundled, Regressor):
        _check_regressor(bundled, bank)
    return method


def _check_regressor(regressor: Regressor, bank: Bank) -> None:
    record = regressor.record
    if record.fingerprint and bank.fingerprint and record.fingerprint != bank.fingerprint:
        raise regressor.mismatch(f"{bank.name}, which has other weights ({bank.backbone})")
    if shared := set(record.row_hashes) & set(bank.hashes or []):
        warn(
            f"The regressor was trained on {len(shared)} of the images in {bank.name}. "
            "For a fair test, train one with `tta train BANK --exclude THIS_BANK`."
        )


@dataclass(frozen=True)
class Comparison:
    bank: Bank
    names: list[str]
    outcomes: dict[str, Outcome]  # those of `names`, and always zero-shot's
    orders: list[list[int]]

    def correct(self, name: str) -> np.ndarray:
        """(orders, images): whether each answer was right."""
        if name not in self.outcomes:
            raise unknown("method in this comparison", name, self.outcomes)
        return self.outcomes[name].predicted == self.bank.labels.numpy()

    def gain(self, name: str, baseline: str = ZERO_SHOT) -> Interval:
        """The paired difference in accuracy, in points."""
        if name == baseline:
            return Interval(0.0, 0.0, 0.0)
        return paired_difference(self.correct(name), self.correct(baseline))

    def results(self, baseline: str = ZERO_SHOT) -> pd.DataFrame:
        """One row for each method. docs/cli.md describes the columns."""
        return pd.DataFrame([self._summary(name, baseline) for name in self.names])

    def _summary(self, name: str, baseline: str) -> dict[str, object]:
        outcome, correct = self.outcomes[name], self.correct(name)
        columns = {
            ("accuracy", "ci_low", "ci_high"): accuracy_interval(correct),
            ("gain", "gain_low", "gain_high"): self.gain(name, baseline),
            ("ece", "ece_low", "ece_high"): calibration_error(outcome.confidence, correct),
        }
        return {
            "method": name,
            "images": len(self.bank),
            **{k: v for keys, values in columns.items() for k, v in zip(keys, values, strict=True)},
            "views_used": outcome.views_used,
            "baseline": baseline,
            "orders": len(correct),
            "order_sd": 100 * correct.mean(axis=1).std(ddof=1) if len(correct) > 1 else np.nan,
            "oracle": outcome.oracle,
            "dataset": self.bank.name,
            "backbone": self.bank.backbone,
            "prompts": self.bank.prompts,
        }

    def predictions(self) -> pd.DataFrame:
        """One row for each method, order and image, in the order of the stream."""
        labels, paths = self.bank.labels.numpy(), np.array(self.bank.paths, dtype=object)
        class_names = np.array(self.bank.class_names, dtype=object)
        tables = []
        for name in self.names:
            outcome = self.outcomes[name]
            for order, rows in enumerate(self.orders[: len(outcome.predicted)]):
                predicted = outcome.predicted[order, rows]
                columns = {
                    "method": name,
                    "order": order,
                    "position": range(len(rows)),
                    "image": rows,
                    "path": paths[rows],
                    "label": labels[rows],
                    "prediction": predicted,
                    "label_name": class_names[labels[rows]],
                    "prediction_name": class_names[predicted],
                    "confidence": outcome.confidence[order, rows],
                    "correct": predicted == labels[rows],
                    "oracle": outcome.oracle,
                }
                tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)


def compare(
    bank: Bank,
    methods: Sequence[str] | Mapping[str, Choice],
    *,
    orders: int = 3,
    seed: int = 0,
    regressor: str | Path | Predictor | None = None,
    device: str = "auto",
    progress: bool = False,
) -> Comparison:
    """Run each method on `bank`: a streaming one in `orders` shuffles, any other once.

    `methods` lists names, or maps a label to a name, to (name, options) or to a built method.
    """
    if orders < 1:
        raise TTAError(f"orders must be at least 1, not {orders}.")
    methods = [methods] if isinstance(methods, str) else methods
    choices = dict(methods) if isinstance(methods, Mapping) else {name: name for name in methods}
    if not choices:
        raise TTAError("No method was named. Give at least one, such as zero-shot.")

    def build(choice: Choice) -> Method:
        if isinstance(choice, Method):
            return choice
        name, options = (choice, {}) if isinstance(choice, str) else choice
        return method_for(bank, name, **{"device": device, "regressor": regressor, **options})

    # All are built before any runs, so that a mistake costs no waiting.
    built = {label: build(choice) for label, choice in {ZERO_SHOT: ZERO_SHOT, **choices}.items()}
    streams = [stream_order(len(bank), seed, order) for order in range(orders)]
    plans = {label: streams if method.streaming else streams[:1] for label, method in built.items()}
    outcomes = {}
    with progress_bar("evaluating", len(bank) * sum(map(len, plans.values())), progress) as bar:
        for label, method in built.items():
            bar.set_postfix_str(label, refresh=False)
            outcomes[label] = run(label, method, bank, plans[label], bar.update)
    return Comparison(bank, list(choices), outcomes, streams)
