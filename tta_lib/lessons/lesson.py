"""A notebook's handle on its parameters, its banks and its output folder."""

import ast
import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from IPython import get_ipython
from IPython.display import HTML, Image, Markdown, display
from matplotlib.figure import Figure

from tta_lib.encode import Backbone, Bank
from tta_lib.errors import TTAError
from tta_lib.evaluate import Comparison, compare, train_regressor
from tta_lib.evaluate.comparison import Choice
from tta_lib.files import write_atomically
from tta_lib.lessons.plan import Role, Source, plan_sources
from tta_lib.lessons.settings import (
    RECORDED_TABLES,
    Settings,
    check_parameter_name,
    resolve_settings,
)
from tta_lib.lessons.store import cached_backbone, open_source
from tta_lib.regressor import Regressor
from tta_lib.report import style, tables

__all__ = ["Lesson", "open_lesson", "say", "show_source"]

HOW_TO_ADD = {
    "views": "a folder of labelled images",
    "photos": "a folder of labelled images",
    "stream": "a folder of labelled images",
    "regression": 'a dataset with "regression" in its name, or the regression_set parameter',
}


def say(text: str) -> None:
    """Show a sentence that was computed from this run, so that it stays true."""
    display(Markdown(f"> {text}"))


def show_source(*objects: Any) -> None:
    """Show the library's own code. A lesson never holds a copy."""
    code = "\n\n".join(inspect.cleandoc("\n" + inspect.getsource(each)) + "\n" for each in objects)
    home = objects[0].__module__.replace(".", "/")
    display(Markdown(f"From `{home}.py`:\n\n```python\n{code}```"))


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


@dataclass
class Lesson:
    """Get one from `open_lesson`."""

    settings: Settings
    _banks: dict[Role, list[Bank]] = field(default_factory=dict, repr=False)
    _regressors: dict[str, Regressor] = field(default_factory=dict, repr=False)

    @cached_property
    def _sources(self) -> list[Source]:
        return plan_sources(self.settings)

    def banks(self, role: Role) -> list[Bank]:
        """The profile's banks: views, stream, features, tuning, regression or photos."""
        if role not in self._banks:
            sources = [source for source in self._sources if source.role == role]
            self._banks[role] = [open_source(source, self.settings) for source in sources]
        return self._banks[role]

    def bank(self, role: Role, like: Bank | None = None) -> Bank:
        """The first bank with this role, from the same backbone as `like`."""
        for bank in self.banks(role):
            if like is None or bank.fingerprint == like.fingerprint:
                return bank
        raise TTAError(
            f"This lesson needs {HOW_TO_ADD.get(role, 'an .npz of features')} in `data`."
        )

    def model(self) -> Backbone | None:
        """The backbone itself, or None in the sample profile, which needs no download."""
        if self.settings.profile == "sample":
            return None
        return cached_backbone(self.settings.backbone.split(",")[0].strip(), self.settings.device)

    def regressor(self, like: Bank) -> Regressor:
        """RTA's regressor for the backbone of `like`, trained on no test image."""
        if like.backbone not in self._regressors:
            self._regressors[like.backbone] = train_regressor(
                self.bank("regression", like),
                exclude=self.banks("views"),
                confidence=self.settings.confidence,
                seed=self.settings.seed,
                device=self.settings.device,
            )
        return self._regressors[like.backbone]

    def compare(
        self, bank: Bank, methods: Sequence[str] | Mapping[str, Choice], **changes: Any
    ) -> Comparison:
        """`tta_lib.compare`, with this lesson's orders, seed and device."""
        settings = self.settings
        usual = {"orders": settings.orders, "seed": settings.seed, "device": settings.device}
        return compare(bank, methods, **(usual | changes))

    def figure(
        self, figure: Figure, name: str, about: Bank | Iterable[Bank] | str, note: str = ""
    ) -> None:
        """Caption a figure with its backbone, data and sample size; show it, and save it."""
        caption = about if isinstance(about, str) else style.provenance(about)
        style.add_caption(figure, f"{note} {caption}".strip())
        picture = style.render(figure, "png")
        display(Image(picture, width=round(75 * figure.get_figwidth()), alt=caption))
        if self.settings.out:
            write_atomically(self._folder("figures") / f"{name}.png", picture)

    def table(self, table: pd.DataFrame, name: str, shown: pd.DataFrame | None = None) -> None:
        """Save a table in full, and show it, or the shorter `shown`, with its intervals."""
        shown = tables.for_reading(table) if shown is None else shown
        display(HTML(shown.to_html(index=False, na_rep="")))
        self.save_table(table, name)

    def save_table(self, table: pd.DataFrame, name: str) -> None:
        if self.settings.out:
            tables.write_csv(table, self._folder("tables") / f"{name}.csv")

    def show_recorded(self, name: str, **only: object) -> None:
        """Show a table of the recorded laptop run, or its rows that have the values in `only`."""
        table = pd.read_csv(RECORDED_TABLES / f"{name}.csv")
        for column, value in only.items():
            table = table[table[column] == value]
        say("**Recorded, not computed now.** These rows come from the `laptop` run.")
        display(HTML(tables.for_reading(table).to_html(index=False, na_rep="")))

    def _folder(self, kind: str) -> Path:
        assert self.settings.out
        folder = Path(self.settings.out).expanduser() / kind
        folder.mkdir(parents=True, exist_ok=True)
        return folder
