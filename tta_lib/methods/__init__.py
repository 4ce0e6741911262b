"""The maths. Tensors in, tensors out: nothing here reads a file or draws."""

from tta_lib.methods.base import Method, cosine_logits
from tta_lib.methods.rta import RegressedLoss
from tta_lib.methods.selection import Selector, ViewSelection
from tta_lib.methods.sure import Sure

__all__ = ["Method", "RegressedLoss", "Selector", "Sure", "ViewSelection", "cosine_logits"]
