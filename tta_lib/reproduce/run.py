"""`tta reproduce`: every notebook on one profile, into one folder."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from tta_lib.course.saver import BANKS_USED, WRITER
from tta_lib.encode.pipeline import cores
from tta_lib.evaluate.store import FOLDER as ANSWERS
from tta_lib.models.catalogue import cached_backbone
from tta_lib.report import claims, claims_page, tables
from tta_lib.report.manifest import MANIFEST
from tta_lib.reproduce import old_pieces
from tta_lib.reproduce.banks import cache_path, describe_plan, open_source
from tta_lib.reproduce.execute import execute_all
from tta_lib.reproduce.experiments import Experiments
from tta_lib.reproduce.parameters import banks_named, own_parameters, parameters_for
from tta_lib.reproduce.plan import plan_and_repeats
from tta_lib.reproduce.records import hide_folders, manifest_of
from tta_lib.reproduce.settings import NOTEBOOKS, Settings, resolve_settings
from tta_lib.reproduce.sources import HOW_TO_ADD, Source
from tta_lib.support.errors import TTAError, unknown
from tta_lib.support.files import digest
from tta_lib.support.folders import staged_folder
from tta_lib.support.ownership import require_ours
from tta_lib.support.paths import without_folders
from tta_lib.support.runtime import pick_device
from tta_lib.support.text_files import read_json

_LONGEST = ("05", "06", "03b", "05b", "04", "01", "02", "03")  # which start first
_SUMMARIES = [MANIFEST, "claims.md", "claims.csv", "tables/claims_other_readings.csv"]
_SUMMARIES += ["figures/claims.png", "figures/claims.pdf", "readings.csv"]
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
    "08": ["stream"],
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
    return replace(settings, answers=settings.answers or str(out / ANSWERS)), own, out


def files_to_replace(
    notebooks: list[Path], out: Path, settings: Settings
) -> tuple[list[str], list[str]]:
    """Those that these notebooks wrote last time, and any others that are in their way."""
    earlier = previous_manifest(out, settings).get("notebooks", {})
    names = [name for path in notebooks for name in earlier.get(path.stem, {}).get("files", [])]
    is_old = re.compile(
        rf"{old_pieces.FOLDER}/|evidence/\w+-"
    ).match  # kept, as no run remakes them
    replaced = [name for name in names if not is_old(name)] + _SUMMARIES
    text = "".join(notebook.read_text("utf-8") for notebook in notebooks)
    stems = {*re.findall(r'"(\w*\d\d\w*|\w+_diagram)\\"', text), *(n.stem for n in notebooks)}
    found = (path for kind in ("tables", "figures", "notebooks") for path in out.glob(f"{kind}/*"))
    kinds = (".csv", ".md", ".tex", ".png", ".pdf", ".gif", ".ipynb")
    named = [f"{p.parent.name}/{p.name}" for p in found if p.stem in stems and p.suffix in kinds]
    return replaced, named


def reproduce(
    parameters: Mapping[str, Any],
    only: Sequence[str],
    out: Path | None,
    argv: Sequence[str] | None = None,
) -> Path:
    """Run the notebooks. Answers are stored as they end, and the rest only if all succeed."""
    settings, own, out = settings_for(parameters, out)
    notebooks, previous = chosen_notebooks(only), previous_manifest(out, settings)
    sources, left_out = plan_and_repeats(settings)
    run = Experiments(settings, sources)  # which reports a broken plug-in before any encoding
    runs = {path.stem: entry for path in notebooks if (entry := not_run(path, sources))}
    reasons = [f"{name}: {entry['status']}." for name, entry in runs.items()]
    notebooks = [path for path in notebooks if path.stem not in runs]
    earlier = previous.get("notebooks", {})
    runs = {name: entry for name, entry in runs.items() if not earlier.get(name, {}).get("files")}
    replaced, in_the_way = files_to_replace(notebooks, out, settings)
    with staged_folder(out, WRITER, [*replaced, *in_the_way], replaced) as stage:
        print(describe_plan(sources, settings, left_out), *reasons, sep="\n", flush=True)
        (stage / "tables").mkdir()
        if len(pieces := old_pieces.rows_of_pieces(out)):
            tables.write_csv(pieces, stage / old_pieces.TABLE)
            print(f"The rows of {old_pieces.FOLDER}/ go to {old_pieces.TABLE}, and in no mean.")
        for source in sources:  # all encoding happens here, with its progress in view
            open_source(source, settings)
        values = {path: parameters_for(path, own, run, sources) for path in notebooks}
        cached_backbone.cache_clear()
        runs |= _run(values, settings, stage, out)
        if settings.profile != "sample" and any(_number(path) == "03b" for path in notebooks):
            _keep_regression_banks(sources, settings, stage)
        manifest = manifest_of(settings, argv, runs, previous_manifest(out, settings))
        _write_claims(stage, out, manifest["notebooks"])
        (stage / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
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


def _keep_regression_banks(sources: list[Source], settings: Settings, stage: Path) -> None:
    """So that a later run trains the same regressors without those images."""
    for source in (source for source in sources if source.role == "regression"):
        bank = source.path or cache_path(source, settings)
        name = f"_regression-{digest(source.backbone)[:8]}"
        shutil.copytree(bank, stage / ANSWERS / name, ignore=shutil.ignore_patterns(".*"))


def _write_claims(stage: Path, out: Path, runs: dict[str, Any]) -> None:
    """Gather the verdicts of this run's notebooks, and of those that it left as they were."""
    names = [n for run in runs.values() for n in run["files"] if re.match(r"evidence/\w+\.", n)]
    paths = [stage / name if (stage / name).exists() else out / name for name in names]
    paths = [path for path in paths if path.exists()]
    rows = [row for path in paths if path.suffix == ".json" for row in read_json(path)["verdicts"]]
    (judged, others), stated = claims.verdicts(pd.DataFrame(rows)), claims.our_claims()
    tables.write_csv(judged, stage / "claims.csv")
    tables.write_csv(others, stage / "tables" / "claims_other_readings.csv")
    page = claims_page.as_markdown(stated, judged, others, "figures/claims.png")
    (stage / "claims.md").write_text(page, "utf-8")
    main = claims_page.headline_rows(judged)
    claims_page.save_picture(stated, main, stage / "figures/claims", others)
    if readings := [pd.read_csv(path, dtype=str) for path in paths if path.suffix == ".csv"]:
        pd.concat(readings).to_csv(stage / "readings.csv", index=False, lineterminator="\n")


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
    notebooks: dict[Path, dict[str, Any]], settings: Settings, stage: Path, out: Path
) -> dict[str, Any]:
    """Each notebook's entry for the manifest. Its files end up in `stage`."""
    seconds, jobs = {}, []

    def when_done(notebook: Path, spent: int) -> None:
        hide_folders(
            stage / notebook.stem / "notebooks" / notebook.name, stage / notebook.stem, out
        )
        seconds[notebook] = spent

    for notebook in sorted(notebooks, key=lambda p: [*_LONGEST, _number(p)].index(_number(p))):
        own = stage / notebook.stem
        values = notebooks[notebook] | {"out": str(own)}
        jobs.append((notebook, own / "notebooks" / notebook.name, values))
    # On a few cores, notebooks gain more from running together than from threads of their own.
    is_small = pick_device(settings.device).type == "cpu" and cores() <= 4
    side_by_side = settings.profile == "sample" or is_small
    execute_all(jobs, settings.progress, side_by_side, settings.device, when_done)
    return {
        notebook.stem: {
            "status": "ok",
            "seconds": seconds[notebook],
            "parameters": {
                name: without_folders(value)
                for name, value in values.items()
                if name not in ("data", "out")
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
