"""Backbones, the engines that run them, and the bank that stores their embeddings."""

from tta_lib.encode.backbone import Backbone
from tta_lib.encode.bank import Bank
from tta_lib.encode.catalogue import load_backbone
from tta_lib.encode.loading import load_bank
from tta_lib.encode.prompt_encoder import PromptEncoder
from tta_lib.encode.text_side import prompt_encoder_for, with_prompts
from tta_lib.encode.tip_adapter import load_feature_cache
from tta_lib.encode.writer import encode_dataset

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
