"""From a backbone's name to a loaded model, or to an error that names the alternatives."""

from functools import lru_cache
from pathlib import Path

import torch

from tta_lib.methods.guards import own_torch
from tta_lib.models.backbone import Backbone
from tta_lib.models.logs import without_library_logs
from tta_lib.models.names import OPENAI_MODELS, POCKET_MODELS, check_backbone, result_name
from tta_lib.models.places import note_place
from tta_lib.models.pocket import load_pocket
from tta_lib.support.errors import TTAError, first_line
from tta_lib.support.runtime import pick_device

DEFAULT_BACKBONE = "ViT-B/16"
SIGLIP = "google/siglip-base-patch16-224"


@own_torch()
def load_backbone(
    name: str = DEFAULT_BACKBONE, device: str = "auto", as_stored: bool = False
) -> Backbone:
    """Load a named backbone, transformers' hf:ORG/REPO, open_clip's MODEL:TAG or hf-hub:ORG/REPO,
    or a folder that either library saved.

    `as_stored` builds an ambiguous MODEL:FILE as it was built for the bank or classifier that
    names it.
    """
    target = pick_device(device)
    try:
        with without_library_logs():
            model = _load(str(name), target, as_stored)
    except TTAError:
        raise
    except ModuleNotFoundError as error:
        raise TTAError(f'{name} needs {error.name}: pip install ".[transformers]".') from error
    except Exception as error:  # hubs and model libraries share no exception type
        if Path(file := str(name).rpartition(":")[2]).is_file():
            raise TTAError(
                f"{file} does not hold plain weights for {str(name).partition(':')[0]} "
                f"({first_line(error)[:120]}). Check the architecture before the colon."
            ) from error
        raise TTAError(
            f"Could not get the weights of {name}: {first_line(error)}. "
            "Check the name and your connection to huggingface.co (hf: is for a transformers "
            "repository, and hf-hub: for an open_clip one). Or pass --backbone with a folder that "
            "either library saved, with another model, or with a "
            f"pocket backbone ({', '.join(POCKET_MODELS)}; these are not CLIP)."
        ) from error
    note_place(model.source, lambda: model.fingerprint)
    return model


cached_backbone = lru_cache(maxsize=1)(load_backbone)


def _load(name: str, device: torch.device, as_stored: bool) -> Backbone:
    if name in POCKET_MODELS:
        return load_pocket(name, device)
    folder = Path(name).expanduser()
    if name in OPENAI_MODELS or (folder / "open_clip_config.json").is_file():
        return _load_open_clip(name, folder, device, as_stored)
    if name == "siglip":
        return _load_transformers(result_name(name), name, SIGLIP, device)
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise TTAError(
                f"{folder} is not a model's folder: it has neither transformers' config.json "
                "nor open_clip_config.json."
            )
        return _load_transformers(folder.resolve().name, name, str(folder.resolve()), device)
    if name.startswith("hf:"):
        return _load_transformers(name, name, name.removeprefix("hf:"), device)
    check_backbone(name)
    return _load_open_clip(name, folder, device, as_stored)


def _load_transformers(name: str, source: str, location: str, device: torch.device) -> Backbone:
    from tta_lib.models.huggingface import load_transformers

    return load_transformers(name, source, location, device)


def _load_open_clip(name: str, folder: Path, device: torch.device, as_stored: bool) -> Backbone:
    from tta_lib.models.clip import check_model_and_tag, load_clip
    from tta_lib.models.weight_files import preprocessing_of_file

    if name in OPENAI_MODELS:
        return load_clip(name, name, OPENAI_MODELS[name], "openai", device)
    if folder.is_dir():
        folder = folder.resolve()
        return load_clip(folder.name, name, f"local-dir:{folder}", None, device)
    if name.startswith("hf-hub:"):
        return load_clip(name, name, name, None, device)
    model, _, tag = name.partition(":")
    model = model.replace("/", "-")
    like, _, file = tag.partition(":")
    if Path(tag).is_file() or Path(file).is_file():
        like, file = ("", tag) if Path(tag).is_file() else (like, file)
        check_model_and_tag(model, like)
        settings = preprocessing_of_file(model, like, Path(file), as_stored)
        return load_clip(name, name, model, file, device, settings)
    check_model_and_tag(model, tag or "(none)")
    return load_clip(name, name, model, tag, device)
