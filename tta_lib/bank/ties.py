"""Classes that a model cannot tell apart, whatever the image."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tta_lib.support.errors import some
from tta_lib.support.names import plain

# Different classes that ImageNet's usual lists call alike. Its benchmark keeps them apart.
_IMAGENETS_REPEATS = {"missile", "sunglasses", "crane", "maillot", "cardigan"}


def merged_classes(names: Sequence[str], is_imagenet: bool = False) -> np.ndarray:
    """For each class, the first one of its name."""
    apart = _IMAGENETS_REPEATS if is_imagenet or len(names) == 1000 else set()
    first: dict[str, int] = {}
    spellings = enumerate(map(plain, names))
    return np.array([n if name in apart else first.setdefault(name, n) for n, name in spellings])


def describe_ties(text_features: Tensor, class_names: Sequence[str]) -> str:
    """Which classes of different names have one text feature, if any do."""
    text = text_features.float().cpu()
    # Equal rows end up side by side when sorted along any direction.
    order = (text @ torch.linspace(0, 1000, text.shape[1]).sin()).argsort()
    pairs = {
        tuple(class_names[index] for index in sorted(order[[place, place + gap]].tolist()))
        for gap in (1, 2, 3)
        for place in ((text[order[gap:]] - text[order[:-gap]]).norm(dim=1) < 3e-4)
        .nonzero()[:, 0]
        .tolist()
    }
    tied = sorted(f"{a!r} and {b!r}" for a, b in pairs if plain(a) != plain(b))
    if not tied:
        return ""
    return (
        f"These classes have the same text feature, so they tie on every image: {some(tied)}. "
        "The model may ignore punctuation, lack a script, or cut a long prompt short. "
        "Word them differently."
    )
