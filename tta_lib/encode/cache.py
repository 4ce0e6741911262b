"""Where a bank goes when nobody names a folder for it."""

import re
from pathlib import Path
from typing import Any

from tta_lib.data import Dataset, ViewRecipe
from tta_lib.models.names import OPENAI_MODELS, POCKET_MODELS
from tta_lib.models.prompt_sets import load_prompts
from tta_lib.support.files import digest, stamps
from tta_lib.support.folders import cache_root
from tta_lib.support.runtime import pick_device


def cached_bank_path(
    dataset: Dataset, model: str, recipe: ViewRecipe, prompts: Any, engine: str, device: str
) -> Path:
    """Named after all that decides the bank, so that changed files or settings get a new one."""
    weights_file = [Path(model.rpartition(":")[2])] if ":" in model else []
    key = digest(
        dataset.stamps(),
        stamps([*sorted(Path(model).expanduser().glob("*")), *weights_file]),
        [dataset.labels, dataset.class_names, model, load_prompts(prompts).templates],
        [engine, pick_device(device).type, recipe.stored()],
        # Any other may resize in a way of its own, and a bank with a centre crop must not stand in.
        *([] if model in (*OPENAI_MODELS, *POCKET_MODELS, "siglip") else ["its own view 0"]),
    )
    return cache_root() / "banks" / f"{re.sub(r'[^A-Za-z0-9]+', '-', dataset.name)}-{key[:12]}"
