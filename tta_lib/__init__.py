"""Learn, check and extend test-time adaptation of vision-language models."""

from functools import cache, partial, update_wrapper
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tta_lib.registry import load_plugin, register_method, register_selector
from tta_lib.support.errors import TTAError

if TYPE_CHECKING:
    from tta_lib.bank import Bank
    from tta_lib.bank.loading import load_bank
    from tta_lib.classify.classifier import Classifier
    from tta_lib.classify.folder import predict_bank, predict_folder
    from tta_lib.data import load_dataset
    from tta_lib.encode.writer import encode_dataset
    from tta_lib.evaluate.building import make_method
    from tta_lib.evaluate.comparison import compare
    from tta_lib.evaluate.sweeps import sweep
    from tta_lib.methods import Method
    from tta_lib.models.catalogue import load_backbone
    from tta_lib.models.text_side import with_prompts
    from tta_lib.regressor.training import train_regressor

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
    "load_plugin",
    "make_method",
    "predict_bank",
    "predict_folder",
    "register_method",
    "register_selector",
    "sweep",
    "train_regressor",
    "with_prompts",
]
__version__ = "0.3.0"

# Imported on first use, so that `import tta_lib` loads no heavy library.
_HOMES = {
    "Bank": "bank",
    "Classifier": "classify.classifier",
    "Method": "methods",
    "compare": "evaluate.comparison",
    "encode_dataset": "encode.writer",
    "load_backbone": "models.catalogue",
    "load_bank": "bank.loading",
    "load_dataset": "data",
    "make_method": "evaluate.building",
    "predict_bank": "classify.folder",
    "predict_folder": "classify.folder",
    "sweep": "evaluate.sweeps",
    "train_regressor": "regressor.training",
    "with_prompts": "models.text_side",
}


class _ModelSide:
    def prompt_encoder(self, bank: "Bank", device: str) -> Any:
        return import_module("tta_lib.models.text_side").prompt_encoder_for(bank, device)

    def images(self, bank: "Bank", device: str) -> Any:
        return import_module("tta_lib.encode.bank_images").BankImages(bank, device)


def _save(*arguments: Any) -> None:
    import_module("tta_lib.report.saving").save(*arguments)


# The core imports no model and nothing that draws, so it is handed the ways to them here.
_HANDED: dict[str, dict[str, Any]] = {
    "load_bank": {"model_side": _ModelSide()},
    "compare": {"saver": _save},
    "sweep": {"saver": _save},
}


@cache
def __getattr__(name: str) -> Any:
    if name in _HOMES:
        found = getattr(import_module(f"tta_lib.{_HOMES[name]}"), name)
        return update_wrapper(partial(found, **_HANDED[name]), found) if name in _HANDED else found
    if name in ("data", "evaluate", "methods"):
        return import_module(f"tta_lib.{name}")
    raise AttributeError(f"module 'tta_lib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
