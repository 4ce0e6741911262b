"""What a comparison found, as statistics and as tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tta_lib.bank.bank import Bank
from tta_lib.bank.ties import merged_classes
from tta_lib.evaluate.average_precision import map_difference, mean_average_precision
from tta_lib.evaluate.metrics import (
    Interval,
    accuracy_interval,
    auroc,
    bootstrap_interval,
    calibration_error,
    calibration_statistic,
    paired_difference,
    partly_paired_difference,
)
from tta_lib.evaluate.runner import Outcome
from tta_lib.support.errors import unknown
from tta_lib.support.text_files import any_names

ZERO_SHOT = "zero-shot"
_ROWS_AT_ONCE = 5000
_GAIN = ("gain", "gain_low", "gain_high")


def _named(value: object) -> object:
    """An option's value for a table. A function or a regressor goes by its name."""
    is_plain = isinstance(value, str | int | float | list | tuple | Path | np.generic | None)
    return value if is_plain else getattr(value, "__name__", type(value).__name__)


@dataclass(frozen=True)
class Comparison:
    bank: Bank
    names: list[str]
    outcomes: dict[str, Outcome]  # those of `names`, and always zero-shot's
    orders: list[list[int]]
    stream: str
    seed: int = 0
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # those that were set
    banks: Sequence[Bank] = ()  # those that `bank` joins, in turn
    protocol: str = "same"  # or "authors", or "unknown" where theirs is not known

    def correct(self, name: str) -> np.ndarray:
        """(orders, images): whether each answer was right. Strays are left out."""
        return self._is_right(name)[:, ~self.bank.strays]

    def _confidence(self, name: str) -> np.ndarray:
        return self._outcome(name).confidence[:, ~self.bank.strays]

    def _is_right(self, name: str) -> np.ndarray:
        predicted, labels = self._outcome(name).predicted, self.bank.labels.numpy()
        if self.bank.multi_label:
            return labels[np.arange(len(labels)), predicted]
        # A feature file may name one class twice.
        merged = merged_classes(self.bank.class_names, self.bank.family == "natural shift")
        return merged[predicted] == merged[labels]

    def changed(self, name: str, baseline: str = ZERO_SHOT) -> int:
        """On how many images the two answers differ in some order; for mAP, the scores."""
        ours, theirs = self._outcome(name), self._outcome(baseline)
        if ours.scores is None or theirs.scores is None:
            return int((ours.predicted != theirs.predicted).any(axis=0)[~self.bank.strays].sum())
        return int((abs(ours.scores - theirs.scores) > 1e-3).any(axis=(0, 2)).sum())

    def mean_average_precision(self, name: str) -> Interval:
        scores = self._outcome(name).scores
        assert scores is not None, "mAP is for a bank with several labels for an image"
        return mean_average_precision(scores, *self._truth())

    def _truth(self) -> tuple[np.ndarray, np.ndarray | None]:
        ignored = self.bank.ignored
        return self.bank.labels.numpy(), None if ignored is None else ignored.numpy()

    def _outcome(self, name: str) -> Outcome:
        if name not in self.outcomes:
            raise unknown("method in this comparison", name, self.outcomes)
        return self.outcomes[name]

    def gain(self, name: str, baseline: str = ZERO_SHOT) -> Interval:
        """The paired difference in accuracy, or in mAP, in points."""
        if name == baseline:
            return Interval(0.0, 0.0, 0.0)
        ours, theirs = self._outcome(name).scores, self._outcome(baseline).scores
        if ours is not None and theirs is not None:
            return map_difference(ours, theirs, *self._truth())
        return paired_difference(self.correct(name), self.correct(baseline))

    def calibration_gain(self, name: str, baseline: str = ZERO_SHOT) -> Interval:
        """How much lower the ECE is than the baseline's, in points, on the same resamples."""
        ours, theirs = (
            calibration_statistic(self._confidence(n), self.correct(n)) for n in (name, baseline)
        )
        images = self.correct(name).shape[1]
        return bootstrap_interval(lambda rows: theirs(rows) - ours(rows), images, (-100, 100))

    def by_bank(self) -> list["Comparison"]:
        """A continual run's part on each of its banks, with the memory of those before it."""
        found, start = [], 0
        for bank in self.banks if len(self.banks) > 1 else ():
            rows = slice(start, start + len(bank))
            outcomes = {name: each.on(rows) for name, each in self.outcomes.items()}
            orders = [[row - start for row in order[rows]] for order in self.orders]
            kind = f"{self.stream}, continual"
            found.append(
                replace(self, bank=bank, outcomes=outcomes, orders=orders, stream=kind, banks=())
            )
            start = rows.stop
        return found or [self]

    def times(self) -> pd.DataFrame:
        """Each method's own time for an image, without encoding. It differs from run to run."""
        spent = [1000 * self.outcomes[name].seconds.mean() for name in self.names]
        return pd.DataFrame(self.bank.identity() | {"method": self.names, "ms_per_image": spent})

    def along_the_stream(self, baseline: str = ZERO_SHOT, parts: int = 8) -> pd.DataFrame:
        """Each method's gain in each of `parts` stretches of the stream, over its orders."""
        orders, is_scored, rows = np.array(self.orders), ~self.bank.strays, []
        stretches = np.array_split(np.arange(len(self.bank)), min(parts, len(self.bank)))
        for name, stretch in product([n for n in self.names if n != baseline], stretches):
            met = np.zeros(orders.shape, bool)
            np.put_along_axis(met, orders[:, stretch], True, axis=1)
            if (met := met & is_scored).any():
                gains = 1.0 * self._is_right(name) - self._is_right(baseline)
                gain = partly_paired_difference(gains, met)
                outcome = self.outcomes[name]
                marks = {"oracle": outcome.oracle, "transductive": outcome.transductive}
                row = {"method": name, **marks, "images_seen": stretch[-1] + 1}
                rows.append(self.bank.identity() | row | dict(zip(_GAIN, gain, strict=True)))
        return pd.DataFrame(rows)

    def results(self, baseline: str = ZERO_SHOT) -> pd.DataFrame:
        """One row for each method. docs/cli.md describes the columns."""
        return pd.DataFrame([self._summary(name, baseline) for name in self.names])

    def _summary(self, name: str, baseline: str) -> dict[str, object]:
        outcome, correct = self.outcomes[name], self.correct(name)
        columns = {
            ("accuracy", "ci_low", "ci_high"): accuracy_interval(correct),
            _GAIN: self.gain(name, baseline),
            ("ece", "ece_low", "ece_high"): calibration_error(self._confidence(name), correct),
        }
        if outcome.scores is not None:  # accuracy and calibration assume one label
            blank = Interval(np.nan, np.nan, np.nan)
            columns["accuracy", "ci_low", "ci_high"] = columns["ece", "ece_low", "ece_high"] = blank
            columns["map", "ci_low", "ci_high"] = self.mean_average_precision(name)
        has_spread = len(correct) > 1 and outcome.scores is None
        return {
            "method": name,
            "images": correct.shape[1],
            **{k: v for keys, values in columns.items() for k, v in zip(keys, values, strict=True)},
            "views_used": outcome.views_used,
            "skipped": self.bank.skipped,
            "baseline": baseline,
            "stream": self.stream,
            "orders": len(correct),
            "order_sd": 100 * correct.mean(axis=1).std(ddof=1) if has_spread else np.nan,
            "oracle": outcome.oracle,
            "dataset": self.bank.name,
            "backbone": self.bank.backbone,
            "prompts": self.bank.prompts,
            "note": " ".join(filter(None, [outcome.note, self.bank.caveat])),
            "seed": self.seed,
            "options": " ".join(f"{k}={_named(v)}" for k, v in self.options.get(name, {}).items()),
            "transductive": outcome.transductive,
            "changed": self.changed(name, baseline),
            "protocol": self.protocol,
            **self._about_strays(outcome),
        }

    def _about_strays(self, outcome: Outcome) -> dict[str, object]:
        if not (strays := self.bank.strays).any():
            return {}
        names, found = ("auroc", "auroc_low", "auroc_high"), auroc(outcome.confidence, strays)
        return {"strays": int(strays.sum()), **dict(zip(names, found, strict=True))}

    def predictions(self) -> pd.DataFrame:
        """One row for each method, order and image, in the order of the stream.

        A method that ran once has its rows in every order, so that any two methods can be merged.
        """
        return pd.concat(self.prediction_parts(), ignore_index=True)

    def prediction_parts(self, orders: int = 0) -> Iterator[pd.DataFrame]:
        """`predictions` a few thousand rows at a time, so that writing it takes little memory."""
        labels, paths = self.bank.labels.numpy(), np.array(self.bank.paths, dtype=object)
        class_names, strays = np.array(self.bank.class_names, dtype=object), self.bank.strays
        if self.bank.multi_label:
            label_names = np.array(["; ".join(class_names[mask]) for mask in labels])
            labels = np.array([" ".join(map(str, mask.nonzero()[0])) for mask in labels])
        else:
            label_names = np.where(strays, "", class_names[labels])
        images = np.array(self.bank.rows or range(len(labels)))
        orders = orders or max(len(self.outcomes[name].predicted) for name in self.names)
        for name in self.names:
            outcome, correct = self.outcomes[name], self._is_right(name)
            if strays.any():  # a stray is neither right nor wrong
                correct = np.where(strays, np.array(None), correct)
            starts = range(0, len(labels), _ROWS_AT_ONCE)
            for order, start in product(range(min(orders, len(self.orders))), starts):
                rows = self.orders[order][start : start + _ROWS_AT_ONCE]
                own = order % len(outcome.predicted)
                predicted = outcome.predicted[own, rows]
                columns = {
                    "method": name,
                    "order": order,
                    "position": range(start, start + len(rows)),
                    "image": images[rows],
                    "path": paths[rows],
                    "label": labels[rows],
                    "prediction": predicted,
                    "label_name": label_names[rows],
                    "prediction_name": class_names[predicted],
                    "confidence": outcome.confidence[own, rows],
                    "correct": correct[own, rows],
                    "oracle": outcome.oracle,
                }
                with any_names():
                    part = pd.DataFrame(columns)
                yield part
