"""What a method remembers, as tensors and plain values that need no pickle."""

import json
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor


def exported(value: Any) -> Any:
    """A copy made of CPU tensors, numbers, text, lists and dicts."""
    if isinstance(value, Tensor | np.ndarray):
        return torch.as_tensor(value).detach().cpu().clone()
    if isinstance(value, list | tuple | deque | set):
        return [exported(each) for each in value]
    if isinstance(value, dict):  # as pairs, since JSON would turn a key into text
        return {"keys": exported(list(value)), "values": exported(list(value.values()))}
    if hasattr(value, "remembers"):
        return {name: exported(getattr(value, name)) for name in value.remembers}
    if value is None or isinstance(value, int | float | str | np.generic):
        return value.item() if isinstance(value, np.generic) else value
    raise ValueError(f"a {type(value).__name__} cannot be stored. Override state_dict for it")


def plain_values(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that JSON can hold, as it would. A function goes by its name."""
    plain = {}
    for name, value in options.items():
        with suppress(TypeError, ValueError):
            named = {"function": getattr(value, "__name__", type(value).__name__)}
            plain[name] = named if callable(value) else json.loads(json.dumps(value))
    return plain


def is_function(plain_value: Any) -> bool:
    return isinstance(plain_value, dict) and set(plain_value) == {"function"}


def check_memory_names(memory: Any, holder: Any, allow_more: bool = False) -> None:
    """Refuse a stored memory that lacks a part of `holder`'s, or has one that it does not know."""
    stored, wanted = set(memory) if isinstance(memory, dict) else set(), set(holder.remembers)
    if odd := wanted - stored if allow_more else wanted ^ stored:
        raise ValueError(
            f"The state is not one that {type(holder).__name__} understands: they disagree about "
            f"{', '.join(sorted(odd))}."
        )
    for name in wanted:
        if hasattr(part := getattr(holder, name, None), "remembers"):
            check_memory_names(memory[name], part)


def restored(value: Any, like: Any, device: torch.device) -> Any:
    """`exported`'s result in the form of `like`, which is what a fresh method holds there."""
    if isinstance(value, Tensor):
        return value.numpy().copy() if isinstance(like, np.ndarray) else value.to(device, copy=True)
    if isinstance(value, dict) and hasattr(like, "remembers"):
        for name in like.remembers:
            setattr(like, name, restored(value[name], getattr(like, name), device))
        return like
    if isinstance(value, dict):
        result = like.copy() if isinstance(like, dict) else {}
        result.clear()
        for key, each in zip(value["keys"], value["values"], strict=True):
            key = tuple(key) if isinstance(key, list) else key
            fresh = like[key] if isinstance(like, defaultdict) else (like or {}).get(key)
            result[key] = restored(each, fresh, device)
        return result
    if not isinstance(value, list):
        return value
    is_fixed = isinstance(like, list | tuple) and len(like) == len(value)
    items = [restored(each, like[i] if is_fixed else None, device) for i, each in enumerate(value)]
    if isinstance(like, deque):
        return deque(items, like.maxlen)
    return type(like)(items) if type(like) in (set, tuple) else items
