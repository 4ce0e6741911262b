"""The `tta` command, and how a failure reaches the user."""

import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from tta_lib.commands.arguments import make_parser
from tta_lib.commands.early import check_early
from tta_lib.support.errors import TTAError, TTAWarning


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. TTA_DEBUG=1 shows tracebacks."""
    arguments = make_parser().parse_args(argv)
    arguments.argv = sys.argv[1:] if argv is None else list(argv)
    # Before torch loads: spinning OpenMP threads make everything crawl on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name must not crash an ASCII terminal
            stream.reconfigure(errors="backslashreplace")
    usual = warnings.showwarning

    def show_warning(message: Any, category: Any, *details: Any) -> None:
        if category is TTAWarning:
            print(f"warning: {message}", file=sys.stderr)
        else:
            usual(message, category, *details)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning  # type: ignore[assignment]
            check_early(arguments)
            import_module(f"tta_lib.commands.{arguments.command}").run(arguments)
    except (TTAError, OSError) as error:
        if os.environ.get("TTA_DEBUG"):
            raise
        advice = "" if isinstance(error, TTAError) else ". Mend that, and run the command again."
        print(f"error: {error}{advice}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        is_memory = isinstance(error, MemoryError) or re.search(
            "allocate|out of memory", str(error)
        )
        if os.environ.get("TTA_DEBUG") or not is_memory:
            raise
        print("error: Out of memory. Use fewer classes, images or views.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        resumes = arguments.command not in ("bench", "check", "fetch", "train")
        advice = " The same command goes on from what was done." * resumes
        print(f"\nStopped. Earlier results are whole.{advice}", file=sys.stderr)
        return 130
    return 0
