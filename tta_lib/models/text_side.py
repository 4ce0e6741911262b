"""Reaching the text tower that belongs to a bank."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tta_lib.bank.bank import Bank
from tta_lib.bank.feature_files import unit_tensor
from tta_lib.bank.manifest import BackboneRecord
from tta_lib.bank.shards import read_arrays
from tta_lib.errors import TTAError
from tta_lib.files import digest
from tta_lib.models.backbone import Backbone
from tta_lib.models.catalogue import cached_backbone
from tta_lib.models.places import found_again
from tta_lib.models.prompt_encoder import PromptEncoder
from tta_lib.models.prompt_sets import Prompts, load_prompts
from tta_lib.names import SAMPLES

__all__ = ["prompt_encoder_for", "with_prompts"]


def _same_backbone(record: BackboneRecord, device: str) -> Backbone:
    backbone = cached_backbone(found_again(record.source, record.fingerprint), device, True)
    if backbone.fingerprint != record.fingerprint:
        raise TTAError(
            f"The weights at {record.source} are no longer those that made this bank. "
            "Restore them, or encode the images again."
        )
    return backbone


def model_of(bank: Bank, device: str) -> Backbone:
    assert bank._manifest is not None
    return _same_backbone(bank._manifest.backbone, device)


def bundled_prompts_file(bank: Bank, prompts: Prompts) -> tuple[Path, str]:
    """Where a sample's text features for other prompts are kept, and that file's tag."""
    source = bank._manifest and bank._manifest.backbone.source  # the fingerprint leaves text out
    tag = digest(source, bank.fingerprint, prompts.templates, bank.class_names)
    return SAMPLES / "prompts" / f"{tag[:12]}.safetensors", tag


def bundled_prompts(bank: Bank, prompts: Prompts) -> np.ndarray | None:
    arrays = read_arrays(*bundled_prompts_file(bank, prompts))
    return arrays["text_features"] if arrays else None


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
    if (stored := bundled_prompts(bank, wanted)) is not None:
        return replace(bank, text_features=unit_tensor(stored))
    encoder = prompt_encoder_for(bank, device)
    if encoder is None:
        raise TTAError(
            f"{bank.name} is a feature file, with no model to encode new prompts. "
            "Leave out --prompts, or store other text_features in the file."
        )
    # Rounded as a bank stores it, so both routes to a prompt set give the same answer.
    return replace(bank, text_features=unit_tensor(encoder.text_features(progress).half().numpy()))
