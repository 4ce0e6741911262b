"""A paper's table as cells: what this run measured, what it did not and why, and what is quoted."""

from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd

from tta_lib.bank.bank import Bank
from tta_lib.report.means import mean_over_datasets
from tta_lib.report.quoted import AVERAGES, quoted_numbers

COLUMNS = [
    "method", "dataset", "benchmark", "backbone", "images", "views", "prompts", "metric",
    "measured", "ci_low", "ci_high", "status", "note", "synthetic", "vision_language",
]  # fmt: skip
MEASURED = "measured"
_KEY = ["backbone", "method", "benchmark", "metric"]


def cell(
    bank: Bank, method: str, metric: str, result: tuple[float, float, float] | str, note: str = ""
) -> dict[str, Any]:
    """One cell: a value with its interval, or the reason that there is none."""
    place = {
        "method": method,
        "benchmark": bank.benchmark,
        "views": bank.views,
        "prompts": bank.prompts,
        "synthetic": bank.synthetic,
        "vision_language": bank.from_vision_language_model,
    }
    row = bank.identity() | place | {"metric": metric, "note": note}
    if isinstance(result, str):
        return row | {"status": f"not run: {result}"}
    return (
        row
        | dict(zip(("measured", "ci_low", "ci_high"), result, strict=True))
        | {"status": MEASURED}
    )


def _averages(cells: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """The papers' averages where all of their datasets ran, and else a mean of the real ones."""
    real = cells[~cells["synthetic"].eq(True)]
    real = real[real["metric"].isin(["accuracy", "mAP", "ECE", "gain", "seconds for each image"])]
    for _, rows in real.groupby(["backbone", "method", "metric"], sort=False):
        rows = rows.sort_values("images", kind="stable").drop_duplicates("dataset", keep="last")
        done = rows[rows["status"] == MEASURED]
        groups = {
            name: done[done["benchmark"].isin(members)].drop_duplicates("benchmark", keep="last")
            for name, members in AVERAGES.items()
            if set(members) <= set(done["benchmark"])
        }
        if not groups and len(done) == len(rows) > 1:
            groups = {f"mean of {len(done)} real datasets": done}
        for name, group in groups.items():
            value, low, high = mean_over_datasets(
                group[["measured", "ci_low", "ci_high"]].to_numpy().tolist(),
                group["image_group"],
            )
            place = {
                "dataset": name,
                "benchmark": name,
                "images": group["images"].sum(),
                "views": None,
                "note": "",
            }
            yield (
                group.iloc[0].to_dict()
                | place
                | {"measured": value, "ci_low": low, "ci_high": high}
            )


def paper_table(
    name: str, measured: Collection[dict[str, Any]], backbones: Collection[str]
) -> pd.DataFrame:
    """Every cell of this run, then every other cell of the paper's table as "not run".

    A cell's `image_group` is shared by datasets that may share images.
    `paper_value` is quoted, and stands only beside the paper's own backbone and dataset.
    """
    cells = pd.DataFrame(list(measured), columns=[*COLUMNS, "image_group"])
    if len(cells):
        cells = pd.DataFrame([*measured, *_averages(cells)], columns=COLUMNS)
    quoted = quoted_numbers(name).assign(benchmark=lambda table: table["dataset"])
    printed = {tuple(row[_KEY]): row["paper_value"] for _, row in quoted.iterrows()}
    keys = [tuple(key) for key in cells[_KEY].itertuples(index=False)]
    rows = [
        row | {"paper_value": printed.get(key)}
        for row, key in zip(cells.to_dict("records"), keys, strict=True)
    ]
    for row in quoted.to_dict("records"):
        if tuple(row[column] for column in _KEY) not in keys:
            rows.append(row | {"status": f"not run: {_why_not(row, cells, backbones)}"})
    return pd.DataFrame(rows, columns=[*COLUMNS, "paper_value"]).astype(
        {"images": "Int64", "views": "Int64"}
    )


def _why_not(row: dict[str, Any], cells: pd.DataFrame, backbones: Collection[str]) -> str:
    if row["backbone"] not in backbones:
        return f"{row['backbone']} is not a backbone of this run"
    if row["dataset"] in AVERAGES:
        return "not every dataset of this average was run"
    if row["dataset"] not in set(cells["benchmark"]):
        return "the dataset is not in this run"
    return "this run's parameters or data leave this row out"
