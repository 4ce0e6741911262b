"""A user's own methods and selectors, from a Python file."""

import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tta_lib import registry
from tta_lib.errors import TTAError, first_line
from tta_lib.files import digest
from tta_lib.text_files import read_text

__all__ = ["load_plugin"]

_FILES: set[str] = set()


def plugin_sources() -> list[str]:
    return [read_text(Path(file)) for file in sorted(_FILES)]


@contextmanager
def blaming_plugins() -> Iterator[None]:
    """Turn a failure that passed through a plug-in into one message, with its file and line."""
    try:
        yield
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in _FILES]
        # A selector's wrong result is noticed only after its own code has returned.
        if not frames and (isinstance(error, TTAError) or not _FILES):
            raise
        where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else "A method failed"
        raise TTAError(
            f"{where}: {type(error).__name__}: {first_line(error)}. "
            "TTA_DEBUG=1 shows the traceback."
        ) from error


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
    _FILES.add(str(file))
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
