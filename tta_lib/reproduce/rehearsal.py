"""A reproduction that computes nothing, so that a dry run asks just what the real one will."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import nbformat
import pandas as pd

from tta_lib.bank import Bank
from tta_lib.bank.loading import bank_title
from tta_lib.bank.manifest import read_manifest, unrecorded_facts
from tta_lib.course.saver import Saver
from tta_lib.data import ViewRecipe
from tta_lib.encode.cost import GPU_RATES, bank_bytes
from tta_lib.evaluate import Interval
from tta_lib.evaluate.cells import Setup
from tta_lib.models.names import result_name
from tta_lib.models.prompt_sets import load_prompts
from tta_lib.report.paper_tables import MEASURED, Entry, paper_table
from tta_lib.report.quoted import quoted_numbers
from tta_lib.report.table_layout import reasons
from tta_lib.reproduce.banks import needs_encoding
from tta_lib.reproduce.experiments import Experiments
from tta_lib.reproduce.lesson import Reproduction
from tta_lib.reproduce.outlines import Outline
from tta_lib.reproduce.settings import Settings
from tta_lib.reproduce.sources import Source
from tta_lib.support.paths import SAMPLES

_COSTS = ["encoding, h", "tuning, h", "other methods, h", "disk, GB"]


class Rehearsal(Reproduction):
    computes = False

    def __init__(self, settings: Settings, sources: list[Source]) -> None:
        Experiments.__init__(self, settings, sources)
        Saver.__init__(self)
        self.missing_models: set[str] = set()
        self.tables: dict[str, pd.DataFrame] = {}
        self._to_encode: set[tuple[str, str]] = set()
        self._due: set[object] = set()
        self._costs: dict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(_COSTS, 0.0))

    def rehearse(self, notebook: Path) -> None:
        """Run its cells that are tagged `plan`. They list the variants, and ask for the tables."""
        names = {"lesson": self}
        for cell in nbformat.read(notebook, 4).cells:
            if "plan" in cell.metadata.get("tags", []):
                exec(cell.source, names)

    def _warn(self, message: str) -> None:
        print(f"warning: {message}")

    def _open(self, source: Source) -> Bank:
        if (dataset := source.dataset) is None or not needs_encoding(source, self.settings):
            return super()._open(source)
        name, model = bank_title(dataset.name, source.shift), result_name(source.backbone)
        ids, views = (
            [f"{dataset.root}/{path}" for path in dataset.paths],
            len(dataset) * source.views,
        )
        self._to_encode.add((name, model))
        seconds = max(views / GPU_RATES["views"], len(dataset) / GPU_RATES["files"])
        self._costs[name]["encoding, h"] += seconds / 3600
        self._costs[name]["disk, GB"] += bank_bytes(source.backbone, views) / 1e9
        bundled = read_manifest(SAMPLES / "banks" / "clip-photos").backbone
        bank = Outline(
            role=source.role,
            name=name,
            backbone=model,
            facts=unrecorded_facts(source.backbone),
            benchmark=None if source.shift else dataset.benchmark,
            origin=dataset.benchmark,
            views=source.views,
            prompts=source.prompts,
            templates=load_prompts(source.prompts).templates,
            class_names=dataset.class_names,
            labels=[[]] * len(dataset) if dataset.multi_label else dataset.labels,
            ids=ids,
            hashes=ids,
            fingerprint=bundled.fingerprint if source.backbone == bundled.source else model,
            recipe=ViewRecipe(source.views, shift=source.shift, augmix=source.augmix),
        ).bank()
        assert bank._manifest
        bank._manifest.backbone.source = source.backbone  # by which its bundled prompts are found
        return bank

    def is_here(self, bank: Bank) -> bool:
        return bank.has_features or (bank.name, bank.backbone) in self._to_encode

    def load_failure(self, bank: Bank) -> str | None:
        return (
            f"{bank.backbone} could not be loaded" if bank.backbone in self.missing_models else None
        )

    def _complete(self, bank: Bank, choices: Any, due: list[Setup], changes: Any) -> None:
        for setup in due:
            if (cell := (bank.content, bank.views, bank.prompts, setup.hashes)) not in self._due:
                self._due.add(cell)  # tables share their answers
                needs, costs = setup.needs, self._costs[bank.name]
                runs = self.settings.orders if setup.streaming or setup.regressor else 1
                seconds = needs.text_passes * len(bank.class_names) / GPU_RATES["prompts"]
                seconds += needs.transformer * 3 * bank.views / GPU_RATES["float32 views"]
                costs["tuning, h"] += runs * len(bank) * seconds / 3600
                costs["other methods, h"] += runs * len(bank) / GPU_RATES["steps"] / 3600

    def feature_table(self, name: str, title: str, banks: Iterable[Bank], measure: Any) -> None:
        places = quoted_numbers(name)[["method", "metric"]].drop_duplicates().to_numpy()
        filled = [Entry(b, row, metric, Interval(0, 0, 0)) for b in banks for row, metric in places]
        self._publish(name, title, filled)

    def _publish(self, name: str, title: str, entries: Sequence[Entry], *_: Any) -> None:
        self.tables[name] = paper_table(name, entries)

    def describe_tables(self) -> str:
        lines = [f"The papers' tables. The store lacks the answers of {len(self._due):,} variants."]
        for name, table in self.tables.items():
            lines.append(f"  {name}: {(table['status'] == MEASURED).sum()} cells will be filled")
            lines += [f"    {line}" for line in reasons(table)]
        return "\n".join(lines)

    def describe_costs(self) -> str:
        table = pd.DataFrame(list(self._costs.values()), list(self._costs), _COSTS, float)
        table.loc["In all"] = table.sum()
        cap = f"{limit:,} prompts" if (limit := self.settings.prompt_limit) else "nothing"
        return (
            "GPU hours and disk, for what the store lacks. These are estimates, and none has been "
            f"measured on a GPU: docs/gpu.md has their basis.\n{table.round(2).to_string()}\n"
            f"Prompt tuning is capped at {cap} for each cell. --set prompt_limit=N changes that."
        )
