"""A notebook's handle on its parameters, and on where its results go."""

import ast
from collections.abc import Mapping
from typing import Any

from IPython import get_ipython

from tta_lib.lessons.output import Output, say
from tta_lib.reproduce.experiments import Experiments
from tta_lib.reproduce.settings import Settings, check_parameter_name, resolve_settings

__all__ = ["Lesson", "open_lesson"]


class Lesson(Output, Experiments):
    """Get one from `open_lesson` or `open_walkthrough`."""

    def _warn(self, message: str) -> None:
        say(f"**Warning.** {message}")


def open_lesson(variables: Mapping[str, Any]) -> "Lesson":
    """Check the parameters among a notebook's variables. None stands for the profile's value."""
    for name in _injected_names():
        check_parameter_name(name)
    names = Settings.__dataclass_fields__
    return Lesson(resolve_settings({name: variables[name] for name in names if name in variables}))


def _injected_names() -> list[str]:
    """The names that papermill set. It only warns about one that no notebook has."""
    shell = get_ipython()
    history = shell.user_ns.get("In", []) if shell else []
    cells = [cell for cell in history if cell.startswith("# Parameters\n")]
    nodes = ast.walk(ast.parse(cells[-1])) if cells else []
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
