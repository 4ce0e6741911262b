"""`tta reproduce`: every notebook on one profile, into one folder."""

import json
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from tta_lib import __version__
from tta_lib.encode.pipeline import cores
from tta_lib.errors import TTAError, unknown
from tta_lib.files import require_folder_path
from tta_lib.folders import staged_folder
from tta_lib.models.catalogue import cached_backbone
from tta_lib.plugins import load_plugin
from tta_lib.report import claims, claims_page, style, tables
from tta_lib.reproduce.execute import declared_parameters, execute_all
from tta_lib.reproduce.plan import plan_and_repeats
from tta_lib.reproduce.settings import NOTEBOOKS, Settings, resolve_settings
from tta_lib.reproduce.sources import HOW_TO_ADD, Source
from tta_lib.reproduce.store import describe_plan, open_source
from tta_lib.runtime import pick_device
from tta_lib.text_files import read_json

__all__: list[str] = []

MANIFEST = "manifest.json"
_LIBRARIES = "torch torchvision open_clip_torch timm transformers onnxruntime lightgbm numpy "
_LIBRARIES += "scipy scikit-learn pandas pillow matplotlib seaborn papermill"
_PATHS = (
    "backbone",
    "plugin",
    "coop",
    "descriptions",
    "extras",
    "folder",
    "classes",
    "regression_set",
    "prompts",
    "sure_prompts",
    "rta_prompts",
    *(f"{role}_bank" for role in ("clean", "shifted", "regression", "stream", "photo")),
)
# The roles of the banks without which a notebook has nothing to show.
_NEEDS = {
    "00": ["views"],
    "01": ["views"],
    "02": ["views", "regression"],
    "03": ["views", "regression"],
    "04": ["stream"],
    "05": ["stream"],
    "06": ["stream"],
}


def chosen_notebooks(only: Sequence[str]) -> list[Path]:
    notebooks = {path.stem: path for path in sorted(NOTEBOOKS.glob("[0-9]*.ipynb"))}
    by_number = {name.partition("_")[0]: name for name in notebooks}
    wanted = set()
    for text in (part.strip() for each in only for part in each.split(",")):
        name = by_number.get(text.zfill(2), Path(text).stem)
        if name not in notebooks:
            raise unknown("notebook", text, notebooks)
        wanted.add(name)
    return [path for name, path in notebooks.items() if name in wanted or not only]


def reproduce(parameters: Mapping[str, Any], only: Sequence[str], out: Path | None) -> Path:
    """Run the notebooks. `out` changes only if all of them succeed."""
    settings = resolve_settings(parameters)
    out = out or Path(settings.out or Path("outputs", settings.profile))
    notebooks = chosen_notebooks(only)
    for path in settings.plugin:  # so that a broken one is reported before any encoding
        load_plugin(path)
    _previous_manifest(out, settings)  # refuses a foreign folder before any work
    sources, left_out = plan_and_repeats(settings)
    print(describe_plan(sources, settings, left_out), flush=True)
    banks = [_bank_record(source, settings) for source in sources]
    cached_backbone.cache_clear()

    given = [name for name, value in parameters.items() if value not in (None, [])]
    with staged_folder(out) as stage:
        runs = _run(notebooks, settings, given, sources, stage, out)
        previous = _previous_manifest(out, settings)
        manifest = {
            "tta_lib": __version__,
            "profile": settings.profile,
            "python": platform.python_version(),
            "platform": f"{platform.system()} {platform.machine()}",
            "device": str(pick_device(settings.device)),
            "versions": {name: version(name) for name in _LIBRARIES.split()},
            "banks": banks,
            "notebooks": dict(sorted((previous | runs).items())),
        }
        _write_claims(stage, out, previous | runs, settings.profile)
        (stage / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    _remove_outdated(out, [previous.get(name, {}) for name in runs], manifest["notebooks"])
    return out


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
    require_folder_path(out)
    if not (out / MANIFEST).exists():
        written = ("claims.md", "claims.csv", "notebooks/[0-9]*_*.ipynb", "*/*_table[0-9][0-9].*")
        if foreign := next((path for pattern in written for path in out.glob(pattern)), None):
            raise TTAError(f"{foreign} exists, and no run here wrote it. Give another --out.")
        return {}
    content = read_json(out / MANIFEST)
    if not isinstance(content, dict) or content.get("profile") != settings.profile:
        raise TTAError(
            f"{out} holds a {MANIFEST} that is not from the {settings.profile} profile. "
            "Give another --out."
        )
    return dict(content.get("notebooks", {}))


def _bank_record(source: Source, settings: Settings) -> dict[str, object]:
    """Opens the bank, so all encoding happens here, with its progress in view."""
    bank = open_source(source, settings)
    return {
        "role": source.role,
        "dataset": bank.name,
        "backbone": bank.backbone,
        "engine": bank.engine,
        "prompts": bank.prompts,
        "images": len(bank),
        "views": bank.views,
    }


def _run(
    notebooks: list[Path],
    settings: Settings,
    given: list[str],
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
    for notebook in sorted(notebooks, key=lambda path: not path.stem.startswith(("03b", "05"))):
        missing = [role for role in _NEEDS.get(notebook.stem[:2], []) if role not in roles]
        if missing:
            print(f"{notebook.stem}: not run. It needs {HOW_TO_ADD[missing[0]]}.")
            runs[notebook.stem] = {
                "status": f"not run: needs {HOW_TO_ADD[missing[0]]}",
                "files": [],
            }
            continue
        # What the user set goes to every notebook, so that they all open the same banks.
        values = {name: asdict(settings)[name] for name in [*declared_parameters(notebook), *given]}
        own = stage / notebook.stem
        jobs.append((notebook, own / "notebooks" / notebook.name, values | {"out": str(own)}))
    # On a few cores, notebooks gain more from running together than from threads of their own.
    is_small = pick_device(settings.device).type == "cpu" and cores() <= 4
    side_by_side = settings.profile == "sample" or is_small
    times = execute_all(jobs, settings.progress, side_by_side)
    for (notebook, executed, values), seconds in zip(jobs, times, strict=True):
        # A manifest gets shared, so it names no folder of the machine that made it.
        shared = {
            name: _file_names(value) if name in _PATHS else value
            for name, value in values.items()
            if name not in ("data", "out")
        }
        files = _gather(stage / notebook.stem, executed, out)
        runs[notebook.stem] = {
            "status": "ok",
            "seconds": seconds,
            "parameters": shared,
            "files": files,
        }
    return runs


def _gather(own: Path, executed: Path, out: Path) -> list[str]:
    """Move one notebook's files up into the stage, and return their names."""
    # The executed copy should name the folder that it ends up in.
    scratch, final = (
        json.dumps(str(path.absolute()), ensure_ascii=False)[1:-1] for path in (own, out)
    )
    executed.write_text(executed.read_text("utf-8").replace(scratch, final), "utf-8")
    names = sorted(path.relative_to(own).as_posix() for path in own.rglob("*") if path.is_file())
    for name in names:
        (own.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (own / name).replace(own.parent / name)
    return names


def _file_names(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_file_names, value))
    return value and ",".join(
        Path(p).name if Path(p).is_absolute() else p for p in value.split(",")
    )


def _remove_outdated(out: Path, replaced: list[dict[str, Any]], current: Any) -> None:
    """Delete what the replaced runs wrote and no current one does, so that results never mix."""
    kept = {name for run in current.values() for name in run["files"]}
    for name in {name for run in replaced for name in run.get("files", [])} - kept:
        if (out / name).resolve().is_relative_to(out.resolve()):
            (out / name).unlink(missing_ok=True)
