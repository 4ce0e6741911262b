"""What a comparison found: queries over its answers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tta_lib.bank.bank import Bank
from tta_lib.bank.ties import merged_classes
from tta_lib.evaluate import metrics
from tta_lib.evaluate.average_precision import map_difference, mean_average_precision
from tta_lib.evaluate.metrics import Interval
from tta_lib.evaluate.runner import Outcome
from tta_lib.evaluate.streams import DRAWN
from tta_lib.support.errors import TTAError, unknown
from tta_lib.support.paths import without_folders
from tta_lib.support.text_files import any_names

ZERO_SHOT = "zero-shot"
VALUE, GAIN = ("ci_low", "ci_high"), ("gain", "gain_low", "gain_high")
SPREAD, SECONDS = "SD between orders", "seconds for each image"
_ROWS_AT_ONCE = 5000
Saver = Callable[..., None]


def _named(value: object) -> object:
    """An option's value for a table. A function or a regressor goes by its name."""
    is_plain = isinstance(value, str | int | float | list | tuple | Path | np.generic | None)
    name = getattr(value, "__name__", type(value).__name__)
    return without_folders(str(value)) if is_plain else name


def require_saver(saver: Saver | None) -> Saver:
    if saver is None:
        raise TTAError("The core writes no report. To save a result, get it from tta_lib.compare.")
    return saver


@dataclass(frozen=True)
class Comparison:
    """Several methods on one bank, along one kind of stream."""

    bank: Bank
    names: list[str]
    outcomes: Mapping[str, Outcome]  # those of `names`, and always zero-shot's
    orders: list[list[int]]
    stream: str
    seed: int = 0
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # those that were set
    banks: Sequence[Bank] = ()  # those that `bank` joins, in turn
    saver: Saver | None = None
    protocol: str = "same"  # or "authors", or "unknown" where theirs is not known

    def __repr__(self) -> str:
        return f"Comparison({', '.join(self.names)}; {self.stream}; {self.bank!r})"

    def save(
        self, out: str | Path, baseline: str = ZERO_SHOT, names: Mapping[str, str] = {}
    ) -> None:
        """Write what `tta evaluate` writes. `names` renames methods and datasets in its table."""
        require_saver(self.saver)(self, out, baseline, names)

    @cached_property
    def _met(self) -> np.ndarray:
        """(orders, images). An uneven kind of stream takes other images in each order."""
        return np.array([np.bincount(rows, minlength=len(self.bank)) > 0 for rows in self.orders])

    def _as_met(self, values: np.ndarray) -> np.ndarray:
        return values if self._met.all() else np.where(self._met, values, np.nan)

    def correct(self, name: str) -> np.ndarray:
        """(orders, scored images): whether each answer was right, or NaN if it was not asked."""
        return self._as_met(self._is_right(name))[:, self.bank.scored]

    def confidence(self, name: str) -> np.ndarray:
        """Of the same answers as `correct`."""
        return self._as_met(self._outcome(name).confidence)[:, self.bank.scored]

    @cached_property
    def _merged(self) -> np.ndarray:
        """A feature file may name one class twice."""
        return merged_classes(self.bank.class_names, self.bank.family == "natural shift")

    def _is_right(self, name: str) -> np.ndarray:
        predicted, labels = self._outcome(name).predicted, self.bank.labels.numpy()
        if self.bank.multi_label:
            return labels[np.arange(len(labels)), predicted]
        return self._merged[predicted] == self._merged[labels]

    def _truth(self) -> tuple[np.ndarray, np.ndarray | None]:
        ignored = self.bank.ignored
        return self.bank.labels.numpy(), None if ignored is None else ignored.numpy()

    def _outcome(self, name: str) -> Outcome:
        if name not in self.outcomes:
            raise unknown("method in this comparison", name, self.outcomes)
        return self.outcomes[name]

    def changed(self, name: str, baseline: str = ZERO_SHOT) -> int:
        """On how many images the two answers differ in some order; for mAP, the scores."""
        ours, theirs = self._outcome(name), self._outcome(baseline)
        if ours.scores is None or theirs.scores is None:
            differs = (ours.predicted != theirs.predicted) & self._met
            return int(differs.any(axis=0)[self.bank.scored].sum())
        return int((abs(ours.scores - theirs.scores) > 1e-3).any(axis=(0, 2)).sum())

    def measure(self, name: str, metric: str = "accuracy") -> Interval:
        """Its accuracy or mAP, its "ECE", its "gain" on zero-shot, `SPREAD` or `SECONDS`."""
        outcome = self._outcome(name)
        if metric == "gain":
            return self.gain(name)
        if metric == "ECE":
            return metrics.calibration_error(self.confidence(name), self.correct(name))
        if metric == SPREAD:
            return metrics.order_deviation(self.correct(name))
        if metric == SECONDS:
            return metrics.mean_interval(outcome.seconds[~np.isnan(outcome.seconds)])
        if metric not in ("accuracy", "mAP"):
            raise unknown("metric", metric, ["accuracy", "mAP", "ECE", "gain", SPREAD, SECONDS])
        if outcome.scores is not None:
            return mean_average_precision(outcome.scores, *self._truth())
        return metrics.accuracy_interval(self.correct(name))

    def gain(self, name: str, baseline: str = ZERO_SHOT) -> Interval:
        """The paired difference in accuracy, or in mAP, in points."""
        if name == baseline:
            return Interval(0.0, 0.0, 0.0)
        ours, theirs = self._outcome(name).scores, self._outcome(baseline).scores
        if ours is not None and theirs is not None:
            return map_difference(ours, theirs, *self._truth())
        return metrics.paired_difference(self.correct(name), self.correct(baseline))

    def calibration_gain(self, name: str, baseline: str = ZERO_SHOT) -> Interval:
        """How much lower the ECE is than the baseline's, in points, on the same resamples."""
        ours, theirs = (
            metrics.calibration_statistic(self.confidence(n), self.correct(n))
            for n in (name, baseline)
        )
        images, bounds = int(self.bank.scored.sum()), metrics.GAIN_BOUNDS
        return metrics.bootstrap_interval(lambda rows: theirs(rows) - ours(rows), images, bounds)

    def by_bank(self) -> list["Comparison"]:
        """A continual run's part on each of its banks, with the memory of those before it."""
        found, start = [], 0
        for bank in self.banks if len(self.banks) > 1 else ():
            rows = slice(start, start + len(bank))
            outcomes = {name: each.on(rows) for name, each in self.outcomes.items()}
            orders = [[r - start for r in each if start <= r < rows.stop] for each in self.orders]
            kind = f"{self.stream}, continual"
            found.append(
                replace(self, bank=bank, outcomes=outcomes, orders=orders, stream=kind, banks=())
            )
            start = rows.stop
        return found or [self]

    def _about(self, name: str) -> dict[str, Any]:
        outcome = self._outcome(name)
        marks = {"oracle": outcome.oracle, "transductive": outcome.transductive}
        return self.bank.identity() | {"method": name, **marks, "stream": self.stream}

    def times(self) -> pd.DataFrame:
        """Each method's own time for an image, without encoding. It differs from run to run."""
        spent = [1000 * np.nanmean(self.outcomes[name].seconds) for name in self.names]
        columns = {"method": self.names, "stream": self.stream, "ms_per_image": spent}
        return pd.DataFrame(self.bank.identity() | columns)

    def along_the_stream(self, baseline: str = ZERO_SHOT, parts: int = 8) -> pd.DataFrame:
        """Each method's gain in each of `parts` stretches of the stream, over its orders."""
        parts, rows = min(parts, *map(len, self.orders)), []
        stretch = np.full(self._met.shape, -1)
        for own, order in zip(stretch, self.orders, strict=True):
            for index, images in enumerate(np.array_split(order, parts)):
                own[images] = index
        for name in (name for name in self.names if name != baseline):
            ours, theirs = self._is_right(name), self._is_right(baseline)
            for index in range(parts):
                met = (stretch == index) & self.bank.scored
                if met.any():
                    gains = np.where(met, 1.0 * ours - theirs, np.nan)[met.any(axis=1)]
                    gain = dict(zip(GAIN, metrics.paired_difference(gains, 0), strict=True))
                    seen = round(((stretch >= 0) & (stretch <= index)).sum() / len(stretch))
                    rows.append(self._about(name) | {"images_seen": seen} | gain)
        return pd.DataFrame(rows)

    def reliability(self) -> pd.DataFrame:
        """Each method's mean confidence and its accuracy, in each of the ECE's bins."""
        rows = []
        for name in self.names:
            confidence, correct = self.confidence(name), self.correct(name)
            bins = np.where(confidence >= 0, metrics.confidence_bins(np.nan_to_num(confidence)), -1)
            for inside in (bins == index for index in np.unique(bins[bins >= 0])):
                own = np.where(inside, correct, np.nan)[inside.any(axis=1)]
                found = dict(zip(("accuracy", *VALUE), metrics.accuracy_interval(own), strict=True))
                sure = {"answers": inside.sum(), "confidence": 100 * confidence[inside].mean()}
                rows.append(self._about(name) | sure | found)
        return pd.DataFrame(rows)

    def results(self, baseline: str = ZERO_SHOT) -> pd.DataFrame:
        """One row for each method. docs/cli.md describes the columns."""
        content = self.bank.content
        return pd.DataFrame([self._summary(name, baseline, content) for name in self.names])

    def _summary(self, name: str, baseline: str, content: str) -> dict[str, object]:
        outcome, correct, blank = self.outcomes[name], self.correct(name), (np.nan,) * 3
        is_single = outcome.scores is None  # accuracy and calibration assume one label
        columns = {
            ("accuracy", *VALUE): self.measure(name) if is_single else blank,
            GAIN: self.gain(name, baseline),
            ("ece", "ece_low", "ece_high"): self.measure(name, "ECE") if is_single else blank,
        }
        if not is_single:
            columns["map", *VALUE] = self.measure(name)
        has_spread = len(correct) > 1 and is_single
        return {
            "method": name,
            "images": correct.shape[1],
            **{k: v for keys, values in columns.items() for k, v in zip(keys, values, strict=True)},
            "views_used": outcome.views_used,
            "skipped": self.bank.skipped,
            "baseline": baseline,
            "stream": self.stream,
            "orders": len(correct),
            "order_sd": metrics.order_deviation(correct).value if has_spread else np.nan,
            "oracle": outcome.oracle,
            "dataset": self.bank.name,
            "backbone": self.bank.backbone,
            "prompts": outcome.prompts,
            "note": self.note(name),
            "seed": self.seed,
            "options": " ".join(f"{k}={_named(v)}" for k, v in self.options.get(name, {}).items()),
            "transductive": outcome.transductive,
            "changed": self.changed(name, baseline),
            "protocol": self.protocol,
            "bank": content,
            "code": outcome.code,
            **self._about_strays(outcome),
        }

    def note(self, name: str) -> str:
        """What a reader of this method's numbers should know."""
        outcome = self._outcome(name)
        is_drawn = self.stream.startswith(DRAWN)
        limit = ""
        if len(self.orders) == 1 and (outcome.streaming or is_drawn):
            what = "draws of classes" if is_drawn else "orders"
            limit = f"One order: the interval does not show how much other {what} would differ."
        return " ".join(filter(None, [outcome.note, self.bank.caveat, limit]))

    def _about_strays(self, outcome: Outcome) -> dict[str, object]:
        if not (strays := self.bank.strays).any():
            return {}
        known = strays | self.bank.scored
        found = metrics.auroc(self._as_met(outcome.confidence)[:, known], strays[known])
        names = "auroc", "auroc_low", "auroc_high"
        return {"strays": int(strays.sum()), **dict(zip(names, found, strict=True))}

    def predictions(self) -> pd.DataFrame:
        """One row for each method, order and image, in the order of the stream.

        A method that ran once has its rows in every order, so that any two methods can be merged.
        """
        return pd.concat(self.prediction_parts(), ignore_index=True)

    def most_orders(self) -> int:
        return max(len(self.correct(name)) for name in self.names)

    def prediction_parts(self, orders: int = 0) -> Iterator[pd.DataFrame]:
        """`predictions` a few thousand rows at a time, so that writing it takes little memory."""
        labels, paths = self.bank.labels.numpy(), np.array(self.bank.paths, dtype=object)
        class_names, scored = np.array(self.bank.class_names, dtype=object), self.bank.scored
        if self.bank.multi_label:
            label_names = np.array(["; ".join(class_names[mask]) for mask in labels])
            labels = np.array([" ".join(map(str, mask.nonzero()[0])) for mask in labels])
        else:
            label_names = np.where(scored, class_names[labels], "")
        images = np.array(self.bank.rows or range(len(labels)))
        streams = list(enumerate(self.orders[: orders or self.most_orders()]))
        for name in self.names:
            outcome, correct = self.outcomes[name], self._is_right(name)
            if not scored.all():  # a stray is neither right nor wrong
                correct = np.where(scored, correct, np.array(None))
            for (order, stream), start in product(streams, range(0, len(labels), _ROWS_AT_ONCE)):
                rows, own = stream[start : start + _ROWS_AT_ONCE], order % len(outcome.predicted)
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
                if rows:
                    yield part
