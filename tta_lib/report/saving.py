"""The files of `tta evaluate`, and of `compare(...).save(out)`."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pandas as pd

from tta_lib.report import across_datasets
from tta_lib.report.manifest import bank_record, make_manifest, write_manifest
from tta_lib.report.tables import write_csv
from tta_lib.support.folders import staged_folder

_WRITER = "tta evaluate"
_FILES = """results.csv predictions.csv times.csv stream.csv stream.png stream.pdf
table.csv table.md table.tex details.md details.tex"""


def results_folder(out: str | Path) -> AbstractContextManager[Path]:
    return staged_folder(Path(out).expanduser(), _WRITER, _FILES.split())


def write_results(
    runs: Any, results: pd.DataFrame, stage: Path, out: Path, manifest: dict[str, Any] | None = None
) -> None:
    """`runs` is a `Comparisons`, and `results` its table."""
    write_csv(results, stage / "results.csv")
    write_csv(pd.concat(run.times() for run in runs.parts()), stage / "times.csv")
    write_csv(runs.prediction_parts(), stage / "predictions.csv")
    _write_gains_along(runs, results["baseline"].iloc[0], stage)
    across_datasets.write_all(results, stage)
    manifest = manifest or make_manifest(bank_record(run.bank, "test") for run in runs.parts())
    write_manifest(manifest, stage, out, _WRITER)


def _write_gains_along(runs: Any, baseline: str, folder: Path) -> None:
    """Only a method that remembers can change along the stream."""
    adapting = (name for run in runs for name in run.names if run.outcomes[name].streaming)
    if any(name != baseline for name in adapting) and not runs[0].bank.multi_label:
        from tta_lib.report import charts, style

        table = pd.concat(run.along_the_stream(baseline) for run in runs)
        write_csv(table, folder / "stream.csv")
        title, axis = f"Along the stream: {runs[0].stream}", f"gain on {baseline}, points"
        figure = charts.curves(table, "images_seen", "gain", title, axis)
        banks = {run.bank.name: run.bank for run in runs}.values()
        about = "A point is the gain on the images since the last, with a paired 95% interval."
        style.save(figure, f"{about} {style.provenance(banks)}", folder / "stream")
