"""A paper's kindest reading, which is chosen on validation images and tested once."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import pandas as pd

from tta_lib.bank import Bank
from tta_lib.course.showing import recorded, say
from tta_lib.evaluate import Study
from tta_lib.report import charts, tables
from tta_lib.reproduce.experiments import Variant
from tta_lib.reproduce.lesson import Reproduction

AS_PRINTED = "as printed"
COLUMNS = ["paper", "reading", "backbone", "dataset", "role", "gain", "gain_low", "gain_high"]
COLUMNS += ["images", "kindest", "bank", "code"]


def every_reading(**choices: Sequence[Any]) -> list[dict[str, Any]]:
    """Each combination of the options, of which the first value is the printed one."""
    combinations = (zip(choices, values, strict=True) for values in product(*choices.values()))
    return [{name: v for name, v in each if v != choices[name][0]} for each in combinations]


def _name(options: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}".lower() for name, value in options.items()) or AS_PRINTED


def figure_of(rows: pd.DataFrame) -> tuple[Any, str]:
    """One paper's rows of readings.csv -> its figure of readings, and that figure's caption."""
    tried = rows[rows["role"] == "validation"]
    each, means = tried.dropna(subset="bank"), tried[tried["bank"].isna()]
    figure = charts.readings(means, f"{len(means)} readings of {rows['paper'].iloc[0]}")
    return figure, f"Means on validation images, with paired 95% intervals. {tables.sizes(each)}"


def _gains(
    lesson: Reproduction, banks: Iterable[Bank], method: str, readings: Iterable[Mapping[str, Any]]
) -> pd.DataFrame:
    """Each reading's gain on each bank, and its mean, whose `bank` is blank."""
    runs = lesson.runs(banks, {_name(each): Variant(method, **each) for each in readings})
    if not (runs and lesson.computes):
        return pd.DataFrame(columns=COLUMNS)
    rows = [run.results() for run in runs]
    for backbone in dict.fromkeys(run.bank.backbone for run in runs):
        rows.append(Study(run for run in runs if run.bank.backbone == backbone).means())
    return pd.concat(rows, ignore_index=True).rename(columns={"method": "reading"})


def kindest_reading(
    lesson: Reproduction,
    paper: str,
    readings: Sequence[Mapping[str, Any]],
    validation: Sequence[Bank],
    test: Sequence[Bank],
) -> dict[str, Any]:
    """The options of the reading with the highest mean gain on the `validation` banks of one
    backbone. With no such banks, it is the one that the recorded run chose on its own."""
    method, same = paper.lower(), [b for b in validation if b.backbone == validation[0].backbone]
    tried = _gains(lesson, same, method, readings).assign(paper=paper, role="validation")
    shown = (
        tried
        if len(tried)
        else recorded("readings").query("paper == @paper and role == 'validation'")
    )
    means, by_name = shown[shown["bank"].isna()], {_name(each): dict(each) for each in readings}
    gains = means.set_index("reading")["gain"].astype(float).round(4)
    known = (name for name in by_name if name in gains)
    # A tie goes to the reading that is nearest to the print.
    best = max(known, key=lambda name: (gains[name], -len(by_name[name])), default=AS_PRINTED)
    options = by_name.get(best, {})
    tested = _gains(lesson, test, method, [{}, options]).assign(paper=paper, role="test")
    if lesson.computes:
        table = pd.concat([part for part in (tried, tested) if len(part)] or [tested])
        table = table.assign(kindest=table["reading"] == best)[COLUMNS]
        lesson.save({f"evidence/readings_{method}.csv": tables.to_csv(table)})
        figure, caption = figure_of(shown.assign(kindest=shown["reading"] == best))
        origin = "" if len(tried) else "Recorded, not computed now."
        lesson.figure(figure, f"{method}_readings", caption, origin)
        say(f"The kindest of these {len(means)} readings is `{best}`.")
    return options
