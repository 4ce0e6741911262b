"""int8's check of itself against float32, on a few of the user's own images."""

import sys
from dataclasses import replace

import numpy as np
import torch

from tta_lib.bank.recipe import seeded_subset
from tta_lib.data.images import open_image
from tta_lib.data.views import ViewRecipe
from tta_lib.encode.survey import Survey
from tta_lib.engines.eager import Engine, TorchEngine
from tta_lib.methods.base import cosine_logits
from tta_lib.models.backbone import Backbone
from tta_lib.support.errors import warn

IMAGES = 8
LEAST_COSINE = 0.98
# CLIP's embeddings are all alike and its scale is large, so a high cosine alone is not enough.
MOST_PROBABILITY_MOVED = 0.1


def check_drift(
    engine: Engine, model: Backbone, survey: Survey, recipe: ViewRecipe, progress: bool
) -> None:
    """Warn if `engine` strays on the centre view and one random view of a few images."""
    dataset, recipe = survey.readable, replace(recipe, views=2)
    rows = seeded_subset(len(dataset), IMAGES, 0)
    images = (open_image(dataset.file(dataset.paths[row]), dataset.exif_rotation) for row in rows)
    pixels = np.concatenate(
        [
            model.cut_views(image, survey.hashes[row], recipe)[0]
            for row, image in zip(rows, images, strict=True)
        ]
    )
    features = torch.from_numpy(np.stack([engine(pixels), TorchEngine(model)(pixels)]))
    cosine = float(features.prod(dim=0).sum(dim=1).mean())
    rounded, exact = cosine_logits(features, model.base_text_features, model.logit_scale).softmax(2)
    moved = float((rounded - exact).abs().sum(dim=1).mean()) / 2
    found = (
        f"on {len(rows)} of these images, int8 has a mean cosine of {cosine:.3f} to float32, and "
        f"moves {moved:.0%} of the probability over ImageNet's classes"
    )
    if not (cosine >= LEAST_COSINE and moved <= MOST_PROBABILITY_MOVED):
        warn(f"The int8 engine drifts: {found}. That may cost accuracy; --engine auto avoids it.")
    elif progress:
        print(f"Checked: {found}.", file=sys.stderr)
