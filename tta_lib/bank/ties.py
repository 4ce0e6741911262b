"""Classes that a model cannot tell apart, whatever the image."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tta_lib.errors import some, warn

__all__: list[str] = []


def warn_of_ties(text_features: Tensor, class_names: Sequence[str]) -> None:
    """A name that is listed twice is left out: that is reported where the names are read."""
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
    if tied := sorted(f"{one!r} and {other!r}" for one, other in pairs if one != other):
        warn(
            f"These classes have the same text feature, so they tie on every image: {some(tied)}. "
            "The model may ignore case or punctuation, lack a script, or cut a long prompt short."
        )
