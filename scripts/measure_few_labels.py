"""What a few labels are worth: python scripts/measure_few_labels.py OUT.csv [BANK ...]

With no bank named, the four whole test splits in banks/. The bank's labels play the person.
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression

from tta_lib import Bank, load_bank
from tta_lib.evaluate.metrics import accuracy_interval, mean_over_datasets, paired_difference
from tta_lib.evaluate.results import GAIN, VALUE
from tta_lib.evaluate.streams import stream_order
from tta_lib.methods.ours.collection import Collection
from tta_lib.methods.ours.few_labels import FewLabels
from tta_lib.report.tables import for_reading, write_csv

BANKS = Path(__file__).parent.parent / "banks"
TEST = ("oxford_flowers", "caltech-101", "ucf101", "eurosat")
ROUND, COUNTS, DRAWS = 10, (20, 50), 5

Run = tuple[str, int, list[int], torch.Tensor]  # a way, a count, the labelled rows, the answers


def _asked(method: FewLabels, told: torch.Tensor, draw: int | None) -> Iterator[dict[int, int]]:
    """The labels after each round. With a `draw`, one of each round's is of another class."""
    known: dict[int, int] = {}
    chance, classes = np.random.default_rng(draw or 0), method.start.shape[1]
    while len(known) < max(COUNTS):
        rows = method.ask(known, method.probabilities(known), ROUND)
        known = known | {row: int(told[row]) for row in rows}
        if draw is not None:
            row = int(chance.choice(rows))
            known[row] = (known[row] + int(chance.integers(1, classes))) % classes
        if len(known) in COUNTS:
            yield known


def _runs(bank: Bank, method: FewLabels) -> Iterator[Run]:
    features, truth = bank.centres(), bank.labels

    def taught(way: str, known: dict[int, int]) -> Run:
        return f"few-labels, {way}", len(known), [*known], method.probabilities(known).argmax(dim=1)

    def probe(way: str, known: dict[int, int]) -> Run:
        fitted = LogisticRegression(C=100).fit(features[[*known]], [*known.values()])
        return f"linear probe, {way}", len(known), [*known], torch.tensor(fitted.predict(features))

    for known in _asked(method, truth, None):
        yield from (taught("asked", known), probe("asked", known))
    for draw in range(DRAWS):
        yield from (taught("asked, one in ten wrong", k) for k in _asked(method, truth, draw))
    for draw in range(DRAWS):
        for count in COUNTS:
            known = {row: int(truth[row]) for row in stream_order(len(bank), 0, draw)[:count]}
            yield from (taught("random", known), probe("random", known))
        mistakes = (method.start.argmax(dim=1) != truth).tolist()
        rows = [row for row in stream_order(len(bank), 0, draw) if mistakes[row]][: COUNTS[0]]
        yield taught("corrections only", {row: int(truth[row]) for row in rows})


def measure(bank: Bank) -> Iterator[dict[str, Any]]:
    """Accuracy on the images with no label, and the gain on collection on those same images."""
    collection = Collection(bank.text_features, bank.logit_scale)
    method, scored = FewLabels(collection, bank.centres()), dict[tuple[str, int], list[Any]]()
    plain = method.start.argmax(dim=1)
    for way, count, rows, answers in [("collection", 0, [], plain), *_runs(bank, method)]:
        right = 1.0 * np.stack([answers == bank.labels, plain == bank.labels])
        right[:, rows] = np.nan
        scored.setdefault((way, count), []).append(right)
    for (way, count), draws in scored.items():
        ours, theirs = np.stack(draws, axis=1)[:, :, ~np.isnan(draws).all(axis=(0, 1))]
        found = {"accuracy": accuracy_interval(ours), "gain": paired_difference(ours, theirs)}
        about = {"images": len(bank) - count, "method": way, "labels": count, "draws": len(draws)}
        yield bank.identity() | about | found


def table_of(banks: list[Bank]) -> pd.DataFrame:
    rows, alike = [row for bank in banks for row in measure(bank)], dict[Any, list[Any]]()
    for row in rows:
        alike.setdefault((row["method"], row["labels"]), []).append(row)
    for each in alike.values():
        means = {
            name: mean_over_datasets([row[name] for row in each], range(len(each)))
            for name in ("accuracy", "gain")
        }
        about = {"dataset": "mean", "images": sum(row["images"] for row in each)}
        about["backbone"] = ", ".join(dict.fromkeys(row["backbone"] for row in each))
        rows.append(each[0] | about | means)
    columns = "accuracy", *VALUE, *GAIN
    return pd.DataFrame(
        row | dict(zip(columns, (*row["accuracy"], *row["gain"]), strict=True)) for row in rows
    ).assign(baseline="collection")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    warnings.filterwarnings("ignore", "The number of unique classes")
    table = table_of([load_bank(path) for path in sys.argv[2:] or [str(BANKS / n) for n in TEST]])
    write_csv(table, Path(sys.argv[1]))
    print(for_reading(table).to_string(index=False))
