"""A bank without its features: enough to look its answers up, and to put them in a table.

The store keeps one of each bank, so that a later run adds to it. A dry run makes one of each
dataset that is not yet encoded.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError

from tta_lib.bank import Bank
from tta_lib.bank.manifest import BackboneRecord, Manifest, ModelFacts
from tta_lib.bank.overlap import is_same_dataset
from tta_lib.bank.recipe import Prompts, ViewRecipe
from tta_lib.bank.rows import Rows
from tta_lib.evaluate.cells import prompts_identity
from tta_lib.support.errors import TTAError
from tta_lib.support.files import check_format, digest, write_atomically
from tta_lib.support.text_files import read_json

FORMAT_VERSION = 1
FOLDER = "_banks"  # in the store. pandas passes over it, when it reads that folder as one table


class Outline(BaseModel):
    format_version: int = FORMAT_VERSION
    role: str
    name: str
    backbone: str
    facts: ModelFacts
    benchmark: str | None
    views: int
    prompts: str
    templates: list[str]
    class_names: list[str]
    labels: list[Any]
    ignored: list[list[bool]] | None = None
    ids: list[str]
    box_ids: list[str] | None = None  # a stored bank's are its `ids`
    # A feature file has none of the rest.
    hashes: list[str] | None = None
    fingerprint: str | None = None
    engine: str | None = None
    recipe: ViewRecipe | None = None
    origin: str | None = None  # the benchmark, also of a shifted bank

    def bank(self) -> Bank:
        def no_features(row: int) -> torch.Tensor:
            raise TTAError(f"The bank of {self.name} is not in this run, only its answers.")

        rows = Rows(no_features, (len(self.ids), self.views, 0), lambda: self.ids)
        boxes = rows if self.recipe else None
        if (box_ids := self.box_ids) is not None:
            boxes = Rows(no_features, rows.shape, lambda: box_ids)
        model = BackboneRecord.model_construct(name=self.backbone, fingerprint=self.fingerprint)
        known: dict[str, Any] = {"backbone": model, "benchmark": self.origin, "engine": self.engine}
        known |= {"recipe": self.recipe, "skipped": [], "ignored": {}, "images": []}
        return Bank(
            name=self.name,
            backbone=self.backbone,
            feature_rows=rows,
            box_rows=boxes,
            labels=torch.tensor(self.labels),
            ignored=None if self.ignored is None else torch.tensor(self.ignored),
            text_features=torch.empty(len(self.class_names), 0),
            class_names=self.class_names,
            logit_scale=100.0,
            prompts=self.prompts,
            paths=self.ids,
            hashes=self.hashes,
            benchmark=self.benchmark,
            has_features=False,
            _manifest=Manifest.model_construct(None, **known) if self.recipe else None,
            _prompt_set=Prompts(self.prompts, self.templates),
            _model=self.facts,
        )


def outline_of(bank: Bank, role: str) -> Outline:
    same = ("name", "backbone", "benchmark", "views", "prompts", "class_names", "hashes")
    return Outline(
        **{name: getattr(bank, name) for name in (*same, "fingerprint", "engine")},
        role=role,
        facts=bank._model,
        templates=prompts_identity(bank),
        labels=bank.labels.tolist(),
        ignored=None if bank.ignored is None else bank.ignored.tolist(),
        ids=bank.feature_rows.ids(),
        box_ids=bank.box_rows.ids() if bank.box_rows and not bank._manifest else None,
        recipe=bank._manifest.recipe if bank._manifest else None,
        origin=bank._manifest.benchmark if bank._manifest else None,
    )


def _takes_its_place(bank: Bank, other: Bank, role: str) -> bool:
    if (bank.backbone, bank.synthetic) != (other.backbone, other.synthetic):
        return False
    return role == "regression" or is_same_dataset(bank, other)


def _stored(store: Path, role: str) -> dict[Path, Bank]:
    found = {}
    for path in sorted((store / FOLDER).glob(f"{role}.*.json")):
        check_format(path, "outline", content := read_json(path), FORMAT_VERSION)
        try:
            found[path] = Outline.model_validate(content).bank()
        except ValidationError:
            raise TTAError(f"{path} is damaged. Restore it, or delete it.") from None
    return found


def keep(store: Path, role: str, banks: Iterable[Bank]) -> None:
    """A dataset that runs again takes its own place, under whatever name."""
    (store / FOLDER).mkdir(parents=True, exist_ok=True)
    paths = {b: store / FOLDER / f"{role}.{digest(b.content, b.views)[:12]}.json" for b in banks}
    for bank, path in paths.items():
        write_atomically(path, outline_of(bank, role).model_dump_json().encode())
    for path, old in _stored(store, role).items():
        if path not in paths.values() and any(_takes_its_place(b, old, role) for b in paths):
            path.unlink(missing_ok=True)


def with_earlier(store: Path, role: str, banks: Iterable[Bank]) -> list[Bank]:
    """`banks`, and an outline of each other dataset in the store. Of two, the larger."""
    found = list(banks)
    for old in sorted(_stored(store, role).values(), key=lambda bank: -len(bank)):
        if not any(_takes_its_place(bank, old, role) for bank in found):
            is_taken = any((b.name, b.backbone) == (old.name, old.backbone) for b in found)
            found.append(replace(old, name=f"{old.name} ({old.content[:4]})") if is_taken else old)
    return found
