"""Running each method as its authors did, to check our numbers against the printed ones."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from tta_lib.bank import Bank
from tta_lib.evaluate import Study, compare
from tta_lib.evaluate.cells import Choice
from tta_lib.models import text_side
from tta_lib.models.text_side import OWN_TEMPLATES, prompts_for, with_prompts
from tta_lib.support.errors import TTAError


class Protocol(NamedTuple):
    prompts: str
    views: int
    label: str = "authors"


# These adapt each image alone, with one prompt and 64 views.
_ONE_PROMPT = {"entropy", "ceiling", "rta", "mta", "tpt", "c-tpt", "r-tpt", "ttl", "dynaprompt"}


def _wants_augmix(name: str, is_shifted: bool) -> bool:
    """As each one's code has it. RTA has published none, and its baselines are TPT's."""
    if name in ("tda", "dota", "dpe", "c-tpt"):
        return True
    return name in _ONE_PROMPT - {"mta", "ttl"} and not is_shifted


def authors_protocol(name: str, bank: Bank, has_descriptions: bool = False) -> Protocol:
    """The prompts and views of method `name` on this benchmark. `method_for` adds its values."""
    if bank.benchmark is None or bank.multi_label or bank._manifest is None:
        raise TTAError(
            "--protocol authors needs a bank that `tta encode` made of one of the papers' "
            f"single-label benchmarks, and {bank.name} is not one. Use --protocol same."
        )
    is_shifted = bank.family == "natural shift"
    on_variants = 64 if is_shifted and bank.benchmark != "ImageNet" else 1
    if name == "zero-shot":
        protocol = Protocol(text_side.RAW_NAMES, 1)  # inferred: lesson 05b shows how
    elif name == "zero":
        protocol = Protocol("ensemble-7", 64)
    elif name in ("sure", "proto-only"):
        protocol = Protocol("ensemble-80", 1)
    elif name in ("tda", "dota"):
        protocol = Protocol(OWN_TEMPLATES, on_variants)
    elif name in ("adapt", "adapt-set") and has_descriptions:
        protocol = Protocol(text_side.WITH_AWT, on_variants)
    elif name in ("adapt", "adapt-set"):
        protocol = Protocol(OWN_TEMPLATES, on_variants, "authors, changed")
    elif name == "dpe":
        protocol = Protocol(text_side.WITH_CUPL, 64 if is_shifted else 1)
    elif name in _ONE_PROMPT:
        protocol = Protocol("basic", 64)
    else:
        return Protocol("basic", bank.views, "unknown")
    if bank.views < protocol.views:
        raise TTAError(
            f"The authors of {name} use {protocol.views} views on {bank.benchmark}, and "
            f"{bank.name} has {bank.views}. Encode more, or use --protocol same."
        )
    augmix = _wants_augmix(name, is_shifted)
    if protocol.views > 1 and bank._manifest.recipe.augmix != augmix:
        kind, how = ("AugMix", "with") if augmix else ("plain crops", "without")
        raise TTAError(
            f"The authors of {name} use {kind} on {bank.benchmark}. "
            f"Encode it {how} --augmix, or use --protocol same."
        )
    return protocol


def as_published(
    banks: Iterable[Bank],
    methods: Mapping[str, tuple[str, Mapping[str, Any]]],
    descriptions: str | Path | None = None,
    **running: Any,
) -> Study:
    """A comparison for each method, so that its gain is on zero-shot with the same prompts.

    `methods` maps labels to (name, options). `running` is as for `compare`.
    """
    names = {name for name, _ in methods.values()}
    if descriptions and "dpe" in names and names & {"adapt", "adapt-set"}:
        raise TTAError("DPE takes CuPL's descriptions, and ADAPT takes AWT's. Run them apart.")
    planned: list[tuple[Bank, Protocol, dict[str, Choice]]] = []
    for bank, (label, (name, options)) in product(banks, methods.items()):
        protocol = authors_protocol(name, bank, bool(descriptions))
        prompts_for(bank, protocol.prompts, descriptions)  # so that a mistake costs no waiting
        if options and protocol.label == "authors":
            protocol = protocol._replace(label="authors, changed")
        planned.append((bank, protocol, {label: (name, options)}))
    study, device = Study(), running.get("device", "auto")
    for bank, (prompts, views, label), choice in planned:
        task = with_prompts(bank, prompts, device, descriptions=descriptions).take(views=views)
        study += [replace(run, protocol=label) for run in compare([task], choice, **running)]
    return study
