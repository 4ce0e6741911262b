"""claims.md: the answer in words, a picture of it, and then the evidence."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from tta_lib.report import style, tables
from tta_lib.report.claims import (
    FEW_IMAGES,
    ON_OTHER_DATA,
    OTHER_DATA,
    PAPER_BACKBONE,
    TOO_FEW,
    claims,
)
from tta_lib.report.quoted import disagreements

_PAPERS = {
    "RTA": "(Regression-based Test-Time Adaptation) classifies many crops of an image, and keeps "
    "those that a trained regressor expects to be right.",
    "SURE": "(Semantic Uncertainty Regularization) remembers the images that it has seen, and "
    "smooths each answer over a graph of similar classes.",
}
_IN_WORDS = {
    "supported": "The claim holds here",
    "not supported": "The claim does not hold here",
    "inconclusive": "These images do not decide it",
    TOO_FEW: "That is too few images for a verdict",
}
_RULES = f"""\
## How a verdict is reached

Each measurement is a paired difference in points, averaged over the real datasets that ran, with \
a 95% interval. It is taken on the paper's own benchmarks wherever they have {FEW_IMAGES} images \
in all, and otherwise on other data. Synthetic shifts are left out, and so is a small dataset \
where a much larger one ran. On fewer than {FEW_IMAGES} images there is no verdict. On more, \
it follows from the interval alone:

| Kind of claim | Supported | Not supported |
|---|---|---|
| A gain of a printed size | it is above 0 and reaches half that size | it is below half that size |
| A difference within a margin | it is inside the margin | it is outside the margin |
| A direction, with no size | it is above 0 | it is at or below 0 |

Anything else is inconclusive, and a claim with no measurement is not tested. For an error, where \
lower is better, the signs turn round. The intervals are not corrected for the number of claims.

**A verdict speaks of the backbone and data beside it.** On data that is not the paper's, it says \
whether the claim carries over, and neither confirms nor refutes the paper's own numbers. "Of \
another table" means that the paper uses these benchmarks, but measures this claim on others. \
The printed size is that of the same backbone and benchmarks where the paper has one, and \
otherwise its mean on ViT-B/16.

A claim's main row is the one on the paper's data, then on ViT-B/16, then on the most images. It \
rests on our default reading of the paper, and both sides of a difference have the same prompts. \
Other backbones and readings are judged by the same rule, below.
"""


def headline_rows(judged: pd.DataFrame) -> pd.DataFrame:
    """One row for each claim. The choice does not look at what was measured."""
    ranks = {
        "has_verdict": judged["verdict"] != TOO_FEW,
        "is_papers_data": judged["whose_data"] != OTHER_DATA,
        "is_papers_backbone": judged["backbone"] == PAPER_BACKBONE,
    }
    ranked = judged.assign(**ranks).sort_values([*ranks, "images"], ascending=False, kind="stable")
    return ranked.drop_duplicates("key").sort_index()


def _interval(row: Any) -> str:
    return f"{row.measured:+.2f} [{row.ci_low:+.2f}, {row.ci_high:+.2f}]"


def _name(row: Any) -> str:
    return claims()[row.key]["short"] + (" (oracle)" if row.oracle else "")


def _source(row: Any) -> tables.Link | str:
    """The paper's table or figure, as this run fills it in."""
    paper, kind, number = re.findall(r"(\w+) .*?(Table|Figure)s? (\d+)", row.source)[0]
    name = f"{paper}_{kind}{int(number):02}".lower()
    target = f"tables/{name}.md" if kind == "Table" else f"figures/{name}.png"
    return tables.Link(row.source, target) if row.verdict != "not tested" else row.source


def _summary(paper: str, rows: pd.DataFrame, readings: pd.DataFrame) -> Iterator[str]:
    yield f"**{paper}** {_PAPERS[paper]}"
    tested = rows[rows["verdict"] != "not tested"]
    for row in tested.itertuples():
        if question := claims()[row.key].get("in words"):
            is_own = row.whose_data != OTHER_DATA
            whose = "from its own test sets" if is_own else "which are not the paper's"
            size, side = f"{abs(row.measured):.1f}", "higher" if row.measured > 0 else "lower"
            found = "the same" if size == "0.0" else f"{size} points {side}"
            yield (
                f"The paper says that {question}, by {abs(row.paper_value):.1f} points. On "
                f"{row.backbone} and {row.images:,} images, {whose}, we find it {found}. "
                f"{_IN_WORDS[row.verdict]}."
            )
    counts = rows["verdict"].value_counts().items()
    yield f"Of its {len(rows)} claims: {', '.join(f'{n} {verdict}' for verdict, n in counts)}."
    own = ((tested["whose_data"] != OTHER_DATA) & (tested["verdict"] != TOO_FEW)).sum()
    yield f"The paper's own data is behind {own} of those verdicts."
    held = tested[tested["verdict"] == "supported"]
    if oracles := held["oracle"].sum():
        yield (
            f"Of those supported, {oracles} {'is' if oracles == 1 else 'are'} about an oracle, "
            "which is told each image's true label and so cannot be used."
        )
    others = readings.merge(tested[["key", "backbone"]].astype(object)).query(
        "verdict == 'supported' and reading != @other", local_dict={"other": ON_OTHER_DATA}
    )
    if rescued := set(others["key"]) - set(held["key"]):
        yield f"Another reading of the paper supports {len(rescued)} more."
    elif readings["key"].isin(rows["key"]).any():
        yield "None of the other readings of the paper that we tried supports more."


def _evidence(rows: pd.DataFrame, readings: pd.DataFrame) -> Iterator[str]:
    for row in rows.dropna(subset="measured").itertuples():
        yield (
            f"- {tables.markdown_text(row.backbone)}: {_interval(row)}, {row.verdict}. On "
            f"{row.images:,} images of {tables.markdown_text(row.data)} ({row.whose_data}), with "
            f"the prompts {tables.markdown_text(row.prompts)}."
        )
        for other in readings.itertuples():
            if (other.key, other.backbone) == (row.key, row.backbone):
                images = "" if other.images == row.images else f", on {other.images:,} images"
                if other.data != row.data:
                    images += f" ({tables.markdown_text(other.data)})"
                reading = tables.markdown_text(other.reading)
                yield f"  - {reading}: {_interval(other)}, {other.verdict}{images}."


def as_markdown(judged: pd.DataFrame, profile: str, readings: pd.DataFrame) -> str:
    def line(row: Any) -> dict[str, object]:
        measured = (
            f"{_interval(row)} on {row.backbone}, {row.images:,} images"
            if row.verdict != "not tested"
            else ""
        )
        return {
            "Claim": row.claim + (" (an oracle)" if row.oracle else ""),
            "Paper (quoted)": "" if pd.isna(row.paper_value) else f"{row.paper_value:+.2f}",
            "Measured": measured,
            "Data": "" if pd.isna(row.whose_data) else row.whose_data,
            "See": _source(row),
            "Verdict": row.verdict,
        }

    main = headline_rows(judged)
    by_paper = {paper: main[main["source"].str.split().str[0] == paper] for paper in _PAPERS}
    parts = ["# Do the papers' claims hold?\n"]
    parts += [" ".join(_summary(*each, readings)) + "\n" for each in by_paper.items()]
    if len(main[main["verdict"] != TOO_FEW].dropna(subset=["measured", "paper_value"])):
        parts.append("![Each claim's size in the paper, and as measured](figures/claims.png)\n")
    parts.append(f"These are the {len(main)} claims, as the `{profile}` profile measures them.\n")
    for paper, rows in by_paper.items():
        parts += [f"## {paper}\n", tables.to_markdown(pd.DataFrame(map(line, rows.itertuples())))]
    parts += [_RULES, "## The evidence, with other backbones and readings\n"]
    for row in main.dropna(subset="measured").itertuples():
        evidence = _evidence(judged[judged["key"] == row.key], readings)
        parts += [f"**{_name(row)}** ({row.source})\n", "\n".join(evidence) + "\n"]
    parts += ["## Printed numbers that disagree with each other\n", "All of these are quoted.\n"]
    return "\n".join(parts + [f"- {tables.markdown_text(each)}" for each in disagreements()]) + "\n"


@style.styled()
def claimed_against_measured(judged: pd.DataFrame) -> Figure | None:
    rows = headline_rows(judged).dropna(subset=["measured", "paper_value"])
    if rows.empty:
        return None
    names = [
        f"{_name(row)}\n{row.backbone}, {row.images:,} images"
        + (", not the paper's" if row.whose_data == OTHER_DATA else " of the paper's")
        + ", too few for a verdict" * (row.verdict == TOO_FEW)
        for row in rows.itertuples()
    ]
    figure, (ax,) = style.panels(1, "Claimed against measured", (9, 1.5 + 0.52 * len(rows)))
    ax.hlines(names, rows["ci_low"], rows["ci_high"], color=style.BLUE)
    ax.plot(rows["measured"], names, "o", ms=9, label="measured, with its 95% interval")
    ax.plot(rows["paper_value"], names, "D", ms=8, label="the paper's, on its own data (quoted)")
    ax.axvline(0, color=style.GREY, lw=1.2)
    ax.set(xlabel="difference, in percentage points", ylim=(len(rows) - 0.5, -0.5))
    ax.tick_params(labeltop=True)
    ax.grid()
    style.legend_below(figure, [ax])
    return figure
