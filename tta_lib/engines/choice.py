"""From an engine's name to an engine, and what "auto" means."""

from dataclasses import replace

import torch

from tta_lib.engines import eager
from tta_lib.engines.eager import Engine, TorchEngine
from tta_lib.errors import TTAError, unknown, warn
from tta_lib.models.backbone import Backbone

__all__: list[str] = []

ENGINES = ("auto", "torch", "half", "bfloat16", "onnx", "int8")
_VITS = {"VisionTransformer", "ViTModel", "CLIPEncoder", "SiglipEncoder"}


def check_engine(name: str) -> None:
    if name not in ENGINES:
        raise unknown("engine", name, ENGINES)


def choose_engine(name: str, backbone: Backbone, begun_with: str | None = None) -> str:
    """Resolve "auto", which is never int8, and keeps the engine that a bank was `begun_with`.

    A rule and not a race, so that every rank chooses alike. docs/backbones.md has its reasons.
    """
    check_engine(name)
    if name != "auto":
        return name
    if begun_with in ENGINES and begun_with != "int8":
        return begun_with
    if backbone.device.type != "cpu":
        return "half" if backbone.device.type == "cuda" else "torch"
    layers = {type(module).__name__ for module in backbone.image_tower.modules()}
    is_vit = layers & _VITS and backbone.weight_count > 1e7  # a toy gains from neither engine
    if is_vit and eager.cpu_has_bfloat16():
        return "bfloat16"
    fits_onnx = backbone.weight_count < 4e8  # it holds at most 2 GB in one file
    return "onnx" if backbone.is_resnet or (is_vit and fits_onnx) else "torch"


def make_engine(name: str, backbone: Backbone) -> Engine:
    if name in ("torch", "half"):
        return TorchEngine(backbone, half=name == "half")
    if name == "bfloat16":
        if backbone.device.type == "cpu" and not eager.cpu_has_bfloat16():
            warn(
                "This CPU lacks avx512_bf16, so the bfloat16 engine may be several times slower "
                "than float32. --engine auto is faster, in a new bank."
            )
        return TorchEngine(
            replace(backbone, image_tower=backbone.image_tower.copy_in(torch.bfloat16))
        )
    if backbone.device.type != "cpu":
        raise TTAError(
            f"The {name} engine runs on the CPU. Add --device cpu, or use --engine auto "
            "in a new bank."
        )
    from tta_lib.engines.onnx_engines import float_engine, int8_engine

    return int8_engine(backbone) if name == "int8" else float_engine(backbone)
