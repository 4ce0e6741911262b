"""The order in which a method meets the images."""

import random

__all__ = ["stream_order"]


def stream_order(images: int, seed: int = 0, order: int = 0) -> list[int]:
    """The `order`-th shuffle for `seed`. Most test lists are sorted by class, so never skip it."""
    draw = random.Random(f"{seed}:order:{order}").random
    return sorted(range(images), key=lambda _: draw())
