"""ImageNet's classes: WordNet ids from timm, and OpenAI's curated names from open_clip."""

import re
from functools import cache
from importlib.resources import files


def is_wordnet_id(name: str) -> bool:
    return re.fullmatch(r"n\d{8}", name) is not None


@cache
def wordnet_ids(subset: str = "imagenet") -> tuple[str, ...]:
    """The ids of "imagenet", "imagenet_a" or "imagenet_r", in label order."""
    listing = files("timm.data") / "_info" / f"{subset}_synsets.txt"
    return tuple(sorted(listing.read_text().split()))


def imagenet_names() -> list[str]:
    """The 1000 names. Two of them occur twice, so a name never identifies a class."""
    from open_clip import IMAGENET_CLASSNAMES

    return list(IMAGENET_CLASSNAMES)
