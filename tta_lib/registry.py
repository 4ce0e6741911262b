"""From names to methods and selectors."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.errors import TTAError, unknown
from tta_lib.methods import selection
from tta_lib.methods.base import Method, ZeroShot
from tta_lib.methods.ceiling import Ceiling, WrongLabel
from tta_lib.methods.rta import Predictor, RegressedLoss
from tta_lib.methods.selection import Selector, ViewSelection
from tta_lib.methods.sure_fast import IncrementalSure
from tta_lib.regressor import Regressor, bundled_regressor, load_regressor
from tta_lib.values import typed_value

__all__ = ["make_method", "method_names"]


@dataclass
class _Supplies:
    """What some methods need once. Each is fetched, and checked, only if it is asked for."""

    text_features: Tensor
    logit_scale: float
    given_base: Tensor | None
    given_regressor: str | Path | Predictor | None

    @cached_property
    def base_text_features(self) -> Tensor:
        if self.given_base is None:
            raise TTAError(
                "Ranking views on RTA's 1000 base classes needs base_text_features. A bank from "
                "`tta encode` has them; a feature file has them only if you store them in it."
            )
        base = torch.as_tensor(self.given_base).to(self.text_features.device).float()
        if base.shape[1:] != self.text_features.shape[1:]:
            raise TTAError(
                f"base_text_features is {tuple(base.shape)} and text_features is "
                f"{tuple(self.text_features.shape)}. Take both from one backbone."
            )
        return normalize(base, dim=1)

    @cached_property
    def regressor(self) -> Predictor:
        given = self.given_regressor
        if given is None:
            return bundled_regressor(self.base_text_features, self.logit_scale)
        regressor = load_regressor(given) if isinstance(given, str | Path) else given
        if isinstance(regressor, Regressor) and not regressor.fits(
            self.base_text_features, self.logit_scale
        ):
            raise regressor.mismatch("these features, which have another backbone or scale")
        return regressor


SELECTORS: dict[str, Callable[[_Supplies], Selector]] = {
    "entropy": lambda _: selection.by_entropy,
    "rta": lambda s: RegressedLoss(s.regressor, s.base_text_features, s.logit_scale),
    "max-prob": lambda _: selection.by_max_probability,
    "max-prob-base": lambda s: selection.by_base_max_probability(
        s.base_text_features, s.logit_scale
    ),
    "random": lambda _: selection.at_random,
}

METHODS: dict[str, Callable[..., Method]] = {
    "zero-shot": ZeroShot,
    **{name: partial(ViewSelection, selector=name) for name in SELECTORS},
    "all-views": partial(ViewSelection, keep=1.0),
    "ceiling": Ceiling,
    "wrong-label": WrongLabel,
    "sure": IncrementalSure,
    "proto-only": partial(IncrementalSure, graph=False),
}


def method_names() -> list[str]:
    return list(METHODS)


def make_method(
    name: str,
    text_features: Tensor,
    logit_scale: float = 100.0,
    *,
    base_text_features: Tensor | None = None,
    regressor: str | Path | Predictor | None = None,
    **options: Any,
) -> Method:
    """Build a method on the device of `text_features` (classes, dim).

    `regressor` is a folder from `tta train`, or any object with `predict`; the bundled one is
    the default. A method ignores it, and `base_text_features`, unless it needs them.
    """
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    text_features = torch.as_tensor(text_features)
    supplies = _Supplies(text_features, logit_scale, base_text_features, regressor)
    _, _, *rest = inspect.signature(METHODS[name], eval_str=True).parameters.values()
    parameters = {parameter.name: parameter for parameter in rest}
    for option, value in options.items():
        if option not in parameters:
            raise unknown(f"option of {name}", option, parameters)
        if option != "selector":
            options[option] = typed_value(f"{name}.{option}", value, _type_of(parameters[option]))
    if "selector" in parameters:
        options["selector"] = _selector(
            options.get("selector", parameters["selector"].default), supplies
        )
    try:
        return METHODS[name](text_features, logit_scale, **options)
    except ValueError as error:
        raise TTAError(f"{name}: {error}.") from error


def _type_of(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    return type(parameter.default) if isinstance(parameter.default, int | float | str) else Any


def _selector(choice: str | Selector, supplies: _Supplies) -> Selector:
    if callable(choice):
        return choice
    if choice not in SELECTORS:
        raise unknown("selector", str(choice), SELECTORS)
    return SELECTORS[choice](supplies)
