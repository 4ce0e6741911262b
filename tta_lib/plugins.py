"""A user's own methods and selectors, and the Python files that register them."""

import re
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tta_lib import registry
from tta_lib.baselines.catalogue import using
from tta_lib.errors import PLUGIN_FILES, TTAError, blaming_plugins
from tta_lib.files import digest
from tta_lib.methods.base import Method
from tta_lib.methods.selection import Selector, ViewSelection
from tta_lib.text_files import read_text

__all__ = ["load_plugin"]


_BUILT_IN = frozenset(registry.METHODS)
MethodClass = TypeVar("MethodClass", bound=type[Method])
_REGISTERED_BY: dict[str, tuple[str, int]] = {}  # a name -> a plug-in's file and line


def _check_new_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise TTAError(f'Register under a lower-case name, such as "my-method", not {name!r}')
    if name in _BUILT_IN:
        raise TTAError(f"{name!r} is a built-in method. Register yours under another name")
    frames = [frame for frame in traceback.extract_stack() if frame.filename in PLUGIN_FILES]
    if frames:  # a notebook's cell may be run again, and so may replace its own method
        place = str(frames[0].filename), frames[0].lineno or 0
        if (first := _REGISTERED_BY.setdefault(name, place)) != place:
            raise TTAError(
                f"{name!r} is registered twice, first in {first[0]}, line {first[1]}. Only one of "
                "them could run, so rename one"
            )


def register_method(name: str) -> Callable[[MethodClass], MethodClass]:
    """Decorate a `Method` subclass. Its keyword arguments become its options."""
    _check_new_name(name)

    def register(method: MethodClass) -> MethodClass:
        if not (isinstance(method, type) and issubclass(method, Method)):
            raise TTAError(f"{name} must be a subclass of tta_lib.Method")
        if method.oracle:
            raise TTAError(f"{name} cannot be an oracle: a plug-in is never given labels")
        registry.METHODS[name] = method
        return method

    return register


def register_selector(name: str) -> Callable[[Selector], Selector]:
    """Decorate a function (views, logits, boxes) -> costs. It becomes a method of that name,
    and a `selector` for every method that takes one."""
    _check_new_name(name)

    def register(selector: Selector) -> Selector:
        registry.SELECTORS[name] = lambda _: selector
        registry.METHODS[name] = using(ViewSelection, name)
        return selector

    return register


def plugin_sources() -> list[str]:
    return [read_text(Path(file)) for file in sorted(PLUGIN_FILES)]


def load_plugin(path: str | Path) -> list[str]:
    """Run a file, as Python would, and return the names that it registered."""
    file = Path(path).expanduser().absolute()
    try:
        code = compile(read_text(file), str(file), "exec")
    except SyntaxError as error:
        raise TTAError(f"{file}, line {error.lineno}: SyntaxError: {error.msg}.") from None
    module = types.ModuleType(f"tta_plugin_{digest(str(file))[:12]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    PLUGIN_FILES.add(str(file))
    for name, (owner, _) in list(_REGISTERED_BY.items()):
        if owner == str(file) or name not in registry.METHODS:
            del _REGISTERED_BY[name]
    before = dict(registry.METHODS)
    sys.path.insert(0, str(file.parent))  # so that it can import its neighbours
    try:
        with blaming_plugins():
            exec(code, module.__dict__)
    finally:
        sys.path.remove(str(file.parent))
    names = [name for name, method in registry.METHODS.items() if before.get(name) is not method]
    if not names:
        raise TTAError(
            f'{file} registers nothing. Put @tta_lib.register_method("NAME") on a Method subclass, '
            'or @tta_lib.register_selector("NAME") on a function.'
        )
    return names
