"""The engines that run in eager torch: float32 and bfloat16."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch

from tta_lib.models.backbone import Backbone, ImageTower
from tta_lib.support.errors import TTAError

Engine = Callable[[np.ndarray], np.ndarray]
Result = TypeVar("Result")


def batch_size(backbone: Backbone) -> int:
    # On a CPU, a small batch keeps the activations in cache.
    return 8 if backbone.device.type == "cpu" else 256


def cpu_has_bfloat16() -> bool:
    """Whether torch multiplies bfloat16 in hardware here. Every CPU with AMX has the flag too."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def halving(engine: Any, work: Callable[[], Result]) -> Result:
    """Do `work`. Whenever it runs out of memory, halve `engine.batch` for good and try again."""
    while True:
        try:
            return work()
        except RuntimeError as error:
            if "out of memory" not in str(error).lower():  # MPS has no type for it
                raise
        # Outside the handler, whose traceback still holds the failed batch.
        engine.batch //= 2
        if engine.batch == 0:
            engine.batch = 1
            raise TTAError(
                f"{engine.backbone.device} has too little free memory for one view of "
                f"{engine.backbone.name}. Free some, or use --device cpu."
            )


class TorchEngine:
    """Eager torch, on the backbone's image tower or on a rewritten `tower`."""

    def __init__(self, backbone: Backbone, tower: ImageTower | None = None) -> None:
        self.backbone, self.tower = backbone, tower or backbone.image_tower
        self.batch = batch_size(backbone)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        views = torch.from_numpy(pixels)
        return halving(self, lambda: np.concatenate([*map(self._embed, views.split(self.batch))]))

    @torch.inference_mode()
    def _embed(self, pixels: torch.Tensor) -> np.ndarray:
        device = self.backbone.device
        if device.type == "cuda":
            with torch.cuda.device(device):  # or every rank would claim memory on the first GPU
                pixels = pixels.pin_memory().to(device, non_blocking=True)
        return self.tower(pixels.to(device)).cpu().numpy()
