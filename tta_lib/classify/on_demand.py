"""An image's views, encoded only as far as a method reads them."""

import numpy as np
import torch
from torch import Tensor

from tta_lib.encode.pipeline import embed_pixels
from tta_lib.engines.eager import Engine
from tta_lib.runtime import threads

__all__: list[str] = []


class ViewsOnDemand:
    """Slices like a tensor (views, dim), but encodes a view only once it is asked for."""

    def __init__(self, pixels: np.ndarray, engine: Engine, batch: int) -> None:
        self._pixels, self._engine, self._batch = pixels, engine, batch
        self._threads = torch.get_num_threads()  # a method's step runs on one; the model should not
        self.encoded: list[np.ndarray] = []

    def __len__(self) -> int:
        return len(self._pixels)

    def __getitem__(self, part: slice) -> Tensor:
        wanted = self._pixels[len(self.encoded) : part.indices(len(self))[1]]
        if len(wanted):
            with threads(self._threads):
                self.encoded.extend(embed_pixels(self._engine, wanted, self._batch))
        return torch.from_numpy(np.stack(self.encoded))[part]
