"""Choosing a method's settings on validation images, and testing only the one that is chosen."""

import math
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tta_lib.bank import Bank
from tta_lib.bank.overlap import shared_rows
from tta_lib.evaluate.building import check_options
from tta_lib.evaluate.cells import Choice
from tta_lib.evaluate.comparison import compare
from tta_lib.evaluate.results import ZERO_SHOT, Comparison, require_saver
from tta_lib.evaluate.streams import stream_kinds
from tta_lib.support.errors import TTAError, warn

MAX_SETTINGS = 1000


class _Found(NamedTuple):
    table: pd.DataFrame  # a row for each setting, on the validation bank
    best: dict[str, Any]  # the chosen options, the fixed ones among them
    test: Comparison | None  # that setting and zero-shot, on the test bank


class Sweep(_Found):
    validation: Comparison
    grid: dict[str, list[Any]]

    def save(self, out: str | Path) -> None:
        """Write what `tta sweep` writes."""
        require_saver(self.validation.saver)(self, out)


def sweep(
    bank: Bank,
    method: str,
    grid: Mapping[str, Iterable[Any]],
    test: Bank | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    **running: Any,
) -> Sweep:
    """Try every combination in `grid`, with the fixed `options`. `running` is as for `compare`.

    The highest accuracy or mAP wins, and on a tie the earliest. No image of `test` has a say.
    """
    limit, seed = running.pop("limit", None), running.get("seed", 0)
    bank, test = bank.subset(limit, seed), test and test.subset(limit, seed)
    fixed, values = check_options(method, options or {}), {}
    for name, each in grid.items():
        given = list(each) if isinstance(each, Iterable) and not isinstance(each, str) else [each]
        values[name] = [check_options(method, fixed | {name: value})[name] for value in given]
    count = math.prod(map(len, values.values())) if values else 0
    if not 1 <= count <= MAX_SETTINGS:
        raise TTAError(f"A grid needs from 1 to {MAX_SETTINGS:,} settings, and this has {count:,}.")
    if both := [name for name in values if name in fixed]:
        raise TTAError(f"{both[0]} is both fixed and in the grid. Leave one out.")
    settings = [dict(zip(values, each, strict=True)) for each in product(*values.values())]
    if len(stream_kinds(running.get("stream", "shuffled"))) > 1:
        raise TTAError("A sweep chooses on one kind of stream. Name one.")
    bank = bank if test is None else _without_test_images(bank, test)
    tried = {f"{method} {n}": (method, fixed | each) for n, each in enumerate(settings, 1)}
    validation = compare(bank, tried, **running)
    results = validation.results().assign(method=method)
    chosen = int(results["map" if bank.multi_label else "accuracy"].round(9).idxmax())
    columns = pd.DataFrame(settings).rename(columns=lambda c: f"{c} option" if c in results else c)
    table = columns.join(results).assign(chosen=results.index == chosen)
    best = fixed | settings[chosen]
    final: dict[str, Choice] = {ZERO_SHOT: ZERO_SHOT, method: (method, best)}
    found = Sweep(table, best, None if test is None else compare(test, final, **running))
    found.validation, found.grid = validation, values
    return found


def _without_test_images(bank: Bank, test: Bank) -> Bank:
    """Splits often have a few images in common. The test set stays whole."""
    shared = shared_rows(bank, test)
    if 2 * shared.sum() >= len(bank):
        raise TTAError(
            f"{bank.name} and {test.name} share {shared.sum()} images, and an image that chooses "
            "a setting cannot test it. Give a separate validation split, or leave out --test."
        )
    if shared.any():
        warn(f"{shared.sum()} images of {bank.name} are in {test.name} too, and choose nothing.")
    return bank.take((~shared).nonzero()[0].tolist())
