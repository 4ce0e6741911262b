"""What the two reproductions work with: a profile's banks, the papers' tables, and the evidence."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import pandas as pd
from IPython.display import HTML, display

from tta_lib.bank import Bank
from tta_lib.course.saver import BANKS_USED, Saver
from tta_lib.course.showing import say, show_table
from tta_lib.report import paper_tables, style, table_layout, tables
from tta_lib.report.claims import claims
from tta_lib.reproduce.experiments import Experiments
from tta_lib.reproduce.pieces import Ledger
from tta_lib.reproduce.settings import RECORDED_TABLES, resolve_settings
from tta_lib.support.errors import unknown


class Reproduction(Saver, Experiments):
    """A parameter that is None takes the profile's value.

    Its tables and evidence take in the datasets of earlier runs, from the folder `pieces`.
    """

    def __init__(self, notebook: str = "", **parameters: Any) -> None:
        Experiments.__init__(self, resolve_settings(parameters))
        Saver.__init__(self, self.settings.out)
        self._notebook = notebook

    @cached_property
    def _ledger(self) -> Ledger:
        ledger = Ledger(self.tested_in(self._notebook), self.earlier_pieces(self._notebook))
        self._used += [bank for piece in ledger.earlier for bank in piece.banks]
        return ledger

    def with_earlier(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """`table` and the rows of earlier runs. It is saved too."""
        rows: Any = table.to_dict("records")
        if len(table := pd.DataFrame(self._ledger.joined(name, rows))):
            self.table(table, name)
        return table

    def about(self, banks: Iterable[Bank], table: pd.DataFrame) -> str:
        """A caption for a figure of `table`, which has the rows of `banks` and of earlier runs."""
        banks = list(banks)
        ours = {(bank.name, bank.backbone) for bank in banks}
        rows = table.drop_duplicates(["dataset", "backbone"]).itertuples()
        others = [
            f"{r.dataset}: {r.images:,} images, {r.backbone}"
            for r in rows
            if (r.dataset, r.backbone) not in ours
        ]
        return style.provenance(banks) + f" From earlier runs, {'; '.join(others)}." * bool(others)

    def keep_pieces(self) -> None:
        """Save each dataset's rows, for later runs to add to."""
        self.save({BANKS_USED: json.dumps(self._used)})
        if self.settings.pieces:
            regression = self.on_offer("regression")
            self.save(dict(self._ledger.files(self._notebook, self.settings, regression)))

    def _warn(self, message: str) -> None:
        say(f"**Warning.** {message}")

    def paper_table(
        self, name: str, title: str, cells: Collection[dict[str, Any]], shown: bool = True
    ) -> None:
        """One of the papers' tables, such as "rta_table03", filled with this run's `cells`."""
        backbones = {bank.backbone for banks in self._banks.values() for bank in banks}
        backbones |= {piece.backbone for piece in self._ledger.earlier}
        cells = self._ledger.with_groups(self._ledger.joined(name, cells))
        table = paper_tables.paper_table(name, cells, backbones)
        title = f"{name.partition('_')[0].upper()} Table {int(name[-2:])}: {title}"
        layout = table_layout.layout(name, table)
        if shown and self.settings.profile == "sample" and not cells:
            self.show_recorded(name, title)
        elif shown:
            display(HTML(table_layout.as_html(title, *layout)))
        self.save({f"tables/{name}.csv": tables.to_csv(table)})
        self.save({f"tables/{name}.md": table_layout.as_markdown(title, *layout)})
        self.save({f"tables/{name}.tex": table_layout.as_latex(title, *layout)})

    def evidence(
        self, key: str, measured: Mapping[Bank, tuple[float, float, float]], reading: str = ""
    ) -> None:
        """Record what bears on one of the claims. A synthetic shift never does.

        `reading` names another reading of the paper, whose verdict stands beside the default's.
        """
        if key not in claims():
            raise unknown("claim", key, claims())
        real = [bank for bank in measured if not bank.synthetic]
        self._ledger.include(real)
        rows = [
            bank.identity()
            | {"benchmark": bank.benchmark, "family": bank.family}
            | {"vision_language": bank.from_vision_language_model, "prompts": bank.prompts}
            | ({"reading": reading} if reading else {})
            | dict(zip(("measured", "ci_low", "ci_high"), measured[bank], strict=True))
            for bank in real
        ]
        name = f"{key}.{re.sub(r'[^a-z0-9]+', '-', reading.lower())}" if reading else key
        if rows := self._ledger.with_groups(self._ledger.joined(f"evidence/{name}", rows)):
            self.save({f"evidence/{name}.json": json.dumps(rows, indent=1) + "\n"})

    def show_recorded(self, name: str, title: str = "Recorded", **only: object) -> None:
        """Show a table of the recorded laptop run, or its rows that have the values in `only`."""
        table = pd.read_csv(RECORDED_TABLES / f"{name}.csv")
        for column, value in only.items():
            table = table[table[column] == value]
        say("**Recorded, not computed now.** These rows come from the `laptop` run.")
        if "paper_value" in table:
            measured = table[table["status"] == "measured"].astype({"images": int})
            sections, notes = table_layout.layout(name, measured)
            display(HTML(table_layout.as_html(title, sections, notes)))
        else:
            show_table(table)
