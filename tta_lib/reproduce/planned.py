"""A run's banks as they will be, before any image is encoded or any model is loaded."""

from collections.abc import Iterable

import torch

from tta_lib.bank import Bank
from tta_lib.bank.loading import bank_title
from tta_lib.bank.manifest import BackboneRecord, Manifest, unrecorded_facts
from tta_lib.bank.rows import Rows
from tta_lib.data import ViewRecipe
from tta_lib.models.names import result_name
from tta_lib.reproduce.experiments import Experiments
from tta_lib.reproduce.settings import Settings
from tta_lib.reproduce.sources import Role, Source
from tta_lib.reproduce.store import open_source


class Planned(Experiments):
    """It can say what would run, and can run nothing."""

    def __init__(self, settings: Settings, sources: list[Source]) -> None:
        self.settings, self._sources, self._banks = settings, sources, {}
        self.missing_models: set[str] = set()

    def on_offer(self, role: Role) -> list[Bank]:
        if role not in self._banks:
            self._banks[role] = [self._bank(s) for s in self._sources if s.role == role]
        return self._banks[role]

    def load_failure(self, bank: Bank) -> str | None:
        return f"{bank.backbone} cannot be loaded" if bank.backbone in self.missing_models else None

    def regressable(self, banks: Iterable[Bank]) -> list[Bank]:
        covered = {bank.backbone for bank in self.on_offer("regression")}
        return [bank for bank in banks if bank.backbone in covered]

    def _bank(self, source: Source) -> Bank:
        """One that has its size and its classes, and no features."""
        if (dataset := source.dataset) is None:
            return open_source(source, self.settings)
        name, classes = result_name(source.backbone), len(dataset.class_names)
        model = BackboneRecord.model_construct(name=name, source=source.backbone, fingerprint=name)
        recipe = ViewRecipe(source.views, shift=source.shift)
        return Bank(
            name=bank_title(dataset.name, source.shift),
            backbone=name,
            feature_rows=Rows(torch.empty, (len(dataset), source.views, 0)),
            labels=torch.zeros((len(dataset), 0) if dataset.multi_label else len(dataset)),
            text_features=torch.empty(classes, 0),
            class_names=dataset.class_names,
            logit_scale=100.0,
            prompts=source.prompts,
            paths=dataset.paths,
            benchmark=None if source.shift else dataset.benchmark,
            _manifest=Manifest.model_construct(
                backbone=model, recipe=recipe, benchmark=dataset.benchmark
            ),
            _model=unrecorded_facts(source.backbone),
        )
