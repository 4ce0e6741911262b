"""From a method's name and options to the method, with whatever it needs supplied."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib import registry
from tta_lib.bank import Bank
from tta_lib.bank.loading import load_bank
from tta_lib.baselines.dataset_values import dataset_values
from tta_lib.baselines.parts import PromptEncoder
from tta_lib.methods import selection
from tta_lib.methods.base import Method, Needs, scale_problem
from tta_lib.methods.feeding import Fed
from tta_lib.methods.guards import own_torch
from tta_lib.methods.options import Portion
from tta_lib.methods.rta import ROUNDS, Inputs, Predictor, RegressedLoss
from tta_lib.methods.selection import Selector
from tta_lib.methods.state import plain_values
from tta_lib.regressor.recipes import Training, as_training
from tta_lib.regressor.stored import Regressor, bundled_regressor, load_regressor
from tta_lib.support.errors import TTAError, unknown, warn
from tta_lib.support.runtime import free_memory, pick_device
from tta_lib.support.values import typed_value

# Given to any method or selector that has an argument of that name.
_SUPPLIED: tuple[str, ...] = ("base_text_features", "regressor", "regression_features")
_SUPPLIED += ("prompt_encoder", "bank_images", "text_features", "logit_scale")
Trees = Annotated[int, Field(ge=1, le=10_000)]


@dataclass
class Supplies:
    """What some methods need once. Each is fetched, and checked, only if it is asked for."""

    text_features: Tensor
    logit_scale: float
    given_base: Tensor | Callable[[], Tensor] | None
    given_regressor: Any  # a Predictor, its folder, a bank to train one on, or None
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
    def _training(self) -> Training:
        """On the images that were given in place of a trained regressor, or on the bundled ones."""
        found = as_training(self.given_regressor) or Training(load_bank("sample:clip-regression"))
        ours, theirs = self.base_text_features.cpu(), found.bank.base_text_features
        if theirs is None or ours.shape != theirs.shape or not ours.allclose(theirs, atol=2e-3):
            raise TTAError(
                f"The regression images are from {found.bank.backbone}, and these features from "
                "another backbone. Encode varied images with it, and pass that bank as --regressor."
            )
        return found.without(self.bank)

    @cached_property
    def regression_features(self) -> Tensor:
        """The centre views (images, dim) of a regression set, without any test image."""
        return self._training.bank.centres().to(self.text_features.device)

    def regressed_loss(self, inputs: Inputs = "logits", trees: Trees = ROUNDS) -> Selector:
        """RTA's selector. Its arguments are options of whatever ranks views by it."""
        if (inputs, trees) == ("logits", ROUNDS):
            regressor = self.regressor
        elif self.given_regressor is None or as_training(self.given_regressor):
            regressor = self._training.fitted(inputs, trees)
        else:
            raise TTAError(
                "That regressor is already trained, so inputs and trees cannot change it. Give the "
                "bank of its regression images as --regressor, and it is trained again."
            )
        return RegressedLoss(regressor, self.base_text_features, self.logit_scale, inputs)

    @cached_property
    def regressor(self) -> Predictor:
        """The one that was given, or else the bundled one. It must fit, and be new to the bank."""
        found, bank = self.given_regressor, self.bank
        if found is None:
            found = bundled_regressor(self.base_text_features, self.logit_scale)
        elif as_training(found):
            found = self._training.fitted()
        elif isinstance(found, str | Path):
            found = load_regressor(found)
        if not hasattr(found, "predict"):
            raise TTAError(f"A regressor needs predict(rows), and {type(found).__name__} has none.")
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


SELECTORS: dict[str, Callable[..., Selector]] = {
    "entropy": lambda _: selection.by_entropy,
    "rta": Supplies.regressed_loss,
    "max-prob": lambda _: selection.by_max_probability,
    "max-prob-base": lambda s: selection.by_base_max_probability(
        s.base_text_features, s.logit_scale
    ),
    "random": lambda _: selection.at_random,
}


Parameters = dict[str, inspect.Parameter]


def _arguments(function: Callable[..., Any], skipped: int = 0) -> Parameters:
    """Its named arguments. A class whose `__init__` passes on **options has its parent's too."""
    makers = [function]
    if isinstance(function, type):
        makers = [kind for kind in function.__mro__[:-1] if "__init__" in vars(kind)]
    found: Parameters = {}
    for maker in makers:
        listed = list(inspect.signature(maker, eval_str=True).parameters.values())
        positional = takewhile(lambda p: p.kind is not p.VAR_POSITIONAL, listed[:skipped])
        named = listed[len(list(positional)) :]
        found = {
            p.name: p for p in named if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        } | found
        if all(each.kind is not each.VAR_KEYWORD for each in listed):
            break
    return found


def _own_parameters(name: str) -> Parameters:
    """A method's arguments, after the text features and the scale."""
    return _arguments(registry.method_class(name), skipped=2)


def _selector_parameters(choice: Any) -> Parameters:
    """A selector is a function of views, logits and boxes, or a class of such things."""
    if isinstance(choice, str) and choice in SELECTORS:
        return _arguments(SELECTORS[choice], skipped=1)
    own = registry.OWN_SELECTORS.get(choice) if isinstance(choice, str) else choice
    if not (inspect.isfunction(own) or inspect.isclass(own)):
        return {}
    return _arguments(own, skipped=0 if inspect.isclass(own) else 3)


def _feeding(selector: Selector, keep: Portion = 0.1) -> None:
    """The options that any streaming method can be given, for `Fed`."""


def _parameters(name: str, options: Mapping[str, Any] = {}) -> Parameters:
    """The method's own, and those that come with the selector that it is given."""
    own, selector = (
        _own_parameters(name),
        {**registry.entry_of(name).options, **options}.get("selector"),
    )
    if selector is None:
        return own
    if "selector" not in own and registry.method_class(name).streaming:
        own = _arguments(_feeding) | own
    added = _selector_parameters(selector)
    for shared in own.keys() & added.keys() - set(_SUPPLIED):
        raise TTAError(f"{name} and its selector both have the option {shared}. Rename one.")
    return own | added


def needs_of(name: str, options: Mapping[str, Any]) -> Needs:
    return registry.method_class(name).needs_with({**registry.entry_of(name).options, **options})


def uses_regressor(name: str, options: Mapping[str, Any]) -> bool:
    selector = {**registry.entry_of(name).options, **options}.get("selector")
    wanted = {"regressor", "regression_features"} & _parameters(name, options).keys()
    return selector == "rta" or bool(wanted)


def check_memory(name: str, options: Mapping[str, Any], classes: int, images: int = 0) -> None:
    needs = needs_of(name, options)
    needed = 4 * classes**2 * needs.class_tables
    if needed > 2e8 and needed > (free := free_memory()):
        raise TTAError(
            f"{name} keeps tables of classes by classes. For {classes:,} classes they need "
            f"{needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB of memory is free. Use fewer classes, "
            "or a method with no such table, such as entropy or sure-plus."
        )
    at_once = needs.whole_set * min(images, applied_options(name, options).get("batch") or images)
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
    parameters = {n: p for n, p in _parameters(name, options).items() if n not in _SUPPLIED}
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

    `regressor` is a folder from `tta train`, a bank to train on, or any object with `predict`;
    the bundled one is the default.
    A method ignores whichever of these three keywords it does not need.
    """
    text = torch.as_tensor(text_features)
    supplies = Supplies(text, logit_scale, base_text_features, regressor, lambda: prompt_encoder)
    return build_method(name, supplies, options)


def with_published(name: str, bank: Bank, options: Mapping[str, Any]) -> dict[str, Any]:
    """On a known benchmark, a baseline gets the values that its authors chose for it."""
    return dataset_values(registry.method_class(name), bank.benchmark) | check_options(
        name, options
    )


def method_for(
    bank: Bank, name: str, /, *, device: str = "auto", regressor: Any = None, **options: Any
) -> Method:
    """`make_method`, with the text features, scale, base classes and benchmark of `bank`."""
    every = with_published(name, bank, options)
    text, base = bank.text_features.to(pick_device(device)), bank.base_text_features
    side = bank.model_side
    get_encoder = partial(side.prompt_encoder, bank, device) if side else lambda: None
    supplies = Supplies(text, bank.logit_scale, base, regressor, get_encoder, bank)
    if side and registry.method_class(name).needs.image:
        supplies.bank_images = side.images(bank, device)
    method = build_method(name, supplies, every)
    if own := [f"{option} {value}" for option, value in every.items() if option not in options]:
        method.note = f"{bank.benchmark}'s values: {', '.join(own)}. {method.note}".strip()
    return method


def applied_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Every option of a method that is so set, with its defaults filled in."""
    declared = (p for p in _parameters(name, options).values() if p.default is not p.empty)
    defaults = {each.name: each.default for each in declared if each.name not in _SUPPLIED}
    if defaults.get("selector") is selection.by_entropy:
        defaults["selector"] = "entropy"
    if "selector" in options and defaults.get("views") == "centre":
        defaults["views"] = "pooled"  # or it would have nothing to choose from
    return {**defaults, **registry.entry_of(name).options, **check_options(name, options)}


@own_torch()
def build_method(name: str, supplies: Supplies, options: Mapping[str, Any]) -> Method:
    applied, parameters = applied_options(name, options), _own_parameters(name)
    # A small scale suits an example by hand, so only a trained model's logarithm is refused.
    if problem := scale_problem(float(supplies.logit_scale), least_logarithm=4):
        raise TTAError(f"{problem}.")
    if supplies.text_features.device.type == "cpu" and supplies.text_features.ndim:
        check_memory(name, options, len(supplies.text_features))
    if "bank_images" in parameters and supplies.bank_images is None:
        raise TTAError(f"{name} runs only on a bank from `tta encode`, in `tta evaluate`.")
    given = _values(parameters, applied, supplies)
    if needs_of(name, options).text_passes and given.get("prompt_encoder") is None:
        raise TTAError(
            f"{name} tunes the prompt, so it needs the model, and a feature file has none. Use a "
            "bank from `tta encode`; in Python, pass prompt_encoder=PromptEncoder(backbone, names)."
        )
    try:
        selector = applied.get("selector") and _selector(applied["selector"], applied, supplies)
        if "selector" in given:
            given["selector"] = selector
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
    if selector and "selector" not in given:
        method = Fed(method, selector, applied["keep"])
        method.built_with = plain_values(applied)
    return method


def _values(
    parameters: Parameters, applied: Mapping[str, Any], supplies: Supplies
) -> dict[str, Any]:
    supplied = {name: getattr(supplies, name) for name in _SUPPLIED if name in parameters}
    return {name: applied[name] for name in parameters if name in applied} | supplied


def _type_of(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    return type(parameter.default) if isinstance(parameter.default, int | float | str) else Any


def _selector(choice: Any, applied: Mapping[str, Any], supplies: Supplies) -> Selector:
    if isinstance(choice, str) and choice in SELECTORS:
        return SELECTORS[choice](
            supplies, **_values(_selector_parameters(choice), applied, supplies)
        )
    own: Any = choice if callable(choice) else registry.OWN_SELECTORS.get(str(choice))
    if own is None:
        raise unknown("selector", str(choice), [*SELECTORS, *registry.OWN_SELECTORS])
    values = _values(_selector_parameters(own), applied, supplies)
    if isinstance(own, type):
        return own(**values)
    return partial(own, **values) if values else own
