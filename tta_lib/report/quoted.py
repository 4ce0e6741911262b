"""The numbers that the two papers print. They live in quoted.csv, and are never measurements.

A blank is a cell that the paper has and that we could not read in our copy of it.
"""

from functools import cache
from pathlib import Path

import pandas as pd

from tta_lib.data.benchmarks import BENCHMARKS

_NATURAL = [name for name, each in BENCHMARKS.items() if each.family == "natural shift"]
AVERAGES = {
    "natural shift average": _NATURAL,
    "OOD average": [name for name in _NATURAL if name != "ImageNet"],
    "cross-domain average": [n for n, each in BENCHMARKS.items() if each.family == "cross-domain"],
}


@cache
def _everything() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("quoted.csv"))


def quoted_tables() -> list[str]:
    return sorted(_everything()["table"].unique())


def quoted_numbers(table: str) -> pd.DataFrame:
    """A printed table, such as "rta_table03": backbone, method, dataset, metric, paper_value."""
    return _everything().query("table == @table").drop(columns="table").reset_index(drop=True)


@cache
def quoted_row(table: str, backbone: str, method: str, metric: str) -> pd.Series:
    rows = quoted_numbers(table).query(
        "backbone == @backbone and method == @method and metric == @metric"
    )
    return rows.set_index("dataset")["paper_value"]


def disagreements() -> list[str]:
    """Printed numbers that contradict other printed numbers, found by arithmetic alone."""
    found = []
    accuracies = _everything().query("metric == 'accuracy'").dropna()
    for (table, backbone, method), rows in accuracies.groupby(
        ["table", "backbone", "method"], sort=False
    ):
        row = rows.set_index("dataset")["paper_value"]
        for average, members in AVERAGES.items():
            if {average, *members} <= set(row.index) and abs(
                row[members].mean() - row[average]
            ) > 0.1:
                found.append(
                    f"{table}, {backbone}, {method}: the {average} is printed as "
                    f"{row[average]:.2f}, and its cells average {row[members].mean():.2f}."
                )
    costs = quoted_numbers("sure_table03").pivot(
        index="method", columns="metric", values="paper_value"
    )
    for method, row in costs.iterrows():
        gain = row["accuracy"] - costs["accuracy"]["zero-shot"]
        if abs(gain - row["gain"]) > 0.1:
            found.append(
                f"sure_table03, {method}: the gain is printed as {row['gain']:.2f}, "
                f"and its accuracies give {gain:.2f}."
            )
    for method in ("TPT", "AWT", "DPE"):
        row = quoted_row("rta_table08", "ViT-B/16", method, "accuracy")
        if row["ImageNet-V2"] == row["ImageNet-A"]:
            found.append(
                f"rta_table08, {method}: ImageNet-V2 repeats ImageNet-A's {row['ImageNet-A']:.2f}."
            )
    if quoted_numbers("rta_table07").equals(quoted_numbers("rta_table12")):
        found.append("rta_table07 and rta_table12 are the same table.")
    tpt, sals = (quoted_row("sure_table10", "ViT-B/16", m, "accuracy") for m in ("TPT", "SaLS"))
    found += [
        f"sure_table10, {name}: TPT has {tpt[name]:.2f} and TPT with SaLS {sals[name]:.2f}, "
        "but SaLS cannot change an answer."
        for name in tpt.index[tpt != sals]
    ]
    return found
