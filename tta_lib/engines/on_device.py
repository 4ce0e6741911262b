"""The engines that keep a GPU busy: float16 weights, views cut on the device, and no waiting."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from tta_lib.data.views import ViewRecipe, as_fractions, plan_views
from tta_lib.engines.device_views import crops
from tta_lib.engines.eager import TorchEngine, halving
from tta_lib.engines.plain_vit import with_plain_blocks
from tta_lib.models.backbone import Backbone
from tta_lib.support.errors import TTAError, first_line

_COMPILED_SIZES = (8, 64, 128, 256)  # and a whole batch. Each is compiled once
_LEAST_OVERSAMPLING = 1.5  # pixels of the smallest crop for each of a view's, after shrinking


def _shrunk(image: Image.Image, boxes: np.ndarray, size: int) -> tuple[Image.Image, np.ndarray]:
    """A huge photo at the fraction of its size that every crop allows, and the boxes on that."""
    factor = int(np.abs(boxes[:, 2:] - boxes[:, :2]).min() / (_LEAST_OVERSAMPLING * size))
    return (image.reduce(factor), boxes / factor) if factor > 1 else (image, boxes)


class Upload(NamedTuple):
    """What the device needs of one image. View 0 is the model's own resize, so Pillow makes it."""

    ready_views: Tensor  # uint8 (views, size, size, 3): view 0, and with AugMix all the others
    image: Tensor  # uint8 (height, width, 3)
    boxes: Tensor  # of the other views, in pixels


class DeviceEngine:
    """`start` queues a batch and returns at once, so that the next is ready before it ends."""

    def __init__(self, backbone: Backbone, compiled: bool = False) -> None:
        self.backbone, self.device, self.compiled = backbone, backbone.device, compiled
        self.batch = 8 if self.device.type == "cpu" else 512
        tower = with_plain_blocks(backbone.image_tower).copy_in(torch.float16)
        self.tower = torch.compile(tower, dynamic=False) if compiled else tower
        self._is_cuda = self.device.type == "cuda"

    def _on_its_gpu(self) -> AbstractContextManager:
        """Or every rank would claim memory on the first GPU."""
        return torch.cuda.device(self.device) if self._is_cuda else nullcontext()

    def prepare(
        self, image: Image.Image, content_hash: str, recipe: ViewRecipe
    ) -> tuple[Upload, np.ndarray]:
        """The part of `Backbone.cut_views` that is left to the CPU. Threads may call it."""
        model = self.backbone
        if recipe.augmix or recipe.views == 1:  # Pillow makes them all
            pixels, fractions = model.cut_views(image, content_hash, recipe)
            arrays = pixels, pixels[0], fractions[:0]
        else:
            image, first, boxes = plan_views(
                image, content_hash, recipe, model.image_size, model.first_view
            )
            whole, others = _shrunk(image, boxes[1:], model.image_size)
            arrays = np.array(first)[None], np.array(whole), others.astype(np.float32)
            fractions = as_fractions(boxes, image)
        parts = map(torch.from_numpy, arrays)
        with self._on_its_gpu():
            upload = Upload(*(part.pin_memory() if self._is_cuda else part for part in parts))
        return upload, fractions

    def cut(self, upload: Upload) -> Tensor:
        """uint8 (views, size, size, 3), on the device."""
        first, image, boxes = (part.to(self.device, non_blocking=self._is_cuda) for part in upload)
        if not len(boxes):
            return first
        precision = torch.float16 if self._is_cuda else torch.float32
        return torch.cat([first, crops(image, boxes, self.backbone.image_size, precision)])

    def start(self, uploads: Sequence[Upload]) -> Callable[[], np.ndarray]:
        """Returns a function that waits for the embeddings (all views, dim)."""
        return self._queue(lambda: torch.cat([self.cut(upload) for upload in uploads]))

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """For views that are already cut."""
        return self._queue(lambda: torch.from_numpy(pixels).to(self.device))()

    def _queue(self, pixels: Callable[[], Tensor]) -> Callable[[], np.ndarray]:
        with self._on_its_gpu(), torch.inference_mode():
            features = halving(
                self, lambda: torch.cat([self._embed(part) for part in pixels().split(self.batch)])
            ).to("cpu", non_blocking=self._is_cuda)
            copied = torch.cuda.current_stream().record_event() if self._is_cuda else None

        def finish() -> np.ndarray:
            if copied is not None:
                copied.synchronize()
            if np.isfinite(features.numpy()).all():
                return features.numpy()
            return TorchEngine(self.backbone)(pixels().cpu().numpy())  # float16 overflowed

        return finish

    def _embed(self, pixels: Tensor) -> Tensor:
        if not self.compiled:
            return self.tower(pixels)
        size = min(size for size in (*_COMPILED_SIZES, self.batch) if size >= len(pixels))
        padding = pixels.new_zeros(size - len(pixels), *pixels.shape[1:])
        try:
            return self.tower(torch.cat([pixels, padding]))[: len(pixels)]
        except torch._dynamo.exc.TorchDynamoException as error:
            raise TTAError(
                f"torch.compile does not work here ({first_line(error)}). "
                "Use --engine float16, in a new bank."
            ) from error
