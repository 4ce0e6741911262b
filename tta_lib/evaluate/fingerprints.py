"""Hashes of code and of values, by which a store knows what decided an answer."""

import ast
import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from tta_lib.bank import Bank
from tta_lib.registry import plugin_hashes
from tta_lib.regressor.stored import Regressor
from tta_lib.support.errors import PLUGIN_FILES
from tta_lib.support.files import digest

_ROOT = Path(__file__).parent.parent.parent
_MATHS = r"from (tta_lib\.(?:methods|baselines|regressor)[\w.]*) import (.*)"
_INSTALLED = tuple(map(sysconfig.get_path, ("purelib", "platlib")))


@cache
def _source(module: str) -> str:
    """Without docstrings, blank lines or lines of comment, so that rewording costs no answers."""
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    text = path.read_text("utf-8") if path.exists() else ""
    lines = text.split("\n")
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            prose = slice(node.lineno - 1, node.end_lineno)
            lines[prose] = [""] * len(lines[prose])
    return "\n".join(line for line in lines if line.strip()[:1] not in ("", "#"))


@cache
def library_code(module: str, with_imports: bool = True) -> str:
    """Of one of our modules, and of all the maths that it imports."""
    found = re.findall(_MATHS, _source(module)) if with_imports else []
    imported = [f"{home}{part}" for home, names in found for part in ("", *_dotted(names))]
    return digest(_source(module), [library_code(name) for name in imported if _source(name)])


def _dotted(names: str) -> Iterator[str]:
    return (f".{name}" for name in re.findall(r"\b[a-z_]+\b", names))


def file_content(path: Path) -> str:
    """Of a file, or of all that a folder shows."""
    hashes = {}
    for file in filter(Path.is_file, [path, *path.rglob("[!.]*")]):
        with file.open("rb") as content:
            name = file.relative_to(path).as_posix()
            hashes[name] = hashlib.file_digest(content, "sha256").hexdigest()
    return digest(hashes)


def fingerprint(*values: object) -> str:
    """It raises TypeError for what cannot be looked into, such as an open file."""
    return digest(_described(values, ()))


def _described(value: Any, inside: tuple[int, ...]) -> object:
    if isinstance(value, str | bytes | int | float | complex | Path | np.generic | None):
        return repr(value)
    if isinstance(value, Tensor):
        if hasattr(value, "stored_as") and value._version == 0:  # as `unit_text` gave it
            return value.stored_as
        value = value.double().numpy(force=True)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()
    if id(value) in inside:
        return inside.index(id(value))
    parts = [_described(part, (*inside, id(value))) for part in _parts(value)]
    return sorted(map(digest, parts)) if isinstance(value, set | frozenset) else parts


def _parts(value: Any) -> Any:
    if isinstance(value, Bank):
        return value.content, value.views
    if isinstance(value, Regressor):
        return (value.trees.model_to_string(),)
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, property | classmethod | staticmethod):
        return (value.fget if isinstance(value, property) else value.__func__,)
    if isinstance(value, FunctionType | type | ModuleType):
        return _code(value)
    state = value.__reduce_ex__(4)  # what `copy` would take
    if isinstance(state, str):
        return (state,)
    return type(value), [list(part) if isinstance(part, Iterator) else part for part in state]


def _code(value: Any) -> list[Any]:
    """A file's code goes by the file. That of a script or a notebook is taken apart, so that
    editing the rest of it changes nothing."""
    is_function, is_module = isinstance(value, FunctionType), isinstance(value, ModuleType)
    home = value.__name__ if is_module else value.__module__
    home = str(value.__globals__.get("__name__") if is_function else home)
    file = getattr(sys.modules.get(home), "__file__", None) or ""
    own = [value.__name__]
    if is_function:
        own += [value.__defaults__, [cell.cell_contents for cell in value.__closure__ or ()]]
    if home.partition(".")[0] == "tta_lib":
        return [own, library_code(home)]
    if file in PLUGIN_FILES:
        return [own, [each["sha256"] for each in plugin_hashes(file)]]
    if home.partition(".")[0] in sys.stdlib_module_names:
        return [value.__name__]
    if file.startswith(_INSTALLED):
        return [value.__name__, file.endswith(".py") and file_content(Path(file))]
    if is_function:
        used = {name: value.__globals__.get(name) for name in sorted(_names(value.__code__))}
        return [own, value.__code__, value.__kwdefaults__, used]
    members = {n: v for n, v in vars(value).items() if callable(v) or not n.startswith("__")}
    return [own, getattr(value, "__bases__", ()), members]


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)
