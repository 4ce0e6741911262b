"""Learn, check and extend test-time adaptation of vision-language models."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tta_lib import handed
from tta_lib.errors import TTAError
from tta_lib.moves import MovedModules

if TYPE_CHECKING:
    from tta_lib.bank import Bank, load_bank
    from tta_lib.classify import Classifier
    from tta_lib.data import load_dataset
    from tta_lib.encode import encode_dataset, load_backbone, with_prompts
    from tta_lib.evaluate import compare
    from tta_lib.methods import Method
    from tta_lib.plugins import register_method, register_selector
    from tta_lib.registry import make_method
    from tta_lib.sweeps import sweep
    from tta_lib.training import train_regressor

__all__ = [
    "Bank",
    "Classifier",
    "Method",
    "TTAError",
    "compare",
    "encode_dataset",
    "load_backbone",
    "load_bank",
    "load_dataset",
    "make_method",
    "register_method",
    "register_selector",
    "sweep",
    "train_regressor",
    "with_prompts",
]
__version__ = "0.1.0"

# Imported on first use, so that `import tta_lib` loads no model library.
_HOMES = {
    "bank": ["Bank", "load_bank"],
    "classify": ["Classifier"],
    "data": ["load_dataset"],
    "encode": ["encode_dataset", "load_backbone", "with_prompts"],
    "evaluate": ["compare"],
    "sweeps": ["sweep"],
    "training": ["train_regressor"],
    "methods": ["Method"],
    "registry": ["make_method"],
    "plugins": ["register_method", "register_selector"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"tta_lib.{home}"), name)
    if name in _HOMES:
        return import_module(f"tta_lib.{name}")
    raise AttributeError(f"module 'tta_lib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


sys.meta_path.append(MovedModules())
handed.prompt_encoder_for = lambda bank, device: import_module(
    "tta_lib.models.text_side"
).prompt_encoder_for(bank, device)
handed.bank_images = lambda *given: import_module("tta_lib.encode.bank_images").BankImages(*given)
