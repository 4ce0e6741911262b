"""From a method's name and options to the method, with whatever it needs supplied."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib import registry
from tta_lib.bank import Bank
from tta_lib.baselines.parts import PromptEncoder
from tta_lib.methods import selection
from tta_lib.methods.base import Method, Needs
from tta_lib.methods.rta import Predictor, RegressedLoss
from tta_lib.methods.selection import Selector
from tta_lib.methods.state import plain_values
from tta_lib.regressor.stored import Regressor, bundled_regressor, load_regressor
from tta_lib.support.errors import TTAError, unknown, warn
from tta_lib.support.runtime import free_memory
from tta_lib.support.values import typed_value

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


def _parameters(name: str) -> dict[str, inspect.Parameter]:
    """A method's arguments, after the text features and the scale."""
    signature = inspect.signature(registry.method_class(name), eval_str=True)
    return dict(list(signature.parameters.items())[2:])


def needs_of(name: str, options: Mapping[str, Any]) -> Needs:
    return registry.method_class(name).needs_with({**registry.entry_of(name).options, **options})


def check_memory(name: str, options: Mapping[str, Any], classes: int, images: int = 0) -> None:
    needs = needs_of(name, options)
    needed = 4 * classes**2 * needs.class_tables
    if needed > 2e8 and needed > (free := free_memory()):
        raise TTAError(
            f"{name} keeps tables of classes by classes. For {classes:,} classes they need "
            f"{needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB of memory is free. Use fewer classes, "
            "or a method with no such table, such as entropy or sure-plus."
        )
    at_once = (
        min(images, applied_options(name, options).get("batch", images)) if needs.whole_set else 0
    )
    needed = 4 * at_once * (10 * classes + 4096)  # the tables of scores, and copies of the features
    if needed > 2e8 and needed > (free := free_memory()):
        raise TTAError(
            f"{name} holds every image's scores at once. For {at_once:,} images and {classes:,} "
            f"classes it needs {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB of memory is free. "
            "Give it fewer images, or use sure-plus."
        )


def warn_of_one_view(name: str, options: Mapping[str, Any], views: int) -> None:
    if views == 1 and needs_of(name, options).views:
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


def applied_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Every option of a method that is so set, with its defaults filled in."""
    declared = (each for each in _parameters(name).values() if each.default is not each.empty)
    defaults = {each.name: each.default for each in declared if each.name not in _SUPPLIED}
    if defaults.get("selector") is selection.by_entropy:
        defaults["selector"] = "entropy"
    return {**defaults, **registry.entry_of(name).options, **check_options(name, options)}


def build_method(name: str, supplies: Supplies, options: Mapping[str, Any]) -> Method:
    applied, parameters = applied_options(name, options), _parameters(name)
    if supplies.text_features.device.type == "cpu" and supplies.text_features.ndim:
        check_memory(name, options, len(supplies.text_features))
    if "bank_images" in parameters and supplies.bank_images is None:
        raise TTAError(f"{name} runs only on a bank from `tta encode`, in `tta evaluate`.")
    given = applied | {name: getattr(supplies, name) for name in _SUPPLIED if name in parameters}
    if needs_of(name, options).text_passes and given.get("prompt_encoder") is None:
        raise TTAError(
            f"{name} tunes the prompt, so it needs the model, and a feature file has none. Use a "
            "bank from `tta encode`; in Python, pass prompt_encoder=PromptEncoder(backbone, names)."
        )
    if "selector" in given:
        given["selector"] = _selector(given["selector"], supplies)
    try:
        # A copy, so that no method can alter the bank's.
        text = supplies.text_features.clone()
        method = registry.method_class(name)(text, supplies.logit_scale, **given)
    except TTAError:
        raise
    except ValueError as error:
        raise TTAError(f"{name}: {error}.") from error
    method.built_with = plain_values(applied)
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
    if choice in registry.OWN_SELECTORS:
        return registry.OWN_SELECTORS[choice]
    if choice not in SELECTORS:
        raise unknown("selector", str(choice), [*SELECTORS, *registry.OWN_SELECTORS])
    return SELECTORS[choice](supplies)
