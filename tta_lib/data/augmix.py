"""AugMix (Hendrycks et al., 2020) at severity 1, as TPT's code applies it to each crop.

torchvision's AugMix draws from one global generator, which would tie a view to the order of work.
"""

import random

import numpy as np
from PIL import Image, ImageOps


def _affine(view: Image.Image, *matrix: float) -> Image.Image:
    return view.transform(view.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


# Each takes a view, and a signed share of the operation's full strength.
_OPERATIONS = (
    lambda view, _: ImageOps.autocontrast(view),
    lambda view, _: ImageOps.equalize(view),
    lambda view, _: ImageOps.posterize(view, 4),
    lambda view, share: ImageOps.solarize(view, 256 - int(256 * abs(share))),
    lambda view, share: view.rotate(int(30 * share), Image.Resampling.BILINEAR),
    lambda view, share: _affine(view, 1, 0.3 * share, 0, 0, 1, 0),
    lambda view, share: _affine(view, 1, 0, 0, 0.3 * share, 1, 0),
    lambda view, share: _affine(view, 1, 0, int(share * view.width / 3), 0, 1, 0),
    lambda view, share: _affine(view, 1, 0, 0, 0, 1, int(share * view.height / 3)),
)


def augmix(view: Image.Image, key: str) -> np.ndarray:
    """A random blend of `view` with three chains of one to three operations, drawn by `key`."""
    draw = random.Random(f"{key}:augmix").random
    # The gaps between two uniform cuts are Dirichlet(1, 1, 1).
    weights, kept = np.diff([0, *sorted([draw(), draw()]), 1]), draw()
    blend = kept * np.asarray(view, np.float32)
    for weight in weights.tolist():
        changed = view
        for _ in range(1 + int(3 * draw())):
            operation = _OPERATIONS[int(len(_OPERATIONS) * draw())]
            share = 0.01 + 0.09 * draw()
            changed = operation(changed, share if draw() < 0.5 else -share)
        blend += (1 - kept) * weight * np.asarray(changed, np.float32)
    return blend.round().astype(np.uint8)
