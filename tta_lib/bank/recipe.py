"""What decides a bank's contents, other than its model and its images."""

import random
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from torch import Tensor

from tta_lib.support.errors import TTAError, unknown

MAX_VIEWS = 1024
MAX_CLASSES = 25_000
SHIFTS = ("small-object",)


@dataclass(frozen=True)
class ViewRecipe:
    """View 0 is the centre crop; the others are random crops, half of them mirrored."""

    views: int = 64
    seed: int = 0
    shift: str | None = None
    min_area: float = 0.08
    flip: bool = True
    augmix: bool = False  # each crop is then blended with changed copies of itself

    def __post_init__(self) -> None:
        if not 1 <= self.views <= MAX_VIEWS:
            raise TTAError(f"views must be from 1 to {MAX_VIEWS}, not {self.views}.")
        if self.seed < 0:
            raise TTAError(f"seed must be 0 or more, not {self.seed}.")
        if not 0 < self.min_area <= 1:
            raise TTAError(f"min_area must be above 0 and at most 1, not {self.min_area}.")
        if self.shift is not None and self.shift not in SHIFTS:
            raise unknown("shift", self.shift, SHIFTS)

    def stored(self) -> dict[str, Any]:
        """As checksums and the cache's names hold it. Those of plain crops omit `augmix`."""
        fields = asdict(self)
        return fields if self.augmix else {k: v for k, v in fields.items() if k != "augmix"}


class Prompts(NamedTuple):
    name: str
    templates: list[str]  # for a learned context or descriptions, a line that identifies them
    context: Tensor | None = None  # (tokens, width)
    descriptions: dict[str, list[str]] | None = None  # a class's name -> its whole prompts
    start_token: Tensor | None = None  # (width,), of the backbone that learnt the context


def seeded_subset(count: int, limit: int | None, seed: int) -> list[int]:
    """At most `limit` random indices, sorted. A smaller subset lies inside a larger one."""
    if limit is not None and limit < 1:
        raise TTAError(f"limit must be at least 1, not {limit}.")
    draw = random.Random(f"{seed}:subset").random
    return sorted(sorted(range(count), key=lambda _: draw())[:limit])
