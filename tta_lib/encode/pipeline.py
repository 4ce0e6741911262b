"""From image files to embeddings, with decoding and cropping ahead of the model."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from tta_lib.engines.eager import Engine
from tta_lib.errors import TTAError
from tta_lib.runtime import cores

__all__: list[str] = []

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on threads, in order, and only a few items ahead so that memory stays flat."""
    workers = min(16, cores())
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers + 2:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def embed_views(
    engine: Engine, images: Iterable[np.ndarray], batch_size: int
) -> Iterator[np.ndarray]:
    """Each image's embeddings (views, dim), in order. A batch may span several images."""

    def run(group: list[np.ndarray]) -> list[np.ndarray]:
        pixels = np.concatenate(group)
        starts = range(0, len(pixels), batch_size)
        features = np.concatenate([engine(pixels[start : start + batch_size]) for start in starts])
        if not np.isfinite(features).all():
            raise TTAError(
                "The backbone gave features that are not finite, and they were not stored. "
                "Check its weights, or try --engine torch --device cpu."
            )
        return np.split(features, len(group))

    group: list[np.ndarray] = []
    for views in images:
        group.append(views)
        if len(group) * len(views) >= batch_size:
            yield from run(group)
            group = []
    if group:
        yield from run(group)
