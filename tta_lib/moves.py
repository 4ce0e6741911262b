"""Modules and names that have moved, and stay importable from where they were."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

__all__: list[str] = []

_MOVED_MODULES = {
    "encode": {
        "bank": "bank feature_files loading manifest shards",
        "models": "backbone catalogue clip pocket prompt_encoder prompt_sets text_side",
        "engines": "onnx_engines quantise rounding",
    },
    "evaluate": {"reproduce": "correlations", "report": "view_analysis"},
    "lessons": {"reproduce": "execute plan rta_studies settings store trials"},
}
MOVES = {
    f"tta_lib.{old}.{module}": f"tta_lib.{new}.{module}"
    for old, homes in _MOVED_MODULES.items()
    for new, modules in homes.items()
    for module in modules.split()
} | {
    "tta_lib.data.text_files": "tta_lib.text_files",
    "tta_lib.encode.engines": "tta_lib.engines.choice",
    "tta_lib.evaluate.prediction": "tta_lib.classify.folder",
    "tta_lib.evaluate.training": "tta_lib.training",
    "tta_lib.lessons.reproduce": "tta_lib.reproduce.run",
}
_MOVED_NAMES = {
    ("evaluate", "classify.folder"): "predict_folder",
    ("evaluate", "report.view_analysis"): "describe_views mean_by_image view_logits "
    "wrong_label_wins",
    ("evaluate", "sweeps"): "sweep",
    ("evaluate", "training"): "base_logits regression_rows train_regressor without_images_of",
    ("evaluate.metrics", "report.means"): "order_deviation",
    ("registry", "plugins"): "register_method register_selector",
}
MOVED_NAMES = {
    f"tta_lib.{old}.{name}": f"tta_lib.{new}"
    for (old, new), names in _MOVED_NAMES.items()
    for name in names.split()
}


class MovedModules:
    """An import hook. It gives the new module itself, so that a class keeps one identity."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVES[module.__name__])


def moved(package: str, name: str) -> Any:
    """The `__getattr__` of a package that has lost a module or a name."""
    old = f"{package}.{name}"
    if old in MOVED_NAMES:
        return getattr(importlib.import_module(MOVED_NAMES[old]), name)
    if old not in MOVES:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return importlib.import_module(old)
