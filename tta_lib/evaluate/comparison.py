"""Several methods on the same images, in the same orders."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import normalize

from tta_lib.bank import Bank
from tta_lib.bank.joining import joined, with_strays
from tta_lib.bank.ties import describe_ties
from tta_lib.baselines.dataset_values import dataset_values
from tta_lib.evaluate.blocks import can_share
from tta_lib.evaluate.building import (
    Supplies,
    build_method,
    check_memory,
    check_options,
    warn_of_one_view,
)
from tta_lib.evaluate.results import ZERO_SHOT, Comparison
from tta_lib.evaluate.runner import Outcome, outcomes_on
from tta_lib.evaluate.streams import Stream, is_own_order, make_streams
from tta_lib.methods.base import Method
from tta_lib.methods.guards import own_torch
from tta_lib.methods.rta import Predictor
from tta_lib.registry import method_class
from tta_lib.support.errors import TTAError, blaming_plugins, warn
from tta_lib.support.runtime import pick_device, progress_bar

# A method's name, or its name and options, or a method that is already built.
Choice = str | tuple[str, Mapping[str, Any]] | Method


def method_for(
    bank: Bank,
    name: str,
    /,
    *,
    device: str = "auto",
    regressor: str | Path | Predictor | None = None,
    **options: Any,
) -> Method:
    """`make_method`, with the text features, scale and base classes taken from `bank`.

    On a known benchmark, a baseline gets the values that its authors chose for it.
    """
    options = check_options(name, options)
    published = dataset_values(method_class(name), bank.benchmark)
    own = {option: value for option, value in published.items() if option not in options}
    text, base = bank.text_features.to(pick_device(device)), bank.base_text_features
    side = bank.model_side
    get_encoder = partial(side.prompt_encoder, bank, device) if side else lambda: None
    supplies = Supplies(text, bank.logit_scale, base, regressor, get_encoder, bank)
    if side and method_class(name).needs.image:
        supplies.bank_images = side.images(bank, device)
    method = build_method(name, supplies, own | options)
    if own:
        values = ", ".join(f"{option} {value}" for option, value in own.items())
        method.note = f"{bank.benchmark}'s values: {values}. {method.note}".strip()
    return method


@own_torch()
def compare(
    bank: Bank | Sequence[Bank],
    methods: Sequence[str] | Mapping[str, Choice],
    *,
    orders: int = 3,
    seed: int = 0,
    limit: int | None = None,
    stream: Stream = "shuffled",
    strays: Bank | None = None,
    continual: bool = False,
    regressor: str | Path | Predictor | None = None,
    device: str = "auto",
    progress: bool = False,
    in_blocks: bool = True,
    _run: Callable[..., dict[str, Outcome]] = outcomes_on,
) -> Comparison:
    """Run each method on `bank`: a streaming one in `orders` orders, any other once.

    `limit` takes a seeded random subset of the images.
    `stream` is one of `STREAMS`, or your own order: rows, paths, or a file of either.
    `strays` mixes in the images of another bank, as images of no class.
    With `continual`, `bank` lists banks that follow one another, with no reset between them.
    `methods` lists names, or maps a label to a name, to (name, options) or to a built method.
    Without `in_blocks`, even a method with no state takes its `step` on one image at a time.
    """
    if continual == isinstance(bank, Bank):
        raise TTAError(
            "compare takes one bank, or with continual=True a list of banks to run in turn."
        )
    if limit and is_own_order(stream):
        raise TTAError("An order that you give already says which images to take. Set no limit.")
    given = [bank] if isinstance(bank, Bank) else bank
    banks = [replace(each, rows=None) if each.rows else each for each in given]
    if limit is not None:
        banks, strays = (
            [b.subset(limit, seed) for b in banks],
            strays and strays.subset(limit, seed),
        )
    parts, streams = _in_turn(banks, strays, stream, orders, seed)
    bank = joined(parts) if len(parts) > 1 else parts[0]
    choices = labelled(methods)

    def build(choice: Choice, bank: Bank) -> Method:
        if isinstance(choice, Method):
            _require_same_classes(choice, bank)
            return choice
        name, options = (choice, {}) if isinstance(choice, str) else choice
        warn_of_one_view(name, options, bank.views)
        check_memory(name, options, len(bank.class_names), len(bank))
        with blaming_plugins():
            return method_for(bank, name, **{"device": device, "regressor": regressor, **options})

    if ties := describe_ties(bank.text_features, bank.class_names):
        warn(f"{bank.name}: {ties}")
    # All are built before any runs, so that a mistake costs no waiting.
    built = {label: build(each, bank) for label, each in {ZERO_SHOT: ZERO_SHOT, **choices}.items()}
    oracles = [label for label, method in built.items() if method.needs.label]
    if bank.multi_label and oracles:
        raise TTAError(f"{oracles[0]} needs one label for each image, and {bank.name} has several.")
    if len(parts) > 1 or strays:
        for label in (label for label, method in built.items() if method.needs.image):
            raise TTAError(f"{label} reads one bank's image files, so it cannot run on a mixture.")
    if bank.strays.any() and oracles:
        raise TTAError(
            f"{oracles[0]} needs each image's label, and a stray has none. Leave it out."
        )
    voters = [label for label, method in built.items() if method.returns == "votes"]
    if bank.multi_label and voters:
        raise TTAError(
            f"{voters[0]} answers in votes, which cannot rank images for the mAP of {bank.name}. "
            "Leave it out, or use entropy, which averages the views' logits."
        )
    plans = {label: streams if method.streaming else streams[:1] for label, method in built.items()}
    sharing = {n: each for n, each in built.items() if can_share(each, built[ZERO_SHOT])}
    with progress_bar("evaluating", len(bank) * sum(map(len, plans.values())), progress) as bar:
        outcomes = {}
        if sharing and in_blocks:
            outcomes = _run(bank, sharing, [range(len(bank))], True, bar.update)
        for label, method in built.items():
            bar.set_postfix_str(label, refresh=False)
            if label not in outcomes:
                outcomes |= _run(bank, {label: method}, plans[label], False, bar.update)
    options = {label: each[1] for label, each in choices.items() if isinstance(each, tuple)}
    kind = "own order" if is_own_order(stream) else str(stream)
    comparison = Comparison(bank, list(choices), outcomes, streams, kind, seed, options, parts)
    if not bank.multi_label:
        _warn_near_chance(comparison)
    return comparison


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


def _in_turn(
    banks: list[Bank], strays: Bank | None, stream: Stream, orders: int, seed: int
) -> tuple[list[Bank], list[list[int]]]:
    """Each bank's images, and the orders of them all: one bank's stream after another's."""
    if not banks:
        raise TTAError("No bank was given.")
    for bank in (bank for bank in banks if not bank.is_labelled):
        raise TTAError(f"{bank.name} has no labels to score. `tta predict BANK` labels its images.")
    if len(banks) > 1 and strays:
        raise TTAError("Strays join one bank. For several in turn, give each its own, as label -1.")
    if strays and (is_own_order(stream) or stream == "as-stored"):
        raise TTAError("An order that you give has no place for another bank's strays.")
    drawn = [
        make_streams(with_strays(b, strays) if strays else b, stream, orders, seed) for b in banks
    ]
    streams: list[list[int]] = [[] for _ in drawn[0][1]]
    for part, own in drawn:
        if part.strays.all():
            raise TTAError(f"These images of {part.name} are all strays, so none can be scored.")
        for whole, rows in zip(streams, own, strict=True):
            whole += [len(whole) + row for row in rows]
    return [part for part, _ in drawn], streams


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


def _warn_near_chance(comparison: Comparison) -> None:
    bank, correct = comparison.bank, comparison.correct(ZERO_SHOT)
    accuracy = correct.mean()
    chance = 1 / len(bank.class_names)
    standard_error = (chance * (1 - chance) / correct.size) ** 0.5
    if correct.size >= 20 and accuracy < chance + 0.01 + 2 * standard_error:
        warn(
            f"Zero-shot accuracy on {bank.name} is {accuracy:.1%}, and chance is {chance:.1%}. "
            "Check the label mapping with `tta check`: the class names may be in the wrong order. "
            f"If it is right, {bank.backbone} cannot tell these classes apart."
        )
