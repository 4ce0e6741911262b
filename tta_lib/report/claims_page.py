"""claims.md: the answer in words, a picture of it, and then the evidence."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from tta_lib.evaluate.results import ZERO_SHOT
from tta_lib.report import claims as rules
from tta_lib.report import style, tables
from tta_lib.report.claims import KINDEST, NOT_TESTED, OTHER_DATA, SUPPORTED, TOO_FEW, Claim
from tta_lib.report.groups import FEW_IMAGES
from tta_lib.report.quoted import disagreements
from tta_lib.report.tables import markdown_text

_PAPERS = {
    "RTA": "(Regression-based Test-Time Adaptation) classifies many crops of an image, and keeps "
    "those that a trained regressor expects to be right.",
    "SURE": "(Semantic Uncertainty Regularization) remembers the images that it has seen, and "
    "smooths each answer over a graph of similar classes.",
}
_RULES = f"""\
## How a verdict is reached

Each measurement is a paired difference in points, averaged over the datasets, with a 95% \
interval. The interval covers the images, and whatever differs between runs: the order of the \
stream, and a regressor's training rows. One run cannot show that part. On fewer than \
{FEW_IMAGES} images there is no verdict. On more, it follows from the interval alone:

| Verdict | The interval |
|---|---|
| {SUPPORTED} | is above 0, and reaches the printed size. Given a margin, it is inside that |
| {rules.SMALLER} | is above 0, and all below the printed size |
| {rules.DIRECTION} | is above 0, and no size is printed |
| not supported | reaches 0 or below, and not the printed size. Given a margin, it is outside that |
| inconclusive | holds both 0 and the printed size, or crosses the margin |

Where the printed difference is negative, as for an error, the signs turn round. A row says so if \
its verdict needs a baseline to collapse, which is to lose over {rules.COLLAPSE} points to \
zero-shot. The intervals are not corrected for the number of claims.

**A verdict speaks of the backbone and data beside it.** On other data than the paper's, it says \
whether the claim carries over, and neither confirms nor refutes the paper's own numbers.
"""
_OUR_RULES = """\
A claim's main row is the one on the paper's own benchmarks, then on ViT-B/16, then on the most \
images. "Of another table" means that the paper uses these benchmarks, but measures this claim on \
others. Synthetic shifts are left out, and so is a tiny dataset where a much larger one ran.

The printed size is that of the same backbone and benchmarks. † marks one that is not: it is the \
paper's mean over its own sets, beside our mean over other sets or fewer. Where the paper has none \
for the backbone, it is ViT-B/16's.

"As printed" is our default reading of the paper. "At its kindest" is the reading with the best \
accuracy on validation images, of those in [readings.csv](readings.csv). The test images have \
no say in that choice.
"""


def headline_rows(judged: pd.DataFrame) -> pd.DataFrame:
    """One row for each claim. The choice does not look at what was measured."""
    ranks = {
        "has_verdict": judged["verdict"] != TOO_FEW,
        "is_papers_data": judged["whose_data"] != OTHER_DATA,
        "is_papers_backbone": judged["backbone"] == rules.PAPER_BACKBONE,
    }
    ranked = judged.assign(**ranks).sort_values([*ranks, "images"], ascending=False, kind="stable")
    return ranked.drop_duplicates("key").sort_index()


def interval(row: Any) -> str:
    return f"{row.measured:+.2f} [{row.ci_low:+.2f}, {row.ci_high:+.2f}]"


def _text(value: Any) -> str:
    return "" if pd.isna(value) else str(value)


def _verdict(row: Any) -> str:
    return f"{row.verdict}. {row.note}" if _text(row.note) else str(row.verdict)


def _needs_collapse(row: Any) -> bool:
    return "collapses" in _text(row.note)


def _name(claims: Sequence[Claim], row: Any) -> str:
    short = next(claim.short for claim in claims if claim.key == row.key) or row.claim
    return short + " (oracle)" * (row.oracle is True)


def _kindest(row: Any, others: pd.DataFrame) -> Any:
    same = (others["key"] == row.key) & (others["backbone"] == row.backbone)
    return next(others[same & (others.get("reading") == KINDEST)].itertuples(), None)


def _found(row: Any) -> str:
    size, side = f"{abs(row.measured):.1f}", "higher" if row.measured > 0 else "lower"
    return "the same" if size == "0.0" else f"{size} points {side}"


def _qualified(row: Any) -> str:
    return row.verdict + " only by a collapse" * _needs_collapse(row)


def _counts(rows: pd.DataFrame) -> str:
    counts = Counter(map(_qualified, rows.itertuples())).most_common()
    return "; ".join(f"{count} {verdict}" for verdict, count in counts)


def _holds(row: Any) -> bool:
    return bool(row and row.verdict == SUPPORTED and not _needs_collapse(row))


def _main_rows(claims: Sequence[Claim], rows: pd.DataFrame) -> list[tuple[Any, str]]:
    """The tested claims that claims.yaml puts in words, each with those words."""
    words = {claim.key: claim.in_words for claim in claims}
    tested = rows[rows["verdict"] != NOT_TESTED].itertuples()
    return [(row, words[row.key]) for row in tested if words[row.key]]


def _where(row: Any) -> str:
    whose = "which are not the paper's" if row.whose_data == OTHER_DATA else "of its own sets"
    return f"{row.backbone} and {row.images:,} images {whose}"


def _in_short(paper: str, claims: Sequence[Claim], rows: Any, others: pd.DataFrame) -> str:
    """A verdict and two sentences: on the gain over the plain model, and on all of the claims."""
    verdict, first = NOT_TESTED, "None of its main claims could run"
    if main := _main_rows(claims, rows):
        row, words = min(main, key=lambda pair: pair[0].baseline != ZERO_SHOT)
        verdict, size = _qualified(row), abs(row.paper_value)
        first = f"The paper says that {words}, by {size:.1f} points, and on {_where(row)} we find "
        first += f"it {_found(row)}"
        if kindest := _kindest(row, others):
            first += f" (at its kindest {_found(kindest)}: {_qualified(kindest)})"
    held = list(filter(_holds, rows.itertuples()))
    oracles = sum(row.oracle is True for row in held)
    failed = (rows["verdict"] == "not supported").sum()
    return (
        f"**{paper}'s main claim: {verdict}.** {first}. Of all its {len(rows)} claims, we count "
        f"{len(held)} as supported"
        + f" ({oracles} about an oracle, which is told the true label)"
        * (oracles > 0)
        + f", {failed} as not supported, and {len(rows) - len(held) - failed} as partly right or "
        "still open.\n"
    )


def _summary(paper: str, claims: Sequence[Claim], rows: Any, others: pd.DataFrame) -> Iterator[str]:
    yield f"{paper} {_PAPERS[paper]} Its {len(rows)} claims, as printed: {_counts(rows)}.\n"
    main = [(row, words, _kindest(row, others)) for row, words in _main_rows(claims, rows)]
    for row, words, kindest in sorted(main, key=lambda m: not (_holds(m[0]) or _holds(m[2]))):
        said = (
            f"The paper says that {words}, by {abs(row.paper_value):.1f} points. On {_where(row)}, "
            f"we find it {_found(row)} ({_verdict(row).rstrip('.')})."
        )
        if kindest:
            said += f" At its kindest it is {_found(kindest)} ({_verdict(kindest).rstrip('.')})."
        yield f"{said}\n"


def _evidence(rows: pd.DataFrame, others: pd.DataFrame) -> Iterator[str]:
    for row in rows.dropna(subset="measured").itertuples():
        whose = f" ({row.whose_data})" * bool(_text(row.whose_data))
        yield "- " + markdown_text(
            f"{row.backbone}: {interval(row)}, {_verdict(row).rstrip('.')}. On {row.images:,} "
            f"images of {row.data}{whose}, with the prompts {row.prompts}."
        )
        for other in others.itertuples():
            if (other.key, other.backbone) == (row.key, row.backbone):
                images = "" if other.images == row.images else f", on {other.images:,} images"
                images += f" ({other.data})" * (other.data != row.data)
                said = f"{other.reading}{images}: {interval(other)}, {_verdict(other).rstrip('.')}."
                yield f"  - {markdown_text(said)}"


def _grid(rows: pd.DataFrame, others: pd.DataFrame) -> str:
    def line(row: Any) -> dict[str, object]:
        is_tested, kindest = row.verdict != NOT_TESTED, _kindest(row, others)
        printed = "" if pd.isna(row.paper_value) else f"{row.paper_value:+.2f}"
        page = f"tables/{row.table}.md" if _text(row.table) else "details.md"
        return {
            "Claim": row.claim + " (an oracle)" * (row.oracle is True),
            "Paper (quoted)": printed + " †" * bool(_text(row.printed_for)),
            "Measured": f"{interval(row)} on {row.backbone}, {row.images:,} images"
            if is_tested
            else "",
            "Stream": row.stream if rows["stream"].nunique() > 1 else "",
            "Data": _text(row.whose_data),
            "See": tables.Link(_title(row), page) if is_tested else _text(row.source),
            KINDEST: f"{interval(kindest)}, {_verdict(kindest)}" if kindest else "",
            "Verdict": _verdict(row),
        }

    grid = pd.DataFrame(map(line, rows.itertuples()))
    return tables.to_markdown(grid.loc[:, (grid != "").any()])


def _title(row: Any) -> str:
    return tables.paper_title(row.table) if _text(row.table) else _text(row.source) or "the table"


def as_markdown(
    claims: Sequence[Claim], judged: pd.DataFrame, others: pd.DataFrame, picture: str
) -> str:
    """For our two papers, or for a user's. Theirs shows every row, and ours the main ones."""
    is_ours = claims is rules.our_claims()
    main = headline_rows(judged) if is_ours else judged
    papers = {p: main[main["source"].str.startswith(p)] for p in _PAPERS if is_ours}
    parts = ["# Do the papers' claims hold?\n" if is_ours else "# Do the claims hold?\n"]
    parts += [_in_short(paper, claims, rows, others) for paper, rows in papers.items()]
    parts += [] if is_ours else [f"The verdicts: {_counts(main)}.\n"]
    if main["measured"].notna().any():
        parts.append(f"![Each claim's size in the paper, and as measured]({picture})\n")
    for heading, rows in (papers or {"The claims": main}).items():
        summary = _summary(heading, claims, rows, others) if is_ours else ()
        parts += [f"## {heading}\n", *summary, _grid(rows, others)]
    parts += [_RULES, *[_OUR_RULES] * is_ours, "## The evidence\n"]
    for row in main.dropna(subset="measured").drop_duplicates("key").itertuples():
        evidence = _evidence(judged[judged["key"] == row.key], others)
        parts += [f"**{markdown_text(_name(claims, row))}**\n", "\n".join(evidence) + "\n"]
    if is_ours:
        parts += ["## Printed numbers that disagree with each other\n", "All are quoted.\n"]
        parts += [f"- {markdown_text(each)}" for each in disagreements()]
    return "\n".join(parts).rstrip() + "\n"


@style.styled()
def claimed_against_measured(
    claims: Sequence[Claim], rows: pd.DataFrame, others: pd.DataFrame | None = None
) -> Figure:
    def label(row: Any) -> str:
        whose = {OTHER_DATA: ", not the paper's", "synthetic": ", synthetic", "": ""}
        return (
            f"{textwrap.shorten(_name(claims, row), 52, placeholder='…')}\n"
            f"{row.backbone}, {row.images:,} images"
            + whose.get(_text(row.whose_data), " of the paper's")
            + f", {row.stream}" * (rows["stream"].nunique() > 1)
            + ", too few for a verdict" * (row.verdict == TOO_FEW)
            + "\nonly because the baseline collapses" * _needs_collapse(row)
        )

    places = range(len(rows))
    figure, (ax,) = style.panels(1, "Claimed against measured", (9, 1.5 + 0.58 * len(rows)))
    ax.hlines(places, rows["ci_low"], rows["ci_high"], color=style.BLUE)
    ax.plot(rows["measured"], places, "o", ms=9, label="measured, with its 95% interval")
    ax.plot(rows["paper_value"], places, "D", ms=8, label="the paper's (quoted)")
    for place, row in enumerate(rows.itertuples() if others is not None else ()):
        if kindest := _kindest(row, others):
            ax.hlines(place + 0.28, kindest.ci_low, kindest.ci_high, color=style.GREEN)
            ax.plot(kindest.measured, place + 0.28, "s", color=style.GREEN, label="at its kindest")
    ax.axvline(0, color=style.GREY, lw=1.2)
    ax.set_yticks(places, list(map(label, rows.itertuples())))
    ax.set(xlabel="difference, in percentage points", ylim=(len(rows) - 0.4, -0.5))
    ax.tick_params(labeltop=len(rows) > 8)
    ax.grid()
    style.legend_below(figure, [ax])
    return figure


def save_picture(
    claims: Sequence[Claim], rows: pd.DataFrame, stem: Path, others: pd.DataFrame | None = None
) -> None:
    in_points = [claim.key for claim in claims if claim.metric != "Spearman"]
    if len(rows := rows[rows["key"].isin(in_points)].dropna(subset="measured")):
        stem.parent.mkdir(exist_ok=True)
        caption = "An oracle is told the true label." * bool(rows["oracle"].eq(True).any())
        style.save(claimed_against_measured(claims, rows, others), caption, stem)
