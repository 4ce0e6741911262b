"""`tta reproduce`: every notebook on one profile, into one folder."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tta_lib.course.saver import BANKS_USED, WRITER
from tta_lib.encode.pipeline import cores
from tta_lib.models.catalogue import cached_backbone
from tta_lib.report import claims, claims_page, style, tables
from tta_lib.reproduce.execute import execute_all
from tta_lib.reproduce.experiments import Experiments
from tta_lib.reproduce.parameters import banks_named, own_parameters, parameters_for
from tta_lib.reproduce.plan import plan_and_repeats
from tta_lib.reproduce.records import (
    MANIFEST,
    hide_folders,
    make_manifest,
    without_folders,
)
from tta_lib.reproduce.settings import NOTEBOOKS, Settings, resolve_settings
from tta_lib.reproduce.sources import HOW_TO_ADD, Source
from tta_lib.reproduce.store import describe_plan, open_source
from tta_lib.support.errors import TTAError, unknown
from tta_lib.support.folders import staged_folder
from tta_lib.support.ownership import require_ours
from tta_lib.support.runtime import pick_device
from tta_lib.support.text_files import read_json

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


def reproduce(parameters: Mapping[str, Any], only: Sequence[str], out: Path | None) -> Path:
    """Run the notebooks. `out` changes only if all of them succeed."""
    own = own_parameters(parameters, chosen_notebooks([]))
    settings = resolve_settings({name: parameters[name] for name in parameters if name not in own})
    out = out or Path(settings.out or Path("outputs", settings.profile))
    notebooks = chosen_notebooks(only)
    run = Experiments(settings)  # which reports a broken plug-in before any encoding
    earlier = _previous_manifest(out, settings).get("notebooks", {})
    replaced = [name for path in notebooks for name in earlier.get(path.stem, {}).get("files", [])]
    replaced += _SUMMARIES
    with staged_folder(out, WRITER, [*replaced, *_in_the_way(notebooks, out)], replaced) as stage:
        sources, left_out = plan_and_repeats(settings)
        print(describe_plan(sources, settings, left_out), flush=True)
        for source in sources:  # so that all encoding happens here, with its progress in view
            open_source(source, settings)
        values = {path: parameters_for(path, own, run, sources) for path in notebooks}
        cached_backbone.cache_clear()
        runs = _run(values, settings, sources, stage, out)
        previous = _previous_manifest(out, settings)
        manifest = make_manifest(settings.profile, settings.device, runs, previous)
        _write_claims(stage, out, manifest["notebooks"], settings.profile)
        (stage / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    return out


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


def _previous_manifest(out: Path, settings: Settings) -> dict[str, Any]:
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
    sources: list[Source],
    stage: Path,
    out: Path,
) -> dict[str, Any]:
    """Each notebook's entry for the manifest. Its files end up in `stage`."""
    runs: dict[str, Any] = {}
    jobs = []
    # RTA needs both of its banks from one backbone, and the plan puts such a backbone first.
    first = next((source.backbone for source in sources if source.role == "views"), None)
    roles = {
        "stream" if source.role == "features" else source.role
        for source in sources
        if source.role != "regression" or source.backbone == first
    }
    # The two reproductions take longest, so they start first.
    for notebook in sorted(notebooks, key=lambda path: not path.stem.startswith(("03b", "05_"))):
        missing = [
            role for role in _NEEDS.get(notebook.stem.partition("_")[0], []) if role not in roles
        ]
        if missing:
            print(f"{notebook.stem}: not run. It needs {HOW_TO_ADD[missing[0]]}.")
            runs[notebook.stem] = {
                "status": f"not run: needs {HOW_TO_ADD[missing[0]]}",
                "banks": [],
                "files": [],
            }
            continue
        own = stage / notebook.stem
        jobs.append(
            (notebook, own / "notebooks" / notebook.name, notebooks[notebook] | {"out": str(own)})
        )
    # On a few cores, notebooks gain more from running together than from threads of their own.
    is_small = pick_device(settings.device).type == "cpu" and cores() <= 4
    side_by_side = settings.profile == "sample" or is_small
    times = execute_all(jobs, settings.progress, side_by_side, settings.device)
    for (notebook, executed, values), seconds in zip(jobs, times, strict=True):
        own = stage / notebook.stem
        hide_folders(executed, own, out)
        runs[notebook.stem] = {
            "status": "ok",
            "seconds": seconds,
            "parameters": {
                name: without_folders(value)
                for name, value in values.items()
                if name not in ("data", "out")
            },
            "banks": _banks_used(values, own),
            "files": _gather(own),
        }
    return runs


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
