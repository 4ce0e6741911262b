"""The bank that stores a backbone's embeddings: writing one, and reading it."""

from functools import partial

from tta_lib.encode.bank import Bank
from tta_lib.encode.loading import load_bank
from tta_lib.encode.text_side import prompt_encoder_for, with_prompts
from tta_lib.encode.tip_adapter import load_feature_cache
from tta_lib.encode.writer import encode_dataset
from tta_lib.models.backbone import Backbone
from tta_lib.models.catalogue import load_backbone
from tta_lib.models.prompt_encoder import PromptEncoder
from tta_lib.moves import moved_module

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

__getattr__ = partial(moved_module, __name__)
