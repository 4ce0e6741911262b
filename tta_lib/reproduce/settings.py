"""What decides the banks and the experiments of a run. A profile is a file of these values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

import yaml
from pydantic import Field

from tta_lib.bank.recipe import MAX_VIEWS
from tta_lib.engines.choice import check_engine
from tta_lib.evaluate.streams import MAX_ORDERS
from tta_lib.methods.options import Count, Positive, Share
from tta_lib.support.errors import TTAError, unknown
from tta_lib.support.paths import PROJECT
from tta_lib.support.runtime import pick_device
from tta_lib.support.values import typed_value

NOTEBOOKS = PROJECT / "notebooks"
SAMPLE_BANKS = ("flickr", "flickr-small-object", "stream", "regression", "photos")


@dataclass(frozen=True)
class Settings:
    """docs/notebooks.md explains each one."""

    profile: str = "sample"
    data: str | None = None
    backbone: str = "ViT-B/16"
    engine: str = "auto"
    device: str = "auto"
    out: str | None = None
    answers: str | None = None
    progress: bool = True
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    images: Annotated[int, Field(ge=4)] | None = None
    other_images: Annotated[int, Field(ge=4)] | None = None
    stream_images: Annotated[int, Field(ge=4)] | None = None
    encode_minutes: Positive | None = None
    regression_set: str | None = None
    views: Annotated[int, Field(ge=2, le=MAX_VIEWS)] = 64
    orders: Annotated[int, Field(ge=1, le=MAX_ORDERS)] = 3
    stream_kind: Literal[
        "shuffled", "bursts", "dirichlet", "sorted", "few-classes", "imbalanced"
    ] = "shuffled"
    plugin: list[str] = field(default_factory=list)
    use_model: bool = False
    prompt_limit: Annotated[int, Field(ge=1)] | None = None
    view_limit: Annotated[int, Field(ge=1)] | None = None
    extras: str | None = None
    coop: list[str] = field(default_factory=list)
    descriptions: str | None = None
    cupl: str | None = None
    sure_prompts: str = "ensemble-80"
    rta_prompts: str = "ensemble-7"
    sweep_step: Count = 1
    row_counts: Annotated[list[Count], Field(min_length=1)] = field(
        default_factory=lambda: [100, 200, 400, 1000]
    )
    folder: str | None = None
    min_area: Annotated[float, Field(gt=0, le=1)] = 0.08
    flip: bool = True
    skip_unreadable: bool = False
    view_counts: Annotated[list[Count], Field(min_length=1)] = field(
        default_factory=lambda: [8, 16, 32, 64]
    )
    confidence: Share = 0.8
    prior_counts: Annotated[list[Positive], Field(min_length=1)] = field(
        default_factory=lambda: [30, 300, 3000, 30000]
    )

    @property
    def backbones(self) -> list[str]:
        return [name.strip() for name in self.backbone.split(",")]


def profile_names() -> list[str]:
    return sorted(path.stem for path in (NOTEBOOKS / "profiles").glob("*.yaml"))


def resolve_settings(parameters: Mapping[str, Any]) -> Settings:
    """The profile's values, overridden by each parameter that is not None."""
    given = {name: value for name, value in parameters.items() if str(value) not in ("", "None")}
    for name in given.keys() - Settings.__dataclass_fields__.keys():
        raise unknown("parameter", name, Settings.__dataclass_fields__)
    profile = str(given.get("profile", "sample"))
    if profile not in profile_names():
        raise unknown("profile", profile, profile_names())
    defaults = yaml.safe_load((NOTEBOOKS / "profiles" / f"{profile}.yaml").read_text("utf-8"))
    hints = get_type_hints(Settings, include_extras=True)
    values = {}
    for name, value in (defaults | given).items():
        values[name] = typed_value(f"The parameter {name}", value, hints[name])
    settings = Settings(**values)
    _check(settings)
    return settings


def _check(settings: Settings) -> None:
    pick_device(settings.device)
    check_engine(settings.engine)
    for path in (
        *settings.plugin,
        *settings.coop,
        settings.folder,
        settings.descriptions,
        settings.cupl,
        settings.extras,
    ):
        if path and not Path(path).expanduser().exists():
            raise TTAError(f"There is nothing at {path}. Check the path.")
    if settings.coop and len(settings.coop) != len(settings.backbones):
        raise TTAError("coop needs one checkpoint for each backbone, in the same order.")
    if settings.profile == "sample":
        other_backbone = settings.backbone != Settings.backbone and not settings.folder
        if settings.data or settings.regression_set or other_backbone:
            raise TTAError(
                "The sample profile runs on the bundled ViT-B/16 banks alone. "
                "For other data or another backbone, use the laptop profile."
            )
    elif not settings.data:
        raise TTAError(
            f"The {settings.profile} profile needs a folder of datasets: pass --data DIR, "
            "or set `data` in the notebook's parameters."
        )
    elif not Path(settings.data).expanduser().is_dir():
        raise TTAError(
            f"There is no folder at {settings.data}. Give the one that holds the datasets."
        )
