"""open_clip's ViT blocks, rewritten as four plain linear layers that an engine can replace.

open_clip slices one matrix into query, key and value at every call, which hides those weights
from packing and from quantisation. The answers are the same, up to rounding.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from tta_lib.models.backbone import ImageTower

_QUICK_GELU = 1.702  # x sigmoid(1.702 x) is silu(1.702 x) / 1.702, and both factors fold away
_USUAL_LAYERS = {"ResidualAttentionBlock", "Attention", "MultiheadAttention", "Sequential"}
_USUAL_LAYERS |= {"LayerNorm", "Linear", "NonDynamicallyQuantizableLinear", "Identity", "Dropout"}


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight, layer.bias = nn.Parameter(weight, False), nn.Parameter(bias, False)
    return layer


class PlainBlock(nn.Module):
    def __init__(self, block: Any, class_token_only: bool) -> None:
        super().__init__()
        self.class_token_only = class_token_only
        attention, (widen, activation, narrow) = block.attn, block.mlp
        self.heads, self.ln_1, self.ln_2 = attention.num_heads, block.ln_1, block.ln_2
        width = len(attention.out_proj.weight)
        scale = torch.ones_like(attention.in_proj_bias)
        scale[:width] = (width // self.heads) ** -0.5
        self.qkv = _linear(
            scale[:, None] * attention.in_proj_weight, scale * attention.in_proj_bias
        )
        self.out = _linear(attention.out_proj.weight, attention.out_proj.bias)
        factor = _QUICK_GELU if type(activation).__name__ == "QuickGELU" else 1.0
        self.widen = _linear(factor * widen.weight, factor * widen.bias)
        self.activation = activation if factor == 1 else nn.SiLU(inplace=True)
        self.narrow = _linear(narrow.weight / factor, narrow.bias)

    def get_weight_dtype(self) -> torch.dtype:
        return self.ln_1.weight.dtype

    def forward(self, tokens: Tensor, attn_mask: None = None) -> Tensor:
        """(batch, tokens, width) -> the same."""
        parts = self.qkv(self.ln_1(tokens)).unflatten(2, (3, self.heads, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4).unbind()
        if self.class_token_only:
            tokens, query = tokens[:, :1], query[:, :, :1]
        if tokens.device.type == "cpu":  # where this is faster than torch's own in bfloat16
            heard = (query @ key.mT).softmax(dim=3) @ value
        else:
            heard = nn.functional.scaled_dot_product_attention(query, key, value, scale=1.0)
        tokens = tokens + self.out(heard.transpose(1, 2).flatten(2))
        return tokens + self.narrow(self.activation(self.widen(self.ln_2(tokens))))


def _plain_if_usual(layer: nn.Module) -> nn.Module:
    class_token_only = type(layer).__name__ == "_ClassTokenOnly"
    block = layer.get_submodule("block") if class_token_only else layer
    kinds = {type(layer).__name__ for layer in block.modules()} - {"GELU", "QuickGELU"}
    # Twelve tensors: a weight and a bias for each of two norms and four products.
    is_usual = hasattr(block, "attn") and kinds <= _USUAL_LAYERS and len(block.state_dict()) == 12
    return PlainBlock(block, class_token_only) if is_usual else layer


def with_plain_blocks(tower: ImageTower) -> ImageTower:
    """A copy that shares the weights which it keeps. Any other kind of block stays as it is."""
    tower = copy.deepcopy(tower, {id(weight): weight for weight in tower.parameters()})
    for layer in list(tower.modules()):
        if type(layer).__name__ == "Transformer" and getattr(layer, "batch_first", True):
            blocks = layer.get_submodule("resblocks").children()
            layer.resblocks = nn.ModuleList(map(_plain_if_usual, blocks))
    return tower.eval()
