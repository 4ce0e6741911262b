"""An array whose rows stay on disk until they are wanted."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tta_lib.methods.guards import own_torch
from tta_lib.support.errors import TTAError
from tta_lib.support.runtime import free_memory


class Rows:
    """Of the shape (images, views, width)."""

    def __init__(self, read: Callable[[int], Tensor], shape: Sequence[int]) -> None:
        self._read, self.shape = read, torch.Size(shape)
        self._whole: Tensor | None = None

    def one(self, row: int) -> Tensor:
        """A copy, so that no method can alter what the next one gets."""
        return self._read(row) if self._whole is None else self._whole[row].clone()

    @own_torch()
    def whole(self) -> Tensor:
        if self._whole is None:
            if (size := 4 * self.shape.numel()) > 2e8 and size > free_memory():
                raise TTAError(
                    f"All of this bank's features take {size / 1e9:.1f} GB, which is more than is "
                    "free. Read a part of it: bank.take(rows).features."
                )
            whole = torch.empty(self.shape)
            for row in range(len(whole)):
                whole[row] = self._read(row)
            self._whole = whole
        return self._whole

    def narrowed(self, rows: Sequence[int], views: int) -> "Rows":
        return Rows(lambda row: self.one(rows[row])[:views], (len(rows), views, self.shape[2]))
