"""Running methods on one bank: along its streams, or together on blocks of its images."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tta_lib.bank.bank import Bank
from tta_lib.errors import TTAError, blaming_plugins
from tta_lib.evaluate.blocks import FORMS, Block
from tta_lib.methods.base import Method, cosine_logits
from tta_lib.methods.ceiling import Ceiling
from tta_lib.methods.whole_set import WholeSet
from tta_lib.runtime import threads

__all__ = ["walk"]


class Outcome(NamedTuple):
    """Arrays are (orders, images), in the bank's order. A per-image method has one order."""

    predicted: np.ndarray
    confidence: np.ndarray
    scores: np.ndarray | None  # (orders, images, classes), kept only for mAP
    views_used: float  # for each image, on average
    oracle: bool
    seconds: np.ndarray  # of each step, without encoding or reading, nor what a block shares
    note: str
    transductive: bool = False


def take_step(method: Method, views: Any, boxes: Tensor | None, **extra: Any) -> Tensor:
    with nullcontext() if method.heavy else threads(1), blaming_plugins():
        try:
            return method.step(views, boxes=boxes, **extra)
        except torch.linalg.LinAlgError as error:  # type: ignore[attr-defined]
            raise TTAError(
                f"{type(method).__name__} met a matrix that it cannot invert. "
                "Set its options nearer to their defaults."
            ) from error


def walk(
    method: Method, bank: Bank, rows: Sequence[int], seconds: list[float] | None = None
) -> Iterator[tuple[int, Tensor]]:
    """Reset `method`, then yield each row and its scores. Only our oracles are given labels."""
    with blaming_plugins():
        method.reset()
    if isinstance(method, WholeSet):
        labels = {"labels": bank.labels[list(rows)]} if method.oracle else {}
        start = time.perf_counter()
        with blaming_plugins():
            together = method.score_all(bank.take(rows).features, **labels)
        if seconds is not None:
            seconds += [(time.perf_counter() - start) / len(rows)] * len(rows)
        yield from zip(rows, together, strict=True)
        return
    wants_boxes, device = method.views_needed != 1, method.text_features.device
    for row in rows:
        extra: dict = {"label": int(bank.labels[row])} if isinstance(method, Ceiling) else {}
        extra |= {"image": bank.hashes[row]} if method.needs_image and bank.hashes else {}
        boxes = bank.boxes[row].to(device) if bank.boxes is not None and wants_boxes else None
        # Each read is a fresh copy, so no method can alter what the next one gets.
        views, start = bank.features[row].to(device), time.perf_counter()
        scores = take_step(method, views, boxes, **extra)
        if seconds is not None:
            if device.type != "cpu":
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


def as_logits(method: Method, scores: Tensor, centre_logits: Tensor) -> np.ndarray:
    """Scores (..., classes) on the one scale on which mAP ranks the images.

    A softmax takes away how high an image's logits are on the whole. Probabilities get that back
    from the centre view, so a method that changes nothing has zero-shot's scores exactly.
    """
    scores = scores.detach().float().cpu()
    if type(method).probabilities is not Method.probabilities:
        scores = method.probabilities(scores.to(method.text_features.device)).cpu()
    if scores.min() >= 0 and (scores.sum(dim=-1) - 1).abs().max() < 1e-4:
        scores = scores.clamp_min(1e-38).log()
    if scores.logsumexp(dim=-1).abs().max() < 1e-4:
        scores = scores + centre_logits.logsumexp(dim=-1, keepdim=True)
    return scores.numpy()


def _centre_logits(bank: Bank, rows: int | slice) -> Tensor:
    return cosine_logits(bank.features[rows, 0], bank.text_features, bank.logit_scale)


def _blank(method: Method, bank: Bank, orders: int) -> Outcome:
    shape = orders, len(bank)
    kept = np.zeros((orders, *bank.labels.shape), np.float32) if bank.multi_label else None
    predicted, seconds = np.zeros(shape, np.int64), np.zeros(len(bank))
    views = float(min(bank.views, method.views_needed or bank.views))
    about = method.oracle, seconds, method.note, isinstance(method, WholeSet)
    return Outcome(predicted, np.zeros(shape), kept, views, *about)


def run(
    name: str, method: Method, bank: Bank, orders: Sequence[Sequence[int]], tick: Callable
) -> Outcome:
    found, views_used = _blank(method, bank, len(orders)), 0
    seconds: list[float] = []
    for order, rows in enumerate(orders):
        for row, scores in walk(method, bank, rows, seconds):
            found.predicted[order, row], found.confidence[order, row] = answer(
                name, method, scores, bank.paths[row]
            )
            if found.scores is not None:
                found.scores[order, row] = as_logits(method, scores, _centre_logits(bank, row))
            tick()
        views_used += method.views_used
    views = views_used / found.predicted.size
    return found._replace(views_used=views, seconds=np.array(seconds), note=method.note)


@torch.no_grad()
def run_together(methods: Mapping[str, Method], bank: Bank, tick: Callable) -> dict[str, Outcome]:
    """For methods that `can_share`."""
    found = {name: _blank(method, bank, 1) for name, method in methods.items()}
    reader = max(methods.values(), key=lambda method: method.views_needed is None)
    text = reader.text_features
    values = 2**20 if text.device.type == "cpu" else 2**24  # what a CPU's cache holds
    size = max(1, values // (bank.views * max(text.shape)))
    for rows in (slice(start, start + size) for start in range(0, len(bank), size)):
        block = Block(reader, bank, rows)
        for name, method in methods.items():
            start, outcome = time.perf_counter(), found[name]
            scores = FORMS[type(method)](method, block)
            best = scores.argmax(dim=1)
            confidence = method.probabilities(scores)[block.images, best].cpu().numpy()
            for row in np.flatnonzero(~np.isfinite(confidence)):
                answer(name, method, scores[row], bank.paths[rows][row])  # which says so
            outcome.predicted[0, rows], outcome.confidence[0, rows] = best.cpu().numpy(), confidence
            outcome.seconds[rows] = (time.perf_counter() - start) / len(best)
            if outcome.scores is not None:
                outcome.scores[0, rows] = as_logits(method, scores, _centre_logits(bank, rows))
            tick(len(best))
    for name, method in methods.items():
        method.views_used = int(found[name].views_used * len(bank))
    return found
