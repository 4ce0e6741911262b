"""An array whose rows stay on disk until they are wanted."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from tta_lib.methods.guards import own_torch
from tta_lib.support.errors import TTAError
from tta_lib.support.runtime import free_memory


def short_hash(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


class Rows:
    """Of the shape (images, views, width). `ids` is a way to `ids` that reads no row."""

    def __init__(
        self,
        read: Callable[[int], Tensor],
        shape: Sequence[int],
        ids: Callable[[], list[str]] | None = None,
    ) -> None:
        self._read, self.shape, self._ids = read, torch.Size(shape), ids or cache(self._hashes)
        self._whole: Tensor | None = None
        self._version_as_read = 0

    def ids(self) -> list[str]:
        """A text for each row, which is another if its numbers are."""
        is_edited = self._whole is not None and self._whole._version != self._version_as_read
        return self._hashes() if is_edited else self._ids()

    def _hashes(self) -> list[str]:
        return [short_hash(self.one(row).numpy(force=True)) for row in range(self.shape[0])]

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
            self._whole, self._version_as_read = whole, whole._version
        return self._whole

    def narrowed(self, rows: Sequence[int], views: int) -> "Rows":
        def ids() -> list[str]:
            return list(map(self.ids().__getitem__, rows))

        shape = len(rows), views, self.shape[2]
        return Rows(lambda row: self.one(rows[row])[:views], shape, ids)
