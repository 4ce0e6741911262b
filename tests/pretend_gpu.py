"""A second device for a machine that has none.

Tensors sent to "mps" stay on the CPU, with a mark on their storage. They then fail where a GPU's
would: in an operation with an unmarked tensor, and on the way to NumPy.
"""

from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("mps")
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


def is_marked(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def tensors_in(value):
    return [each for each in tree_leaves(value) if isinstance(each, Tensor)]


def marked(value):
    for tensor in tensors_in(value):
        tensor.untyped_storage().on_gpu = True
    return value


def moved(tensor, to_gpu):
    if is_marked(tensor) == to_gpu:
        return tensor
    return marked(tensor.clone()) if to_gpu else tensor.clone()


def is_gpu(device):
    return torch.device(device).type == GPU.type


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name in ("_parse_to", "device"):
            return function(*args, **kwargs)
        if function is torch.autograd.grad:  # a gradient is where its input is
            return tuple(map(moved, function(*args, **kwargs), map(is_marked, args[1])))
        if function == Tensor.device.__get__:
            return GPU if is_marked(args[0]) else function(*args)
        if name == "cpu":
            return moved(args[0], False)
        if name == "to" and args[1:] and isinstance(args[1], Tensor):
            return moved(function(*args, **kwargs), is_marked(args[1]))
        if name == "to" and args[1:] and isinstance(args[1], str | torch.device):
            if torch.device(args[1]).type != "meta":
                return moved(function(args[0], "cpu", *args[2:], **kwargs), is_gpu(args[1]))
        elif kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            return moved(function(*args, **kwargs | {"device": "cpu"}), is_gpu(kwargs["device"]))
        tensors = tensors_in((args, kwargs))
        if not any(map(is_marked, tensors)):
            return function(*args, **kwargs)
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert a pretend GPU's tensor to NumPy")
        if name in ("__getitem__", "__setitem__") and is_marked(args[0]):
            tensors = []  # indices, and a value that is copied in, may be on the CPU
        if name not in MAY_MIX and any(each.ndim and not is_marked(each) for each in tensors):
            raise RuntimeError(f"{name} got tensors on two devices")
        result = function(*args, **kwargs)
        return result if name in MAY_MIX else marked(result)


@contextmanager
def pretending(monkeypatch):
    monkeypatch.setenv("TTA_DEVICE", "mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda device: None)
    with PretendGpu():
        yield
