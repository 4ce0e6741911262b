"""The backbones' names. This loads no heavy library, so that a mistyped one is refused at once."""

from pathlib import Path
from typing import NamedTuple

from tta_lib.support.errors import unknown


class PocketModel(NamedTuple):
    repository: str
    logit_scale: float  # docs/backbones.md says how each was fitted


POCKET_MODELS = {
    "pocket-rn18": PocketModel("timm/resnet18.a1_in1k", 40.0),
    "pocket-rn50": PocketModel("timm/resnet50.a1_in1k", 54.0),
    "pocket-vit-b16": PocketModel("google/vit-base-patch16-224", 21.0),
}
SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
OPENAI_MODELS = {"ViT-B/16": "ViT-B-16-quickgelu", "RN50": "RN50-quickgelu"}


def check_backbone(name: str) -> None:
    named = [*OPENAI_MODELS, "siglip", *POCKET_MODELS]
    if not (name in named or ":" in name or Path(name).expanduser().is_dir()):
        others = ["hf:ORG/REPO", "an open_clip MODEL:TAG", "hf-hub:ORG/REPO", "a folder"]
        raise unknown("backbone", name, [*named, *others])


def result_name(source: str) -> str:
    """What results call the backbone that `load_backbone(source)` gives."""
    folder = Path(source).expanduser()
    if source == "siglip":
        return "SigLIP-B/16"
    return (
        folder.resolve().name
        if folder.is_dir() and source not in (*OPENAI_MODELS, *POCKET_MODELS)
        else source
    )
