"""ImageNet's classes: WordNet ids from timm, and OpenAI's curated names from open_clip."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from tta_lib.data.prompts import open_clip_lists


def is_wordnet_id(name: str) -> bool:
    return re.fullmatch(r"n\d{8}", name) is not None


@cache
def wordnet_ids(subset: str = "imagenet") -> tuple[str, ...]:
    """The ids of "imagenet", "imagenet_a" or "imagenet_r", in label order."""
    listing = files("timm.data") / "_info" / f"{subset}_synsets.txt"
    return tuple(sorted(listing.read_text().split()))


def imagenet_names() -> list[str]:
    """The 1000 names. Two of them occur twice, so a name never identifies a class."""
    return list(open_clip_lists()["IMAGENET_CLASSNAMES"])


def place_by_wording(names: Sequence[str], ids: Sequence[str]) -> Sequence[str]:
    """Which of `ids` each name means: they go in order, or each is OpenAI's or WordNet's own.

    A name that is neither gets "".
    """
    listing = (files("timm.data") / "_info" / "imagenet_synset_to_lemma.txt").read_text("utf-8")
    lemmas = dict(line.split("\t") for line in listing.splitlines())
    curated = dict(zip(wordnet_ids(), imagenet_names(), strict=True))

    def words(text: str) -> tuple[str, ...]:
        return tuple(re.findall("[a-z]+", text.lower()))

    spellings = {
        key: {words(each) for each in (curated[key], lemmas[key], *lemmas[key].split(","))}
        for key in ids
    }
    meant = [[key for key in ids if name in spellings[key]] for name in map(words, names)]
    if len(names) == len(ids):
        in_place = [key in each for key, each in zip(ids, meant, strict=True) if each]
        # A few curated names are another class's in WordNet.
        if sum(in_place) > max(0.98 * len(in_place), len(ids) / 2):
            return ids
    return [each[0] if len(each) == 1 else "" for each in meant]
