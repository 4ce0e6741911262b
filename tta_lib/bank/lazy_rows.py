"""A tensor whose rows stay on disk until they are wanted."""

from collections.abc import Callable, Iterator, Sequence
from functools import partialmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

__all__: list[str] = []


class LazyRows:
    """Acts as a read-only float32 tensor (images, views, width).

    Indexing reads only the images that are asked for. Anything else reads them all, each time.
    """

    dtype = torch.float32
    device = torch.device("cpu")
    ndim = 3

    def __init__(self, read: Callable[[int], Tensor], shape: Sequence[int]) -> None:
        self._read = read
        self.shape = torch.Size(shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self._read, range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        first, *rest = key if isinstance(key, tuple) else (key,)
        if isinstance(first, int) and not rest:
            return self._read(range(len(self))[first])
        if first is Ellipsis or first is None:
            return self[:][key]
        rows = np.arange(len(self))[first.cpu().numpy() if isinstance(first, Tensor) else first]
        if rows.ndim == 0:
            return self._read(int(rows))[tuple(rest)]
        if rows.size and rows.ndim == 1 and all(isinstance(part, int | slice) for part in rest):
            # Cloned, or each slice would keep all of its image's views in memory.
            each = map(self._read, rows.tolist())
            return torch.stack([row[tuple(rest)].clone() if rest else row for row in each])
        block = self[rows.ravel()] if rows.size else torch.empty(0, *self.shape[1:])
        places = torch.arange(rows.size).view(rows.shape)
        return block[(slice(None) if isinstance(first, slice) else places, *rest)]

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"A tensor has no attribute {name!r}.")
        if name.endswith("_"):
            raise AttributeError(f"A bank is read-only. Call {name} on a copy, features[:].")
        return getattr(self[:], name)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(cls, lambda rows: rows[:], (args, kwargs or {}))
        return function(*args, **kwargs)

    def _as_tensor(self, operator: str, *others: Any) -> Tensor:
        return self.__torch_function__(getattr(Tensor, operator), (), (self, *others))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:].numpy(), dtype=dtype)

    def __repr__(self) -> str:
        return f"LazyRows{tuple(self.shape)}"

    def narrowed(self, rows: Sequence[int], views: int) -> "LazyRows":
        shape = (len(rows), views, self.shape[2])
        return LazyRows(lambda row: self._read(rows[row])[:views], shape)


for _name in ("add", "sub", "mul", "truediv", "matmul", "pow"):
    for _operator in (f"__{_name}__", f"__r{_name}__"):
        setattr(LazyRows, _operator, partialmethod(LazyRows._as_tensor, _operator))
for _operator in ("__neg__", "__abs__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(LazyRows, _operator, partialmethod(LazyRows._as_tensor, _operator))
