"""A paper's table as cells: what this run measured, what it did not and why, and what is quoted."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from tta_lib.bank.bank import Bank
from tta_lib.evaluate import Interval
from tta_lib.evaluate.results import SECONDS
from tta_lib.report.groups import Group, dataset_groups, mean_of
from tta_lib.report.quoted import AVERAGES, quoted_numbers

COLUMNS = [
    "method", "dataset", "benchmark", "backbone", "images", "views", "prompts", "metric",
    "measured", "ci_low", "ci_high", "status", "note", "synthetic", "vision_language", "orders",
    "bank", "code",
]  # fmt: skip
MEASURED = "measured"
_KEY = ["backbone", "method", "benchmark", "metric"]
_AVERAGED = ("accuracy", "mAP", "ECE", "gain", SECONDS)


class Entry(NamedTuple):
    """One cell: a value with its interval, or the reason that there is none."""

    bank: Bank
    method: str
    metric: str
    result: Interval | str
    details: dict[str, Any] = {}  # noqa: RUF012


def _row(entry: Entry) -> dict[str, Any]:
    bank, result = entry.bank, entry.result
    row = bank.identity() | {"method": entry.method, "metric": entry.metric, "note": ""}
    row |= {"benchmark": bank.benchmark, "views": bank.views, "prompts": bank.prompts}
    row |= {"synthetic": bank.synthetic, "vision_language": bank.from_vision_language_model}
    if isinstance(result, str):
        return row | {"status": f"not run: {result}"} | entry.details
    found = dict(zip(("measured", "ci_low", "ci_high"), result, strict=True))
    return row | found | {"status": MEASURED} | entry.details


def _means(group: Group, banks: list[Bank], is_alone: bool) -> dict[str, list[Bank]]:
    """The papers' averages where all of their datasets are here, and else one of our own."""
    own = {bank.benchmark: bank for bank in banks}
    found = {n: [own[b] for b in each] for n, each in AVERAGES.items() if set(each) <= set(own)}
    kind = (
        "real datasets" if is_alone else f"{group[1]} {'benchmarks' if group[2] else 'stand-ins'}"
    )
    return found or ({f"mean of {len(banks)} {kind}": banks} if len(banks) > 1 else {})


def _averages(entries: Sequence[Entry]) -> Iterator[dict[str, Any]]:
    """A row's mean takes each dataset's largest bank on which that row ran."""
    whole = dataset_groups(tuple(dict.fromkeys(entry.bank for entry in entries)))
    rows: dict[tuple[str, str], dict[Bank, Entry]] = {}
    for entry in (entry for entry in entries if entry.metric in _AVERAGED):
        ran = {} if isinstance(entry.result, str) else {entry.bank: entry}
        rows.setdefault((entry.method, entry.metric), {}).update(ran)
    columns: dict[Any, list[Bank]] = {}  # by name, metric and banks
    found: dict[Any, Any] = {}
    for row, of in rows.items():
        for group, banks in dataset_groups(tuple(of)).items():
            if len(banks) == len(whole[group]):
                is_alone = sum(other[0] == group[0] for other in whole) == 1
                for name, members in _means(group, banks, is_alone).items():
                    columns[column := (name, row[1], *members)] = members
                    found[column, row[0]] = [of[bank] for bank in members]
    for column, banks in columns.items():
        place = {"dataset": column[0], "benchmark": column[0], "images": sum(map(len, banks))}
        for method in (
            method for (method, metric), of in rows.items() if of and metric == column[1]
        ):
            own: Any = found.get((column, method)) or [
                rows[method, column[1]].get(b) for b in banks
            ]
            result: Interval | str = "it did not run on every bank of this mean"
            details: dict[str, Any] = {"views": None}
            if all(own):
                result = mean_of([entry.result for entry in own], banks)
                for name in ("prompts", "bank", "code"):
                    every = (entry.details.get(name, "") for entry in own)
                    details[name] = " ".join(dict.fromkeys(every))
            yield _row(Entry(banks[0], method, column[1], result, details | place))


def paper_table(name: str, entries: Sequence[Entry]) -> pd.DataFrame:
    """Every cell of this run, then every other cell of the paper's table as "not run".

    `paper_value` is quoted, and stands only beside the paper's own backbone and dataset.
    """
    rows = [*map(_row, entries), *_averages(entries)]
    quoted = quoted_numbers(name).assign(benchmark=lambda table: table["dataset"])
    printed = {tuple(row[column] for column in _KEY): row for row in quoted.to_dict("records")}
    keys = [tuple(row[column] for column in _KEY) for row in rows]
    for row, key in zip(rows, keys, strict=True):
        row["paper_value"] = printed.get(key, {}).get("paper_value")
    ours = set(keys)
    for row in (row for key, row in printed.items() if key not in ours):
        rows.append(row | {"status": f"not run: {_why_not(row, ours)}"})
    table = pd.DataFrame(rows, columns=[*COLUMNS, "paper_value"])
    return table.astype({"images": "Int64", "views": "Int64", "orders": "Int64"})


def _why_not(row: dict[str, Any], ours: set[tuple[Any, ...]]) -> str:
    benchmarks = {benchmark for backbone, _, benchmark, _ in ours if backbone == row["backbone"]}
    if not benchmarks:
        return f"this run has no bank of {row['backbone']} for this table"
    if row["dataset"] in benchmarks:
        return "this run's parameters or data leave this row out"
    if row["dataset"] in AVERAGES:
        return "not every dataset of this average was run"
    return "the dataset is not in this run"
