"""Which datasets share a mean. The papers' tables and our claims both ask here."""

from collections.abc import Sequence
from functools import lru_cache

from tta_lib.bank import Bank
from tta_lib.bank.overlap import image_groups, is_same_dataset
from tta_lib.evaluate.metrics import Interval, mean_over_datasets

FEW_IMAGES = 100
Group = tuple[str, str, bool]  # the backbone, the family, and whether they are the papers' own
_image_groups = lru_cache(maxsize=64)(image_groups)


def mean_of(intervals: Sequence[Interval], banks: Sequence[Bank]) -> Interval:
    return mean_over_datasets(intervals, _image_groups(tuple(banks)))


@lru_cache(maxsize=64)
def dataset_groups(banks: tuple[Bank, ...]) -> dict[Group, list[Bank]]:
    """The real datasets, each by its largest bank."""
    groups: dict[Group, list[Bank]] = {}
    for bank in sorted(banks, key=lambda bank: (-len(bank), -bank.views)):
        own = groups.get(group := (bank.backbone, bank.family, bool(bank.benchmark)), [])
        # Datasets weigh the same, so a tiny one would drown what much larger ones show.
        is_tiny = own and len(bank) < min(FEW_IMAGES, len(own[0]) / 2) and len(own[0]) >= FEW_IMAGES
        if not (bank.synthetic or is_tiny or any(is_same_dataset(bank, other) for other in own)):
            groups[group] = [*own, bank]
    return groups
