"""Backbones, the engines that run them, and the bank that stores their embeddings."""

from tta_lib.encode.backbone import Backbone
from tta_lib.encode.bank import Bank
from tta_lib.encode.catalogue import load_backbone
from tta_lib.encode.loading import load_bank, with_prompts
from tta_lib.encode.writer import encode_dataset

__all__ = ["Backbone", "Bank", "encode_dataset", "load_backbone", "load_bank", "with_prompts"]
