"""The one function that turns labels as written into classes, their order and their names."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tta_lib.bank.ties import merged_classes
from tta_lib.data.benchmarks import Benchmark
from tta_lib.data.class_files import ClassFile
from tta_lib.data.class_names import Classes, listed_classes, names_for, source_of
from tta_lib.data.imagenet import imagenet_names, is_wordnet_id, place_by_wording, wordnet_ids
from tta_lib.data.readings import Reading, is_unlabelled
from tta_lib.data.rows import Ambiguous
from tta_lib.data.spreadsheets import NAME_HEADINGS, heading
from tta_lib.support.errors import TTAError, some, warn
from tta_lib.support.names import plain
from tta_lib.support.text_files import readable

_TWO_HUNDRED = {"ImageNet-A": "imagenet_a", "ImageNet-R": "imagenet_r"}


class Naming(NamedTuple):
    names: list[str]
    places: Sequence[int | None]  # each key's class
    is_imagenet: bool = False


class _Task(NamedTuple):
    """All of the evidence."""

    source: object
    keys: list[str]  # the dataset's own labels, each once
    used: set[str]  # those that these images have
    is_listed: bool  # whether the dataset lists its classes, or only has labels
    is_unnamed: bool  # whether its labels are integers that nothing names
    given: ClassFile | None
    given_in: object
    benchmark: str | None  # an ImageNet set that the dataset is named after


def name_classes(
    reading: Reading,
    elsewhere: Callable[[], list[Reading]],
    classes: Classes | None,
    benchmark: Benchmark | None,
    source: object,
) -> tuple[dict[str, list[int]], Naming]:
    """Each labelled image's classes. `elsewhere` reads the same column in every split."""
    is_coded = not any(isinstance(cell, str) for cell in reading.column.cells.values())
    is_listed = bool(reading.column.names)
    keys, key_of = _keys(reading, is_coded, elsewhere)
    used = {keys[key_of[text]] for each in reading.written.values() for text in each}
    given = None if classes is None else listed_classes(classes, len(keys))
    shift = benchmark.name if benchmark and benchmark.family == "natural shift" else None
    is_unnamed = is_coded and not is_listed and not given
    task = _Task(source, keys, used, is_listed, is_unnamed, given, source_of(classes), shift)
    if not (naming := _as_imagenet(task)):
        if shift:
            warn(f"The classes of {source} are not {shift}'s, so it is not taken for that.")
        if not all(map(str.isdecimal, keys)):
            naming = _worded(task)
        elif given:
            naming = _numbered(task, given)
        elif is_unnamed:
            raise TTAError(f"{source} numbers its classes, and names none. Give --classes FILE.")
        else:
            warn(f"{source}: the labels are numbers, and so are the prompts. Give --classes FILE.")
            naming = Naming(keys, range(len(keys)))
    places = {text: naming.places[key] or 0 for text, key in key_of.items()}
    return {p: sorted({places[t] for t in each}) for p, each in reading.written.items()}, naming


def _keys(
    reading: Reading, is_coded: bool, elsewhere: Callable[[], list[Reading]]
) -> tuple[list[str], dict[str, int]]:
    """The dataset's own labels in order, and the place there of each label as it is written."""
    column, names = reading.column, reading.column.names or []
    texts = {text for each in reading.written.values() for text in each}
    if names and (beyond := [t for t in reading.counts if t.isdecimal() and t not in names]):
        raise TTAError(
            f"{column.source} has the label {max(beyond, key=int)}, and names only {len(names)} "
            "classes, which count from 0."
        )
    if len(set(names)) < len(names) and all(map(str.isdecimal, texts)):  # as ImageNet's do
        return names, {text: int(text) for text in texts}
    found = {*reading.counts, *column.empty}
    # A split may lack a class. Numbers from 0 need no more evidence, which shards are slow to give.
    for other in [] if names or (is_coded and "0" in found) else elsewhere():
        if set(map(plain, other.counts)) & set(map(plain, reading.counts)):
            found |= set(other.counts)
    spelled = [*dict.fromkeys([*(names or reading.order or ()), *sorted(found)])]
    spelled = [name for name in spelled if not is_unlabelled(name)]
    usual = _usual_spellings(spelled, reading)
    keys = [name for name in spelled if usual[name] == name]
    keys = sorted(keys, key=int) if all(map(str.isdecimal, keys)) else keys
    if empty := [name for name in column.empty if name not in reading.counts]:
        warn(f"The folder {some(empty)} has no images, but still counts as a class.")
    places = {key: place for place, key in enumerate(keys)}
    return keys, {text: places[usual[reading.name_of(text)]] for text in texts}


def _usual_spellings(labels: list[str], reading: Reading) -> dict[str, str]:
    """People type one label in several ways. The commonest spelling stands for them all."""

    def merit(label: str) -> tuple[int, bool, bool, int]:
        return reading.counts[label], label.isascii(), label.islower(), -len(label)

    groups: dict[object, list[str]] = {}
    firsts = merged_classes([label.rstrip(".") for label in labels]).tolist()
    for label, first in zip(labels, firsts, strict=True):
        groups.setdefault(first if len(label) > 1 else label, []).append(label)  # "a" is not "A"
    usual = {label: max(group, key=merit) for group in groups.values() for label in group}
    if merged := sorted(label for label in reading.counts if usual[label] != label):
        warn(f"{reading.flag}: {some(merged)} is taken for another spelling of one of its labels.")
    return usual


def _among(keys: Sequence[str], order: Sequence[str], names: list[str], *more: bool) -> Naming:
    places = {key: place for place, key in enumerate(order)}
    return Naming(names, [places.get(key) for key in keys], *more)


def _worded(task: _Task) -> Naming:
    keys, given = task.keys, task.given
    if given is None:
        if garbled := [readable(key) for key in keys if readable(key) != key]:
            raise TTAError(
                f"The name of the folder {some(garbled)} is not UTF-8, so it makes no prompt. "
                "Rename it, or name the classes with --classes FILE."
            )
        return Naming(keys, range(len(keys)))
    used, own = set(map(plain, task.used)), set(map(plain, keys))
    if used <= (known := set(map(plain, given.keys or ()))):
        order = [key for key in keys if plain(key) in known]
    elif used <= (known := set(map(plain, given.names))) and len(given.names) != len(keys):
        # The list names every label, so it is the task, with whatever else it names.
        extra = [name for name in given.names if plain(name) not in own]
        first = given.names[0]
        is_title = set(first) & set(" #:") or heading(first) in NAME_HEADINGS.split()
        if first in extra and is_title and given.is_bare:
            raise TTAError(
                f"{task.given_in} starts with {first!r}, which labels no image, and could be a "
                'title or a class. Delete the line, or number the classes, as in "1 cat".'
            )
        if extra:
            warn(f"No image is labelled {some(extra)}, which still counts as a class.")
        order = [*(key for key in keys if plain(key) in known), *extra]
        order = order if task.is_listed else sorted(order)
    else:
        return Naming(names_for(keys, given, task.given_in), range(len(keys)))
    return _among(keys, order, names_for(order, given, task.given_in))


def _numbered(task: _Task, given: ClassFile) -> Naming:
    keys, count, last = task.keys, len(given.names), int(task.keys[-1])
    if given.keys and all(map(str.isdecimal, given.keys)) and task.used <= set(given.keys):
        return _among(keys, given.keys, given.names)
    if count <= len(keys) or count < last or (count == last and "0" in keys):
        return Naming(names_for(keys, given, task.given_in), range(len(keys)))
    if count > last and "0" not in keys:
        raise TTAError(
            f"{task.source} has no label 0, and fewer labels than {task.given_in} has names, so "
            "the numbers could count from 0 or from 1. Put each number before its name, as in "
            f'"0 {given.names[0]}" or "1 {given.names[0]}".'
        )
    return Naming(given.names, [int(key) - (count == last) for key in keys])


def _wordnet_ids_of(task: _Task, wanted: Sequence[str]) -> Sequence[str]:
    """Each key's WordNet id, or "" if it has none."""
    keys, every = task.keys, wordnet_ids()
    if any(map(is_wordnet_id, keys)):
        return keys
    if not all(map(str.isdecimal, keys)):
        among = every if len(keys) == 1000 else wanted
        return place_by_wording(keys, among) if task.benchmark else []
    is_whole = keys == [*map(str, range(1000))] and not (task.given or task.is_unnamed)
    # The numbers of ImageNet-A and -R count either their own 200 classes or all 1000.
    readings = [
        [*(each[int(key)] if int(key) < len(each) else "" for key in keys)]
        for each in dict.fromkeys([wanted, every] if task.benchmark or is_whole else [])
        if not task.given or len(task.given.names) == len(each)
        if all(int(key) < len(each) and each[int(key)] in wanted for key in task.used)
    ]
    if len(readings) > 1:
        known, place = dict(zip(every, imagenet_names(), strict=True)), keys.index(min(task.used))
        raise Ambiguous(
            f"The labels of {task.source} could count {task.benchmark}'s 200 classes or all 1000: "
            f"{keys[place]} is {known[readings[0][place]]!r} or {known[readings[1][place]]!r}. "
            "Give the 200 or the 1000 names or WordNet ids as --classes FILE."
        )
    return readings[0] if readings else []


def _as_imagenet(task: _Task) -> Naming | None:
    """In ImageNet's order and with OpenAI's names, if the classes are ImageNet's."""
    given, has_ids = task.given, any(map(is_wordnet_id, task.keys))
    if not (has_ids or task.benchmark or len(task.keys) == 1000):
        return None  # before timm loads
    every, subsets = wordnet_ids(), {key: wordnet_ids(name) for key, name in _TWO_HUNDRED.items()}
    wanted = subsets.get(task.benchmark or "", every)
    if not (ids := _wordnet_ids_of(task, wanted)):
        return None
    used = {each for key, each in zip(task.keys, ids, strict=True) if key in task.used}
    if has_ids and not given and (strangers := sorted(set(ids) - set(every))):
        raise TTAError(
            f"{task.source} has WordNet ids, but {some(strangers)} are not among ImageNet's 1000. "
            "Leave those out, or name every class with --classes FILE."
        )
    if not used <= set(wanted) or (has_ids and not set(ids) <= set(every)):
        return None
    if exact := [each for each in subsets.values() if set(each) in (used, set(ids))]:
        wanted = exact[0]
    elif task.is_listed and not task.benchmark:
        wanted = tuple(sorted(ids))
    name_of = dict(zip(every, imagenet_names(), strict=True))
    if given:
        sizes = {len(each): each for each in (every, wanted, ids) if all(each)}
        if given.keys and used <= set(given.keys) <= set(every):
            named: Sequence[str] = given.keys
        else:
            named = sizes.get(len(given.names), wanted)
            meant = place_by_wording(given.names, named)
            named = meant if sorted(meant) == sorted(named) else named
        name_of = dict(zip(named, names_for(named, given, task.given_in), strict=True))
        wanted = tuple(sorted(key for key in named if len(wanted) != 200 or key in wanted))
    return _among(ids, wanted, [name_of[key] for key in wanted], True)
