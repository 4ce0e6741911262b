"""Whether a backbone can be had, without downloading or loading it."""

from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

from tta_lib.models.catalogue import SIGLIP
from tta_lib.models.names import OPENAI_MODELS, POCKET_MODELS, check_backbone
from tta_lib.support.errors import TTAError, first_line

_OPEN_CLIP = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_TRANSFORMERS = ("model.safetensors", "pytorch_model.bin", "model.safetensors.index.json")


def where_is(name: str) -> str:
    """In a few words, or an error that says why it cannot be had."""
    check_backbone(name)
    if name in POCKET_MODELS or name == "siglip" or name.startswith("hf:"):
        named = POCKET_MODELS[name].repository if name in POCKET_MODELS else SIGLIP
        return _on_the_hub(name, name[3:] if name.startswith("hf:") else named, _TRANSFORMERS)
    if name.startswith("hf-hub:"):
        return _on_the_hub(name, name.removeprefix("hf-hub:"), _OPEN_CLIP)
    if name not in OPENAI_MODELS and (folder := Path(name).expanduser()).is_dir():
        has_weights = any(
            path.suffix in (".safetensors", ".bin", ".pt", ".pth") for path in folder.iterdir()
        )
        if not (has_weights and any(folder.glob("*config.json"))):
            raise TTAError(f"{folder} is not a model's folder: it needs a config and weights.")
        return "on disk"
    import open_clip

    from tta_lib.models.clip import check_model_and_tag

    model, _, tag = (
        f"{OPENAI_MODELS[name]}:openai".partition(":")
        if name in OPENAI_MODELS
        else name.partition(":")
    )
    if Path(tag.rpartition(":")[2]).is_file():
        return "on disk"
    check_model_and_tag(model := model.replace("/", "-"), tag or "(none)")
    repository = open_clip.get_pretrained_cfg(model, tag).get("hf_hub", "")
    if not repository.endswith("/"):
        return "known to open_clip, which downloads it on first use"
    return _on_the_hub(name, repository.rstrip("/"), _OPEN_CLIP)


def _on_the_hub(name: str, repository: str, files: tuple[str, ...]) -> str:
    if any(isinstance(try_to_load_from_cache(repository, file), str) for file in files):
        return "already downloaded"
    reasons = []
    for file in files:
        try:
            size = get_hf_file_metadata(hf_hub_url(repository, file), timeout=5).size
            return f"{(size or 0) / 1e6:,.0f} MB, which it will download"
        except Exception as error:  # the hub and its transport share no exception type
            reasons.append(first_line(error))
    raise TTAError(
        f"Could not reach the weights of {name} at huggingface.co/{repository}: {reasons[0]}. "
        "Check the connection, or download them elsewhere and give their folder as --backbone."
    )
