"""A cell: one method with its settings, on one bank, along one order. And its place in a store."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tta_lib import registry
from tta_lib.bank import Bank
from tta_lib.evaluate.building import applied_options, needs_of, uses_regressor, with_published
from tta_lib.evaluate.fingerprints import file_content, fingerprint, library_code
from tta_lib.evaluate.runner import Outcome
from tta_lib.evaluate.store import FORMAT_VERSION, Key, Store
from tta_lib.evaluate.streams import stream_order
from tta_lib.methods.base import Method, Needs
from tta_lib.regressor.recipes import Training, as_training
from tta_lib.regressor.stored import BUNDLED
from tta_lib.support.errors import TTAError
from tta_lib.support.files import digest

# A method's name, or its name and options, or a method that is already built.
Choice = str | tuple[str, Mapping[str, Any]] | Method
# Code that decides answers, and that no method imports.
_RUNNING = ("evaluate.runner", "evaluate.blocks", "methods.feeding")
_TEXT_SIDE, _IMAGE_SIDE = ("models.prompt_encoder",), ("encode.bank_images", "engines.adaptable")


class Setup:
    """A method with its settings, as one bank gets it. Nothing is built or trained here."""

    def __init__(self, label: str, choice: Choice, bank: Bank, regressor: Any) -> None:
        self.label, self.built = label, choice if isinstance(choice, Method) else None
        if isinstance(choice, Method):
            self.name, self.options = type(choice).__name__, {}
            self.regressor: Any = None
            self.needs: Needs = choice.needs
            self.has_regressor = False
            self.streaming, self.returns = choice.streaming, choice.returns
            self._applied: dict[str, Any] = {}
            return
        self.name, given = (choice, {}) if isinstance(choice, str) else choice
        self.options = {name: value for name, value in given.items() if name != "regressor"}
        kind, every = (
            registry.method_class(self.name),
            with_published(self.name, bank, self.options),
        )
        self._applied, self.needs = applied_options(self.name, every), needs_of(self.name, every)
        self.streaming = kind.streaming
        self.returns = "votes" if self._applied.get("fuse") == "votes" else kind.returns
        regressor = given.get("regressor", regressor)
        self.has_regressor = uses_regressor(self.name, every)
        self.regressor = (as_training(regressor) or regressor) if self.has_regressor else None

    def regressor_of(self, draw: int) -> Any:
        return replace(self.regressor, draw=draw) if draw else self.regressor

    @cached_property
    def code(self) -> str:
        """Empty for code that cannot be looked into, whose answers are then never stored."""
        selector = self._applied.get("selector")
        own = registry.OWN_SELECTORS.get(selector) if isinstance(selector, str) else selector
        kind = type(self.built) if self.built else registry.method_class(self.name)
        reads_text = bool(self.needs.text_passes or "descriptions" in self._applied)
        around = [*_RUNNING, *_TEXT_SIDE * reads_text, *_IMAGE_SIDE * self.needs.image]
        with suppress(TypeError, RecursionError):
            trainer = Training if self.has_regressor else None
            files = [library_code(f"tta_lib.{name}", False) for name in around]
            return fingerprint(kind.__mro__, own, trainer, files)[:12]
        return ""

    @cached_property
    def hashes(self) -> tuple[str, str] | None:
        """Of its code and settings, and of the files that they name."""
        values = {n: v for n, v in sorted(self._applied.items()) if v is not None and str(v)}
        if self.built:
            self.built.reset()
            values["built"] = self.built
        elif self.has_regressor:
            values["regressor"] = self.regressor or BUNDLED
        files = {}
        for name, value in values.items():
            if isinstance(value, str | Path) and Path(value).expanduser().exists():
                path = Path(value).expanduser()
                # The bank's hashes already vouch for its images.
                files[name] = name == "images" or [path.name, file_content(path)]
        with suppress(TypeError, RecursionError):
            plain = fingerprint({name: values[name] for name in values if name not in files})
            return (digest(self.code, plain), digest(files)) if self.code else None
        return None


@dataclass(eq=False)
class Cell:
    setup: Setup
    rows: np.ndarray  # of the bank, as the method meets them
    draw: int  # of its regressor's images
    key: Key | None = None
    outcome: Outcome | None = None  # unless it is in a store

    @property
    def name(self) -> str:
        return f"{self.setup.label} (draw {self.draw})" if self.draw else self.setup.label


def prompts_identity(bank: Bank) -> list[str]:
    return bank._prompt_set.templates if bank._prompt_set else [fingerprint(bank.text_features)]


class Cells(Mapping[str, Outcome]):
    """Those of one bank and one kind of stream. As a mapping, it gives each method's answers."""

    def __init__(
        self,
        bank: Bank,
        orders: Sequence[Sequence[int]],
        setups: Sequence[Setup],
        store: Store | None,
        in_blocks: bool,
    ) -> None:
        self.bank, self._store, self.in_blocks = bank, store, in_blocks
        self._orders = list(map(np.array, orders))
        # For a method with no memory any order will do, so every kind of stream shares its cell.
        self._any_order = np.array(stream_order(len(bank)))
        self.of = {setup.label: list(self._cells_of(setup)) for setup in setups}
        if store:
            self._give_keys()

    def _cells_of(self, setup: Setup) -> Iterator[Cell]:
        is_drawn = isinstance(setup.regressor, Training)
        is_partial = any(len(rows) < len(self.bank) for rows in self._orders)
        varies = setup.streaming or is_drawn or (setup.needs.whole_set and is_partial)
        is_ordered = setup.streaming or setup.needs.whole_set
        for order, rows in enumerate(self._orders if varies else self._orders[:1]):
            yield Cell(setup, rows if is_ordered else self._any_order, order * is_drawn)

    def _give_keys(self) -> None:
        bank = self.bank
        boxes = bank.box_rows and bank.box_rows.ids()
        columns = filter(None, [bank.feature_rows.ids(), boxes, bank.hashes, bank.labels.tolist()])
        images = np.array(list(map(str, zip(*columns, strict=True))), object)
        task = digest(FORMAT_VERSION, bank.views, bank.class_names, prompts_identity(bank))
        text = fingerprint(bank.text_features, bank.base_text_features, bank.logit_scale)
        streams = {id(rows): digest(*images[rows]) for rows in [*self._orders, self._any_order]}
        for cell in (cell for cells in self.of.values() for cell in cells):
            if hashes := cell.setup.hashes:
                is_stepped = not self.in_blocks and cell.rows is self._any_order
                question = digest(task, streams[id(cell.rows)], hashes[0], cell.draw, is_stepped)
                inputs = digest(text, hashes[1])[:8] if bank.has_features else None
                cell.key = Key(question[:24], inputs)

    def answers(self, cell: Cell) -> Outcome | None:
        return self._store.read(cell.key) if self._store and cell.key else cell.outcome

    def lacking(self) -> list[Cell]:
        return [cell for cells in self.of.values() for cell in cells if not self.answers(cell)]

    def keep(self, cell: Cell, outcome: Outcome) -> None:
        outcome = outcome._replace(code=cell.setup.code)
        if self._store and cell.key:
            about = self.bank.identity() | {"method": cell.setup.name}
            about["first_row"] = self.bank.feature_rows.ids()[0]
            self._store.write(cell.key, outcome, about)
        else:
            cell.outcome = outcome

    def __getitem__(self, label: str) -> Outcome:
        cells = self.of[label]
        found = [outcome for outcome in map(self.answers, cells) if outcome]
        if len(found) < len(cells):
            raise TTAError(f"The answers of {label} are gone from their store. Compare again.")

        def placed(name: str, kind: type) -> np.ndarray:
            shape = len(cells), len(self.bank), *getattr(found[0], name).shape[1:]
            whole: np.ndarray = np.full(shape, -1 if kind is int else np.nan, kind)
            for row, cell, outcome in zip(whole, cells, found, strict=True):
                row[cell.rows] = getattr(outcome, name)
            return whole

        note = found[0].note
        if cells[0].setup.has_regressor and len(cells) == 1:
            note += " One regressor: the interval does not show how much others would differ."
        return found[0]._replace(
            note=note.strip(),
            predicted=placed("predicted", int),
            confidence=placed("confidence", float),
            seconds=placed("seconds", float),
            scores=None if found[0].scores is None else placed("scores", np.float32),
            views_used=float(np.mean([outcome.views_used for outcome in found])),
            prompts=self.bank.prompts,
        )

    def __contains__(self, label: object) -> bool:
        return label in self.of

    def __iter__(self) -> Iterator[str]:
        return iter(self.of)

    def __len__(self) -> int:
        return len(self.of)
