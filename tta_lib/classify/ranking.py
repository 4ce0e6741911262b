"""From a method's scores to the best few classes of each image."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tta_lib.evaluate.runner import answer
from tta_lib.methods.base import Method, Sample
from tta_lib.support.errors import TTAError

Row = tuple[Any, ...]  # the best class and its probability, then the next best, and so on


def ranked_columns(top: int, class_names: Sequence[str]) -> list[str]:
    if top < 1:
        raise TTAError(f"top must be at least 1, not {top}.")
    ranks = ["", *(f"_{rank}" for rank in range(2, 1 + min(top, len(class_names))))]
    return [name + rank for rank in ranks for name in ("label", "confidence")]


def ranked_rows(
    method: Mapping[str, Method], samples: Iterable[Sample], class_names: Sequence[str], top: int
) -> Iterator[Row]:
    for found in answer(method, samples):
        best = found.scores[0].argsort(descending=True, stable=True)[:top]
        pairs = zip(best.tolist(), found.probabilities[0, best].tolist(), strict=True)
        yield tuple(each for label, share in pairs for each in (class_names[label], share))
