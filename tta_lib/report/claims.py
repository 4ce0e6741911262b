"""A verdict on each of the papers' claims, computed from a run's evidence by a fixed rule."""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from tta_lib.data.benchmarks import BENCHMARKS
from tta_lib.report.means import mean_over_datasets
from tta_lib.report.quoted import AVERAGES, quoted_row
from tta_lib.report.style import backbone_label

__all__: list[str] = []

PAPER_BACKBONE = "ViT-B/16"
FEW_IMAGES = 100
_COLUMNS = [
    "claim", "source", "paper_value", "measured", "ci_low", "ci_high", "backbone", "images",
    "verdict", "differs_from_paper", "data", "key", "oracle",
]  # fmt: skip


@cache
def claims() -> dict[str, dict[str, Any]]:
    return yaml.safe_load(Path(__file__).with_name("claims.yaml").read_text("utf-8"))


def paper_value(claim: Mapping[str, Any]) -> float:
    if "printed" not in claim:
        return math.nan
    table, method, baseline, metric = (*claim["printed"], "accuracy")[:4]
    values = quoted_row(table, PAPER_BACKBONE, method, metric)
    if baseline:
        values = values - quoted_row(table, PAPER_BACKBONE, baseline, metric)
    average = f"{claim['data']} average"
    return round(
        float(
            values[average]
            if baseline and average in values
            else values.drop(list(AVERAGES), errors="ignore").mean()
        ),
        2,
    )


def verdict(claim: Mapping[str, Any], low: float, high: float) -> str:
    rule = claim.get("rule", "gain")
    if rule == "within":
        margin = claim["margin"]
        holds, fails = -margin <= low and high <= margin, low > margin or high < -margin
    elif rule == "positive":
        holds, fails = low > 0, high <= 0
    else:
        fails = high < abs(paper_value(claim)) / 2
        holds = low > 0 and not fails
    return "supported" if holds else "not supported" if fails else "inconclusive"


def _differences(claim: Mapping[str, Any], backbone: str, rows: pd.DataFrame) -> str:
    wanted = {
        name: each.images for name, each in BENCHMARKS.items() if each.family == claim["data"]
    }
    found = dict(zip(rows["benchmark"], rows["images"], strict=True))
    # Some multi-label images have no label and are dropped, so counts need not match exactly.
    is_whole = all(found.get(name, 0) >= 0.9 * images for name, images in wanted.items())
    data = "" if is_whole else "a part of the data" if set(found) <= set(wanted) else "other data"
    parts = ["other backbone" if backbone != PAPER_BACKBONE else "", data]
    return ", ".join(part for part in parts if part) or "no"


def _judged(claim: Mapping[str, Any], evidence: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for backbone, rows in evidence.groupby("backbone", sort=False):
        # The same dataset may have run as a small multi-view bank and as a long stream.
        rows = rows.sort_values("images", kind="stable").drop_duplicates("dataset", keep="last")
        # The claim's own kind of data if there is any; otherwise whatever there is.
        if (rows["family"] == claim["data"]).any():
            rows = rows[rows["family"] == claim["data"]]
        # Datasets weigh the same, so a tiny one would drown what the whole ones show.
        if (rows["images"] >= FEW_IMAGES).any():
            rows = rows[rows["images"] >= FEW_IMAGES]
        value, low, high = mean_over_datasets(
            rows[["measured", "ci_low", "ci_high"]].to_numpy().tolist(), rows["image_group"]
        )
        # Evidence counts an improvement as positive. A reader expects a lower error to be negative.
        shown = (-value, -high, -low) if claim.get("lower is better") else (value, low, high)
        yield {
            **dict(zip(("measured", "ci_low", "ci_high"), shown, strict=True)),
            "backbone": backbone_label(str(backbone), all(rows.get("vision_language", []))),
            "images": rows["images"].sum(),
            "verdict": verdict(claim, low, high),
            "differs_from_paper": _differences(claim, str(backbone), rows),
            "data": "; ".join(sorted(rows["dataset"])),
        }


def judge(evidence: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """A row for each claim and backbone. `evidence` maps a claim's key to its measurements."""
    rows = []
    for key, claim in claims().items():
        stated = {
            "claim": claim["claim"],
            "source": claim["source"],
            "paper_value": paper_value(claim),
            "oracle": claim.get("oracle", False),
        }
        judged = list(_judged(claim, evidence[key])) if key in evidence else []
        rows += [stated | row | {"key": key} for row in judged or [{"verdict": "not tested"}]]
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"images": "Int64"})


def judge_readings(evidence: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """`judge`'s rows for the other readings, whose evidence is named KEY.READING."""
    rows = [
        row | {"reading": measurements["reading"].iloc[0]}
        for name, measurements in sorted(evidence.items())
        if "." in name
        for row in judge({name.partition(".")[0]: measurements}).to_dict("records")
        if row["verdict"] != "not tested"
    ]
    return pd.DataFrame(rows, columns=["reading", *_COLUMNS])
