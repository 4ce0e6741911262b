"""The one way to compare methods: on the same images, in the same orders, and only once."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import normalize

from tta_lib.bank import Bank
from tta_lib.bank.joining import joined
from tta_lib.bank.ties import describe_ties
from tta_lib.evaluate.blocks import can_share
from tta_lib.evaluate.building import check_memory, method_for, warn_of_one_view
from tta_lib.evaluate.cells import Cell, Cells, Choice, Setup
from tta_lib.evaluate.results import ZERO_SHOT, Comparison, Saver
from tta_lib.evaluate.runner import outcomes_on
from tta_lib.evaluate.store import Store
from tta_lib.evaluate.streams import FOLDERS, Stream, in_turn, is_own_order, stream_kinds
from tta_lib.evaluate.study import Study
from tta_lib.methods.base import Method
from tta_lib.methods.guards import own_torch
from tta_lib.support.errors import TTAError, blaming_plugins, warn
from tta_lib.support.runtime import progress_bar

_METHODS_HELD = 32  # at once, since each has a copy of the text features or more
# Those of table.csv, beside which each dataset gets one.
_OUR_COLUMNS = "method oracle stream mean mean_low mean_high gain gain_low gain_high"


@own_torch()
def compare(
    bank: Bank | Iterable[Bank],
    methods: Iterable[str] | Mapping[str, Choice],
    *,
    orders: int = 3,
    seed: int = 0,
    limit: int | None = None,
    stream: Stream = "shuffled",
    strays: Bank | None = None,
    continual: bool = False,
    regressor: Any = None,
    device: str = "auto",
    progress: bool = False,
    in_blocks: bool = True,
    store: str | Path | None = None,
    compute: bool = True,
    saver: Saver | None = None,
) -> Any:
    """Run each method on a bank, or on each of several: a streaming one in `orders` orders.

    `methods` lists names, or maps a label to a name, to (name, options) or to a built method.
    `stream` is one or more of `STREAMS`, or your own order: rows, paths, or a file of either.
    `limit` takes a seeded random subset of the images.
    `strays` mixes in the images of another bank, as images of no class.
    With `continual`, the banks follow one another with no reset between them.
    Without `in_blocks`, even a method with no state takes its `step` on one image at a time.
    `store` is a folder that keeps each method's answers to each order, so that none is computed
    twice. Without `compute`, the result has only the methods that are already whole there.

    One stream gives a `Comparison`, and several banks or kinds of stream a `Study`.
    """
    given = list(bank) if isinstance(bank, Iterable) and not isinstance(bank, str) else [bank]
    if not given or not all(isinstance(each, Bank) for each in given):
        raise TTAError("compare takes a bank or a list of banks. Open each with `load_bank`.")
    if continual and isinstance(bank, Bank):
        raise TTAError("With continual=True, compare takes a list of banks to run in turn.")
    choices, kinds = labelled(methods), stream_kinds(stream)
    if limit and any(map(is_own_order, kinds)):
        raise TTAError("An order that you give already says which images to take. Set no limit.")
    banks = named_apart(given, (f"place {n}" for n in range(1, 1 + len(given))))
    banks = [replace(each, rows=None) if each.rows else each for each in banks]
    if limit is not None:
        banks = [each.subset(limit, seed) for each in banks]
        strays = strays and strays.subset(limit, seed)
    options = {label: each[1] for label, each in choices.items() if isinstance(each, tuple)}
    study, work, kept = Study(), [], Store(store) if store else None
    for group in [banks] if continual else [[each] for each in banks]:
        every = {ZERO_SHOT: ZERO_SHOT, **choices}.items()
        setups = [Setup(label, choice, group[0], regressor) for label, choice in every]
        for kind in kinds:
            parts, streams = in_turn(group, strays, kind, orders, seed)
            whole = joined(parts) if len(parts) > 1 else parts[0]
            cells = Cells(whole, streams, setups, kept, in_blocks)
            lacking = cells.lacking()
            if compute:
                _check(whole, setups, len(parts) > 1 or bool(strays))
                work.append((cells, lacking))
            else:
                for label in {cell.setup.label for cell in lacking}:
                    del cells.of[label]
            names = [label for label in choices if label in cells]
            title = "own order" if is_own_order(kind) else str(kind)
            study.append(
                Comparison(whole, names, cells, streams, title, seed, options, parts, saver)
            )
    _compute(work, device, progress)
    for run in study[:: len(kinds)] if compute else ():
        _warn_near_chance(run)
    return study[0] if len(study) == 1 and (continual or isinstance(bank, Bank)) else study


def labelled(methods: Iterable[str] | Mapping[str, Choice]) -> dict[str, Choice]:
    if isinstance(methods, Mapping):
        choices = dict(methods)
    else:
        names = [methods] if isinstance(methods, str) else list(methods)
        if not all(isinstance(name, str) for name in names):
            raise TTAError('To set options, label each method: {"slow": ("sure", {"window": 9})}.')
        choices = {name: name for name in names}  # a name that is given twice means one thing
    if not choices:
        raise TTAError("No method was named. Give at least one, such as zero-shot.")
    return choices


def named_apart(banks: Sequence[Bank], places: Iterable[object]) -> list[Bank]:
    """A bank whose name is another's, or that of one of our columns, gets its place added."""
    if len({bank.multi_label for bank in banks}) > 1:
        raise TTAError("Accuracy and mAP cannot share a mean. Evaluate multi-label banks apart.")
    names = Counter([*_OUR_COLUMNS.split(), *(bank.name for bank in banks)])
    return [
        replace(bank, name=f"{bank.name} in {place}") if names[bank.name] > 1 else bank
        for bank, place in zip(banks, places, strict=False)
    ]


def obstacle(bank: Bank, setup: Setup, is_mixture: bool = False) -> str | None:
    """Why a method cannot be scored on a bank, if it cannot."""
    needs = setup.needs
    if needs.label and bank.multi_label:
        return "it needs one label for each image, and this bank has several"
    if needs.label and not bank.scored.all():
        return "it needs each image's label, and a stray has none, nor has an unlabelled image"
    if needs.image and is_mixture:
        return "it reads one bank's image files, so it cannot run on a mixture"
    if setup.returns == "votes" and bank.multi_label:
        return "it answers in votes, which cannot rank images for mAP, as entropy's logits can"
    if not setup.built:
        try:
            check_memory(setup.name, setup.options, len(bank.class_names), len(bank))
        except TTAError as error:
            return str(error).rstrip(".")
    return None


def _check(bank: Bank, setups: Iterable[Setup], is_mixture: bool) -> None:
    if ties := describe_ties(bank.text_features, bank.class_names):
        warn(f"{bank.name}: {ties}")
    for setup in setups:
        if setup.built:
            _require_same_classes(setup.built, bank)
        else:
            warn_of_one_view(setup.name, setup.options, bank.views)
        if reason := obstacle(bank, setup, is_mixture):
            raise TTAError(f"{setup.label} cannot run on {bank.name}: {reason}.")


def _compute(work: Sequence[tuple[Cells, list[Cell]]], device: str, progress: bool) -> None:
    @lru_cache(_METHODS_HELD)
    def build(bank: Bank, setup: Setup, draw: int) -> Method:
        if setup.built:
            return setup.built
        regressor = setup.regressor_of(draw)
        with blaming_plugins():
            return method_for(bank, setup.name, device=device, regressor=regressor, **setup.options)

    # All are built before any runs, so that a mistake costs no waiting.
    for cells, lacking in work:
        for setup in dict.fromkeys(cell.setup for cell in lacking):
            build(cells.bank, setup, 0)
    total = sum(len(cell.rows) for _, lacking in work for cell in lacking)
    with progress_bar("evaluating", total, progress and total > 0) as bar:
        for cells, lacking in work:
            for start in range(0, len(lacking), _METHODS_HELD):
                few = lacking[start : start + _METHODS_HELD]
                built = {cell: build(cells.bank, cell.setup, cell.draw) for cell in few}
                _run(cells, built, device, bar)


def _run(cells: Cells, built: Mapping[Cell, Method], device: str, bar: Any) -> None:
    """Those that can share their logits take one pass together, and each other takes its own."""
    reader = method_for(cells.bank, ZERO_SHOT, device=device)
    sharing = [cell for cell, each in built.items() if cells.in_blocks and can_share(each, reader)]
    for together in [sharing, *([cell] for cell in built if cell not in sharing)]:
        # Another label, or another kind of stream, may have asked the same.
        if left := [cell for cell in together if not cells.answers(cell)]:
            bar.set_postfix_str(left[0].setup.label, refresh=False)
            named = {cell.name: cell for cell in left}
            methods = {name: built[cell] for name, cell in named.items()}
            rows, is_shared = left[0].rows, together is sharing
            met = range(len(rows)) if is_shared else rows.tolist()  # as they lie on disk
            found = outcomes_on(cells.bank, methods, met, is_shared, bar.update)
            for name, cell in named.items():
                cells.keep(cell, found[name].on(rows) if is_shared else found[name])
        bar.update(sum(len(cell.rows) for cell in together if cell not in left))


def _require_same_classes(method: Method, bank: Bank) -> None:
    """Other prompts are fine: most of their prototypes are still nearest to the class's own."""
    ours, theirs = method.text_features.float().cpu(), bank.text_features.float()
    if ours.shape == theirs.shape:
        ours, theirs = (normalize(text - text.mean(dim=0)) for text in (ours, theirs))
        own = torch.linalg.vecdot(ours, theirs)
        best = torch.cat([(part @ theirs.T).amax(dim=1) for part in ours.split(1024)])
        astray = own < best - 1e-3
        if astray.float().mean() <= 0.25 and not (astray & (best > 0.99)).any():
            return
    raise TTAError(
        f"This {type(method).__name__} was built for other classes than those of {bank.name}, in "
        "another order or on another backbone. Build it on this bank's text_features, or name it."
    )


def _warn_near_chance(run: Comparison) -> None:
    bank, images = run.bank, run.bank.scored.sum()
    if bank.multi_label or images < 20 or run.stream in FOLDERS:  # their few classes may be hard
        return
    accuracy, chance = run.measure(ZERO_SHOT).value / 100, 1 / len(bank.class_names)
    if accuracy < chance + 0.01 + 2 * (chance * (1 - chance) / images) ** 0.5:
        warn(
            f"Zero-shot accuracy on {bank.name} is {accuracy:.1%}, and chance is {chance:.1%}. "
            "Check the label mapping with `tta check`: the class names may be in the wrong order. "
            f"If it is right, {bank.backbone} cannot tell these classes apart."
        )
