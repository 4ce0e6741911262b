"""Showing figures and tables in a notebook, and saving them if there is a folder for it."""

import base64
import html
import inspect
import json
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import HTML, Image, Markdown, display
from matplotlib import pyplot

from tta_lib.bank import Bank
from tta_lib.bank.overlap import image_groups
from tta_lib.errors import unknown
from tta_lib.files import write_atomically
from tta_lib.folders import staged_folder
from tta_lib.report import paper_tables, style, table_layout, tables
from tta_lib.report.claims import claims
from tta_lib.reproduce.records import BANKS_USED, bank_record
from tta_lib.reproduce.settings import RECORDED_TABLES, Settings

__all__: list[str] = []

# A walkthrough's table of one stream -> the table that has them all.
_ON_EVERY_STREAM = {"00_zero_shot_features": "05_zero_shot", "06_sure_plus": "05_sure_plus"} | {
    f"04_{name}": f"05_{name}" for name in ("ablation", "prior_count", "modality_gap")
}


def say(text: str) -> None:
    """Show a sentence that was computed from this run, so that it stays true."""
    display(Markdown("> " + text.replace("<", "&lt;").replace("$", "<span>$</span>")))


def show_source(*objects: Any) -> None:
    """Show the library's own code."""
    code = "\n\n".join(inspect.cleandoc("\n" + inspect.getsource(each)) + "\n" for each in objects)
    home = objects[0].__module__.replace(".", "/")
    display(Markdown(f"From `{home}.py`:\n\n```python\n{code}```"))


class Output:
    """The part of a `Lesson` that shows and saves."""

    settings: Settings

    _banks: dict[Any, list[Bank]]

    def _save(self, name: str, content: bytes | str) -> None:
        if self.settings.out:
            out = Path(self.settings.out).expanduser()
            with staged_folder(out, "tta reproduce", outdated=()) as stage:
                (stage / name).parent.mkdir(exist_ok=True)
                data = content if isinstance(content, bytes) else content.encode(errors="replace")
                write_atomically(stage / name, data)

    @cached_property
    def _used(self) -> list[dict[str, object]]:
        return []

    def record_use(self, bank: Bank, role: str) -> None:
        """Tell the run's manifest that this notebook's results rest on `bank`."""
        if (record := bank_record(bank, role)) not in self._used:
            self._used.append(record)
            self._save(BANKS_USED, json.dumps(self._used))

    def _record_own(self, about: object) -> None:
        """A bank that the lesson opened for itself, and not through a parameter."""
        known = [(used["dataset"], used["backbone"]) for used in self._used]
        if isinstance(about, Bank) and (about.name, about.backbone) not in known:
            self.record_use(about, "the lesson's own")

    def figure(
        self, figure: Any, name: str, about: Bank | Iterable[Bank] | str, note: str = ""
    ) -> None:
        """Caption a figure or seaborn grid with its backbone, data and size; show and save it."""
        figure = figure.figure
        pyplot.close(figure)  # or the notebook would show it again, with no caption
        self._record_own(about)
        caption = about if isinstance(about, str) else style.provenance(about)
        style.add_caption(figure, f"{note} {caption}".strip())
        picture = style.render(figure, "png")
        display(Image(picture, width=round(75 * figure.get_figwidth()), alt=caption))
        self._save(f"figures/{name}.png", picture)
        if self.settings.out:
            self._save(f"figures/{name}.pdf", style.render(figure, "pdf"))

    def animation(self, gif: bytes, name: str, description: str) -> None:
        """Show a GIF, and save it beside the figures."""
        # As HTML, which every front end and site builder shows.
        source = f"data:image/gif;base64,{base64.b64encode(gif).decode()}"
        display(HTML(f'<img src="{source}" width="900" alt="{html.escape(description)}">'))
        self._save(f"figures/{name}.gif", gif)

    def table(
        self,
        table: pd.DataFrame,
        name: str,
        shown: pd.DataFrame | None = None,
        about: Bank | None = None,
    ) -> None:
        """Save a table in full, and show it, or the shorter `shown`, with its intervals."""
        self._record_own(about)
        display(HTML(tables.to_html(tables.for_reading(table) if shown is None else shown)))
        self.save_table(table, name)

    def save_table(self, table: pd.DataFrame, name: str) -> None:
        self._save(f"tables/{name}.csv", tables.to_csv(table))
        self._save(f"tables/{name}.md", tables.to_markdown(tables.for_reading(table)))
        self._save(f"tables/{name}.tex", tables.to_latex(tables.for_reading(table)))

    def paper_table(
        self, name: str, title: str, cells: Collection[dict[str, Any]], shown: bool = True
    ) -> None:
        """One of the papers' tables, such as "rta_table03", filled with this run's `cells`."""
        backbones = {bank.backbone for banks in self._banks.values() for bank in banks}
        table = paper_tables.paper_table(name, cells, backbones)
        title = f"{name.partition('_')[0].upper()} Table {int(name[-2:])}: {title}"
        layout = table_layout.layout(name, table)
        if shown:
            display(HTML(table_layout.as_html(title, *layout)))
        self._save(f"tables/{name}.csv", tables.to_csv(table))
        self._save(f"tables/{name}.md", table_layout.as_markdown(title, *layout))
        self._save(f"tables/{name}.tex", table_layout.as_latex(title, *layout))

    def evidence(
        self, key: str, measured: Mapping[Bank, tuple[float, float, float]], reading: str = ""
    ) -> None:
        """Record what bears on one of the claims. A synthetic shift never does.

        `reading` names another reading of the paper, whose verdict stands beside the default's.
        """
        if key not in claims():
            raise unknown("claim", key, claims())
        real = [bank for bank in measured if not bank.synthetic]
        rows = [
            bank.identity()
            | {"benchmark": bank.benchmark, "family": bank.family, "image_group": group}
            | {"vision_language": bank.from_vision_language_model, "prompts": bank.prompts}
            | ({"reading": reading} if reading else {})
            | dict(zip(("measured", "ci_low", "ci_high"), measured[bank], strict=True))
            for bank, group in zip(real, image_groups(real), strict=True)
        ]
        if rows:
            name = f"{key}.{re.sub(r'[^a-z0-9]+', '-', reading.lower())}" if reading else key
            self._save(f"evidence/{name}.json", json.dumps(rows, indent=1) + "\n")

    def show_recorded(self, name: str, **only: object) -> None:
        """Show a table of the recorded laptop run, or its rows that have the values in `only`."""
        table = pd.read_csv(RECORDED_TABLES / f"{_ON_EVERY_STREAM.get(name, name)}.csv")
        for column, value in only.items():
            table = table[table[column] == value]
        say("**Recorded, not computed now.** These rows come from the `laptop` run.")
        if "paper_value" in table:
            measured = table[table["status"] == "measured"].astype({"images": int})
            sections, notes = table_layout.layout(name, measured)
            display(HTML(table_layout.as_html("Recorded", sections, notes)))
        else:
            display(HTML(tables.to_html(tables.for_reading(table))))
