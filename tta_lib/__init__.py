"""Learn, check and extend test-time adaptation of vision-language models."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tta_lib.errors import TTAError
from tta_lib.moves import MovedModules

if TYPE_CHECKING:
    from tta_lib.encode import load_bank
    from tta_lib.evaluate import compare
    from tta_lib.methods import Method
    from tta_lib.registry import make_method, register_method, register_selector

__all__ = [
    "Method",
    "TTAError",
    "compare",
    "load_bank",
    "make_method",
    "register_method",
    "register_selector",
]
sys.meta_path.append(MovedModules())

__version__ = "0.1.0"

# Imported on first use, so that `import tta_lib` loads no model library.
_HOMES = {
    "compare": "evaluate",
    "load_bank": "encode",
    "make_method": "registry",
    "Method": "methods",
    "register_method": "registry",
    "register_selector": "registry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tta_lib' has no attribute {name!r}")
    return getattr(import_module(f"tta_lib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
