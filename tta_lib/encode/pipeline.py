"""From image files to embeddings, with decoding and cropping ahead of the model."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from tta_lib.bank.recipe import ViewRecipe
from tta_lib.engines.eager import Engine, batch_size
from tta_lib.engines.on_device import DeviceEngine, Upload
from tta_lib.models.backbone import Backbone
from tta_lib.support.errors import TTAError

BATCH_BYTES = 128_000_000
Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    """This process's share of the CPU's cores, of which torchrun's other ranks have theirs."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (usable or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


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


def finite(features: np.ndarray) -> np.ndarray:
    if not np.isfinite(features).all():
        raise TTAError(
            "The backbone gave features that are not finite, and they were not stored. "
            "Check its weights, or try --engine torch --device cpu."
        )
    return features


def embed_pixels(engine: Engine, pixels: np.ndarray, batch: int) -> np.ndarray:
    """Views (views, size, size, 3) -> (views, dim)."""
    starts = range(0, len(pixels), batch)
    return finite(np.concatenate([engine(pixels[start : start + batch]) for start in starts]))


def _batches(ready: Iterable[tuple[Any, Any]], together: int) -> Iterator[list[tuple[Any, Any]]]:
    """Up to `together` images each. A device holds whole photos, so their bytes are capped too."""
    batch: list[tuple[Any, Any]] = []
    for each in ready:
        batch.append(each)
        held = sum(image.image.nbytes for image, _ in batch if isinstance(image, Upload))
        if len(batch) == together or held >= BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def embed_images(
    model: Backbone,
    engine: Engine,
    recipe: ViewRecipe,
    shards: Sequence[Sequence[Item]],
    load: Callable[[Item], tuple[Image.Image, str]],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each image's embeddings (views, dim) and boxes (views, 4). `load` gives an image and a hash.

    A batch may span images but never shards, so that resuming cannot change one.
    """
    on_device = engine if isinstance(engine, DeviceEngine) else None
    prepare: Any = on_device.prepare if on_device else model.cut_views
    batch = on_device.batch if on_device else batch_size(model)
    together = max(1, batch // recipe.views)
    ready = map_ahead(lambda item: prepare(*load(item), recipe), chain.from_iterable(shards))
    queued: deque[tuple[Callable[[], np.ndarray], Any]] = deque()

    def oldest() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        finish, boxes = queued.popleft()
        return zip(np.split(finite(finish()), len(boxes)), boxes, strict=True)

    for part in chain.from_iterable(_batches(islice(ready, len(s)), together) for s in shards):
        images, boxes = zip(*part, strict=True)
        if on_device is None:
            features = embed_pixels(engine, np.concatenate(images), batch)
            yield from zip(np.split(features, len(part)), boxes, strict=True)
            continue
        queued.append((on_device.start(images), boxes))
        if len(queued) > 2:  # enough for the device to go on with while a shard is written
            yield from oldest()
    while queued:
        yield from oldest()
