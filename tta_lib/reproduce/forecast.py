"""Which of the papers' printed cells a planned run will fill, and what that may cost."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import pandas as pd

from tta_lib.bank import Bank
from tta_lib.encode.cost import GPU_RATES, bank_bytes
from tta_lib.evaluate.building import needs_of
from tta_lib.registry import METHODS, method_class
from tta_lib.report.quoted import AVERAGES, quoted_numbers, quoted_tables
from tta_lib.reproduce.planned import Planned
from tta_lib.reproduce.sources import Source
from tta_lib.reproduce.store import needs_encoding
from tta_lib.support.errors import TTAError, some

FILLED = "filled"
_NOTEBOOK = {"rta": "03b", "sure": "05"}
# The methods that need the model, and how often the two reproductions run each on a bank.
_TUNERS = {
    "views": "tpt tpt c-tpt c-tpt difftpt dynaprompt tpt+rta r-tpt sals ttl",
    "multi-label": "tpt difftpt rlcf ml-tta",
}
_OTHER_RUNS = {"views": 120, "multi-label": 10, "stream": 80, "features": 80, "tuning": 30}


def _why_not(run: Planned, table: str, label: str, bank: Bank) -> str | None:
    """What keeps one row of a printed table from running on `bank`."""
    settings, name = run.settings, label.partition(",")[0].lower()
    if name in ("svr", "lightgbm", "xgboost", "catboost"):
        if name.endswith("boost") and not find_spec(name):
            return 'it needs pip install ".[regressors]"'
        name = "rta"
    if (views := re.search(r"(\d+) views", label)) and int(views[1]) not in run.view_counts(bank):
        return "view_counts or the bank's views leave it out"
    noise = re.search(r"(\d+)% wrong", label)
    if noise and int(noise[1]) not in (80, *range(100, 0, -20 * settings.sweep_step)):
        return "sweep_step leaves it out"
    if label == "SURE, CoOp" and not settings.coop:
        return "no checkpoint; set coop"
    if label.startswith("RTA, ImageNet"):
        others = {b.benchmark for b in run.on_offer("views") if b.backbone == bank.backbone}
        if label[5:] not in others - {bank.benchmark}:
            return "it trains on that set, which must be another of this run"
    if label == "RTA, true labels":
        labelled = (b for b in run.on_offer("regression") if len(b.class_names) == 1000)
        if not any(labelled):
            return "the regression set has no ImageNet labels"
    name = name if name in METHODS else "sure" if table.startswith("sure") else "zero-shot"
    return run.obstacle(bank, name, run.extras(name, bank))


def _cells_of(run: Planned, table: str, notebooks: Sequence[str]) -> Iterator[dict[str, Any]]:
    notebook, banks, kept = _NOTEBOOK[table.partition("_")[0]], defaultdict(list), set()
    for bank in run.tested_in(notebook) if notebook in notebooks else ():
        banks[bank.backbone, bank.benchmark].append(bank)
    with suppress(TTAError):  # the dry run reports that by itself
        for piece in run.earlier_pieces(notebook):
            done = (row for row in piece.rows.get(table, []) if row["status"] == "measured")
            kept |= {(piece.backbone, piece.benchmark, row["method"]) for row in done}

    def status(backbone: str, dataset: str, label: str) -> str:
        if dataset in AVERAGES:
            is_whole = all(status(backbone, each, label) == FILLED for each in AVERAGES[dataset])
            return FILLED if is_whole else "an average needs all of its datasets"
        reasons = [_why_not(run, table, label, bank) for bank in banks[backbone, dataset]]
        if None in reasons or (backbone, dataset, label) in kept:
            return FILLED
        return (
            str(reasons[0]) if reasons else "the dataset, backbone or notebook is not in this run"
        )

    for row in quoted_numbers(table).itertuples():
        cell = {
            "table": table,
            "backbone": row.backbone,
            "dataset": row.dataset,
            "method": row.method,
        }
        yield cell | {"status": status(row.backbone, row.dataset, row.method)}


def planned_cells(run: Planned, notebooks: Sequence[str]) -> pd.DataFrame:
    """The papers' printed cells, each with the `status` that this run would give it."""
    return pd.DataFrame(c for table in quoted_tables() for c in _cells_of(run, table, notebooks))


def describe_cells(cells: pd.DataFrame) -> str:
    lines = ["The papers' printed cells. Any other dataset or backbone gets columns of its own."]
    for table, rows in cells.groupby("table", sort=False):
        filled = rows[rows["status"] == FILLED]
        lines.append(f"  {table}: {len(filled)} of {len(rows)} will be filled")
        for backbone, own in filled.groupby("backbone", sort=False):
            by_dataset = own.groupby("dataset", sort=False)["method"].unique().map("; ".join)
            for methods, datasets in by_dataset.groupby(by_dataset, sort=False):
                lines.append(f"    {backbone} on {', '.join(datasets.index)}: {methods}")
        left = rows[~rows["status"].str.match(f"{FILLED}|the dataset,|an average")]
        for reason, own in left.groupby("status", sort=False):
            where = some(list(own["dataset"].unique()), 3)
            lines.append(f"    Not {'; '.join(own['method'].unique())} on {where}: {reason}")
    return "\n".join(lines)


def describe_costs(run: Planned, sources: list[Source]) -> str:
    costs: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    orders = run.settings.orders
    for role in dict.fromkeys(source.role for source in sources):
        for source, bank in zip(
            (s for s in sources if s.role == role), run.on_offer(role), strict=True
        ):
            own, views, images = costs[bank.name], len(bank) * bank.views, len(bank)
            if needs_encoding(source, run.settings):
                own["encoding, h"] += (
                    max(views / GPU_RATES["views"], images / GPU_RATES["files"]) / 3600
                )
                own["disk, GB"] += bank_bytes(source.backbone, views) / 1e9
            for name in _TUNERS.get(role, "").split():
                if not run.obstacle(bank, name, run.extras(name, bank)):
                    needs, times = needs_of(name, {}), orders if method_class(name).streaming else 1
                    seconds = (
                        needs.text_passes * images * len(bank.class_names) / GPU_RATES["prompts"]
                    )
                    seconds += needs.transformer * 3 * views / GPU_RATES["float32 views"]
                    own["tuning, h"] += times * seconds / 3600
            own["other methods, h"] += _OTHER_RUNS.get(role, 0) * images / GPU_RATES["steps"] / 3600
    columns = ["encoding, h", "tuning, h", "other methods, h", "disk, GB"]
    table = pd.DataFrame(list(costs.values()), list(costs), columns, float).fillna(0)
    table.loc["In all"] = table.sum()
    cap = f"{limit:,} prompts" if (limit := run.settings.prompt_limit) else "nothing"
    return (
        "GPU hours and disk. These are estimates, and none has been measured on a GPU: "
        f"docs/gpu.md has their basis.\n{table.round(2).to_string()}\n"
        f"Prompt tuning is capped at {cap} for each cell. --set prompt_limit=N changes that."
    )
