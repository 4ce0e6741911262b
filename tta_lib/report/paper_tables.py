"""A paper's table as cells: what this run measured, what it did not and why, and what is quoted."""

from collections.abc import Callable, Collection, Iterator
from html import escape
from typing import Any, NamedTuple

import pandas as pd

from tta_lib.encode.bank import Bank
from tta_lib.evaluate.metrics import mean_over_datasets
from tta_lib.report import tables
from tta_lib.report.quoted import AVERAGES, QUOTED_ONLY, quoted_numbers
from tta_lib.report.style import backbone_label

__all__ = ["cell"]

COLUMNS = [
    "method", "dataset", "benchmark", "backbone", "images", "views", "prompts", "metric",
    "measured", "ci_low", "ci_high", "status", "note",
]  # fmt: skip
MEASURED = "measured"
_KEY = ["backbone", "method", "benchmark", "metric"]
_FORMATS = {
    "seconds for each image": ".2g",
    "gain": "+.2f",
    "Pearson": "+.3f",
    "Spearman": "+.3f",
    "Pearson p": ".1e",
    "Spearman p": ".1e",
}


def cell(
    bank: Bank, method: str, metric: str, result: tuple[float, float, float] | str, note: str = ""
) -> dict[str, Any]:
    """One cell: a value with its interval, or the reason that there is none."""
    place = {
        "method": method,
        "benchmark": bank.benchmark,
        "views": bank.views,
        "prompts": bank.prompts,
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
    real = cells[~cells["dataset"].str.contains("(synthetic)", regex=False)]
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
                group[["measured", "ci_low", "ci_high"]].to_numpy().tolist()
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

    `paper_value` is quoted, and stands only beside the paper's own backbone and dataset.
    """
    cells = pd.DataFrame(list(measured), columns=COLUMNS)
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
    if row["method"] in QUOTED_ONLY:
        return "not implemented here, so quoted only"
    if row["backbone"] not in backbones:
        return f"{row['backbone']} is not a backbone of this run"
    if row["dataset"] in AVERAGES:
        return "not every dataset of this average was run"
    if row["dataset"] not in set(cells["benchmark"]):
        return "the dataset is not in this run"
    return "this run's parameters or data leave this row out"


class Section(NamedTuple):
    kind: str  # measured, empty or quoted
    heading: str
    grid: pd.DataFrame


def _grid(
    rows: pd.DataFrame, column: Callable[[Any], str], text: Callable[[Any], str]
) -> pd.DataFrame:
    grid: dict[str, dict[str, str]] = {}
    for row in rows.itertuples():
        grid.setdefault(row.method, {"method": row.method})[column(row)] = text(row)
    return pd.DataFrame(list(grid.values())).fillna("n/a")


def layout(name: str, table: pd.DataFrame) -> tuple[list[Section], list[str]]:
    """A grid for each backbone and metric, the quoted grids apart from those, and footnotes."""
    remarks = table["note"].where(table["status"] == MEASURED, table["status"]).fillna("")
    numbers = {remark: number for number, remark in enumerate(remarks[remarks != ""].unique(), 1)}

    # Where the rows name their views, each dataset keeps to one column.
    views_vary = table["method"].str.contains(r", \d+ views$").any()

    def heading(row: Any) -> str:
        views = (
            f" x {row.views}" if not views_vary and pd.notna(row.views) and row.views > 1 else ""
        )
        return row.dataset if pd.isna(row.images) else f"{row.dataset} ({row.images:,}{views})"

    def value(row: Any) -> str:
        if row.status != MEASURED:
            return f"not run ({numbers[row.status]})"
        form = _FORMATS.get(row.metric, ".2f")
        interval = "" if pd.isna(row.ci_low) else f" [{row.ci_low:{form}}, {row.ci_high:{form}}]"
        return f"{row.measured:{form}}{interval}" + (
            f" ({numbers[row.note]})" if row.note in numbers else ""
        )

    def printed(row: Any) -> str:
        return "not legible" if pd.isna(row.paper_value) else f"{row.paper_value:g}"

    sections = []
    for (backbone, metric), rows in table.groupby(["backbone", "metric"], sort=False):
        kind = "measured" if rows["images"].notna().any() else "empty"
        state = "Measured" if kind == "measured" else "Not run"
        title = f"{state}: {metric}, {backbone_label(str(backbone))}"
        sections.append(Section(kind, title, _grid(rows, heading, value)))
    for (backbone, metric), rows in quoted_numbers(name).groupby(
        ["backbone", "metric"], sort=False
    ):
        grid = _grid(rows, lambda row: row.dataset, printed)
        sections.append(Section("quoted", f"Quoted from the paper: {metric}, {backbone}", grid))
    notes = [f"({number}) {remark}" for remark, number in numbers.items()]
    sizes = "images" if views_vary else "images x views"
    return sections, [f"Headings give ({sizes}). Brackets are 95% intervals.", *notes]


def as_markdown(title: str, sections: list[Section], notes: list[str]) -> str:
    parts = [
        f"## {tables.markdown_text(s.heading)}\n\n{tables.to_markdown(s.grid)}" for s in sections
    ]
    return "\n".join(
        [f"# {title}\n", *parts, *(f"{tables.markdown_text(note)}\n" for note in notes)]
    )


def as_latex(title: str, sections: list[Section], notes: list[str]) -> str:
    parts = [
        f"\\paragraph{{{tables.latex_text(s.heading)}}}\\mbox{{}}\n\n{tables.to_latex(s.grid)}"
        for s in sections
    ]
    return "\n".join(
        [
            f"\\subsection*{{{tables.latex_text(title)}}}\n",
            *parts,
            *(f"{tables.latex_text(note)}\n" for note in notes),
        ]
    )


def as_html(title: str, sections: list[Section], notes: list[str]) -> str:
    """What was measured, with the paper's own cells folded away below it."""
    parts = {True: "", False: ""}
    for section in sections:
        parts[section.kind == "measured"] += (
            f"<p><b>{escape(section.heading)}</b></p>{tables.to_html(section.grid)}"
        )
    return (
        f"<h4>{escape(title)}</h4>{parts[True] or '<p><b>Not run</b> on this profile.</p>'}"
        f"<p><small>{'<br>'.join(map(escape, notes))}</small></p>"
        f"<details><summary>The paper's own cells (quoted)</summary>{parts[False]}</details>"
    )
