"""From a backbone's name to a loaded model, or to an error that names the alternatives."""

from functools import lru_cache
from pathlib import Path

import torch

from tta_lib.encode.backbone import Backbone
from tta_lib.encode.pocket import POCKET_MODELS, load_pocket
from tta_lib.errors import TTAError, first_line, unknown
from tta_lib.runtime import pick_device, without_library_logs

__all__ = ["load_backbone"]

DEFAULT_BACKBONE = "ViT-B/16"
OPENAI_MODELS = {"ViT-B/16": "ViT-B-16-quickgelu", "RN50": "RN50-quickgelu"}


def load_backbone(name: str = DEFAULT_BACKBONE, device: str = "auto") -> Backbone:
    """Load a named backbone, an open_clip MODEL:TAG or hf-hub:REPO, or an open_clip folder."""
    target = pick_device(device)
    try:
        with without_library_logs():
            return _load(str(name), target)
    except TTAError:
        raise
    except Exception as error:  # hubs and model libraries share no exception type
        raise TTAError(
            f"Could not get the weights of {name}: {first_line(error)}. "
            "Check your connection to huggingface.co, or pass --backbone with a folder that holds "
            "open_clip_config.json and the weights, with another open_clip MODEL:TAG, or with a "
            f"pocket backbone ({', '.join(POCKET_MODELS)}; these are not CLIP)."
        ) from error


cached_backbone = lru_cache(maxsize=1)(load_backbone)


def _load(name: str, device: torch.device) -> Backbone:
    if name in POCKET_MODELS:
        return load_pocket(name, device)
    folder = Path(name).expanduser()
    if name not in OPENAI_MODELS and ":" not in name and not folder.is_dir():
        others = ["an open_clip MODEL:TAG", "hf-hub:ORG/REPO", "a folder"]
        raise unknown("backbone", name, [*OPENAI_MODELS, *POCKET_MODELS, *others])

    from tta_lib.encode.clip import check_model_and_tag, load_clip

    if name in OPENAI_MODELS:
        return load_clip(name, name, OPENAI_MODELS[name], "openai", device)
    if folder.is_dir():
        folder = folder.resolve()
        return load_clip(folder.name, str(folder), f"local-dir:{folder}", None, device)
    if name.startswith("hf-hub:"):
        return load_clip(name, name, name, None, device)
    model, _, tag = name.partition(":")
    check_model_and_tag(model.replace("/", "-"), tag)
    return load_clip(name, name, model.replace("/", "-"), tag, device)
