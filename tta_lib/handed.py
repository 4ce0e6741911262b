"""What the core needs from a model. It imports no model, so `tta_lib` hands this to it."""

from collections.abc import Callable
from typing import Any

__all__: list[str] = []

# A bank and a device's name -> the bank's prompt encoder, or None for a feature file.
prompt_encoder_for: Callable[[Any, str], Any]
bank_images: Callable[[Any, str], Any]  # the same -> its `BankImages`
