"""An image's views, encoded only as far as a method reads them."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


class ViewsOnDemand:
    """Slices like a tensor (views, dim), but encodes a view only once it is asked for."""

    def __init__(self, pixels: np.ndarray, embed: Callable[[np.ndarray], np.ndarray]) -> None:
        self._pixels, self._embed = pixels, embed
        self.encoded: list[np.ndarray] = []

    def __len__(self) -> int:
        return len(self._pixels)

    def __getitem__(self, part: slice) -> Tensor:
        if len(wanted := self._pixels[len(self.encoded) : part.indices(len(self))[1]]):
            self.encoded.extend(self._embed(wanted))
        return torch.from_numpy(np.stack(self.encoded))[part]
