"""One method along the streams of one bank."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tta_lib.bank.bank import Bank
from tta_lib.errors import TTAError
from tta_lib.methods.base import Method
from tta_lib.methods.ceiling import Ceiling
from tta_lib.plugins import blaming_plugins
from tta_lib.runtime import threads

__all__ = ["walk"]


class Outcome(NamedTuple):
    """Arrays are (orders, images), in the bank's order. A per-image method has one order."""

    predicted: np.ndarray
    confidence: np.ndarray
    scores: np.ndarray | None  # (orders, images, classes), kept only for mAP
    views_used: float  # for each image, on average
    oracle: bool
    seconds: np.ndarray  # of each step, without encoding or reading
    note: str


def take_step(method: Method, views: Any, boxes: Tensor | None, **label: int) -> Tensor:
    with nullcontext() if method.heavy else threads(1), blaming_plugins():
        return method.step(views, boxes=boxes, **label)


def walk(
    method: Method, bank: Bank, rows: Sequence[int], seconds: list[float] | None = None
) -> Iterator[tuple[int, Tensor]]:
    """Reset `method`, then yield each row and its scores. Only the ceiling is given the label."""
    with blaming_plugins():
        method.reset()
    wants_boxes = method.views_needed != 1
    for row in rows:
        label = {"label": int(bank.labels[row])} if isinstance(method, Ceiling) else {}
        boxes = bank.boxes[row] if bank.boxes is not None and wants_boxes else None
        # Each read is a fresh copy, so no method can alter what the next one gets.
        views, start = bank.features[row], time.perf_counter()
        scores = take_step(method, views, boxes, **label)
        if seconds is not None:
            if views.device != method.text_features.device:
                torch.accelerator.synchronize()
            seconds.append(time.perf_counter() - start)
        yield row, scores


def answer(name: str, method: Method, scores: Tensor, path: str) -> tuple[int, float]:
    """The best class and its probability."""
    if not isinstance(scores, Tensor) or scores.shape != method.text_features.shape[:1]:
        raise TTAError(f"{name} must return a tensor with one score for each class.")
    with blaming_plugins():
        best = int(scores.argmax())
        confidence = float(method.probabilities(scores.detach())[best])
    if not math.isfinite(confidence):
        raise TTAError(f"{name} gave scores that are not finite for {path}.")
    return best, confidence


def run(
    name: str,
    method: Method,
    bank: Bank,
    orders: Sequence[Sequence[int]],
    tick: Callable[[], object],
) -> Outcome:
    predicted = np.zeros((len(orders), len(bank)), dtype=np.int64)
    confidence = np.zeros(predicted.shape)
    kept = np.zeros((len(orders), *bank.labels.shape), np.float32) if bank.multi_label else None
    views_used = 0
    seconds: list[float] = []
    for order, rows in enumerate(orders):
        for row, scores in walk(method, bank, rows, seconds):
            predicted[order, row], confidence[order, row] = answer(
                name, method, scores, bank.paths[row]
            )
            if kept is not None:
                kept[order, row] = scores.detach().cpu().numpy()
            tick()
        views_used += method.views_used
    return Outcome(
        predicted,
        confidence,
        kept,
        views_used / predicted.size,
        method.oracle,
        np.array(seconds),
        method.note,
    )
