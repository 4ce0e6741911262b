"""Running each method as its authors did, to check our numbers against the printed ones."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tta_lib.bank import Bank
from tta_lib.evaluate import Comparison, compare
from tta_lib.evaluate.comparison import Choice
from tta_lib.models.text_side import OWN_TEMPLATES, RAW_NAMES, WITH_CUPL, prompts_for, with_prompts
from tta_lib.support.errors import TTAError


class Protocol(NamedTuple):
    prompts: str
    views: int
    is_known: bool = True


# These adapt each image alone, with one prompt and 64 views.
_ONE_PROMPT = {"entropy", "ceiling", "rta", "mta", "tpt", "c-tpt", "r-tpt", "ttl", "dynaprompt"}


def authors_protocol(name: str, bank: Bank) -> Protocol:
    """The prompts and views of method `name` on this benchmark. `method_for` adds its values."""
    if bank.benchmark is None or bank.multi_label or bank.fingerprint is None:
        raise TTAError(
            "--protocol authors needs a bank that `tta encode` made of one of the papers' "
            f"single-label benchmarks, and {bank.name} is not one. Use --protocol same."
        )
    is_shifted = bank.family == "natural shift"
    if name == "zero-shot":
        protocol = Protocol(RAW_NAMES, 1)  # inferred: docs/departures.md says how
    elif name == "zero":
        protocol = Protocol("ensemble-7", 64)
    elif name in ("sure", "proto-only"):
        protocol = Protocol("ensemble-80", 1)
    elif name in ("tda", "dota"):
        protocol = Protocol(OWN_TEMPLATES, 64 if is_shifted and bank.benchmark != "ImageNet" else 1)
    elif name == "dpe":
        protocol = Protocol(WITH_CUPL, 64 if is_shifted else 1)
    elif name in _ONE_PROMPT:
        protocol = Protocol("basic", 64)
    else:
        return Protocol("basic", bank.views, is_known=False)
    if bank.views < protocol.views:
        raise TTAError(
            f"The authors of {name} use {protocol.views} views on {bank.benchmark}, and "
            f"{bank.name} has {bank.views}. Encode more, or use --protocol same."
        )
    return protocol


def compare_as_published(
    bank: Bank,
    methods: Iterable[str] | Mapping[str, tuple[str, Mapping[str, Any]]],
    descriptions: str | Path | None = None,
    **running: Any,
) -> list[Comparison]:
    """A comparison for each protocol, so that a gain is on zero-shot with the same prompts.

    `methods` lists names, or maps labels to (name, options). `running` is as for `compare`.
    """
    groups: dict[tuple[Protocol, bool], dict[str, Choice]] = defaultdict(dict)
    for label in methods:
        name, options = methods[label] if isinstance(methods, Mapping) else (label, {})
        protocol = authors_protocol(name, bank)
        prompts_for(bank, protocol.prompts, descriptions)  # so that a mistake costs no waiting
        groups[protocol, bool(options)][label] = (name, options)
    runs = []
    for ((prompts, views, is_known), is_changed), choices in groups.items():
        device, progress = running.get("device", "auto"), running.get("progress", False)
        task = with_prompts(bank, prompts, device, progress, descriptions=descriptions)
        label = "unknown" if not is_known else "authors, changed" if is_changed else "authors"
        runs.append(replace(compare(task.take(views=views), choices, **running), protocol=label))
    return runs
