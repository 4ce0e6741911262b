"""One method along the streams of one bank."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from torch import Tensor

from tta_lib.encode.bank import Bank
from tta_lib.errors import TTAError
from tta_lib.methods.base import Method
from tta_lib.runtime import one_thread

__all__ = ["Outcome", "walk"]


class Outcome(NamedTuple):
    """Arrays are (orders, images), in the bank's order. A per-image method has one order."""

    predicted: np.ndarray
    confidence: np.ndarray
    views_used: float  # for each image, on average
    oracle: bool


def walk(method: Method, bank: Bank, rows: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
    """Reset `method`, then yield each row and its scores. Only an oracle is given the label."""
    method.reset()
    wants_boxes = bank.boxes is not None and method.views_needed != 1
    for row in rows:
        label = {"label": int(bank.labels[row])} if method.oracle else {}
        boxes = bank.boxes[row] if bank.boxes is not None and wants_boxes else None
        with nullcontext() if method.heavy else one_thread():
            scores = method.step(bank.features[row], boxes=boxes, **label)
        yield row, scores


def run(
    name: str,
    method: Method,
    bank: Bank,
    orders: Sequence[Sequence[int]],
    tick: Callable[[], object],
) -> Outcome:
    predicted = np.zeros((len(orders), len(bank)), dtype=np.int64)
    confidence = np.zeros(predicted.shape)
    views_used = 0
    for order, rows in enumerate(orders):
        for row, scores in walk(method, bank, rows):
            if getattr(scores, "shape", None) != (len(bank.class_names),):
                raise TTAError(f"{name} must return a tensor with one score for each class.")
            predicted[order, row] = best = int(scores.argmax())
            confidence[order, row] = float(method.probabilities(scores)[best])
            if not np.isfinite(confidence[order, row]):
                raise TTAError(f"{name} gave scores that are not finite for {bank.paths[row]}.")
            tick()
        views_used += method.views_used
    return Outcome(predicted, confidence, views_used / predicted.size, method.oracle)
