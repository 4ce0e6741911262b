"""Reaching the text tower that belongs to a bank."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from tta_lib.encode.backbone import Backbone
from tta_lib.encode.bank import Bank
from tta_lib.encode.catalogue import cached_backbone
from tta_lib.encode.feature_files import unit_tensor
from tta_lib.encode.manifest import BackboneRecord
from tta_lib.encode.prompt_encoder import PromptEncoder
from tta_lib.encode.prompt_sets import load_prompts
from tta_lib.errors import TTAError

__all__ = ["prompt_encoder_for", "with_prompts"]


def _same_backbone(record: BackboneRecord, device: str) -> Backbone:
    backbone = cached_backbone(record.source, device)
    if backbone.fingerprint != record.fingerprint:
        raise TTAError(
            f"The weights at {record.source} are no longer those that made this bank. "
            "Restore them, or encode the images again."
        )
    return backbone


def prompt_encoder_for(bank: Bank, device: str = "auto") -> PromptEncoder | None:
    """It loads the model only once a method uses it. A feature file has none."""
    if bank._manifest is None:
        return None
    load = partial(_same_backbone, bank._manifest.backbone, device)
    return PromptEncoder(load, bank.class_names, bank._prompt_set)


def with_prompts(
    bank: Bank, prompts: str | Path, device: str = "auto", progress: bool = False
) -> Bank:
    """The same image features with other templates, or a CoOp checkpoint's context."""
    wanted = load_prompts(prompts, bank.backbone)
    if bank._prompt_set and wanted.templates == bank._prompt_set.templates:
        return bank
    bank = replace(bank, prompts=wanted.name, _prompt_set=wanted)
    encoder = prompt_encoder_for(bank, device)
    if encoder is None:
        raise TTAError(
            f"{bank.name} is a feature file, with no model to encode new prompts. "
            "Leave out --prompts, or store other text_features in the file."
        )
    # Rounded as a bank stores it, so both routes to a prompt set give the same answer.
    return replace(bank, text_features=unit_tensor(encoder.text_features(progress).half().numpy()))
