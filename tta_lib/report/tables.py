"""Tables for people and for files."""

import csv
import html
import re
from collections import UserString
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tta_lib.support.files import naming
from tta_lib.support.text_files import any_names


def _as_text(value: object) -> object:
    """Keep a spreadsheet from running a class or file name as a formula."""
    is_formula = isinstance(value, str) and value.lstrip()[:1] in ("=", "+", "-", "@")
    return f"'{value}" if is_formula else value


@any_names()
def to_csv(table: pd.DataFrame, header: bool = True) -> str:
    text_columns = table.select_dtypes(exclude=["number", "bool"]).columns
    table = table.assign(**{str(name): table[name].map(_as_text) for name in text_columns})
    # The csv module quotes only the line ending that it writes, and readers split on \r too.
    has_return = any(table[name].astype(str).str.contains("\r").any() for name in text_columns)
    has_return |= any("\r" in str(name) for name in table)
    quoting = csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL
    return table.rename(columns=_as_text).to_csv(
        index=False, header=header, float_format="%.6g", lineterminator="\n", quoting=quoting
    )


def write_csv(table: pd.DataFrame | Iterable[pd.DataFrame], path: Path) -> None:
    """Write a table, or its parts one after another."""
    with naming(path), path.open("wb") as file:
        for index, part in enumerate([table] if isinstance(table, pd.DataFrame) else table):
            # A file's name need not be valid Unicode; its bytes are kept as they are.
            file.write(to_csv(part, header=index == 0).encode(errors="surrogateescape"))


_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
_LATEX |= {"[": "{[}", "]": "{]}", "*": "{*}"} | {sign: f"\\{sign}" for sign in "&%$#_{}"}


class Bold(UserString):
    """A cell that Markdown and LaTeX show in bold."""


class Link(NamedTuple):
    """A cell that Markdown shows as a link."""

    text: str
    target: str


def latex_text(value: object) -> str:
    return " ".join(str(value).split()).translate(str.maketrans(_LATEX))


def markdown_text(value: object) -> str:
    text = html.escape(" ".join(str(value).split()), quote=False)
    return re.sub(r"[\\`*_|$~]|(?<=\])\(", lambda sign: f"\\{sign[0]}", text)


@any_names()
def _as_markup(table: pd.DataFrame, escape: Callable[[object], str], bold: str, form: str) -> str:
    def cell(value: object) -> str:
        if isinstance(value, Link):
            return f"[{escape(value.text)}]({value.target})"
        return bold % escape(value) if isinstance(value, Bold) else escape(value)

    text = table.astype(object).where(table.notna(), "").map(cell).rename(columns=escape)
    return text.to_markdown(index=False, tablefmt=form, disable_numparse=True) + "\n"


def to_markdown(table: pd.DataFrame) -> str:
    return _as_markup(table, markdown_text, "**%s**", "github")


def to_latex(table: pd.DataFrame) -> str:
    """A tabular that needs no package. pandas' own escaping misses < > | and [, so ours is used."""
    return _as_markup(table, latex_text, r"\textbf{%s}", "latex_raw")


@any_names()
def to_html(table: pd.DataFrame) -> str:
    # The classes tell MathJax to leave dollar signs alone.
    with pd.option_context("display.max_colwidth", None):
        return table.to_html(index=False, na_rep="", classes="tex2jax_ignore mathjax_ignore")


def method_labels(results: pd.DataFrame) -> pd.Series:
    """Method names, with every oracle marked, and every method that sees the whole set first."""
    labels = results["method"]
    for mark in ("transductive", "oracle"):
        if mark in results:
            labels = labels.mask(results[mark].eq(True), results["method"] + f" ({mark})")
    return labels


# A value's column -> its interval's columns, its heading and its format.
_INTERVALS = {
    "accuracy": ("ci_low", "ci_high", "accuracy %", ".2f"),
    "map": ("ci_low", "ci_high", "mAP %", ".2f"),
    "percent": ("ci_low", "ci_high", "%", ".1f"),
    "correlation": ("ci_low", "ci_high", "correlation", "+.2f"),
    "r_squared": ("ci_low", "ci_high", "R squared", "+.2f"),
    "gain": ("gain_low", "gain_high", "gain", "+.2f"),
    "auroc": ("auroc_low", "auroc_high", "strays' AUROC %", ".1f"),
    "ece": ("ece_low", "ece_high", "ECE %", ".1f"),
}
_DETAILS = ["baseline", "stream", "orders", "order_sd", "oracle", "prompts", "seed", "options"]
_DETAILS += ["transductive", "changed", "image_group", "protocol", "bank", "code"]


def renamed(table: pd.DataFrame, names: Mapping[str, str]) -> pd.DataFrame:
    """With a user's names for methods and datasets."""
    columns = table.columns.intersection(["method", "baseline", "dataset"])
    return table.assign(**{c: table[c].map(lambda name: names.get(name, name)) for c in columns})


def sizes(results: pd.DataFrame) -> str:
    """Backbone, data and sample size, for a caption."""
    most = results.groupby(["dataset", "backbone"], sort=False)["images"].max().items()
    return "; ".join(f"{name} ({model}): {images:,} images" for (name, model), images in most) + "."


def paper_title(name: str) -> str:
    """rta_table03 -> RTA Table 3."""
    paper, kind = name[:-2].split("_")
    return f"{paper.upper()} {kind.title()} {int(name[-2:])}"


def interval_columns(value: str) -> tuple[str, str]:
    return _INTERVALS[value][:2]


@any_names()
def for_reading(table: pd.DataFrame) -> pd.DataFrame:
    """The table with each value and its 95% interval in one cell, and without the small print."""
    shown = table.replace("", None).dropna(axis="columns", how="all").copy()
    if "skipped" in shown and not shown["skipped"].any():
        shown = shown.drop(columns="skipped")
    if "method" in table:
        shown["method"] = method_labels(table)
    for value, (low, high, heading, form) in _INTERVALS.items():
        if {value, low, high} <= set(shown):
            rows = table[[value, low, high]].itertuples(index=False)
            shown[value] = [f"{v:{form}} [{lo:{form}}, {hi:{form}}]" for v, lo, hi in rows]
            if value == "gain" and "baseline" in table:
                heading = f"gain on {' or '.join(table['baseline'].unique())}"
            shown = shown.drop(columns=[low, high]).rename(columns={value: heading})
    if "note" in shown:
        shown["note"] = shown["note"].fillna("")
    first = [name for name in ("dataset", "backbone", "images") if name in shown]
    hidden = set(_DETAILS)
    if "protocol" in table and (table["protocol"] != "same").any():
        hidden -= {"protocol", "prompts"}
    if "stream" in table and table["stream"].nunique() > 1:
        hidden -= {"stream"}
    if "printed (quoted)" in table:
        hidden -= {"prompts"}
    rest = [name for name in shown if name not in first and name not in hidden]
    return shown[first + rest].round(3).rename(columns=lambda name: str(name).replace("_", " "))


def meaning(row: Any) -> str:
    """A row of `Comparison.results` as one plain sentence."""
    name = row.method
    if row.oracle:
        name += " (an oracle, which is told the label)"
    elif getattr(row, "transductive", False):
        name += " (which sees all of the images first)"
    if row.changed == 0:
        return f"{name} gives the same answers as {row.baseline} on all {row.images:,} images."
    size = f"{abs(row.gain):.1f} points ({row.gain_low:+.1f} to {row.gain_high:+.1f})"
    if row.gain_low > 0 or row.gain_high < 0:
        return f"{name} is {'better' if row.gain > 0 else 'worse'} than {row.baseline}, by {size}."
    lead = f"{'ahead' if row.gain >= 0 else 'behind'} by {size}"
    if (spread := getattr(row, "order_sd", 0)) > (row.gain_high - row.gain_low) / 7:
        return (
            f"{name} is not distinguishable from {row.baseline}: it is {lead}, and its orders "
            f"differ by {spread:.1f} points (SD). Run more orders."
        )
    # The interval shrinks with the root of the images. Doubling gives an 80% chance of settling it.
    sought, half = max(abs(row.gain), 0.5), (row.gain_high - row.gain_low) / 2
    needed = int(float(f"{2 * row.images * max(1, half / sought) ** 2:.2g}"))
    return (
        f"{name} is not distinguishable from {row.baseline} on these {row.images:,} images; "
        f"about {needed:,} would settle a difference of {sought:.1f} points. So far it is {lead}."
    )
