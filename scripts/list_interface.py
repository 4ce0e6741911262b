"""Print what a checkout offers, as JSON: python scripts/list_interface.py CHECKOUT

At a release, save it as tests/released/COMMIT.json. The tests then hold later code to it.
"""

import ast
import dataclasses
import importlib
import inspect
import json
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jupytext


def arguments(function: Any) -> list[list[Any]] | None:
    """[name, kind, default] for each. A default that is no plain value is only known to exist."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None

    def default(value: Any) -> list[Any]:
        if value is inspect.Parameter.empty:
            return []
        return [value if isinstance(value, str | int | float | None) else "<object>"]

    return [[each.name, each.kind.name, *default(each.default)] for each in parameters]


def members(owner: type) -> Iterator[tuple[str, Any]]:
    ours = [base for base in owner.__mro__ if base.__module__.startswith("tta_lib")]
    names = {name for base in ours for name in vars(base)}
    if dataclasses.is_dataclass(owner):
        names |= {field.name for field in dataclasses.fields(owner)}
    for name in sorted(name for name in names if not name.startswith("_") or name == "__call__"):
        member = getattr(owner, name, None)
        yield name, arguments(member) if inspect.isfunction(member) else None


def offered_names() -> Iterator[tuple[str, Any]]:
    package = importlib.import_module("tta_lib")
    found = [each.name for each in pkgutil.walk_packages(package.__path__, "tta_lib.")]
    listed = set()
    for module in map(importlib.import_module, ["tta_lib", *found]):
        for name in getattr(module, "__all__", []):
            value = getattr(module, name)
            is_ours = getattr(value, "__module__", "").startswith("tta_lib")
            yield f"{module.__name__}:{name}", arguments(value) if is_ours else None
            if is_ours and inspect.isclass(value) and value not in listed:
                listed.add(value)
                for member, signature in members(value):
                    yield f"{module.__name__}:{name}.{member}", signature


def flags() -> Iterator[tuple[str, Any]]:
    parser = importlib.import_module("tta_lib.commands.arguments").make_parser()
    for command, own in parser._subparsers._group_actions[0].choices.items():
        for action in own._actions:
            name = action.option_strings[-1] if action.option_strings else action.metavar
            yield f"{command} {name}", [action.required, action.default]


def notebook_parameters(script: Path) -> list[str]:
    cells = jupytext.read(script).cells
    source = next(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", []))
    nodes = ast.walk(ast.parse(source))
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def interface(checkout: Path) -> dict[str, dict[str, Any]]:
    registry = importlib.import_module("tta_lib.registry")
    scripts = sorted(checkout.glob("notebooks/*.py"))
    return {
        "names": dict(offered_names()),
        "methods": {name: arguments(method) for name, method in registry.METHODS.items()},
        "flags": dict(flags()),
        "notebooks": {script.stem: notebook_parameters(script) for script in scripts},
    }


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.path.insert(0, sys.argv[1])
    parts = [
        f'"{part}": {{\n'
        + ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
        + "\n}"
        for part, entries in interface(Path(sys.argv[1])).items()
    ]
    print("{" + ",\n".join(parts) + "}")
