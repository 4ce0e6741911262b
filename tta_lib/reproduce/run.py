"""`tta reproduce`: every notebook on one profile, into one folder."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from tta_lib.bank import Bank
from tta_lib.course.saver import BANKS_USED, WRITER
from tta_lib.encode.pipeline import cores
from tta_lib.models.catalogue import cached_backbone
from tta_lib.report import claims, claims_page, style, tables
from tta_lib.report.manifest import MANIFEST, without_folders
from tta_lib.reproduce import pieces
from tta_lib.reproduce.execute import execute_all
from tta_lib.reproduce.experiments import Experiments
from tta_lib.reproduce.finished import FinishedNotebook, stamps_below
from tta_lib.reproduce.parameters import banks_named, own_parameters, parameters_for
from tta_lib.reproduce.plan import plan_and_repeats
from tta_lib.reproduce.planned import Planned
from tta_lib.reproduce.records import hide_folders, manifest_of
from tta_lib.reproduce.settings import NOTEBOOKS, Settings, resolve_settings
from tta_lib.reproduce.sources import HOW_TO_ADD, Source
from tta_lib.reproduce.store import cache_path, describe_plan, open_source
from tta_lib.support.errors import TTAError, unknown
from tta_lib.support.files import digest
from tta_lib.support.folders import staged_folder
from tta_lib.support.ownership import require_ours
from tta_lib.support.runtime import pick_device
from tta_lib.support.text_files import read_json

_LONGEST = ("05", "06", "03b", "05b", "04", "01", "02", "03")  # which start first
_SECONDS = ".seconds"
_SUMMARIES = [MANIFEST, "claims.md", "claims.csv", "tables/claims_other_readings.csv"]
_SUMMARIES += ["figures/claims.png", "figures/claims.pdf"]
# The roles of the banks without which a notebook has nothing to show.
_NEEDS = {
    "00": ["views"],
    "01": ["views"],
    "02": ["views", "regression"],
    "03": ["views", "regression"],
    "03b": ["views", "regression"],
    "04": ["stream"],
    "05": ["stream"],
    "06": ["stream"],
}


def chosen_notebooks(only: Sequence[str]) -> list[Path]:
    notebooks = {path.stem: path for path in sorted(NOTEBOOKS.glob("[0-9]*.ipynb"))}
    by_number = {name.partition("_")[0]: name for name in notebooks}
    wanted = set()
    for text in (part.strip() for each in only for part in each.split(",")):
        name = by_number.get(text and text.zfill(2), Path(text).stem)
        if name not in notebooks:
            raise unknown("notebook", text, notebooks)
        wanted.add(name)
    return [path for name, path in notebooks.items() if name in wanted or not only]


def settings_for(
    parameters: Mapping[str, Any], out: Path | None
) -> tuple[Settings, dict[str, Any], Path]:
    """The run's settings, the parameters that belong to one lesson, and the output folder."""
    own = own_parameters(parameters, chosen_notebooks([]))
    settings = resolve_settings({name: parameters[name] for name in parameters if name not in own})
    out = out or Path(settings.out or Path("outputs", settings.profile))
    if settings.profile != "sample":  # which takes minutes, and has nothing to add to
        settings = replace(settings, pieces=str(out / pieces.FOLDER))
    return settings, own, out


def reproduce(
    parameters: Mapping[str, Any],
    only: Sequence[str],
    out: Path | None,
    argv: Sequence[str] | None = None,
) -> Path:
    """Run the notebooks. `out` changes only if all succeed, but what has finished is kept."""
    settings, own, out = settings_for(parameters, out)
    notebooks = chosen_notebooks(only)
    run = Experiments(settings)  # which reports a broken plug-in before any encoding
    earlier = previous_manifest(out, settings).get("notebooks", {})
    sources, left_out = plan_and_repeats(settings)
    runs = {path.stem: entry for path in notebooks if (entry := not_run(path, sources))}
    reasons = [f"{name}: {entry['status']}." for name, entry in runs.items()]
    notebooks = [path for path in notebooks if path.stem not in runs]
    runs = {name: entry for name, entry in runs.items() if not earlier.get(name, {}).get("files")}
    replaced = [name for path in notebooks for name in earlier.get(path.stem, {}).get("files", [])]
    replaced = [name for name in replaced if not name.startswith(f"{pieces.FOLDER}/")] + _SUMMARIES
    with staged_folder(out, WRITER, [*replaced, *_in_the_way(notebooks, out)], replaced) as stage:
        print(describe_plan(sources, settings, left_out), *reasons, sep="\n", flush=True)
        planned = Planned(settings, sources)
        for path in notebooks:  # so that a clash of settings costs no encoding
            planned.earlier_pieces(_number(path))
        # All encoding happens here, with its progress in view.
        banks = [open_source(source, settings) for source in sources]
        values = {path: parameters_for(path, own, run, sources) for path in notebooks}
        cached_backbone.cache_clear()
        finished = {
            path: FinishedNotebook(path, out, _inputs(path, values[path], run, sources, banks))
            for path in notebooks
            if settings.pieces
        }
        runs |= _run(values, settings, finished, stage, out)
        if settings.pieces and any(_number(path) == "03b" for path in notebooks):
            _keep_regression_banks(sources, settings, stage)
        manifest = manifest_of(settings, argv, runs, previous_manifest(out, settings))
        _write_claims(stage, out, manifest["notebooks"], settings.profile)
        (stage / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    for path in (path for path in finished if _number(path) in pieces.SETTINGS):
        finished[path].forget()  # a cell that could not run this time may run the next
    return out


def _number(notebook: Path) -> str:
    return notebook.stem.partition("_")[0]


def not_run(notebook: Path, sources: list[Source]) -> dict[str, Any] | None:
    """The manifest's entry for a notebook that lacks a bank."""
    # RTA needs both of its banks from one backbone, and the plan puts such a backbone first.
    first = next((source.backbone for source in sources if source.role == "views"), None)
    roles = {
        "stream" if source.role == "features" else source.role
        for source in sources
        if source.role != "regression" or source.backbone == first
    }
    missing = [role for role in _NEEDS.get(_number(notebook), []) if role not in roles]
    return (
        {"status": f"not run: needs {HOW_TO_ADD[missing[0]]}", "banks": [], "files": []}
        if missing
        else None
    )


def _inputs(
    notebook: Path,
    values: dict[str, Any],
    run: Experiments,
    sources: list[Source],
    banks: list[Bank],
) -> list[Any]:
    """All that decides a notebook's results, other than code."""
    given = {name: value for name, value in values.items() if name not in ("data", "out", "pieces")}
    listed = [v for each in given.values() for v in (each if isinstance(each, list) else [each])]
    found = [given, stamps_below(listed)]
    if _number(notebook) in pieces.SETTINGS:
        places = [str(source.path or cache_path(source, run.settings)) for source in sources]
        found += [stamps_below(places), [bank.name for bank in banks]]
        found.append([piece.model_dump_json() for piece in run.earlier_pieces(_number(notebook))])
    return found


def _keep_regression_banks(sources: list[Source], settings: Settings, stage: Path) -> None:
    """So that a later run trains the same regressors without those images."""
    for source in (source for source in sources if source.role == "regression"):
        bank = source.path or cache_path(source, settings)
        name = f"regression-{digest(source.backbone)[:8]}"
        shutil.copytree(bank, stage / pieces.FOLDER / name, ignore=shutil.ignore_patterns(".*"))


def _in_the_way(notebooks: list[Path], out: Path) -> list[str]:
    """The files in `out` that have a name which one of the notebooks gives to a result."""
    text = "".join(notebook.read_text("utf-8") for notebook in notebooks)
    stems = {*re.findall(r'"(\w*\d\d\w*|\w+_diagram)\\"', text), *(n.stem for n in notebooks)}
    found = (path for kind in ("tables", "figures", "notebooks") for path in out.glob(f"{kind}/*"))
    kinds = (".csv", ".md", ".tex", ".png", ".pdf", ".gif", ".ipynb")
    return [f"{p.parent.name}/{p.name}" for p in found if p.stem in stems and p.suffix in kinds]


def _write_claims(stage: Path, out: Path, runs: dict[str, Any], profile: str) -> None:
    """Judge the evidence of this run's notebooks, and of those that it left as they were."""
    names = [name for run in runs.values() for name in run["files"] if name.startswith("evidence/")]
    paths = [stage / name if (stage / name).exists() else out / name for name in names]
    (stage / "tables").mkdir(exist_ok=True)
    evidence = {path.stem: pd.DataFrame(read_json(path)) for path in paths if path.exists()}
    judged, readings = claims.judge(evidence), claims.judge_readings(evidence)
    tables.write_csv(judged, stage / "claims.csv")
    tables.write_csv(readings, stage / "tables" / "claims_other_readings.csv")
    (stage / "claims.md").write_text(claims_page.as_markdown(judged, profile, readings), "utf-8")
    if figure := claims_page.claimed_against_measured(judged):
        (stage / "figures").mkdir(exist_ok=True)
        style.save(figure, "An oracle is told the true label.", stage / "figures/claims")


def previous_manifest(out: Path, settings: Settings) -> dict[str, Any]:
    require_ours(out, WRITER, [MANIFEST])
    content = read_json(out / MANIFEST) if (out / MANIFEST).exists() else {}
    if content and content["profile"] != settings.profile:
        raise TTAError(
            f"{out} holds a {MANIFEST} that is not from the {settings.profile} profile. "
            "Give another --out."
        )
    return content


def _run(
    notebooks: dict[Path, dict[str, Any]],
    settings: Settings,
    finished: dict[Path, FinishedNotebook],
    stage: Path,
    out: Path,
) -> dict[str, Any]:
    """Each notebook's entry for the manifest. Its files end up in `stage`."""

    def when_done(notebook: Path, seconds: int) -> None:
        own = stage / notebook.stem
        hide_folders(own / "notebooks" / notebook.name, own, out)
        (own / _SECONDS).write_text(str(seconds))
        if notebook in finished:
            finished[notebook].keep(own)

    jobs = []
    for notebook in sorted(
        notebooks, key=lambda path: [*_LONGEST, _number(path)].index(_number(path))
    ):
        own = stage / notebook.stem
        if notebook in finished and finished[notebook].restore(own):
            print(f"{notebook.stem}: already computed, with the same code and inputs.", flush=True)
        else:
            values = notebooks[notebook] | {"out": str(own)}
            jobs.append((notebook, own / "notebooks" / notebook.name, values))
    # On a few cores, notebooks gain more from running together than from threads of their own.
    is_small = pick_device(settings.device).type == "cpu" and cores() <= 4
    side_by_side = settings.profile == "sample" or is_small
    execute_all(jobs, settings.progress, side_by_side, settings.device, when_done)
    return {
        notebook.stem: {
            "status": "ok",
            "seconds": int((stage / notebook.stem / _SECONDS).read_text()),
            "parameters": {
                name: without_folders(value)
                for name, value in values.items()
                if name not in ("data", "out", "pieces")
            },
            "banks": _banks_used(values, stage / notebook.stem),
            "files": _gather(stage / notebook.stem),
        }
        for notebook, values in notebooks.items()
    }


def _banks_used(values: dict[str, Any], own: Path) -> list[dict[str, object]]:
    """Those that its parameters name, and any others that the notebook reports."""
    named = banks_named(values)
    reported = read_json(own / BANKS_USED) if (own / BANKS_USED).exists() else []
    known = [(bank["dataset"], bank["backbone"]) for bank in named]
    return named + [bank for bank in reported if (bank["dataset"], bank["backbone"]) not in known]


def _gather(own: Path) -> list[str]:
    """Move one notebook's files up into the stage, and return their names."""
    files = (path for path in own.rglob("[!.]*") if path.is_file())
    names = sorted(path.relative_to(own).as_posix() for path in files)
    for name in names:
        (own.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (own / name).replace(own.parent / name)
    shutil.rmtree(own)
    return names
