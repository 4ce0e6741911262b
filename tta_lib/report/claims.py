"""A paper's claims, and a verdict on each by a fixed rule. Ours are in claims.yaml."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import yaml
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from tta_lib.bank import Bank
from tta_lib.data.benchmarks import BENCHMARKS
from tta_lib.evaluate import Comparison, Interval, Study
from tta_lib.evaluate.results import SPREAD, ZERO_SHOT
from tta_lib.evaluate.study import counted_once
from tta_lib.report.groups import FEW_IMAGES, dataset_groups, mean_of
from tta_lib.report.quoted import quoted_row
from tta_lib.report.style import backbone_label
from tta_lib.support.errors import TTAError, first_line, unknown
from tta_lib.support.text_files import read_text

PAPER_BACKBONE = "ViT-B/16"
SUPPORTED, SMALLER, DIRECTION = "supported", "right direction, but smaller", "right direction"
TOO_FEW, NOT_TESTED = "too few images", "not tested"
OTHER_DATA, ON_OTHER_DATA, KINDEST = "not the paper's", "On other data", "At its kindest"
COLLAPSE = 5  # the points that a baseline must lose to zero-shot, on some dataset
COLUMNS = [
    "claim", "source", "paper_value", "measured", "ci_low", "ci_high", "backbone", "images",
    "verdict", "whose_data", "data", "prompts", "key", "oracle", "note", "printed_for", "method",
    "baseline", "method_value", "baseline_value", "stream", "table", "bank", "code",
]  # fmt: skip
_STRENGTH = {SUPPORTED: 2, SMALLER: 1, DIRECTION: 1}


class Claim(BaseModel):
    """docs/own-claims.md explains the fields."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    claim: str
    method: str
    baseline: str | None = ZERO_SHOT
    printed: FiniteFloat | None = None
    metric: Literal["accuracy", "mAP", "ECE", "SD between orders", "Spearman"] = "accuracy"
    margin: Annotated[FiniteFloat, Field(gt=0)] | None = None
    source: str = ""
    short: str = ""
    readings: dict[str, tuple[str, str | None]] = {}
    # These place a claim among the tables and benchmarks of `tta reproduce`.
    key: str = ""
    in_words: str = ""
    tables: list[str] = []
    data: str = ""
    any_data: bool = False


class Evidence(NamedTuple):
    """What one dataset says of a claim."""

    bank: Bank
    difference: Interval
    values: tuple[float, float] = (math.nan, math.nan)  # the method's and the baseline's
    prompts: str = ""
    code: str = ""
    oracle: bool = False
    fall: float = 0  # of the baseline's accuracy, from zero-shot's
    had_it_stood: Interval | None = None  # the difference from zero-shot, if the baseline collapsed


def read_claims(path: str | Path) -> list[Claim]:
    form = "Each is a list item with claim, method, baseline and printed."
    try:
        listed = yaml.safe_load(read_text(Path(path).expanduser()).expandtabs(2))
    except yaml.YAMLError as error:
        where = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise TTAError(
            f"{path}{where} is not YAML: {getattr(error, 'problem', first_line(error))}. Put a "
            f"sentence that has a colon in quotes. {form}"
        ) from None
    listed = list(filter(None, listed)) if isinstance(listed, list) else [listed]
    if not listed or not all(isinstance(each, dict) for each in listed):
        raise TTAError(f"{path} is not a list of claims. {form}")
    found = []
    for number, each in enumerate(listed, 1):
        fields = {str(name).strip().lower(): value for name, value in each.items()}
        if isinstance(printed := fields.get("printed"), str):  # as copied from a paper
            fields["printed"] = printed.replace("\N{MINUS SIGN}", "-").rstrip("% ")
        try:
            found.append(Claim.model_validate({"key": str(number)} | fields))
        except ValidationError as error:
            faults = (f"{fault['loc'][0]}: {fault['msg'].lower()}" for fault in error.errors())
            raise TTAError(f"{path}, claim {number}: {'; '.join(faults)}. {form}") from None
    return found


@cache
def our_claims() -> list[Claim]:
    return read_claims(Path(__file__).with_name("claims.yaml"))


def about_methods(claims: Sequence[Claim], labels: Sequence[str], orders: int) -> list[Claim]:
    """With each method spelt as it is run. A claim that cannot be measured is refused."""

    def label(name: str | None) -> str:
        known = list(dict.fromkeys([ZERO_SHOT, *labels]))
        alike = [each for each in known if each.casefold() == (name or ZERO_SHOT).casefold()]
        if name not in known and len(alike) != 1:
            raise TTAError(f"{unknown('method in a claim', str(name), known)} See --methods.")
        return name if name in known else alike[0]

    found = []
    for claim in claims:
        if claim.metric == "Spearman" or (claim.metric == SPREAD and orders < 2):
            raise TTAError(f"This run cannot measure the {claim.metric} of {claim.claim!r}.")
        baseline = None if claim.metric == SPREAD else label(claim.baseline)
        readings = {name: (label(m), label(b)) for name, (m, b) in claim.readings.items()}
        changes = {"method": label(claim.method), "baseline": baseline, "readings": readings}
        found.append(claim.model_copy(update=changes))
    return found


def evidence_in(run: Comparison, method: str, baseline: str | None, metric: str) -> Evidence | None:
    if not {method, baseline or method} <= set(run.outcomes):
        return None
    if (metric == SPREAD and len(run.correct(method)) < 2) or (
        metric == "ECE" and run.bank.multi_label
    ):
        return None
    ours = run.outcomes[method]
    found = Evidence(run.bank, run.measure(method, metric), prompts=ours.prompts, code=ours.code)
    if baseline is None:
        return found

    def beyond(other: str) -> Interval:
        return run.calibration_gain(other, method) if metric == "ECE" else run.gain(method, other)

    theirs = run.outcomes[baseline]
    has_same_prompts = theirs.prompts == run.outcomes[ZERO_SHOT].prompts  # or they made the gap
    fall = -run.gain(baseline).value * has_same_prompts
    return found._replace(
        difference=beyond(baseline),
        values=(found.difference.value, run.measure(baseline, metric).value),
        prompts="; ".join(dict.fromkeys([ours.prompts, theirs.prompts])),
        oracle=ours.oracle,
        fall=fall,
        had_it_stood=beyond(ZERO_SHOT) if fall > COLLAPSE else None,
    )


def verdict(claim: Claim, found: Interval, printed: float) -> str:
    _, low, high = found
    if margin := claim.margin:
        holds, fails = -margin <= low and high <= margin, low > margin or high < -margin
        return SUPPORTED if holds else "not supported" if fails else "inconclusive"
    size = abs(printed) if printed else math.nan
    if printed < 0 or (math.isnan(size) and claim.metric == "ECE"):  # then lower is what it says
        low, high = -high, -low
    if low > 0:
        return DIRECTION if math.isnan(size) else SUPPORTED if high >= size else SMALLER
    return "not supported" if high <= 0 or high < size else "inconclusive"


def _printed(claim: Claim, table: str, banks: Sequence[Bank]) -> tuple[float, str]:
    """The printed size for these very benchmarks if the table has it, and else the claim's."""
    names, backbone = [bank.benchmark for bank in banks], banks[0].backbone
    if claim.printed is None or not claim.data:
        return math.nan if claim.printed is None else claim.printed, ""
    method, baseline = claim.readings.get("", (claim.method, claim.baseline))
    values = quoted_row(table, backbone, method, claim.metric)
    if baseline:
        values = values - quoted_row(table, backbone, baseline, claim.metric)
    if set(names) <= set(values.dropna().index):
        return round(float(values[names].mean()), 2), ""
    if backbone != PAPER_BACKBONE and (mean := f"{claim.data} average") in values.dropna():
        return round(float(values[mean]), 2), f"its own {claim.data} sets, on {backbone}"
    return claim.printed, f"its own {claim.data} sets, on {PAPER_BACKBONE}"


def _whose_data(claim: Claim, banks: Sequence[Bank]) -> str:
    if not claim.data:
        return "synthetic" if any(bank.synthetic for bank in banks) else ""
    if not all(bank.benchmark for bank in banks):
        return OTHER_DATA
    wanted = {n: each.images for n, each in BENCHMARKS.items() if each.family == claim.data}
    found = {bank.benchmark: len(bank) for bank in banks}
    # Some multi-label images have no label and are dropped, so counts need not match exactly.
    if all(found.get(name, 0) >= 0.9 * images for name, images in wanted.items()):
        return "the paper's"
    return "part of the paper's" if set(found) <= set(wanted) else "the paper's, of another table"


def _collapse(claim: Claim, evidence: Sequence[Evidence], printed: float, found: str) -> str:
    """Says so, if the verdict would be weaker had the baseline only stayed at zero-shot."""
    banks, fallen = [e.bank for e in evidence], [e for e in evidence if e.had_it_stood]
    without = mean_of([e.had_it_stood or e.difference for e in evidence], banks)
    if claim.margin or _STRENGTH.get(verdict(claim, without, printed), 0) >= _STRENGTH.get(
        found, 0
    ):
        return ""
    losses = " and ".join(f"{each.fall:.0f} points on {each.bank.name}" for each in fallen)
    return (
        f"Only because {claim.baseline} collapses: it loses {losses}. Against zero-shot there, "
        "the difference is {:+.2f} [{:+.2f}, {:+.2f}].".format(*without)
    )


def stated(claim: Claim) -> dict[str, Any]:
    names = {"claim", "source", "key", "method", "baseline"}
    return claim.model_dump(include=names) | {"paper_value": claim.printed, "verdict": NOT_TESTED}


def judge(claim: Claim, evidence: Sequence[Evidence], table: str = "") -> dict[str, Any]:
    """One row of claims.csv: the verdict on the plain mean over these datasets."""
    banks = [each.bank for each in evidence]
    found, (printed, printed_for) = (
        mean_of([each.difference for each in evidence], banks),
        _printed(claim, table, banks),
    )
    images = sum(int(bank.scored.sum()) for bank in banks)
    said = verdict(claim, found, printed) if images >= FEW_IMAGES else TOO_FEW
    is_larger = said == SUPPORTED and not claim.margin and min(map(abs, found[1:])) > abs(printed)
    values = np.mean([each.values for each in evidence], axis=0)
    return stated(claim) | {
        **dict(zip(("measured", "ci_low", "ci_high"), found, strict=True)),
        **dict(zip(("method_value", "baseline_value"), values, strict=True)),
        "paper_value": printed,
        "printed_for": printed_for,
        "backbone": backbone_label(banks[0].backbone, banks[0].from_vision_language_model),
        "images": images,
        "verdict": said,
        "note": _collapse(claim, evidence, printed, said) or "Larger than printed." * is_larger,
        "whose_data": _whose_data(claim, banks),
        "data": "; ".join(sorted(bank.name for bank in banks)),
        "prompts": "; ".join(sorted({each.prompts for each in evidence})),
        "oracle": evidence[0].oracle,
        "table": table,
        "bank": " ".join(bank.content for bank in sorted(banks, key=lambda bank: bank.name)),
        "code": " ".join(sorted({each.code for each in evidence})),
    }


def readings_of(claim: Claim) -> Iterator[tuple[str, Claim]]:
    """The claim as printed, and about other rows. Those name the printed rows as reading ""."""
    yield "", claim
    for reading, (method, baseline) in claim.readings.items():
        printed_as = claim.method, claim.baseline
        changes = {"method": method, "baseline": baseline, "readings": {"": printed_as}}
        yield reading, claim.model_copy(update=changes)


def _paired(runs: Sequence[Comparison], claim: Claim) -> Iterator[Comparison]:
    """Under the authors' protocols, each method of a dataset has a comparison of its own."""
    for run in runs:
        if claim.method in run.names or not any(claim.method in each.names for each in runs):
            same = (each for each in runs if each.bank.name == run.bank.name)
            other, name = next((e for e in same if claim.baseline in e.names), run), claim.baseline
            theirs = {name: other.outcomes[name]} if name else {}
            yield replace(
                run, outcomes={n: run.outcomes[n] for n in (ZERO_SHOT, claim.method)} | theirs
            )


def judge_study(claims: Iterable[Claim], study: Study) -> pd.DataFrame:
    """A row for each claim, backbone and kind of stream, on all of the study's datasets."""
    together: dict[tuple[str, str], list[Comparison]] = {}
    for run in study.parts():
        together.setdefault((run.bank.backbone, run.stream), []).append(run)
    rows: list[dict[str, Any]] = []
    for claim in claims:
        own = []
        for (reading, read), ((_, stream), runs) in product(readings_of(claim), together.items()):
            pair, once = (read.method, read.baseline), counted_once(_paired(runs, read))
            if evidence := list(filter(None, (evidence_in(r, *pair, claim.metric) for r in once))):
                text = f"{claim.claim} ({reading})" if reading else claim.claim
                own.append(judge(read, evidence) | {"stream": stream, "claim": text})
        rows += own or [stated(claim)]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"images": "Int64"})


def judge_table(claim: Claim, evidence: Sequence[Evidence], table: str) -> Iterator[dict[str, Any]]:
    """For one of our papers: a row for each group of datasets that the table has a mean of."""
    of = {each.bank: each for each in evidence}
    for (_, family, _), banks in dataset_groups(tuple(of)).items():
        if family == claim.data or claim.any_data:
            row = judge(claim, [of[bank] for bank in banks], table)
            yield row | {"is_its_kind": family == claim.data}


def verdicts(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`judge_table`'s rows -> one for each claim and backbone, and those of other readings or data.

    The paper's own benchmarks come first, and then its kind of data. What was measured has no say.
    """
    rows = rows.reindex(columns=["reading", *COLUMNS, "is_its_kind"]).fillna({"reading": ""})
    ranks = {
        "has_verdict": rows["verdict"] != TOO_FEW,
        "is_papers": rows["whose_data"] != OTHER_DATA,
        "is_its_kind": rows["is_its_kind"].astype(bool),
    }
    ranked = rows.assign(**ranks).sort_values([*ranks, "images"], ascending=False, kind="stable")
    is_first = ~ranked.duplicated(["key", "backbone", "reading"]).sort_index()
    is_default = rows["reading"] == ""
    others = rows[is_first != is_default].replace({"reading": {"": ON_OTHER_DATA}})
    main: list[Any] = []
    for claim in our_claims():
        own = rows[is_first & is_default & (rows["key"] == claim.key)]
        main += own.to_dict("records") or [stated(claim)]
    judged = pd.DataFrame(main, columns=COLUMNS).astype({"images": "Int64"})
    return judged, others[["reading", *COLUMNS]].astype({"images": "Int64"})
