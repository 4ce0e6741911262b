"""An image tower whose last blocks' query and value weights can be changed, with gradients."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from tta_lib.engines.plain_vit import PlainBlock, with_plain_blocks
from tta_lib.models.backbone import Backbone
from tta_lib.support.errors import TTAError


def _add(change: Tensor, layer: nn.Module, inputs: tuple[Tensor], outputs: Tensor) -> Tensor:
    return outputs + inputs[0] @ change.T


class AdaptableTower:
    def __init__(self, backbone: Backbone, blocks: int) -> None:
        self._tower, self._device = with_plain_blocks(backbone.image_tower), backbone.device
        self._blocks = [
            each
            for each in self._tower.modules()
            if isinstance(each, PlainBlock)
            or type(each).__name__ in ("CLIPAttention", "SiglipAttention")
        ][-blocks:]
        if not self._blocks:
            raise TTAError(
                f"ttl adapts the attention of a CLIP or SigLIP ViT, and {backbone.name} is not one."
            )
        self.blocks, self.width = len(self._blocks), next(self._blocks[0].parameters()).shape[-1]

    def __call__(self, pixels: Tensor, changes: Tensor) -> Tensor:
        """`changes` (blocks, 2, width, width) are added to the query's and the value's weights."""
        with ExitStack() as hooks:
            for block, (query, value) in zip(self._blocks, changes, strict=True):
                layers = {"q_proj": query, "v_proj": value}
                if isinstance(block, PlainBlock):  # whose query holds the attention's scale
                    query = query * (self.width // block.heads) ** -0.5
                    layers = {"qkv": torch.cat([query, torch.zeros_like(value), value])}
                for name, change in layers.items():
                    hook = block.get_submodule(name).register_forward_hook(partial(_add, change))
                    hooks.callback(hook.remove)
            return self._tower(pixels.to(self._device))
