"""A paper's table for reading: what ran, why the rest did not, and what is quoted."""

from collections.abc import Callable, Iterator
from html import escape
from typing import Any, NamedTuple

import pandas as pd

from tta_lib.data.benchmarks import BENCHMARKS
from tta_lib.report import tables
from tta_lib.report.claims_page import interval
from tta_lib.report.paper_tables import MEASURED
from tta_lib.report.quoted import quoted_numbers
from tta_lib.report.style import backbone_label
from tta_lib.support.errors import some

GAP = "-"
_FORMATS = {
    "seconds for each image": ".2g",
    "gain": "+.2f",
    "Pearson": "+.3f",
    "Spearman": "+.3f",
    "Pearson p": ".1e",
    "Spearman p": ".1e",
}


class Section(NamedTuple):
    kind: str  # measured, claims, beside (ours and the paper's, on its own split) or quoted
    heading: str
    grid: pd.DataFrame


def _grid(
    rows: pd.DataFrame, column: Callable[[Any], str], text: Callable[[Any], str]
) -> pd.DataFrame:
    grid: dict[str, dict[str, str]] = {}
    for row in rows.itertuples():
        grid.setdefault(row.method, {"method": row.method})[column(row)] = text(row)
    return pd.DataFrame(list(grid.values())).fillna("not printed")


def _number(row: Any) -> str:
    form = _FORMATS.get(row.metric, ".2f")
    interval = "" if pd.isna(row.ci_low) else f" [{row.ci_low:{form}}, {row.ci_high:{form}}]"
    return f"{row.measured:{form}}{interval}"


def _beside_the_paper(ran: pd.DataFrame) -> Iterator[Section]:
    """Only a whole test split on the paper's backbone can be compared with a printed number."""
    sizes = ran["benchmark"].map({name: each.images for name, each in BENCHMARKS.items()})
    comparable = ran[ran["paper_value"].notna() & ran["images"].eq(sizes).fillna(False)]
    for (backbone, metric), rows in comparable.groupby(["backbone", "metric"], sort=False):
        grid = rows[["benchmark", "method", "prompts"]].assign(
            ours=list(map(_number, rows.itertuples())),
            **{"the paper's (quoted)": rows["paper_value"].map("{:g}".format)},
        )
        heading = f"On the paper's whole splits, beside its numbers: {metric}, {backbone}"
        yield Section("beside", heading, grid.sort_values("benchmark", kind="stable"))


def _claims(judged: pd.DataFrame) -> Section:
    """With the two means of which each is the difference."""
    rows = [
        {
            "claim": row.claim + f" ({row.reading.lower()})" * bool(row.reading),
            "on": f"{row.backbone}: {row.data} ({row.images:,})",
            "this row": row.method + f": {row.method_value:.2f}" * pd.notna(row.baseline),
            "less this row": f"{row.baseline}: {row.baseline_value:.2f}" * pd.notna(row.baseline),
            "is": interval(row),
            "verdict": row.verdict + f". {row.note}" * bool(row.note),
        }
        for row in judged.itertuples()
    ]
    return Section("claims", "The claims that rest on this table", pd.DataFrame(rows))


def reasons(table: pd.DataFrame) -> list[str]:
    """A line for each reason that cells did not run, for a table's page and for the dry run."""
    lines = []
    for status, rows in table[table["status"] != MEASURED].groupby("status", sort=False):
        where = some(list(rows["dataset"].unique()), 10)
        is_whole_column = rows["images"].isna().all() and "row" not in str(status)
        what = "" if is_whole_column else f"{'; '.join(rows['method'].unique())} on "
        lines.append(f"{what}{where}: {status}")
    return lines


def layout(
    name: str, table: pd.DataFrame, judged: pd.DataFrame | None = None
) -> tuple[list[Section], list[str]]:
    """A grid of what ran for each backbone and metric, the quoted grids, and footnotes."""
    ran, numbers = table[table["status"] == MEASURED], dict[str, int]()
    # Where the rows name their views, each dataset keeps to one column.
    views_vary = table["method"].str.contains(r", \d+ views$").any()

    def heading(row: Any) -> str:
        has_views = not views_vary and pd.notna(row.views) and row.views > 1
        return f"{row.dataset} ({row.images:,}{f' x {row.views:.0f}' if has_views else ''})"

    def value(row: Any) -> str:
        is_measured = row.status == MEASURED
        remark = row.note if is_measured else f"N{row.status[1:].rstrip('.')}."
        has_remark = isinstance(remark, str) and remark
        mark = f" ({numbers.setdefault(remark, len(numbers) + 1)})" if has_remark else ""
        return (_number(row) if is_measured else GAP) + mark

    def printed(row: Any) -> str:
        return "not legible" if pd.isna(row.paper_value) else f"{row.paper_value:g}"

    sections, dashes = [], []
    for (backbone, metric), rows in ran.groupby(["backbone", "metric"], sort=False):
        title = (
            f"Measured: {metric}, {backbone_label(str(backbone), rows['vision_language'].all())}"
        )
        own = table[(table["backbone"] == backbone) & (table["metric"] == metric)]
        own = own[own["method"].isin(rows["method"]) & own["images"].notna()]
        columns = pd.Series(map(heading, own.itertuples()), own.index)
        shown = own[columns.isin(columns[rows.index])]
        sections.append(Section("measured", title, _grid(shown, heading, value)))
        dashes += list(shown.index)
    sections += [_claims(judged)] if judged is not None and len(judged) else []
    sections += _beside_the_paper(ran)
    for (backbone, metric), rows in quoted_numbers(name).groupby(
        ["backbone", "metric"], sort=False
    ):
        grid = _grid(rows, lambda row: row.dataset, printed)
        sections.append(Section("quoted", f"Quoted from the paper: {metric}, {backbone}", grid))
    sizes = "images" if views_vary else "images x views"
    notes = [f"Headings give ({sizes}). Brackets are 95% intervals."] if len(ran) else []
    notes += [f"({number}) {remark}" for remark, number in numbers.items()]
    notes += [f"{line}." for line in reasons(table.drop(dashes))]
    if len(ran) < len(table):
        command = f"--profile paper --data DATA --only {'03b' if name.startswith('rta') else '05'}"
        notes.append(f"To fill it in: tta reproduce {command}.")
    if quoted_numbers(name)["paper_value"].isna().any():
        notes.append(
            '"Not legible" is a number that the paper prints, and our copy of it has lost.'
        )
    return sections, notes


def as_markdown(name: str, title: str, sections: list[Section], notes: list[str]) -> str:
    """What was measured, then the notes on it, and last the paper's own cells."""
    ours, quoted = list[str](), list[str]()
    for section in sections:
        part = f"## {tables.markdown_text(section.heading)}\n\n{tables.to_markdown(section.grid)}"
        (quoted if section.kind == "quoted" else ours).append(part)
    opening = (
        f"[The CSV]({name}.csv) has every cell, with the bank and the code that made it. "
        "[The notes](#notes) say why a cell is a dash, and what else did not run.\n"
    )
    remarks = (f"{tables.markdown_text(note)}\n" for note in notes)
    return "\n".join([f"# {title}\n", opening, *ours, "## Notes\n", *remarks, *quoted])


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
        parts[section.kind != "quoted"] += (
            f"<p><b>{escape(section.heading)}</b></p>{tables.to_html(section.grid)}"
        )
    return (
        f"<h4>{escape(title)}</h4>{parts[True] or '<p>Nothing in this table ran.</p>'}"
        f"<p><small>{'<br>'.join(map(escape, notes))}</small></p>"
        f"<details><summary>The paper's own cells (quoted)</summary>{parts[False]}</details>"
    )
