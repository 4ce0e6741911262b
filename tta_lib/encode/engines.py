"""Engines run a backbone's image tower: uint8 (batch, size, size, 3) -> float32 (batch, dim)."""

from collections.abc import Callable

import numpy as np
import torch

from tta_lib.encode.backbone import Backbone
from tta_lib.errors import TTAError, unknown

__all__: list[str] = []

ENGINES = ("auto", "torch", "half", "onnx", "int8")
Engine = Callable[[np.ndarray], np.ndarray]


def check_engine(name: str) -> None:
    if name not in ENGINES:
        raise unknown("engine", name, ENGINES)


def choose_engine(name: str, backbone: Backbone) -> str:
    """Resolve "auto", which is never int8. docs/performance.md has the measurements behind it."""
    check_engine(name)
    if name != "auto":
        return name
    if backbone.device.type == "cuda":
        return "half"
    layers = {type(module).__name__ for module in backbone.image_tower.modules()}
    # A toy would not repay its export, and ONNX holds at most 2 GB in one file.
    is_usual_vit = layers & {"VisionTransformer", "ViTModel"} and 1e7 < backbone.weight_count < 4e8
    exports_well = backbone.is_resnet or is_usual_vit
    return "onnx" if backbone.device.type == "cpu" and exports_well else "torch"


def batch_size(backbone: Backbone) -> int:
    # On a CPU, a small batch keeps the activations in cache.
    return 8 if backbone.device.type == "cpu" else 256


def make_engine(name: str, backbone: Backbone) -> Engine:
    if name in ("torch", "half"):
        return TorchEngine(backbone, half=name == "half")
    if backbone.device.type != "cpu":
        raise TTAError(
            f"The {name} engine runs on the CPU. Add --device cpu, or use --engine auto."
        )
    from tta_lib.encode.onnx_engines import float_engine, int8_engine

    return int8_engine(backbone) if name == "int8" else float_engine(backbone)


class TorchEngine:
    """Eager torch. After running out of memory, it goes on with batches of half the size."""

    def __init__(self, backbone: Backbone, half: bool = False) -> None:
        self.backbone, self.half = backbone, half
        self.batch = batch_size(backbone)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        while True:
            try:
                parts = torch.from_numpy(pixels).split(self.batch)
                return np.concatenate([self._embed(part) for part in parts])
            except RuntimeError as error:
                if "out of memory" not in str(error).lower():  # MPS has no type for it
                    raise
            # Outside the handler, whose traceback still holds the failed batch.
            self.batch = min(self.batch, len(pixels)) // 2
            if self.batch == 0:
                raise TTAError(
                    f"{self.backbone.device} has too little free memory for one view of "
                    f"{self.backbone.name}. Free some, or use --device cpu."
                )

    @torch.inference_mode()
    def _embed(self, pixels: torch.Tensor) -> np.ndarray:
        device, tower = self.backbone.device, self.backbone.image_tower
        if device.type == "cuda":
            with torch.cuda.device(device):  # or every rank would claim memory on the first GPU
                pixels = pixels.pin_memory().to(device, non_blocking=True)
        pixels = pixels.to(device)
        if self.half:
            with torch.autocast(device.type, torch.float16):
                features = tower(pixels)
            if features.isfinite().all():  # otherwise float16 overflowed
                return features.cpu().numpy()
        return tower(pixels).cpu().numpy()
