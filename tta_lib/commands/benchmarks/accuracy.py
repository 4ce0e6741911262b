"""What an inexact engine costs: two banks of the same views, compared image by image."""

import torch

from tta_lib.bank import Bank
from tta_lib.commands.benchmarks.timing import Row
from tta_lib.encode.resuming import differences
from tta_lib.evaluate import accuracy_interval, compare, paired_difference
from tta_lib.support.errors import TTAError


def accuracy_rows(baseline: Bank, other: Bank, device: str) -> list[Row]:
    if not (baseline._manifest and other._manifest) or baseline.multi_label:
        raise TTAError("--compare takes two single-label banks that `tta encode` wrote.")
    changed = differences(baseline._manifest, other._manifest)
    if others := [each for each in changed if not each.startswith("engine")]:
        raise TTAError(f"The banks must differ only in their engine, not in: {'; '.join(others)}.")
    pairs = ((baseline.feature_rows.one(n), other.feature_rows.one(n)) for n in range(len(other)))
    cosine = float(torch.stack([(a * b).sum(dim=1).mean() for a, b in pairs]).mean())
    methods = ["zero-shot", "entropy"][: baseline.views]
    before, after = (compare(bank, methods, device=device) for bank in (baseline, other))
    rows: list[Row] = []
    for method in methods:
        accuracy = accuracy_interval(after.correct(method))
        gain = paired_difference(after.correct(method), before.correct(method))
        rows.append(
            other.identity()
            | {"views": other.views, "engine": other.engine, "method": method}
            | dict(zip(("accuracy", "ci_low", "ci_high"), accuracy, strict=True))
            | dict(zip(("gain", "gain_low", "gain_high"), gain, strict=True))
            | {"baseline": baseline.engine, "mean_cosine": cosine}
        )
    return rows
