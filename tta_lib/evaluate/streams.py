"""Which images a method meets, and in what order. Labels shape a stream; no method sees them."""

import random
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tta_lib.bank.bank import Bank
from tta_lib.bank.joining import with_strays
from tta_lib.support.errors import TTAError, some, unknown
from tta_lib.support.text_files import read_text

# Folders as people have them: the most images of each class that is present.
FOLDERS = {
    "one-class": [100],
    "nine-to-one": [54, 6],
    "two-classes": [40, 40],
    "five-classes": [30] * 5,
    "long-tail": [round(80 / rank**2) for rank in range(1, 11)],
}
DRAWN = ("few-classes", "imbalanced", *FOLDERS, "three-each")  # each order has other images
STREAMS = ("shuffled", "bursts", "dirichlet", "sorted", *DRAWN, "as-stored")
MAX_ORDERS = 100
IMBALANCE = 10  # the commonest class keeps this many times the share of the rarest
MEAN_BURST = 4
CONCENTRATION, SLOT_IMAGES = 0.01, 128  # Dirichlet's, as in StatA (Zanella et al., 2025)

# A kind's name, a file that lists the images, or their rows or paths.
Stream = str | Path | Iterable[int] | Iterable[str]


def stream_order(images: int, seed: int = 0, order: int = 0) -> list[int]:
    """The `order`-th shuffle for `seed`. Most test lists are sorted by class, so never skip it."""
    draw = random.Random(f"{seed}:order:{order}").random
    return sorted(range(images), key=lambda _: draw())


def _by_class(labels: list[int], seed: int, order: int) -> list[list[int]]:
    """Each class's images, shuffled, with the classes in a random order too. Strays have none."""
    groups = defaultdict(list)
    for row in stream_order(len(labels), seed, order):
        groups[labels[row]].append(row)
    classes = sorted(label for label in groups if label >= 0)
    return [groups[classes[index]] for index in stream_order(len(classes), seed, -1 - order)]


def _bursts(classes: list[list[int]], draw: np.random.Generator) -> list[int]:
    """A burst ends after each image with the same chance, so its length is geometric."""
    ends = (1 + np.flatnonzero(draw.random(len(rows) - 1) < 1 / MEAN_BURST) for rows in classes)
    runs = [run for rows, at in zip(classes, ends, strict=True) for run in np.split(rows, at)]
    return [int(row) for index in draw.permutation(len(runs)) for row in runs[index]]


def _dirichlet(classes: list[list[int]], gamma: float, draw: np.random.Generator) -> list[int]:
    """Each class is spread over the time slots by a Dirichlet draw, and each slot is shuffled."""
    count = max(2, min(len(classes), sum(map(len, classes)) // SLOT_IMAGES))
    slots = [draw.choice(count, len(rows), p=draw.dirichlet([gamma] * count)) for rows in classes]
    times = np.concatenate(slots) + draw.random(sum(map(len, slots)))
    return list(np.concatenate(classes)[times.argsort()].tolist())


def _with_strays(rows: list[int], labels: list[int], draw: np.random.Generator) -> list[int]:
    """The strays fall at random places among `rows`, whose order stays."""
    strays = draw.permutation(np.flatnonzero(np.array(labels) < 0))
    return list(np.insert(rows, draw.integers(len(rows) + 1, size=len(strays)), strays).tolist())


def _kind(name: str) -> tuple[str, float]:
    kind, _, number = name.partition(":")
    if kind not in STREAMS or (number and kind != "dirichlet"):
        raise TTAError(f"{unknown('stream', name, STREAMS)} Or give a file that lists the images.")
    try:
        gamma = float(number or CONCENTRATION)
    except ValueError:
        gamma = 0
    if not 1e-6 <= gamma <= 1e6:
        raise TTAError(f"{name} needs a positive concentration, such as dirichlet:0.1.")
    return kind, gamma


def _as_key(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).strip().replace("\\", "/").removeprefix("./")


def _own_rows(bank: Bank, listed: Sequence[object]) -> list[int]:
    """Each entry is an image's path, as predictions.csv has it, or its row."""
    rows = {str(row): row for row in range(len(bank))}
    rows |= {_as_key(path): row for row, path in enumerate(bank.paths)}
    names = [name for name in map(_as_key, listed) if name]
    if not names or (missing := [name for name in names if name not in rows]):
        fault = f"{some(missing)}, which {bank.name} does not have" if names else "no image"
        raise TTAError(
            f"The stream lists {fault}. Give one image on each line: its path, such as "
            f"{bank.paths[0]}, or its row, from 0 to {len(bank) - 1}."
        )
    found = [rows[name] for name in names]
    if len(set(found)) < len(found):
        twice = bank.paths[int(np.bincount(found).argmax())]
        raise TTAError(f"The stream lists {twice} more than once. List each image once.")
    return found


def is_own_order(stream: Stream) -> bool:
    return not isinstance(stream, str) or (stream not in STREAMS and Path(stream).is_file())


def stream_kinds(stream: Stream) -> list[Stream]:
    """One kind or order, or the several that a list or a text with commas names."""
    if isinstance(stream, Path) or (isinstance(stream, str) and is_own_order(stream)):
        return [stream]
    if isinstance(stream, str):
        return list(dict.fromkeys(part.strip() for part in stream.strip(", ").split(",")))
    listed: list[Any] = list(stream)
    are_kinds = all(isinstance(s, str) and s.partition(":")[0] in STREAMS for s in listed)
    return list(dict.fromkeys(listed)) if listed and are_kinds else [listed]


def make_streams(
    bank: Bank, stream: Stream, orders: int, seed: int
) -> tuple[Bank, list[list[int]]]:
    """The images that any order meets, and `orders` orders. An order that is given is the one."""
    if not 1 <= orders <= MAX_ORDERS:
        raise TTAError(f"orders must be from 1 to {MAX_ORDERS}, not {orders}.")
    if is_own_order(stream):
        listed = (
            read_text(Path(stream)).split("\n") if isinstance(stream, str | Path) else [*stream]
        )
        return _only_met(bank, [_own_rows(bank, np.array(listed).tolist())])
    kind, gamma = _kind(str(stream))
    if kind == "as-stored":
        return bank, [list(range(len(bank)))]
    if kind == "shuffled":
        return bank, [stream_order(len(bank), seed, order) for order in range(orders)]
    if bank.multi_label:
        raise TTAError(f"A {kind} stream needs one label for each image. Use a shuffled one.")

    def arranged(labels: list[int], order: int) -> list[int]:
        classes, draw = _by_class(labels, seed, order), np.random.default_rng([abs(seed), order])
        if kind in DRAWN:
            kept = _cut_down(classes, kind, len(bank.class_names))
            rows = sorted(chain(*kept, np.flatnonzero(~bank.scored).tolist()))
            return [rows[place] for place in stream_order(len(rows), seed, order)]
        if kind == "sorted":
            return _with_strays([row for rows in classes for row in rows], labels, draw)
        rows = _bursts(classes, draw) if kind == "bursts" else _dirichlet(classes, gamma, draw)
        return _with_strays(rows, labels, draw)

    return _only_met(bank, [arranged(bank.labels.tolist(), order) for order in range(orders)])


def _only_met(bank: Bank, orders: list[list[int]]) -> tuple[Bank, list[list[int]]]:
    met = np.unique(np.concatenate(orders))
    return bank.take(met.tolist()), [met.searchsorted(rows).tolist() for rows in orders]


def _cut_down(classes: list[list[int]], kind: str, listed: int) -> list[list[int]]:
    """Fewer images of the same list of classes. Each order draws its own."""
    if kind == "few-classes":
        return classes[: max(2, round(listed / 10))]
    if kind != "imbalanced":
        sizes = FOLDERS.get(kind, [3] * len(classes))
        return [rows[:size] for rows, size in zip(classes, sizes, strict=False)]
    shares = (IMBALANCE ** (-rank / max(1, len(classes) - 1)) for rank in range(len(classes)))
    pairs = zip(classes, shares, strict=True)
    return [rows[: max(1, round(share * len(rows)))] for rows, share in pairs]


def in_turn(
    banks: list[Bank], strays: Bank | None, stream: Stream, orders: int, seed: int
) -> tuple[list[Bank], list[list[int]]]:
    """Each bank's images, and the orders of them all: one bank's stream after another's."""
    for bank in (bank for bank in banks if not bank.is_labelled):
        raise TTAError(f"{bank.name} has no labels to score. `tta predict BANK` labels its images.")
    if len(banks) > 1 and strays:
        raise TTAError("Strays join one bank. For several in turn, give each its own, as label -1.")
    if strays and (is_own_order(stream) or stream == "as-stored"):
        raise TTAError("An order that you give has no place for another bank's strays.")
    for bank in (bank for bank in banks if not bank.scored.any()):
        raise _nothing_to_score(bank)
    drawn = [
        make_streams(with_strays(b, strays) if strays else b, stream, orders, seed) for b in banks
    ]
    streams: list[list[int]] = [[] for _ in drawn[0][1]]
    start = 0
    for part, own in drawn:
        if not part.scored.any():
            raise _nothing_to_score(part)
        for whole, rows in zip(streams, own, strict=True):
            whole += [start + row for row in rows]
        start += len(part)
    return [part for part, _ in drawn], streams


def _nothing_to_score(bank: Bank) -> TTAError:
    return TTAError(
        f"These images of {bank.name} are all strays or unlabelled: none can be scored."
    )
