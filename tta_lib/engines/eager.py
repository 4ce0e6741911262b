"""The engines that run in eager torch: float32, half and bfloat16."""

from collections.abc import Callable

import numpy as np
import torch

from tta_lib.errors import TTAError
from tta_lib.models.backbone import Backbone

__all__: list[str] = []

Engine = Callable[[np.ndarray], np.ndarray]


def batch_size(backbone: Backbone) -> int:
    # On a CPU, a small batch keeps the activations in cache.
    return 8 if backbone.device.type == "cpu" else 256


def cpu_has_bfloat16() -> bool:
    """Whether torch multiplies bfloat16 in hardware here. Every CPU with AMX has the flag too."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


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
