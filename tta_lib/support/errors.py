"""How the library tells a user that their input needs attention."""

import difflib
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

PLUGIN_FILES: set[str] = set()


class TTAError(ValueError):
    """Bad input. The message names the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        # IPython's hook: a notebook shows the message without a wall of frames.
        return [f"TTAError: {self}"]


class TTAWarning(UserWarning):
    """Input that can be used, but probably is not what was meant."""


def warn(message: str) -> None:
    warnings.warn(message, TTAWarning, stacklevel=3)


def unknown(kind: str, name: str, choices: Iterable[str]) -> TTAError:
    """The error for a name that is not among `choices`, with the nearest one."""
    choices = list(choices)
    near = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    offer = f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."
    return TTAError(f"Unknown {kind} {name!r}.{hint} {offer}")


def first_line(error: BaseException) -> str:
    """Another library's error, cut to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return (lines[0][:300] if lines else type(error).__name__).rstrip(".")


def some(items: Sequence[object], shown: int = 5) -> str:
    rest = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(map(str, items[:shown])) + rest


@contextmanager
def blaming_plugins() -> Iterator[None]:
    """Turn a failure that passed through a plug-in into one message, with its file and line."""
    try:
        yield
    except Exception as error:
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if f.filename in PLUGIN_FILES
        ]
        # A selector's wrong result is noticed only after its own code has returned.
        if not frames and (isinstance(error, TTAError) or not PLUGIN_FILES):
            raise
        where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else "A method failed"
        raise TTAError(
            f"{where}: {type(error).__name__}: {first_line(error)}. "
            "TTA_DEBUG=1 shows the traceback."
        ) from error
