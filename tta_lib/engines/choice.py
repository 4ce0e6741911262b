"""From an engine's name to an engine, and what "auto" means."""

import torch

from tta_lib.engines import eager
from tta_lib.engines.eager import Engine, TorchEngine
from tta_lib.engines.names import CPU_ENGINES, ENGINES, check_engine
from tta_lib.engines.on_device import DeviceEngine
from tta_lib.engines.packed import pack_linear_layers
from tta_lib.engines.plain_vit import with_plain_blocks
from tta_lib.methods.guards import own_torch
from tta_lib.models.backbone import Backbone
from tta_lib.support.errors import TTAError, warn

# Quoted for ViT-B/16 on an H200: 26 s of compiling take it from 8,900 views a second to 11,350.
VIEWS_THAT_REPAY_COMPILING = 26 / (1 / 8900 - 1 / 11350)


def device_for(engine: str | None, device: str) -> str:
    """An engine that runs only on the CPU decides what the device "auto" means."""
    return "cpu" if device == "auto" and engine in CPU_ENGINES else device


def choose_engine(name: str, backbone: Backbone, begun_with: str | None = None) -> str:
    """Resolve "auto", which is never int8, and keeps the engine that a bank was `begun_with`.

    A rule and not a race, so that every rank chooses alike. docs/backbones.md has its reasons.
    """
    check_engine(name)
    if name == "int8" and not backbone.is_resnet:
        raise TTAError(f"The int8 engine is for ResNets, and {backbone.name} is not one. Use auto.")
    if name != "auto":
        return name
    if begun_with in ENGINES and begun_with != "int8":
        return begun_with
    if backbone.device.type != "cpu":
        return "float16" if backbone.device.type == "cuda" else "torch"
    is_vit = backbone.is_vit and backbone.weight_count > 1e7  # a toy gains from neither engine
    if is_vit and eager.cpu_has_bfloat16():
        return "bfloat16"
    fits_onnx = backbone.weight_count < 4e8  # it holds at most 2 GB in one file
    return "onnx" if backbone.is_resnet or (is_vit and fits_onnx) else "torch"


@own_torch()
def make_engine(name: str, backbone: Backbone) -> Engine:
    if name == "torch":
        return TorchEngine(backbone)
    if name in ("float16", "compiled"):
        return DeviceEngine(backbone, compiled=name == "compiled")
    if name == "bfloat16":
        tower = with_plain_blocks(backbone.image_tower).copy_in(torch.bfloat16)
        if backbone.device.type == "cpu" and not eager.cpu_has_bfloat16():
            warn(
                "This CPU lacks avx512_bf16, so the bfloat16 engine may be several times slower "
                "than float32. --engine auto is faster, in a new bank."
            )
        if backbone.device.type == "cpu" and torch.ops.mkldnn._is_mkldnn_bf16_supported():
            pack_linear_layers(tower)
        return TorchEngine(backbone, tower=tower)
    if backbone.device.type != "cpu":
        raise TTAError(
            f"The {name} engine runs on the CPU. Add --device cpu, or use --engine auto "
            "in a new bank."
        )
    from tta_lib.engines.onnx_engines import float_engine, int8_engine

    return int8_engine(backbone) if name == "int8" else float_engine(backbone)
