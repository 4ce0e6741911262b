"""Writing a bank."""

from functools import partial

from tta_lib.bank.bank import Bank
from tta_lib.bank.loading import load_bank
from tta_lib.encode.tip_adapter import load_feature_cache
from tta_lib.encode.writer import encode_dataset
from tta_lib.models.backbone import Backbone
from tta_lib.models.catalogue import load_backbone
from tta_lib.models.prompt_encoder import PromptEncoder
from tta_lib.models.text_side import prompt_encoder_for, with_prompts
from tta_lib.moves import moved

__all__ = [
    "Backbone",
    "Bank",
    "PromptEncoder",
    "encode_dataset",
    "load_backbone",
    "load_bank",
    "load_feature_cache",
    "prompt_encoder_for",
    "with_prompts",
]

__getattr__ = partial(moved, __name__)
