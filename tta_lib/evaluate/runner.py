"""The one way to run a method: samples in, answers out."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tta_lib.bank.bank import Bank
from tta_lib.evaluate.blocks import FORMS, Block
from tta_lib.methods.base import Method, Sample, cosine_logits
from tta_lib.methods.guards import already_guarded
from tta_lib.support.errors import TTAError, blaming_plugins
from tta_lib.support.runtime import threads


class Answers(NamedTuple):
    """One method's, for the next few samples."""

    name: str
    scores: Tensor  # (samples, classes)
    probabilities: Tensor
    labels: np.ndarray
    confidences: np.ndarray
    seconds: float  # for each, without encoding or reading


class Outcome(NamedTuple):
    """Arrays are (orders, images), in the bank's order. A per-image method has one order.

    One cell's are (images,), in the order of its stream.
    """

    predicted: np.ndarray
    confidence: np.ndarray
    scores: np.ndarray | None  # (orders, images, classes), kept only for mAP
    seconds: np.ndarray
    oracle: bool
    transductive: bool
    views_used: float = 0  # for each image, on average
    note: str = ""
    streaming: bool = False
    prompts: str = ""
    code: str = ""  # a hash of the method's

    def on(self, images: Any) -> "Outcome":
        """Only these images, in this order."""
        names = "predicted", "confidence", "seconds"
        scores = None if self.scores is None else self.scores[..., images, :]
        return self._replace(scores=scores, **{n: getattr(self, n)[..., images] for n in names})


def answer(
    methods: Mapping[str, Method], samples: Iterable[Sample], block: int = 0
) -> Iterator[Answers]:
    """Run one method along `samples`, or several that `can_share`, a `block` at a time."""
    scored = _in_blocks(methods, iter(samples), block) if block else _in_turn(methods, samples)
    for name, scores, seconds in scored:
        method = methods[name]
        if not isinstance(scores, Tensor) or scores.shape[1:] != method.text_features.shape[:1]:
            raise TTAError(f"{name} must return a tensor with one score for each class.")
        scores, best = scores.detach(), scores.argmax(dim=1)
        with blaming_plugins():  # a plug-in's own `probabilities` takes one image's scores
            each = method.probabilities(scores) if block else method.probabilities(scores[0])[None]
        confidences = each.gather(1, best[:, None])[:, 0].cpu().numpy()
        if not np.isfinite(confidences).all():
            raise TTAError(f"{name} gave scores that are not finite.")
        yield Answers(
            name, scores, each.detach(), best.cpu().numpy(), confidences, seconds / len(scores)
        )


def _in_turn(
    methods: Mapping[str, Method], samples: Iterable[Sample]
) -> Iterator[tuple[str, Any, float]]:
    ((name, method),) = methods.items()
    device, start, spent = method.text_features.device, time.perf_counter(), 0.0

    def off_the_clock() -> Iterator[Sample]:
        nonlocal start, spent
        spent += time.perf_counter() - start
        for sample in samples:
            start = time.perf_counter()
            yield sample
            spent += time.perf_counter() - start
        start = time.perf_counter()

    results, end = method.score_each(off_the_clock()), object()
    while True:
        with nullcontext() if method.heavy else threads(1), blaming_plugins(), already_guarded():
            try:
                scores = next(results, end)
            except torch.linalg.LinAlgError as error:
                raise TTAError(
                    f"{name} met a matrix that it cannot invert. Set its options nearer to their "
                    "defaults."
                ) from error
        if scores is end:
            return
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        seconds, spent = spent + time.perf_counter() - start, 0.0
        yield name, scores[None] if isinstance(scores, Tensor) else scores, seconds
        start = time.perf_counter()


def _in_blocks(
    methods: Mapping[str, Method], samples: Iterator[Sample], size: int
) -> Iterator[tuple[str, Any, float]]:
    reader = max(methods.values(), key=lambda method: method.views_needed is None)
    while few := list(islice(samples, size)):
        counts = {name: method.views_used for name, method in methods.items()}
        start, block = time.perf_counter(), Block(reader, few)
        shared = time.perf_counter() - start
        for name, method in methods.items():
            start = time.perf_counter()
            with torch.no_grad():
                scores = FORMS[type(method)](method, block)
            read = block.views[:, : method.views_needed, 0].numel()
            method.views_used = counts[name] + read
            yield (
                name,
                scores,
                time.perf_counter() - start + shared * read / block.views[..., 0].numel(),
            )


def samples_of(bank: Bank, rows: Iterable[int], methods: Collection[Method]) -> Iterator[Sample]:
    """With only what these methods may have: no label, unless one of them is an oracle."""
    device = next(iter(methods)).text_features.device
    boxes = bank.box_rows if any(method.views_needed != 1 for method in methods) else None
    is_told = any(method.needs.label for method in methods)
    for row in rows:
        yield Sample(
            bank.feature_rows.one(row).to(device),
            boxes.one(row).to(device) if boxes else None,
            int(bank.labels[row]) if is_told else None,
            bank.hashes[row] if bank.hashes else None,
        )


def as_logits(method: Method, scores: Tensor, centre_logits: Tensor) -> np.ndarray:
    """Scores (images, classes) on the one scale on which mAP ranks the images.

    A softmax takes away how high an image's logits are on the whole. Probabilities get that back
    from the centre view, so a method that changes nothing has zero-shot's scores exactly.
    """
    if type(getattr(method, "method", method)).probabilities is not Method.probabilities:
        scores = torch.stack([method.probabilities(each) for each in scores])
    scores = scores.float().cpu()
    # By their values, since a plug-in need not say what it returns.
    if scores.min() >= 0 and (scores.sum(dim=1) - 1).abs().max() < 1e-4:
        scores = scores.clamp_min(1e-38).log()
    if scores.logsumexp(dim=1).abs().max() < 1e-4:
        scores = scores + centre_logits.logsumexp(dim=1, keepdim=True)
    return scores.numpy()


def _blank(method: Method, bank: Bank, images: int) -> Outcome:
    kept = np.zeros((images, len(bank.class_names)), np.float32) if bank.multi_label else None
    predicted, confidence, seconds = (np.zeros(images, kind) for kind in ("i4", "f4", "f2"))
    marks = method.needs.label, method.needs.whole_set
    return Outcome(predicted, confidence, kept, seconds, *marks, 0, "", method.streaming)


def outcomes_on(
    bank: Bank,
    methods: Mapping[str, Method],
    rows: Sequence[int],
    in_blocks: bool,
    tick: Callable[[int], object],
) -> dict[str, Outcome]:
    """`answer` on these rows of a bank, from a fresh start."""
    found = {name: _blank(method, bank, len(rows)) for name, method in methods.items()}
    done, text = dict.fromkeys(methods, 0), next(iter(methods.values())).text_features
    values = 2**20 if text.device.type == "cpu" else 2**24  # what a CPU's cache holds
    block = in_blocks * max(1, values // (bank.views * max(text.shape)))
    centres = bank.take(rows).centres() if bank.multi_label else torch.empty(0)
    with blaming_plugins():
        for method in methods.values():
            method.reset()
    for each in answer(methods, samples_of(bank, rows, methods.values()), block):
        outcome, part = found[each.name], slice(done[each.name], done[each.name] + len(each.labels))
        outcome.predicted[part], outcome.confidence[part] = each.labels, each.confidences
        outcome.seconds[part], done[each.name] = each.seconds, part.stop
        if outcome.scores is not None:
            plain = cosine_logits(centres[part], bank.text_features, bank.logit_scale)
            outcome.scores[part] = as_logits(methods[each.name], each.scores, plain)
        tick(len(each.labels))
    return {
        name: found[name]._replace(views_used=method.views_used / len(rows), note=method.note)
        for name, method in methods.items()
    }
