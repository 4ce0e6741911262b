"""Figures and tables."""

from importlib import import_module
from types import ModuleType

__all__ = [
    "charts",
    "controls",
    "diagrams",
    "graphs",
    "inspection",
    "own_images",
    "pictures",
    "tables",
]


def __getattr__(name: str) -> ModuleType:
    """Imported on first use, so that a table does not wait for seaborn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
