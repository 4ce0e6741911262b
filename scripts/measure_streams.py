"""Methods by kinds of stream: measure_streams.py OUT BANK BANK [BANK ...]

The banks need one backbone and different classes: each lends its images to the one before it, as
strays and as another domain. It writes OUT/streams.csv, and a figure of the means over the banks.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch
from tta_lib.report.means import mean_interval, mean_over_datasets

from tta_lib import Bank, compare, load_bank
from tta_lib.evaluate import Comparison
from tta_lib.report import charts, style
from tta_lib.report.tables import write_csv
from tta_lib.reproduce.banks import benchmark_of_file
from tta_lib.support.folders import staged_folder

METHODS = ["zero-shot", "sure", "tda", "dota", "sure-plus", "stata", "collection"]
GAIN, DRAWS = ["gain", "gain_low", "gain_high"], 8


def after_another_domain(bank: Bank, other: Bank) -> Comparison:
    """1,000 images of `other`, then 1,000 of `bank`, with both lists of classes as one."""
    text = torch.cat([bank.text_features, other.text_features])
    names = [*bank.class_names, *(f"{other.name}: {name}" for name in other.class_names)]
    other = replace(other, labels=other.labels + len(bank.class_names), benchmark=bank.benchmark)
    both = [replace(b.subset(1000), text_features=text, class_names=names) for b in (other, bank)]
    return compare(both, METHODS, orders=1, continual=True).by_bank()[1]


def cases(bank: Bank, other: Bank) -> Iterator[tuple[str, list[Comparison]]]:
    for kind in ("shuffled", "bursts", "dirichlet", "sorted", "imbalanced"):
        yield kind, [compare(bank, METHODS, orders=1, stream=kind)]
    few = [compare(bank, METHODS, orders=1, stream="few-classes", seed=s) for s in range(DRAWS)]
    yield "few-classes", few
    yield "70% strays", [compare(bank.subset(600), METHODS, orders=1, strays=other.subset(1400))]
    yield "new domain", [after_another_domain(bank, other)]
    yield "20 images", [compare(bank.subset(20, s), METHODS, orders=1) for s in range(DRAWS)]


def summary(runs: list[Comparison]) -> pd.DataFrame:
    """Several draws give their mean gain, with an interval over the draws."""
    tables = pd.concat(run.results() for run in runs)
    if len(runs) == 1:
        return tables
    by_method = tables.groupby("method", sort=False)
    table = by_method[["dataset", "backbone", "oracle", "transductive"]].first()
    table[GAIN] = [mean_interval(gains) for _, gains in by_method["gain"]]
    one_image = 100 / by_method["images"].sum()  # so that draws which all agree keep a width
    table["gain_low"] = table["gain_low"].clip(upper=table["gain"] - one_image)
    table["gain_high"] = table["gain_high"].clip(lower=table["gain"] + one_image)
    return table.assign(images=by_method["images"].sum(), draws=len(runs)).reset_index()


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    banks = [(Path(path), load_bank(path)) for path in sys.argv[2:]]
    known = [replace(b, benchmark=b.benchmark or benchmark_of_file(path)) for path, b in banks]
    results = pd.concat(
        summary(runs).assign(stream=kind)
        for bank, other in zip(known, known[1:] + known[:1], strict=True)
        for kind, runs in cases(bank, other)
    )
    others = results[results["method"] != "zero-shot"]
    means = pd.DataFrame(
        rows.iloc[0].to_dict()
        | dict(zip(GAIN, mean_over_datasets(rows[GAIN].values, rows["dataset"]), strict=True))
        for _, rows in others.groupby(["stream", "method"], sort=False)
    )
    with staged_folder(Path(sys.argv[1]), "measure_streams.py", outdated=()) as stage:
        write_csv(results, stage / "streams.csv")
        caption = f"Means over the datasets, with 95% intervals. {style.provenance(known)}"
        style.save(charts.gains_by_stream(means), caption, stage / "streams")
