"""The regressors behind RTA's Tables 7, 10 and 13 and Figure 5, as methods for `Lesson.trials`."""

from collections.abc import Iterable
from functools import cache

import torch
from torch import Tensor

from tta_lib.bank import Bank
from tta_lib.baselines.regressors import REGRESSORS, fit_regressor
from tta_lib.evaluate.comparison import Choice
from tta_lib.methods.rta import Predictor
from tta_lib.methods.selection import pseudo_label_loss
from tta_lib.regressor.training import regression_rows, without_images_of
from tta_lib.reproduce.experiments import Experiments
from tta_lib.support.errors import TTAError

_FEWEST_ROWS = 40  # LightGBM cannot split fewer


@cache
def _rows(lesson: Experiments, source: Bank, rows: int) -> tuple[Tensor, Tensor]:
    """A regression set loses every test image. A test set that stands in for one stays whole."""
    if source in lesson.banks("regression"):
        source = without_images_of(source, lesson.banks("views") + lesson.banks("multi-label"))
    settings = lesson.settings
    return regression_rows(source, settings.confidence, rows, settings.seed, settings.device)


def wrong_labels(labels: Tensor, classes: int, share: float, seed: int) -> Tensor:
    """`labels` (rows,), with that share of them moved to a random other class."""
    generator = torch.Generator().manual_seed(seed)
    moved = torch.randperm(len(labels), generator=generator) < round(share * len(labels))
    return (labels + moved * torch.randint(1, classes, labels.shape, generator=generator)) % classes


@cache
def _fitted(
    lesson: Experiments,
    source: Bank,
    kind: str = "LightGBM",
    rows: int = 1000,
    labels: float | str = 0,
) -> Predictor | TTAError:
    """A regressor, or why there is none. `labels` is "true", or the share that is made wrong."""
    logits, truth = _rows(lesson, source, rows)
    if len(logits) < _FEWEST_ROWS:
        return TTAError("too few confident images to train on")
    losses = pseudo_label_loss(logits)
    if labels == "true" and (len(source.class_names) != logits.shape[1] or truth.min() < 0):
        return TTAError("the regression set has no ImageNet labels")
    if labels:
        seed, classes = lesson.settings.seed, logits.shape[1]
        targets = (
            truth
            if isinstance(labels, str)
            else wrong_labels(logits.argmax(dim=1), classes, labels, seed)
        )
        losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    try:
        return fit_regressor(kind, logits, losses, lesson.settings.seed)
    except TTAError as error:
        return error


def _rta(regressor: Predictor | TTAError) -> Choice:
    return "rta", {"regressor": regressor}


def by_source(lesson: Experiments, test: Bank) -> dict[str, Choice]:
    """Table 7: trained on each other clean 1000-way test set, which must share no image."""
    methods = {}
    natural = lesson.banks("views", "natural shift") + lesson.banks("stream", "natural shift")
    for source in {
        bank.name: bank for bank in natural if bank.fingerprint == test.fingerprint
    }.values():
        if source.synthetic or len(source.class_names) != 1000:
            continue
        overlaps = len(without_images_of(source, [test])) < len(source)
        regressor = (
            TTAError("it would train on test images") if overlaps else _fitted(lesson, source)
        )
        methods[f"RTA, {source.benchmark or source.name}"] = _rta(regressor)
    return methods


def by_label_noise(lesson: Experiments, test: Bank, percents: Iterable[int]) -> dict[str, Choice]:
    """Table 10: the target is the loss of the true label, or of a partly wrong pseudo-label."""
    if not lesson.regressable([test]):
        return {}
    source = lesson.bank("regression", test)
    labels: dict[str, float | str] = {"RTA, true labels": "true"}
    labels |= {f"RTA, {percent}% wrong labels": percent / 100 for percent in percents}
    return {name: _rta(_fitted(lesson, source, labels=each)) for name, each in labels.items()}


def by_regressor(lesson: Experiments, test: Bank) -> dict[str, Choice]:
    """Table 13: other kinds of regressor on the same rows."""
    if not lesson.regressable([test]):
        return {}
    return {
        kind: _rta(_fitted(lesson, lesson.bank("regression", test), kind)) for kind in REGRESSORS
    }


def by_row_count(lesson: Experiments, test: Bank, counts: Iterable[int]) -> dict[str, Choice]:
    """Figure 5, labelled by the rows really used, which stop where the confident images do."""
    if not lesson.regressable([test]):
        return {}
    source = lesson.bank("regression", test)
    used = {len(_rows(lesson, source, count)[0]): count for count in sorted(counts, reverse=True)}
    return {str(rows): _rta(_fitted(lesson, source, rows=used[rows])) for rows in sorted(used)}
