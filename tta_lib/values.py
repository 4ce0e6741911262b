"""Turning a value from a command line or from papermill into the type that is wanted."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from tta_lib.errors import TTAError, warn

__all__: list[str] = []


def _readings(value: Any) -> Iterator[Any]:
    """pydantic converts plain values itself. It does not read "None", "8,16" or "[8, 16]"."""
    if isinstance(value, str) and value in ("None", "none", "null"):
        yield None
    yield value
    if isinstance(value, str | Path):
        yield str(value)
        with suppress(yaml.YAMLError):
            yield from (yaml.safe_load(text) for text in (str(value), f"[{value}]"))
    yield [str(value) if isinstance(value, Path) else value]


def typed_value(name: str, value: Any, hint: Any) -> Any:
    """`value` as the type `hint`, or an error that names `name`."""
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    adapter = TypeAdapter(hint, config=config)
    problems = []
    for reading in _readings(value):
        try:
            return adapter.validate_python(reading, strict=isinstance(reading, bool))  # not a 1
        except ValidationError as error:
            problems.append(error.errors()[0])
    # A reading of the right type but out of range explains more than one of the wrong type.
    problem = next(
        (p for p in problems if not p["type"].endswith(("_type", "_required"))), problems[0]
    )
    raise TTAError(f"{name} cannot be {value!r}. {problem['msg'].replace('Input', 'It', 1)}.")


def assignments(texts: Iterable[str], form: str) -> dict[str, str]:
    """Split each of --set's NAME=VALUE."""
    pairs = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (equals and name.strip()):
            raise TTAError(f"--set {text!r} is not of the form {form}.")
        if name.strip() in pairs:
            warn(
                f"--set gives {name.strip()} more than once, and only the last value is used. "
                "To compare a method's settings, use `tta sweep`."
            )
        pairs[name.strip()] = value.strip()
    return pairs
