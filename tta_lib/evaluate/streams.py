"""Which images a method meets, and in what order. Labels shape a stream; no method sees them."""

import random
from collections import defaultdict

from tta_lib.bank.bank import Bank
from tta_lib.support.errors import TTAError, unknown

STREAMS = ("shuffled", "sorted", "imbalanced")
MAX_ORDERS = 100
IMBALANCE = 10  # the commonest class keeps this many times the share of the rarest


def stream_order(images: int, seed: int = 0, order: int = 0) -> list[int]:
    """The `order`-th shuffle for `seed`. Most test lists are sorted by class, so never skip it."""
    draw = random.Random(f"{seed}:order:{order}").random
    return sorted(range(images), key=lambda _: draw())


def _by_class(labels: list[int], seed: int, order: int) -> list[list[int]]:
    """Each class's images, shuffled, with the classes in a random order too."""
    groups = defaultdict(list)
    for row in stream_order(len(labels), seed, order):
        groups[labels[row]].append(row)
    classes = sorted(groups)
    return [groups[classes[index]] for index in stream_order(len(classes), seed, -1 - order)]


def make_streams(bank: Bank, kind: str, orders: int, seed: int) -> tuple[Bank, list[list[int]]]:
    """The images of the stream, which only "imbalanced" cuts down, and `orders` orders of them."""
    if kind not in STREAMS:
        raise unknown("stream", kind, STREAMS)
    if not 1 <= orders <= MAX_ORDERS:
        raise TTAError(f"orders must be from 1 to {MAX_ORDERS}, not {orders}.")
    if kind != "shuffled" and bank.multi_label:
        raise TTAError(f"A {kind} stream needs one label for each image. Use a shuffled one.")
    if kind == "sorted":
        groups = (_by_class(bank.labels.tolist(), seed, order) for order in range(orders))
        return bank, [[row for rows in each for row in rows] for each in groups]
    if kind == "imbalanced":
        classes = _by_class(bank.labels.tolist(), seed, 0)
        shares = (IMBALANCE ** (-rank / max(1, len(classes) - 1)) for rank in range(len(classes)))
        kept = (
            rows[: max(1, round(s * len(rows)))] for rows, s in zip(classes, shares, strict=True)
        )
        bank = bank.take(sorted(row for rows in kept for row in rows))
    return bank, [stream_order(len(bank), seed, order) for order in range(orders)]
