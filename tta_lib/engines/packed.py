"""bfloat16 linear layers whose weights are laid out for the CPU once, and not at every call."""

import torch
from torch import Tensor, nn

from tta_lib.models.backbone import ImageTower

_USUAL_ROWS = 8 * 197  # a batch of ViT-B/16's tokens; it only guides the layout


class _PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _USUAL_ROWS)
        self.bias = layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, "none", [], "")


def pack_linear_layers(tower: ImageTower) -> None:
    """Only in blocks that are known to call their layers, and never to read their weights."""
    for block in list(tower.modules()):
        if type(block).__name__ in ("PlainBlock", "CLIPEncoderLayer", "SiglipEncoderLayer"):
            for name, layer in list(block.named_modules()):
                if type(layer) is nn.Linear:
                    block.set_submodule(name, _PackedLinear(layer))
