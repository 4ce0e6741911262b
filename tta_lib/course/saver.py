"""Captioning a lesson's results, and saving them if there is a folder for it."""

import ast
import json
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
from IPython import get_ipython
from IPython.display import Image, display
from matplotlib import pyplot

from tta_lib.bank import Bank
from tta_lib.report import style, tables
from tta_lib.report.alt_text import in_words
from tta_lib.report.manifest import bank_record
from tta_lib.support.errors import unknown
from tta_lib.support.files import write_atomically
from tta_lib.support.folders import staged_folder

WRITER = "tta reproduce"
BANKS_USED = ".banks.json"  # in which a notebook tells the run what its results rest on


def _refuse_unknown_parameters() -> None:
    """papermill only warns of a parameter that a notebook lacks, and runs on without it."""
    cells = shell.user_ns.get("In", []) if (shell := get_ipython()) else []
    for declared, given in pairwise(cells):
        if given.startswith("# Parameters\n"):
            known, wanted = (
                [n.id for n in ast.walk(ast.parse(cell)) if isinstance(n, ast.Name)]
                for cell in (declared, given)
            )
            for name in set(wanted) - set(known):
                raise unknown("parameter", name, known)


class Saver:
    """With no `out`, it only captions figures."""

    def __init__(self, out: str | Path | None = None) -> None:
        _refuse_unknown_parameters()
        self._out = Path(out).expanduser() if out else None
        self._used: list[dict[str, object]] = []

    def save(self, files: Mapping[str, bytes | str]) -> None:
        if self._out:
            with staged_folder(self._out, WRITER, outdated=()) as stage:
                for name, content in files.items():
                    (stage / name).parent.mkdir(exist_ok=True)
                    data = content.encode(errors="replace") if isinstance(content, str) else content
                    write_atomically(stage / name, data)

    def record_use(self, bank: Bank, role: str = "the lesson's own") -> None:
        """Tell the run's manifest that this notebook's results rest on `bank`."""
        if (record := bank_record(bank, role)) not in self._used:
            self._used.append(record)
            self.save({BANKS_USED: json.dumps(self._used)})

    def figure(
        self, figure: Any, name: str, about: Bank | Iterable[Bank] | str, note: str = ""
    ) -> None:
        """Caption a figure or seaborn grid with its backbone, data and size, and save it."""
        if isinstance(about, Bank):
            self.record_use(about)
        figure = figure.figure
        pyplot.close(figure)  # or the notebook would show it again, with no caption
        caption = about if isinstance(about, str) else style.provenance(about)
        style.add_caption(figure, f"{note} {caption}".strip())
        picture, alt = style.render(figure, "png"), in_words(figure)
        # Colab's IPython has no `alt` argument.
        display(Image(picture, width=round(75 * figure.get_figwidth()), metadata={"alt": alt}))
        if self._out:
            pdf = style.render(figure, "pdf")
            self.save({f"figures/{name}.png": picture, f"figures/{name}.pdf": pdf})

    def table(self, table: pd.DataFrame, name: str, about: Bank | None = None) -> None:
        """Save a table in full as CSV, and for reading as Markdown and LaTeX."""
        if about:
            self.record_use(about)
        shown, stem = tables.for_reading(table), f"tables/{name}"
        forms = {".md": tables.to_markdown(shown), ".tex": tables.to_latex(shown)}
        self.save(
            {stem + kind: text for kind, text in (forms | {".csv": tables.to_csv(table)}).items()}
        )
