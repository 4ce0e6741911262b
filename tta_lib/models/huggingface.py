"""The CLIP and SigLIP families, through transformers and each model's own processor."""

from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer, PretrainedConfig
from transformers.utils import logging

from tta_lib.data.views import Box
from tta_lib.models.backbone import Backbone, ImageTower
from tta_lib.models.text_tower import TextTower
from tta_lib.support.errors import TTAError, some

FAMILIES = ("clip", "siglip")


class _ImageEncoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.vision = model.vision_model
        self.projection = getattr(model, "visual_projection", nn.Identity())

    def forward(self, images: Tensor) -> Tensor:
        return self.projection(self.vision(pixel_values=images).pooler_output)


def _first_view(processor: Any, image: Image.Image, size: int) -> tuple[Image.Image, Box]:
    """The processor's own resize and crop, and the part of the image that they keep."""
    width, height = image.size
    across, down = float(width), float(height)
    if getattr(processor, "do_center_crop", False):
        resized = processor.size
        side = min(width, height) / (resized.get("shortest_edge") or 1)
        steps = (
            (width / resized["width"], height / resized["height"])
            if resized.get("width")
            else (side, side)
        )
        across, down = min(width, size * steps[0]), min(height, size * steps[1])
        if not resized.get("width") and max(width, height) > 32 * min(width, height):
            # Enlarging the whole of a very thin image first could take gigabytes.
            left, top = (max(0, each // 2 - 16 * min(image.size)) for each in image.size)
            image = image.crop((left, top, width - left, height - top))
    pixels = processor(image, do_rescale=False, do_normalize=False, return_tensors="pt")
    view = pixels["pixel_values"][0].permute(1, 2, 0).float().round().clamp(0, 255).byte()
    box = ((width - across) / 2, (height - down) / 2, (width + across) / 2, (height + down) / 2)
    return Image.fromarray(view.numpy()), box


def _statistics(processor: Any) -> tuple[list[float], list[float]]:
    """The processor's mean and deviation, for pixels from 0 to 1."""
    scale = 255 * processor.rescale_factor if processor.do_rescale else 255
    pair = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = ((torch.tensor(each).expand(3) / scale).tolist() for each in pair)
    return mean, std


def _text_tower(model: Any, tokenizer: Any, device: torch.device) -> TextTower:
    config = model.config.text_config

    def tokenize(prompts: list[str]) -> Tensor:
        padding = {"padding": "max_length", "max_length": config.max_position_embeddings}
        return tokenizer(prompts, truncation=True, return_tensors="pt", **padding)["input_ids"]

    def encode(tokens: Tensor) -> Tensor:
        # CLIP is causal, so its padding can go. SigLIP was trained to read all of it, unmasked.
        if model.config.model_type == "clip":
            last_word = (tokens != tokenizer.pad_token_id).cumsum(dim=1).argmax(dim=1)
            tokens = tokens[:, : int(last_word.max()) + 2]
        return model.get_text_features(input_ids=tokens.to(device)).pooler_output

    weights = [value for key, value in model.state_dict().items() if key.startswith("text_")]
    # SigLIP 2 was trained on text in lower case, and is scored without punctuation. The first
    # SigLIP's tokenizer sees to both, and the second's does not.
    cleans = (
        model.config.model_type == "siglip" and "SiglipTokenizer" not in type(tokenizer).__name__
    )
    return TextTower(tokenize, encode, weights, config.to_json_string(), cleans)


def _part(kind: Any, what: str, name: str, location: str) -> Any:
    try:
        return kind.from_pretrained(location, trust_remote_code=False)
    except (OSError, ValueError, TypeError) as error:
        raise TTAError(
            f"Could not get the {what} of {name}. A folder needs the model's "
            "processor beside its weights: call `processor.save_pretrained(FOLDER)` too."
        ) from error


def _load_model(name: str, location: str) -> Any:
    family = PretrainedConfig.get_config_dict(location)[0].get("model_type")
    if family not in FAMILIES:
        raise TTAError(
            f"{name} has the model_type {family!r}. A transformers backbone must be a whole "
            f"model, with both towers, of the type {' or '.join(map(repr, FAMILIES))}."
        )
    model, report = AutoModel.from_pretrained(
        location, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
    )
    if missing := sorted(report["missing_keys"]):  # transformers would leave them random
        raise TTAError(f"{name} lacks the weights {some(missing, 3)}. Save the whole model.")
    return model.eval().requires_grad_(False)


def load_transformers(name: str, source: str, location: str, device: torch.device) -> Backbone:
    """`location` is a repository on the hub, or a folder from `save_pretrained`."""
    logging.disable_progress_bar()
    model = _load_model(name, location).to(device)
    tokenizer = _part(AutoTokenizer, "tokenizer", name, location)
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:  # made up, for want of files
        raise TTAError(
            f"{name} has no tokenizer files. Call `processor.save_pretrained(FOLDER)` too."
        )
    processor = _part(AutoImageProcessor, "image processor", name, location)
    vision = model.config.vision_config
    first_view, size = partial(_first_view, processor), vision.image_size
    if (made := first_view(Image.new("RGB", (3 * size, 2 * size)), size)[0].size) != (size, size):
        raise TTAError(
            f"The image processor of {name} makes {made[0]} x {made[1]} pixels, and its model "
            f"takes {size} x {size}. Save the processor that belongs to this model."
        )
    resize = [processor.size.get(side) for side in ("shortest_edge", "width", "height")]
    resize += [bool(processor.do_resize), int(processor.resample)]
    return Backbone(
        name=name,
        source=source,
        image_tower=ImageTower(_ImageEncoder(model), *_statistics(processor)).to(device),
        text_tower=_text_tower(model, tokenizer, device),
        token_embedding=model.text_model.embeddings.token_embedding,
        # SigLIP's bias is left out: it is the same for every class, so a softmax cancels it.
        logit_scale=round(model.logit_scale.exp().item(), 3),
        image_size=size,
        device=device,
        first_view=first_view,
        image_settings=str([vision.hidden_act, vision.num_attention_heads, *resize]),
    )
