"""The plain values that a run gives to each notebook, for the parameters that it declares."""

import ast
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import nbformat

from tta_lib import load_bank
from tta_lib.methods.options import Count, Portion, Positive, Share
from tta_lib.report.manifest import bank_record
from tta_lib.reproduce.banks import cache_path
from tta_lib.reproduce.experiments import Experiments
from tta_lib.reproduce.settings import Settings, resolve_settings
from tta_lib.reproduce.sources import Source
from tta_lib.support.errors import unknown
from tta_lib.support.paths import SAMPLES
from tta_lib.support.values import typed_value

_ROLES = {"clean_bank": "views", "shifted_bank": "views", "regression_bank": "regression"}
_ROLES |= {"stream_bank": "stream", "photo_bank": "photos"}
_BOUNDS: dict[str, Any] = {"keep": Portion, "threshold": Share, "window": Count, "budget": Count}
_BOUNDS |= {"neighbour_multiple": Positive, "prior_count": Positive, "most_views": Count}


def declared_parameters(notebook: Path) -> dict[str, Any]:
    """Each one's default."""
    cells = nbformat.read(notebook, 4).cells
    source = next(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", []))
    lines = (line for line in ast.parse(source).body if isinstance(line, ast.Assign))
    return {ast.unparse(line.targets[0]): ast.literal_eval(line.value) for line in lines}


def own_parameters(given: Mapping[str, Any], notebooks: list[Path]) -> dict[str, Any]:
    """Those that are no setting of the run, but belong to a lesson."""
    defaults = {n: v for notebook in notebooks for n, v in declared_parameters(notebook).items()}
    defaults.pop("changes", None)
    own = {}
    for name in (name for name in given if name not in Settings.__dataclass_fields__):
        if name not in defaults:
            raise unknown("parameter", name, sorted({*defaults, *Settings.__dataclass_fields__}))
        hint = _BOUNDS.get(name, list[str] if isinstance(defaults[name], list) else str)
        own[name] = typed_value(f"The parameter {name}", given[name], hint)
    return own


def _stand_in(name: str, sources: list[Source]) -> Source | None:
    """The profile's bank for a walkthrough's parameter, if it has one."""
    if name == "stream_bank":
        return next((s for kind in ("stream", "features") for s in sources if s.role == kind), None)
    tests = [source for source in sources if source.role == "views"]
    choices = tests[1:] + tests[:1] if name == "shifted_bank" else sources
    alike = (source for source in choices if tests and source.backbone == tests[0].backbone)
    return next((source for source in alike if source.role == _ROLES[name]), None)


def _place(source: Source, settings: Settings) -> str:
    path = source.path or cache_path(source, settings)
    if path.parent == SAMPLES / "banks":
        return f"sample:{path.name}"
    root = Path(settings.data or "").expanduser().resolve()
    is_inside = settings.data and path.is_relative_to(root)
    return str(Path(settings.data or "", path.relative_to(root)) if is_inside else path)


def parameters_for(
    notebook: Path, given: Mapping[str, Any], run: Experiments, sources: list[Source]
) -> dict[str, Any]:
    """`given` is from `own_parameters`."""
    values, settings = declared_parameters(notebook), run.settings
    shared = asdict(settings) | {"most_views": settings.views}
    for name in values:
        if name in given:
            values[name] = given[name]
        elif name in _ROLES and (source := _stand_in(name, sources)):
            values[name] = _place(source, settings)
        elif shared.get(name) is not None:
            values[name] = shared[name]
    if "changes" in values:  # a reproduction takes all other settings in this one
        usual = asdict(resolve_settings({"profile": settings.profile, "data": settings.data}))
        others = (name for name in usual if name not in values and shared[name] != usual[name])
        values["changes"] = {name: shared[name] for name in others}
    if "use_model" in values or "known" in values:
        values["backbone"] = settings.backbones[0]
        if values.get("use_model") and not settings.folder:  # the model behind the example photos
            photos = load_bank(values["photo_bank"])
            values["use_model"] = photos._manifest and not run.load_failure(photos)
            values["backbone"] = photos._manifest and photos._manifest.backbone.source
    return values


def banks_named(values: Mapping[str, Any]) -> list[dict[str, object]]:
    """The manifest's records of the banks that a walkthrough opens for these parameters."""
    records = []
    for name, role in _ROLES.items():
        if name in values and not values.get("folder"):
            bank, seed = load_bank(values[name]), values.get("seed", 0)
            if role == "views":
                bank = bank.subset(values["images"], seed, values["most_views"])
            elif role == "stream":
                bank = bank.subset(values["stream_images"], seed)
            records.append(bank_record(bank, role))
    return records
