"""CLIP and its relatives, through open_clip."""

from dataclasses import replace
from functools import partial
from typing import Any

import open_clip
import torch
from open_clip.transformer import ResidualAttentionBlock, VisionTransformer
from torch import Tensor, nn

from tta_lib.models.backbone import Backbone, ImageTower
from tta_lib.models.text_tower import TextTower
from tta_lib.models.weight_files import own_first_view
from tta_lib.support.errors import TTAError, unknown


class _ClassTokenOnly(nn.Module):
    """A ViT's last block, for the one token that is read. It saves a fifteenth of ViT-B's work."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def get_weight_dtype(self) -> torch.dtype:
        return self.block.get_weight_dtype()

    def forward(self, tokens: Tensor, attn_mask: None = None) -> Tensor:
        block, normed = self.block, self.block.ln_1(tokens)
        token = tokens[:, :1] + block.ls_1(block.attention(normed[:, :1], normed, normed))
        return token + block.ls_2(block.mlp(block.ln_2(token)))


def _input_size(clip: Any) -> tuple[int, int]:
    """Height and width."""
    size = open_clip.get_model_preprocess_cfg(clip)["size"]
    return (size, size) if isinstance(size, int) else (size[0], size[-1])


class _ImageEncoder(nn.Module):
    def __init__(self, clip: Any) -> None:
        super().__init__()
        self.visual = visual = clip.visual
        self.size = _input_size(clip)
        is_vit = type(visual) is VisionTransformer
        if is_vit and visual.pool_type == "tok" and visual.attn_pool is None:
            blocks = visual.transformer.resblocks
            if type(blocks[-1]) is ResidualAttentionBlock:
                blocks[-1] = _ClassTokenOnly(blocks[-1])

    def forward(self, images: Tensor) -> Tensor:
        if self.size[0] != self.size[1]:  # views are always square
            images = nn.functional.interpolate(images, self.size, mode="bilinear")
        output = self.visual(images)
        # Captioning models also return their patch tokens.
        return output[0] if isinstance(output, tuple) else output


def _encode_text(clip: Any, tokens: Tensor) -> Tensor:
    """open_clip's `encode_text`, without the padding: under causal attention, nothing after the
    end token can change the result. Other architectures take the long way."""
    is_plain = type(clip) is open_clip.CLIP and isinstance(clip.text_projection, nn.Parameter)
    if not (is_plain and clip.attn_mask is not None and clip.text_pool_type == "argmax"):
        return clip.encode_text(tokens)
    ends = tokens.argmax(dim=1)
    length = int(ends.max()) + 1
    states = clip.token_embedding(tokens[:, :length]) + clip.positional_embedding[:length]
    states = clip.transformer(states, attn_mask=clip.attn_mask[:length, :length])
    return clip.ln_final(states[torch.arange(len(ends)), ends]) @ clip.text_projection


def _text_tower(clip: Any, tokenizer: Any, device: torch.device) -> TextTower:
    weights = [value for key, value in clip.state_dict().items() if not key.startswith("visual.")]
    text = getattr(clip, "text", clip)
    # Each layer's kind and plain settings: the activation, the heads, the pooling.
    architecture = [
        [type(layer).__name__, {k: v for k, v in vars(layer).items() if isinstance(v, int | str)}]
        for name, layer in text.named_modules()
        if not name.startswith("visual")
    ]
    return TextTower(
        tokenizer, lambda tokens: _encode_text(clip, tokens.to(device)), weights, str(architecture)
    )


def _token_embedding(clip: nn.Module) -> nn.Module:
    tables = (
        each for each in getattr(clip, "text", clip).modules() if isinstance(each, nn.Embedding)
    )
    return max(tables, key=lambda table: table.num_embeddings)


def check_model_and_tag(model: str, tag: str) -> None:
    """Refuse what open_clip would only warn about, or explain with its whole catalogue."""
    config = open_clip.get_model_config(model)
    if config is None:
        raise TTAError(
            f"open_clip has no model {model!r}. `open_clip.list_pretrained()` lists what it has."
        )
    if not tag:
        return
    weights = open_clip.get_pretrained_cfg(model, tag)
    if not weights:
        raise unknown(f"{model} tag or file", tag, open_clip.list_pretrained_tags_by_model(model))
    trained_with_quick_gelu = weights.get("quick_gelu", False)
    if trained_with_quick_gelu != config.get("quick_gelu", False):
        plain = model.removesuffix("-quickgelu")
        right = f"{plain}-quickgelu" if trained_with_quick_gelu else plain
        raise TTAError(
            f"{model} and the {tag} weights disagree about QuickGELU, which silently costs "
            f"accuracy. Use --backbone {right}:{tag}."
        )


def load_clip(
    name: str,
    source: str,
    model: str,
    tag: str | None,
    device: torch.device,
    preprocessing: dict[str, Any] | None = None,  # or a bare file would get OpenAI's
) -> Backbone:
    # Without `require_pretrained`, open_clip falls back on random weights.
    clip = open_clip.create_model(
        model, pretrained=tag, require_pretrained=True, force_preprocess_cfg=preprocessing
    )
    backbone = as_backbone(name, source, clip, open_clip.get_tokenizer(model), device)
    size, settings = _input_size(clip), open_clip.get_model_preprocess_cfg(clip)
    resizing = settings["resize_mode"], settings["interpolation"]
    if size[0] != size[1] or resizing != ("shortest", "bicubic"):
        view = partial(own_first_view, size, *resizing)
        return replace(backbone, first_view=view, resizing=str([size, *resizing]))
    return backbone


def as_backbone(
    name: str, source: str, clip: Any, tokenizer: Any, device: torch.device
) -> Backbone:
    clip = clip.eval().requires_grad_(False).to(device)
    preprocess = open_clip.get_model_preprocess_cfg(clip)
    return Backbone(
        name=name,
        source=source,
        image_tower=ImageTower(_ImageEncoder(clip), preprocess["mean"], preprocess["std"]).to(
            device
        ),
        text_tower=_text_tower(clip, tokenizer, device),
        token_embedding=_token_embedding(clip),
        logit_scale=round(clip.logit_scale.exp().item(), 3),
        image_size=max(_input_size(clip)),
        device=device,
    )
