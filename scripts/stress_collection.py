"""`collection` where its assumptions fail: stress_collection.py OUT.csv BANK [BANK ...]

Each bank is cut down in four ways, eight times each. A row has the mean gain on zero-shot, and an
interval over those draws.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

from tta_lib import Bank, compare, load_bank
from tta_lib.bank.overlap import image_groups
from tta_lib.report.means import mean_interval
from tta_lib.report.tables import write_csv
from tta_lib.support.folders import staged_folder


def hard_cases(bank: Bank, seed: int) -> Iterator[tuple[str, Bank]]:
    generator, count = torch.Generator().manual_seed(seed), len(bank.class_names)
    places = torch.randperm(count, generator=generator)[bank.labels]
    draws = torch.rand(len(bank), generator=generator)
    yield "a tenth of the classes", bank.take((places < count / 10).nonzero()[:, 0].tolist())
    yield "50 to 1", bank.take((draws < 50 ** (-places / count)).nonzero()[:, 0].tolist())
    yield "20 images", bank.subset(20, seed)
    pair = (bank.text_features @ bank.text_features[bank.labels[draws.argmin()]]).topk(2).indices
    two = bank.take(torch.isin(bank.labels, pair).nonzero()[:, 0].tolist())
    text, labels = bank.text_features[pair], (two.labels == pair[1]).long()
    yield (
        "two like classes",
        replace(two, labels=labels, text_features=text, class_names=["a", "b"]),
    )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    rows = []
    out, banks = Path(sys.argv[1]), list(map(load_bank, sys.argv[2:]))
    for bank, group in zip(banks, image_groups(banks), strict=True):
        gains: dict[str, list[float]] = {}
        for seed in range(8):
            for case, part in hard_cases(bank, seed):
                gain = compare(part, "collection").gain("collection")
                gains.setdefault(case, []).append(gain.value)
        for case, values in gains.items():
            interval = zip(("gain", "gain_low", "gain_high"), mean_interval(values), strict=True)
            rows.append(bank.identity() | {"case": case, **dict(interval), "image_group": group})
    with staged_folder(out.parent, "stress_collection.py", [out.name], outdated=()) as stage:
        write_csv(pd.DataFrame(rows), stage / out.name)
