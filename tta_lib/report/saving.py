"""The files of `tta evaluate` and `tta sweep`, which a result's `save` writes too."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pandas as pd

from tta_lib.bank import Bank
from tta_lib.evaluate import Comparison, Study
from tta_lib.evaluate.results import ZERO_SHOT
from tta_lib.evaluate.sweeps import Sweep
from tta_lib.report import across_datasets, charts, claims_page, style, tables
from tta_lib.report.claims import Claim, judge_study
from tta_lib.report.manifest import bank_record, make_manifest, write_manifest
from tta_lib.report.tables import write_csv
from tta_lib.support.errors import TTAError, unknown
from tta_lib.support.folders import staged_folder

_FILES = """results.csv predictions.csv times.csv stream.csv stream.png stream.pdf reliability.csv
reliability.png reliability.pdf table.csv table.md table.tex details.md details.tex"""
_CLAIM_FILES = ["claims.md", "claims.csv", "claims.png", "claims.pdf"]
_MOST_SETTINGS_DRAWN, _MOST_PANELS, _MOST_LINES = 40, 12, 14


def save(
    result: Comparison | Study | Sweep,
    out: str | Path,
    baseline: str = ZERO_SHOT,
    names: Mapping[str, str] = {},
) -> None:
    if isinstance(result, Sweep):
        with sweep_folder(out) as stage:
            write_sweep(result, stage)
            banks = sweep_banks(result.validation.bank, result.test.bank if result.test else None)
            write_manifest(make_manifest(banks), stage, Path(out), "tta sweep")
        return
    study = result if isinstance(result, Study) else Study([result])
    methods = [name for run in study for name in run.names]
    check_names(names, methods, [bank.name for bank in study.banks])
    with results_folder(out) as stage:
        write_results(study, study.results(baseline), study.means(baseline), stage, names)
        manifest = make_manifest(bank_record(bank, "test") for bank in study.banks)
        write_manifest(manifest, stage, Path(out), "tta evaluate")


def results_folder(out: str | Path, has_claims: bool = False) -> AbstractContextManager[Path]:
    expected = _FILES.split() + _CLAIM_FILES * has_claims
    return staged_folder(Path(out).expanduser(), "tta evaluate", expected)


def check_names(names: Mapping[str, str], methods: Sequence[str], datasets: Sequence[str]) -> None:
    for name in names.keys() - {ZERO_SHOT, *methods, *datasets}:
        raise unknown("method or dataset to name", name, dict.fromkeys([*methods, *datasets]))
    for own in (set(methods), {*datasets, "mean", "method", "stream", "oracle"}):
        if len({names.get(name, name) for name in own}) < len(own):
            raise TTAError("Those names would give two rows or two columns one name.")


def write_results(
    study: Study, results: pd.DataFrame, means: pd.DataFrame, stage: Path, names: Mapping[str, str]
) -> None:
    write_csv(results, stage / "results.csv")
    write_csv(study.times(), stage / "times.csv")
    write_csv(study.prediction_parts(), stage / "predictions.csv")
    across_datasets.write_all(results, means, stage, names)
    if study[0].bank.multi_label:
        return
    baseline, sizes = means["baseline"][0], tables.sizes(tables.renamed(results, names))

    def drawn(table: pd.DataFrame, name: str) -> tuple[pd.DataFrame, str]:
        """Save a figure's table, and give back the part that fits the figure, and its caption."""
        write_csv(table, stage / f"{name}.csv")
        table = tables.renamed(table, names).reset_index(drop=True)
        panels = table.groupby(["dataset", "stream"], sort=False).ngroup()
        fits = (panels < _MOST_PANELS) & (table["method"].factorize()[0] < _MOST_LINES)
        return table[fits], sizes + f" Only the first are drawn: see {name}.csv." * (not fits.all())

    table, about = drawn(pd.concat(run.reliability() for run in study.parts()), "reliability")
    how = "A point is a bin of confidence, with a 95% interval. Below the diagonal is too sure."
    style.save(charts.reliability(table), f"{how} {about}", stage / "reliability")
    # Only a method that remembers can change along the stream.
    if any(run.outcomes[n].streaming for run in study for n in run.names if n != baseline):
        table, about = drawn(pd.concat(run.along_the_stream(baseline) for run in study), "stream")
        title = f"Along the stream: {', '.join(table['stream'].unique())}"
        axis = f"gain on {names.get(baseline, baseline)}, points"
        how = "A point is the gain on the images since the last, with a paired 95% interval."
        figure = charts.curves(table, "images_seen", "gain", title, axis)
        style.save(figure, f"{how} {about}", stage / "stream")


def write_claims(claims: Sequence[Claim], study: Study, stage: Path) -> None:
    judged = judge_study(claims, study)
    write_csv(judged, stage / "claims.csv")
    page = claims_page.as_markdown(claims, judged, judged[:0], "claims.png")
    (stage / "claims.md").write_text(page, "utf-8", "replace")
    claims_page.save_picture(claims, judged, stage / "claims")


def sweep_folder(out: str | Path) -> AbstractContextManager[Path]:
    expected = ["sweep.csv", "best.json", "sweep.png", "sweep.pdf"]
    return staged_folder(Path(out).expanduser(), "tta sweep", expected)


def sweep_banks(validation: Bank, test: Bank | None) -> list[dict[str, Any]]:
    return [bank_record(b, role) for role, b in (("validation", validation), ("test", test)) if b]


def write_sweep(found: Sweep, stage: Path) -> None:
    table, method = found.table, found.table["method"][0]
    write_csv(table, stage / "sweep.csv")
    record = {"format_version": 1, "method": method, "options": found.best}
    record["validation"] = json.loads(table[table["chosen"]].iloc[0].to_json())
    if found.test:
        record["test"] = json.loads(found.test.results().iloc[-1].to_json())
    (stage / "best.json").write_text(json.dumps(record, indent=1, default=str) + "\n")

    varied = {name: values for name, values in found.grid.items() if len(values) > 1}
    (option, values), axis = next(iter(varied.items()), ("", [])), "gain on zero-shot, points"
    if len(varied) == 1 and all(type(value) in (int, float) for value in values):
        is_wide = min(values) > 0 and max(values) >= 20 * min(values)
        title = f"{method}: {option} {found.best[option]:g} is chosen"
        figure = charts.curves(table.assign(x=values), "x", "gain", title, axis, log_x=is_wide)
        figure.axes[0].set_xlabel(option)
    else:
        named = table.assign(method=table["options"] + [" (chosen)" * c for c in table["chosen"]])
        some = named.nlargest(_MOST_SETTINGS_DRAWN, "gain").sort_index()
        title = f"{method}: {'the best ' * (len(some) < len(table))}{len(some)} settings"
        figure = charts.intervals(some, "gain", title, axis)
    about = f"Paired 95% intervals, on the validation images. {tables.sizes(table)}"
    style.save(figure, about, stage / "sweep")
