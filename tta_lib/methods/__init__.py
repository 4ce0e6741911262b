"""The maths. Tensors in, tensors out: nothing here reads a file or draws."""

from tta_lib.methods.base import Method, cosine_logits
from tta_lib.methods.selection import Selector, ViewSelection

__all__ = ["Method", "Selector", "ViewSelection", "cosine_logits"]
