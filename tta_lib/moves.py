"""Modules that have moved, and stay importable from where they were."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

__all__: list[str] = []

MOVES = {
    "tta_lib.encode.backbone": "tta_lib.models.backbone",
    "tta_lib.encode.catalogue": "tta_lib.models.catalogue",
    "tta_lib.encode.clip": "tta_lib.models.clip",
    "tta_lib.encode.pocket": "tta_lib.models.pocket",
    "tta_lib.encode.prompt_encoder": "tta_lib.models.prompt_encoder",
    "tta_lib.encode.prompt_sets": "tta_lib.models.prompt_sets",
    "tta_lib.encode.engines": "tta_lib.engines.choice",
    "tta_lib.encode.onnx_engines": "tta_lib.engines.onnx_engines",
    "tta_lib.encode.quantise": "tta_lib.engines.quantise",
    "tta_lib.encode.rounding": "tta_lib.engines.rounding",
    "tta_lib.lessons.plan": "tta_lib.reproduce.plan",
    "tta_lib.lessons.settings": "tta_lib.reproduce.settings",
    "tta_lib.lessons.store": "tta_lib.reproduce.store",
}


class MovedModules:
    """An import hook. It gives the new module itself, so that a class keeps one identity."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVES[module.__name__])


def moved_module(package: str, name: str) -> ModuleType:
    """A package's `__getattr__`, for code that reaches a moved module without importing it."""
    if f"{package}.{name}" not in MOVES:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return importlib.import_module(f"{package}.{name}")
