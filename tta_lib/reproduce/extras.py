"""What four baselines need beyond a bank, found in the `extras` folder as DATASET/ENTRY."""

from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from tta_lib.bank import Bank

__all__: list[str] = []


class _Extra(NamedTuple):
    option: str
    entry: str
    needed: str | None  # what the method cannot run without


_EXTRAS = {
    "rlcf": _Extra("reward", "reward", "a stronger model's bank"),
    "difftpt": _Extra("generated", "generated", "generated images"),
    "ttl": _Extra("images", "images", "the images themselves"),
    "ml-tta": _Extra("captions", "captions.txt", None),
}


def dataset_title(bank: Bank) -> str:
    """The bank's name, without its shift."""
    return bank.name.rpartition(", ")[0] if bank.synthetic else bank.name


def extra_options(name: str, bank: Bank, extras: str | None, images: Path | None) -> dict[str, str]:
    """The options of method `name` that can be filled. `images` is the dataset's own folder."""
    if name not in _EXTRAS:
        return {}
    option, entry, _ = _EXTRAS[name]
    if option == "images" and images:
        return {option: str(images)}
    path = Path(extras).expanduser() / dataset_title(bank) / entry if extras else None
    return {option: str(path)} if path and path.exists() else {}


def lacking(name: str, options: Container[str]) -> str | None:
    """Why method `name` cannot run with only these options, if it cannot."""
    extra = _EXTRAS.get(name)
    if extra and extra.needed and extra.option not in options:
        return f"it needs {extra.needed}; set extras"
    return None
