"""Reaching the text tower that belongs to a bank."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from tta_lib.bank.bank import Bank
from tta_lib.bank.feature_files import unit_text
from tta_lib.bank.manifest import BackboneRecord
from tta_lib.bank.shards import read_arrays
from tta_lib.bank.ties import describe_ties
from tta_lib.data.class_names import check_class_names
from tta_lib.data.prompts import benchmark_templates, fill_template, load_templates
from tta_lib.methods.guards import own_torch
from tta_lib.models.backbone import Backbone
from tta_lib.models.catalogue import cached_backbone
from tta_lib.models.descriptions import descriptions_of, read_descriptions, sentences_of
from tta_lib.models.places import found_again
from tta_lib.models.prompt_encoder import PromptEncoder
from tta_lib.models.prompt_sets import GivenPrompts, Prompts, as_sentences, load_prompts
from tta_lib.support.errors import TTAError
from tta_lib.support.files import digest
from tta_lib.support.paths import SAMPLES

OWN_TEMPLATES, WITH_CUPL, WITH_AWT = "dataset", "dataset+cupl", "dataset+awt"
RAW_NAMES = "ensemble-7-raw"  # underscores stay in the names
BUNDLED_CUPL = Prompts(WITH_CUPL, ["<CuPL> {}."])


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
    # The fingerprint leaves the text tower out. An outline has no source.
    source = getattr(bank._manifest and bank._manifest.backbone, "source", None)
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


def prompts_for(
    bank: Bank, prompts: GivenPrompts, descriptions: str | Path | None = None
) -> Prompts:
    """`load_prompts`, and the sets that depend on a bank's names, or on which benchmark it is."""
    if not isinstance(prompts, str):
        return load_prompts(prompts, bank.backbone)
    if prompts == RAW_NAMES:
        seven = load_templates("ensemble-7")
        return as_sentences(
            RAW_NAMES, {n: [t.replace("{}", n) for t in seven] for n in bank.class_names}
        )
    if prompts not in (OWN_TEMPLATES, WITH_CUPL, WITH_AWT):
        return load_prompts(prompts, bank.backbone)
    if bank.benchmark is None:
        raise TTAError(f"Only a benchmark has the prompts {prompts!r}, and {bank.name} is not one.")
    templates = benchmark_templates(bank.benchmark)
    if prompts == OWN_TEMPLATES:
        return Prompts(OWN_TEMPLATES, templates)
    if descriptions is None:  # CuPL's sentences are not ours to bundle, but their features are
        if prompts == WITH_AWT or bundled_prompts(bank, BUNDLED_CUPL) is None:
            whose = "AWT's" if prompts == WITH_AWT else "CuPL's"
            raise TTAError(
                f"Give {whose} sentences for {bank.benchmark}: --descriptions FILE.json."
            )
        return BUNDLED_CUPL
    path = descriptions_of(bank, Path(descriptions).expanduser())
    if path is None:
        raise TTAError(f"{descriptions} has no .json that is named after {bank.benchmark}.")
    added = sentences_of(bank.class_names, read_descriptions(path), path)

    def of(name: str, own: list[str]) -> list[str]:
        if prompts == WITH_CUPL:
            return [*(fill_template(template, name) for template in templates), *own]
        # ADAPT puts each description into the template, after the name.
        filled = (fill_template(t, f"{name}, {each}") for each in own for t in templates)
        return [sentence.replace("..", ".") for sentence in filled]

    pairs = zip(bank.class_names, added, strict=True)
    return as_sentences(prompts, {name: of(name, own) for name, own in pairs})


@own_torch()
def with_classes(bank: Bank, names: list[str], prompts: Prompts, device: str = "auto") -> Bank:
    """The same image features for other classes, of which no image has a label."""
    check_class_names(names, "The list of classes")
    bank = replace(bank, class_names=names, labels=torch.full((len(bank),), -1), benchmark=None)
    bank = with_prompts(replace(bank, _prompt_set=None), prompts, device)
    if ties := describe_ties(bank.text_features, names):
        raise TTAError(ties)
    return bank


@own_torch()
def with_prompts(
    bank: Bank,
    prompts: GivenPrompts,
    device: str = "auto",
    progress: bool = False,
    *,
    descriptions: str | Path | None = None,
) -> Bank:
    """The same image features with other templates, or a CoOp checkpoint's context.

    On a benchmark, "dataset" is its own templates. "dataset+cupl" adds CuPL's `descriptions`.
    """
    wanted = prompts_for(bank, prompts, descriptions)
    if bank._prompt_set and wanted.templates == bank._prompt_set.templates:
        return bank
    bank = replace(bank, prompts=wanted.name, _prompt_set=wanted)
    if (stored := bundled_prompts(bank, wanted)) is not None:
        return replace(bank, text_features=unit_text(stored))
    encoder = prompt_encoder_for(bank, device)
    if encoder is None:
        raise TTAError(
            f"{bank.name} is a feature file, with no model to encode new prompts. "
            "Leave out --prompts, or store other text_features in the file."
        )
    # Rounded as a bank stores it, so both routes to a prompt set give the same answer.
    return replace(bank, text_features=unit_text(encoder.text_features(progress).half().numpy()))
