"""What --prompts names: templates, descriptions, or the learned context in a CoOp checkpoint."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tta_lib.bank.recipe import Prompts
from tta_lib.data.images import content_hash
from tta_lib.data.prompts import checked_templates, load_templates
from tta_lib.models.descriptions import as_descriptions, unwrapped
from tta_lib.support.errors import TTAError
from tta_lib.support.files import digest
from tta_lib.support.text_files import read_json

GivenPrompts = str | Path | Sequence[str] | Mapping[str, Any] | Prompts
_OWN = "your own"
_FOLDER_HINTS = {"rn50": "RN50", "vit_b16": "ViT-B/16"}  # in CoOp's own output paths


class _Inert:
    """Stands in for a checkpoint's optimiser and scheduler, so that none of their code runs."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def _load_weights_only(path: Path) -> Any:
    try:
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except ValueError:  # torch's older, unzipped format
        foreign = []
    stand_ins: list[Any] = [
        ((lambda *_: {}) if name == "collections.defaultdict" else _Inert, name) for name in foreign
    ]
    with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
        return torch.load(path, map_location="cpu", weights_only=True)


def load_context(path: Path) -> tuple[Tensor, Tensor | None]:
    """The context (tokens, width), and the start token's embedding if it was saved too."""
    try:
        content = _load_weights_only(path)
    except Exception:  # a foreign pickle can fail in any way
        raise TTAError(
            f"{path} cannot be read with weights_only, and nothing else is ever unpickled. If you "
            'trust it, load it yourself and save {"ctx": checkpoint["state_dict"]["ctx"]} alone.'
        ) from None
    weights = content.get("state_dict", content) if isinstance(content, Mapping) else None
    context = weights.get("ctx") if isinstance(weights, Mapping) else None
    if not isinstance(context, Tensor):
        raise TTAError(
            f'{path} has no state_dict["ctx"]. Give the checkpoint of a CoOp prompt learner.'
        )
    if context.ndim != 2:
        raise TTAError(
            f"{path} has a context of shape {tuple(context.shape)}. One for each class does not "
            "transfer: use a shared context (tokens, width), trained with CSC off."
        )
    assert isinstance(weights, Mapping)
    if any("meta_net" in str(name) for name in weights):
        raise TTAError(
            f"{path} is a CoCoOp checkpoint, whose context depends on each image. Give one of CoOp."
        )
    _require_class_at_the_end(path)
    prefix = weights.get("token_prefix")
    start = prefix[0, 0].float() if isinstance(prefix, Tensor) and prefix.ndim == 3 else None
    return context.detach().float(), start


def _require_class_at_the_end(path: Path) -> None:
    """The weights do not say where the name goes. CoOp's folder names and its log do."""
    log, clues = path.absolute().parent.parent / "log.txt", str(path.absolute())
    if log.is_file():
        clues += log.read_text("utf-8", "replace")
    if found := re.search(r"(?:ctp|CLASS_TOKEN_POSITION: )(middle|front)", clues):
        raise TTAError(
            f"By its path or its log.txt, {path} was trained with the class name in the {found[1]} "
            "of the prompt. Give a CoOp checkpoint that has it at the end (ctpend)."
        )


def as_sentences(name: str, sentences: dict[str, list[str]]) -> Prompts:
    """Whole prompts for each class."""
    return Prompts(name, [f"<descriptions {digest(sentences)}> {{}}."], None, sentences)


def _from_values(content: Any, name: str, source: object) -> Prompts:
    """A list of templates, or each class's sentences."""
    if isinstance(content := unwrapped(content), list | tuple):
        return Prompts(name, checked_templates(content, source))
    return as_sentences(name, as_descriptions(content, source))


def load_prompts(prompts: GivenPrompts, backbone: str = "") -> Prompts:
    if isinstance(prompts, Prompts):
        return prompts
    if not isinstance(prompts, str | Path):
        return _from_values(
            prompts if isinstance(prompts, Mapping) else [*prompts], _OWN, "prompts"
        )
    path = Path(os.path.expanduser(prompts))  # noqa: PTH111
    if path.suffix.lower() == ".json":
        return _from_values(read_json(path, most_mb=100), path.name, path)
    is_file = os.path.isfile(path)  # noqa: PTH113 (a template may be too long for a file's name)
    if not (is_file and any(suffix in (".pt", ".pth") for suffix in path.suffixes)):
        return Prompts(path.name if is_file else str(prompts), load_templates(prompts))
    hinted = {name for hint, name in _FOLDER_HINTS.items() if hint in str(path).lower()}
    if hinted and backbone in set(_FOLDER_HINTS.values()) - hinted:
        raise TTAError(
            f"By its path, {path} was trained for {hinted.pop()}, not for {backbone}. "
            "A context fits one backbone only: give that backbone's checkpoint."
        )
    context, start = load_context(path)
    identity = [f"<context {content_hash(path)}> {{}}."]
    return Prompts(f"CoOp {path.name}", identity, context, start_token=start)
