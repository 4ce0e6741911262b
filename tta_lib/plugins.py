"""A user's own methods and selectors, from a Python file."""

import sys
import types
from pathlib import Path

from tta_lib import registry
from tta_lib.errors import PLUGIN_FILES, TTAError, blaming_plugins
from tta_lib.files import digest
from tta_lib.text_files import read_text

__all__ = ["load_plugin"]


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
