"""Turning a value from a command line or from papermill into the type that is wanted."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from tta_lib.support.errors import TTAError


def _readings(value: Any) -> Iterator[Any]:
    """pydantic converts plain values itself. It does not read "None", "8,16" or "[8, 16]"."""
    if isinstance(value, str) and value in ("None", "none", "null"):
        yield None
    yield value
    if isinstance(value, str | Path):
        yield str(value)
        with suppress(yaml.YAMLError, ValueError, RecursionError):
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
