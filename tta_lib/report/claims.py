"""A verdict on each of the papers' claims, computed from a run's evidence by a fixed rule."""

import math
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from tta_lib.data.benchmarks import BENCHMARKS
from tta_lib.report.means import mean_over_datasets
from tta_lib.report.quoted import AVERAGES, quoted_row
from tta_lib.report.style import backbone_label

PAPER_BACKBONE = "ViT-B/16"
FEW_IMAGES, TOO_FEW = 100, "too few images"
OTHER_DATA, ON_OTHER_DATA = "not the paper's", "On other data"
_COLUMNS = [
    "claim", "source", "paper_value", "measured", "ci_low", "ci_high", "backbone", "images",
    "verdict", "whose_data", "data", "prompts", "key", "oracle",
]  # fmt: skip


@cache
def claims() -> dict[str, dict[str, Any]]:
    return yaml.safe_load(Path(__file__).with_name("claims.yaml").read_text("utf-8"))


def paper_value(
    claim: Mapping[str, Any], backbone: str = PAPER_BACKBONE, benchmarks: Collection[str] = ()
) -> float:
    """The printed size, for this backbone and these benchmarks as far as the table has them."""
    if "printed" not in claim:
        return math.nan
    table, method, baseline, metric = (*claim["printed"], "accuracy")[:4]
    if quoted_row(table, backbone, method, metric).dropna().empty:
        backbone = PAPER_BACKBONE
    values = quoted_row(table, backbone, method, metric)
    if baseline:
        values = values - quoted_row(table, backbone, baseline, metric)
    values, average = values.dropna(), f"{claim['data']} average"
    if len(benchmarks) and set(benchmarks) <= set(values.index):
        values = values[list(benchmarks)]
    elif baseline and average in values:
        return round(float(values[average]), 2)
    return round(float(values.drop(list(AVERAGES), errors="ignore").mean()), 2)


def verdict(claim: Mapping[str, Any], low: float, high: float, size: float) -> str:
    rule = claim.get("rule", "gain")
    if rule == "within":
        margin = claim["margin"]
        holds, fails = -margin <= low and high <= margin, low > margin or high < -margin
    elif rule == "positive":
        holds, fails = low > 0, high <= 0
    else:
        fails = high < abs(size) / 2
        holds = low > 0 and not fails
    return "supported" if holds else "not supported" if fails else "inconclusive"


def _whose_data(claim: Mapping[str, Any], rows: pd.DataFrame) -> str:
    if rows["benchmark"].isna().any():
        return OTHER_DATA
    wanted = {n: each.images for n, each in BENCHMARKS.items() if each.family == claim["data"]}
    found = dict(zip(rows["benchmark"], rows["images"], strict=True))
    # Some multi-label images have no label and are dropped, so counts need not match exactly.
    if all(found.get(name, 0) >= 0.9 * images for name, images in wanted.items()):
        return "the paper's"
    return "part of the paper's" if set(found) <= set(wanted) else "the paper's, of another table"


def _best_rows(claim: Mapping[str, Any], rows: pd.DataFrame) -> pd.DataFrame:
    """The paper's own benchmarks come first, and then other data of the claim's kind."""
    # The same dataset may have run as a small multi-view bank and as a long stream.
    rows = rows.sort_values("images", kind="stable").drop_duplicates("dataset", keep="last")
    is_papers, is_its_kind = rows["benchmark"].notna(), rows["family"] == claim["data"]
    choices = [is_papers & is_its_kind, is_papers & claim.get("any data", False), is_its_kind]
    enough = (rows[each] for each in choices if rows[each]["images"].sum() >= FEW_IMAGES)
    rows = next(enough, rows[is_its_kind] if is_its_kind.any() else rows)
    # Datasets weigh the same, so a tiny one would drown what much larger ones show.
    is_tiny = (rows["images"] < FEW_IMAGES) & (rows["images"] < rows["images"].max() / 2)
    return rows[~is_tiny] if (rows["images"] >= FEW_IMAGES).any() else rows


def _judged(claim: Mapping[str, Any], evidence: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for backbone, found in evidence.groupby("backbone", sort=False):
        rows = _best_rows(claim, found)
        value, low, high = mean_over_datasets(
            rows[["measured", "ci_low", "ci_high"]].to_numpy().tolist(), rows["image_group"]
        )
        # Evidence counts an improvement as positive. A reader expects a lower error to be negative.
        shown = (-value, -high, -low) if claim.get("lower is better") else (value, low, high)
        images = rows["images"].sum()
        size = paper_value(claim, str(backbone), rows["benchmark"].tolist())
        yield {
            **dict(zip(("measured", "ci_low", "ci_high"), shown, strict=True)),
            "paper_value": size,
            "backbone": backbone_label(str(backbone), all(rows.get("vision_language", []))),
            "images": images,
            "verdict": verdict(claim, low, high, size) if images >= FEW_IMAGES else TOO_FEW,
            "whose_data": _whose_data(claim, rows),
            "data": "; ".join(sorted(rows["dataset"])),
            "prompts": "; ".join(sorted(set(rows["prompts"]))),
        }


def _stated(key: str) -> dict[str, Any]:
    claim = claims()[key]
    return {
        "key": key,
        "claim": claim["claim"],
        "source": claim["source"],
        "paper_value": paper_value(claim),
        "oracle": claim.get("oracle", False),
    }


def judge(evidence: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """A row for each claim and backbone. `evidence` maps a claim's key to its measurements."""
    rows = []
    for key, claim in claims().items():
        judged = list(_judged(claim, evidence[key])) if key in evidence else []
        rows += [_stated(key) | row for row in judged or [{"verdict": "not tested"}]]
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"images": "Int64"})


def judge_readings(evidence: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """`judge`'s rows for the other readings, whose evidence is named KEY.READING, and for other
    data where the paper's own decides the verdict."""
    others = []
    for name, found in sorted(evidence.items()):
        key, _, reading = name.partition(".")
        if reading:
            others.append((key, found["reading"].iloc[0], found))
            continue
        for _, rows in found.groupby("backbone", sort=False):
            if _best_rows(claims()[key], rows)["benchmark"].notna().all():
                others.append((key, ON_OTHER_DATA, rows[rows["benchmark"].isna()]))
    judged = [
        _stated(key) | row | {"reading": reading}
        for key, reading, found in others
        for row in _judged(claims()[key], found)
    ]
    return pd.DataFrame(judged, columns=["reading", *_COLUMNS])
