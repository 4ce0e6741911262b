"""Sentences for each class, in CuPL's form: a JSON object from a class's name to a list."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tta_lib.bank import Bank
from tta_lib.bank.recipe import Prompts
from tta_lib.data.benchmarks import benchmark_named
from tta_lib.data.lines import tidy_name
from tta_lib.data.prompts import fill_template, with_plain_slots
from tta_lib.support.errors import TTAError, some
from tta_lib.support.names import plain
from tta_lib.support.text_files import read_json

_FORM = 'Write it like {"cat": ["A cat has whiskers.", "..."], "dog": ["..."]}.'


def read_descriptions(path: Path) -> dict[str, list[str]]:
    return as_descriptions(read_json(path, most_mb=100), path)


def unwrapped(content: Any) -> Any:
    """CLIP_benchmark keeps each dataset's prompts under that dataset's name."""
    if isinstance(content, Mapping) and len(content) == 1:
        (inner,) = content.values()
        if isinstance(inner, Mapping) or with_plain_slots(str(inner)).count("{}"):
            return inner
    return content


def as_descriptions(content: Any, path: object) -> dict[str, list[str]]:
    if not isinstance(content := unwrapped(content), Mapping):
        raise TTAError(f"{path} is not a JSON object of descriptions. {_FORM}")
    found = {}
    for name, given in content.items():
        sentences = [given] if isinstance(given, str) else given or []
        if not (isinstance(sentences, list | tuple) and all(isinstance(s, str) for s in sentences)):
            raise TTAError(f"{path}: the descriptions of {name} are not sentences. {_FORM}")
        found[str(name)] = [with_plain_slots(s) for s in map(tidy_name, sentences) if s]
    return found


def descriptions_of(bank: Bank, place: Path) -> Path | None:
    """`place` itself, or the file in that folder which is named after the bank's dataset."""
    if not place.is_dir():
        return place
    own = plain(Path(bank.name.split(",")[0]).name)
    # The authors have no file for these two, and give them ImageNet's.
    shared = "ImageNet" if bank.benchmark in ("ImageNet-A", "ImageNet-V2") else None
    for wanted in filter(None, (bank.benchmark, own, shared)):
        for path in sorted(place.glob("*.json")):
            named = benchmark_named(path.stem)
            if wanted in (plain(path.stem), named and named.name):
                return path
    return None


def sentences_of(
    class_names: Sequence[str], descriptions: Mapping[str, list[str]], source: object
) -> list[list[str]]:
    """A name matches exactly, or else without regard to case, spaces, - and _."""
    others: dict[str, list[str]] = defaultdict(list)
    listed = set(class_names)
    for name in (name for name in descriptions if name not in listed):
        others[plain(name)] += descriptions[name]
    found = [
        [fill_template(each, name) for each in (*descriptions.get(name, []), *others[plain(name)])]
        for name in class_names
    ]
    if missing := [name for name, each in zip(class_names, found, strict=True) if not each]:
        raise TTAError(
            f"{source} has no descriptions of {some(missing)}. {_FORM} Of a file for several "
            "datasets, keep the entry of one."
        )
    return found


def check_descriptions(prompts: Prompts, class_names: Sequence[str]) -> None:
    """So that a missing class is reported before any model is loaded."""
    if prompts.descriptions is not None:
        sentences_of(class_names, prompts.descriptions, prompts.name)
