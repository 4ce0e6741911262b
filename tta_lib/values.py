"""Turning a value from a command line or from papermill into the type that is wanted."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from tta_lib.errors import TTAError

__all__: list[str] = []


def _readings(value: Any) -> list[Any]:
    """What `value` could mean, most literal first. Both sources pass "false" or "[8]" as text."""
    if isinstance(value, np.generic | np.ndarray):
        return [value.tolist()]
    if isinstance(value, tuple | range):
        return [list(value)]
    if isinstance(value, Path):
        return [value, str(value)]
    if not isinstance(value, str):
        return [value, [value]]
    if value in ("None", "none", "null"):
        return [None, value]
    readings: list[Any] = [value]
    for text in (value, f"[{value}]"):
        for parse in (json.loads, yaml.safe_load):
            try:
                readings.append(parse(text))
            except (ValueError, yaml.YAMLError):
                continue
    return readings


def typed_value(name: str, value: Any, hint: Any) -> Any:
    """`value` as the type `hint`, or an error that names `name`."""
    config = ConfigDict(strict=True, arbitrary_types_allowed=True, allow_inf_nan=False)
    adapter = TypeAdapter(hint, config=config)
    problems = []
    for reading in _readings(value):
        try:
            return adapter.validate_python(reading)
        except ValidationError as error:
            problems.append(error.errors()[0])
    # A reading of the right type but out of range explains more than one of the wrong type.
    problem = next((p for p in problems if not p["type"].endswith("_type")), problems[0])
    raise TTAError(f"{name} cannot be {value!r}. {problem['msg'].replace('Input', 'It', 1)}.")


def assignments(texts: Iterable[str], form: str) -> dict[str, str]:
    """Split each of --set's NAME=VALUE."""
    pairs = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (equals and name.strip()):
            raise TTAError(f"--set {text!r} is not of the form {form}.")
        pairs[name.strip()] = value.strip()
    return pairs
