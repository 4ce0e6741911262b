"""From names to methods and selectors."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.bank import Bank
from tta_lib.baselines.catalogue import BASELINES, using
from tta_lib.baselines.parts import PromptEncoder
from tta_lib.errors import TTAError, unknown, warn
from tta_lib.methods import selection
from tta_lib.methods.adaptive import Adaptive
from tta_lib.methods.base import Method, ZeroShot
from tta_lib.methods.ceiling import Ceiling, WrongLabel
from tta_lib.methods.collection import Collection
from tta_lib.methods.combined import Combined
from tta_lib.methods.rta import Predictor, RegressedLoss
from tta_lib.methods.rta_plus import CUES, RtaPlus
from tta_lib.methods.selection import Selector, ViewSelection
from tta_lib.methods.sure_fast import IncrementalSure
from tta_lib.methods.sure_plus import SurePlus
from tta_lib.moves import moved
from tta_lib.names import SAMPLES
from tta_lib.regressor import Regressor, bundled_regressor, load_regressor
from tta_lib.runtime import free_memory
from tta_lib.text_files import read_json
from tta_lib.values import typed_value

__all__ = ["make_method", "method_names", "register_method", "register_selector"]  # noqa: F822

# Given to any method that has an argument of that name.
_SUPPLIED = ("base_text_features", "regressor", "prompt_encoder", "bank_images")


@dataclass
class Supplies:
    """What some methods need once. Each is fetched, and checked, only if it is asked for."""

    text_features: Tensor
    logit_scale: float
    given_base: Tensor | Callable[[], Tensor] | None
    given_regressor: str | Path | Predictor | None
    get_prompt_encoder: Callable[[], PromptEncoder | None]
    bank: Bank | None = None  # the test images, if they are known
    bank_images: Any = None

    @cached_property
    def prompt_encoder(self) -> PromptEncoder | None:
        return self.get_prompt_encoder()

    @cached_property
    def base_text_features(self) -> Tensor:
        if self.given_base is None:
            raise TTAError(
                "Ranking views on RTA's 1000 base classes needs base_text_features. A bank from "
                "`tta encode` has them; a feature file has them only if you store them in it."
            )
        given = self.given_base if not callable(self.given_base) else self.given_base()
        base = torch.as_tensor(given).to(self.text_features.device).float()
        if base.shape[1:] != self.text_features.shape[1:]:
            raise TTAError(
                f"base_text_features is {tuple(base.shape)} and text_features is "
                f"{tuple(self.text_features.shape)}. Take both from one backbone."
            )
        return normalize(base, dim=1)

    @cached_property
    def regressor(self) -> Predictor:
        """The one that was given, or else the bundled one. It must fit, and be new to the bank."""
        found, bank = self.given_regressor, self.bank
        if found is None:
            found = bundled_regressor(self.base_text_features, self.logit_scale)
        elif isinstance(found, str | Path):
            found = load_regressor(found)
        if not isinstance(found, Regressor):
            return found
        record = found.record
        if bank and len({record.fingerprint, bank.fingerprint} - {None}) > 1:
            raise found.mismatch(f"{bank.name}, which has other weights ({bank.backbone})")
        if not found.fits(self.base_text_features, self.logit_scale):
            raise found.mismatch(
                "these features, whose backbone, scale or order of base classes differs"
            )
        if bank and (shared := found.trained_on(bank)):
            raise TTAError(
                f"The regressor was trained on {shared} of the images in {bank.name}, so they "
                "cannot test it. Train one with `tta train BANK --exclude THIS_BANK --out DIR`, "
                "and pass --regressor DIR."
            )
        return found


SELECTORS: dict[str, Callable[[Supplies], Selector]] = {
    "entropy": lambda _: selection.by_entropy,
    "rta": lambda s: RegressedLoss(s.regressor, s.base_text_features, s.logit_scale),
    "max-prob": lambda _: selection.by_max_probability,
    "max-prob-base": lambda s: selection.by_base_max_probability(
        s.base_text_features, s.logit_scale
    ),
    "random": lambda _: selection.at_random,
}


_RTA_PLUS = read_json(SAMPLES / "rta-plus.json")
_CUE_WEIGHTS = [_RTA_PLUS["cue_weights"][cue] for cue in CUES]

METHODS: dict[str, Callable[..., Method]] = {
    "zero-shot": ZeroShot,
    **{name: using(ViewSelection, name) for name in SELECTORS},
    "all-views": partial(ViewSelection, keep=1.0),
    "ceiling": Ceiling,
    "wrong-label": WrongLabel,
    "sure": IncrementalSure,
    "proto-only": partial(IncrementalSure, graph=False),
    "sure-plus": SurePlus,
    "rta-plus": partial(RtaPlus, cue_weights=_CUE_WEIGHTS),
    "adaptive": partial(Adaptive, cue_weights=_CUE_WEIGHTS),
    "collection": Collection,
    "combined": partial(Combined, cue_weights=_CUE_WEIGHTS),
    **BASELINES,
    "sure+rta": using(IncrementalSure, "rta", views="pooled"),
}


__getattr__ = partial(moved, __name__)


def method_names() -> list[str]:
    return list(METHODS)


def _parameters(name: str) -> dict[str, inspect.Parameter]:
    """A method's arguments, after the text features and the scale."""
    method_class(name)
    return dict(list(inspect.signature(METHODS[name], eval_str=True).parameters.items())[2:])


def needs_model(name: str) -> bool:
    wanted = _parameters(name).get("prompt_encoder")
    return wanted is not None and wanted.default is wanted.empty


def method_class(name: str) -> type[Method]:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    maker: Any = METHODS[name]
    return getattr(maker, "func", maker)  # a partial has it inside


def named_selector(name: str, options: Mapping[str, Any]) -> str | None:
    default = _parameters(name).get("selector")
    choice = options.get("selector", default and default.default)
    return choice if isinstance(choice, str) else None


def needs_views(name: str, options: Mapping[str, Any]) -> bool:
    """Whether the method, so set, has nothing to work with in the centre view alone."""
    asks = named_selector(name, options) is not None or options.get("views") == "pooled"
    return asks or method_class(name).needs_views


def check_memory(name: str, options: Mapping[str, Any], classes: int) -> None:
    needed = 4 * classes**2 * method_class(name).class_tables
    has_graph = options.get("graph", getattr(_parameters(name).get("graph"), "default", True))
    if has_graph and needed > 2e8 and needed > (free := free_memory()):
        raise TTAError(
            f"{name} keeps tables of classes by classes. For {classes:,} classes they need "
            f"{needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB of memory is free. Use fewer classes, "
            "or a method with no such table, such as entropy or sure-plus."
        )


def warn_of_one_view(name: str, options: Mapping[str, Any], views: int) -> None:
    if views == 1 and needs_views(name, options):
        warn(f"{name} chooses among an image's views, and here there is one view. Encode more.")


def check_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options in their right types, or an error that names the one at fault."""
    parameters = {n: p for n, p in _parameters(name).items() if n not in _SUPPLIED}
    for option in options:
        if option not in parameters:
            raise unknown(f"option of {name}", option, parameters)
    return {
        option: value
        if option == "selector"
        else typed_value(f"{name}.{option}", value, _type_of(parameters[option]))
        for option, value in options.items()
    }


def make_method(
    name: str,
    text_features: Tensor,
    logit_scale: float = 100.0,
    *,
    base_text_features: Tensor | Callable[[], Tensor] | None = None,
    regressor: str | Path | Predictor | None = None,
    prompt_encoder: PromptEncoder | None = None,
    **options: Any,
) -> Method:
    """Build a method on the device of `text_features` (classes, dim).

    `regressor` is a folder from `tta train`, or any object with `predict`; the bundled one is
    the default. A method ignores whichever of these three keywords it does not need.
    """
    text = torch.as_tensor(text_features)
    supplies = Supplies(text, logit_scale, base_text_features, regressor, lambda: prompt_encoder)
    return build_method(name, supplies, options)


def build_method(name: str, supplies: Supplies, options: Mapping[str, Any]) -> Method:
    options, parameters = check_options(name, options), _parameters(name)
    if supplies.text_features.device.type == "cpu" and supplies.text_features.ndim:
        check_memory(name, options, len(supplies.text_features))
    if needs_model(name) and supplies.prompt_encoder is None:
        raise TTAError(
            f"{name} tunes the prompt, so it needs the model, and a feature file has none. Use a "
            "bank from `tta encode`; in Python, pass prompt_encoder=PromptEncoder(backbone, names)."
        )
    if "bank_images" in parameters and supplies.bank_images is None:
        raise TTAError(f"{name} runs only on a bank from `tta encode`, in `tta evaluate`.")
    options |= {supply: getattr(supplies, supply) for supply in _SUPPLIED if supply in parameters}
    if "selector" in parameters:
        choice = options.get("selector", parameters["selector"].default)
        options["selector"] = _selector(choice, supplies)
    try:
        # A copy, so that no method can alter the bank's.
        method = METHODS[name](supplies.text_features.clone(), supplies.logit_scale, **options)
    except TTAError:
        raise
    except ValueError as error:
        raise TTAError(f"{name}: {error}.") from error
    if method.warning:
        warn(f"{name}: {method.warning}")
    return method


def _type_of(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    return type(parameter.default) if isinstance(parameter.default, int | float | str) else Any


def _selector(choice: str | Selector, supplies: Supplies) -> Selector:
    if callable(choice):
        return choice
    if choice not in SELECTORS:
        raise unknown("selector", str(choice), SELECTORS)
    return SELECTORS[choice](supplies)
