"""Opening a stored bank."""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tta_lib.bank.bank import NO_LABEL, Bank, ModelSide
from tta_lib.bank.feature_files import (
    is_feature_cache,
    lacks_text,
    load_npz,
    unit_tensor,
    unit_text,
)
from tta_lib.bank.manifest import (
    TEXT_FILE,
    Manifest,
    read_manifest,
    shard_file,
    unrecorded_facts,
)
from tta_lib.bank.recipe import Prompts
from tta_lib.bank.rows import Rows
from tta_lib.bank.shards import open_arrays, read_arrays, stated_checksum
from tta_lib.methods.guards import own_torch
from tta_lib.support.errors import TTAError, some
from tta_lib.support.paths import find_bank

_REPAIR = "Run the same `tta encode` command again; it redoes only what is missing or damaged."


@own_torch()
def load_bank(path: str | Path | Bank, *, model_side: ModelSide | None = None) -> Bank:
    """Open a bank's folder, an .npz of features, or a bundled bank as "sample:NAME"."""
    if isinstance(path, Bank):
        return path
    path = find_bank(path)
    if is_feature_cache(path):
        raise lacks_text(path)
    return _load_folder(path.absolute(), model_side) if path.is_dir() else load_npz(path)


def _checked(path: Path, tag: str) -> dict[str, np.ndarray]:
    arrays = read_arrays(path, tag)
    if arrays is None:
        raise TTAError(f"{path} is damaged, or belongs to another bank. {_REPAIR}")
    return arrays


def missing_files(folder: Path, manifest: Manifest) -> list[str]:
    files = [TEXT_FILE, *map(shard_file, range(manifest.shard_count))]
    return [name for name in files if not (folder / name).exists()]


def bank_title(dataset: str, shift: str | None) -> str:
    return f"{dataset}, {shift} (synthetic)" if shift else dataset


def _mask(manifest: Manifest, labels: Sequence[Any]) -> torch.Tensor:
    mask = torch.zeros(len(labels), len(manifest.class_names), dtype=torch.bool)
    for row, present in enumerate(labels):
        mask[row, present] = True
    return mask


def _load_folder(folder: Path, model_side: ModelSide | None) -> Bank:
    manifest = read_manifest(folder)
    if missing := missing_files(folder, manifest):
        raise TTAError(f"{folder} is unfinished: it lacks {some(missing)}. {_REPAIR}")
    text = _checked(folder / TEXT_FILE, manifest.text_tag())

    @cache
    def verified_shard(index: int) -> Path:
        _checked(folder / shard_file(index), manifest.shard_tag(index))
        return folder / shard_file(index)

    @lru_cache(maxsize=4)  # images mostly come in turn, or else from a bank of a few shards
    def arrays(index: int) -> dict[str, Any]:
        return open_arrays(verified_shard(index))

    def read(name: str, image: int) -> np.ndarray:
        index, row = divmod(image, manifest.shard_size)
        return np.asarray(arrays(index)[name][row : row + 1][0])

    # A stream is read once for each method and order. This keeps a few megabytes of one.
    @lru_cache(maxsize=4096)
    def centre(image: int) -> torch.Tensor:
        return unit_tensor(read("features", image))

    def features(image: int) -> torch.Tensor:
        is_stream = manifest.recipe.views == 1
        return centre(image).clone() if is_stream else unit_tensor(read("features", image))

    @cache
    def ids() -> list[str]:
        paths = (folder / shard_file(index) for index in range(manifest.shard_count))
        sums = [stated_checksum(path)[:12] for path in paths]
        return [f"{sums[row // manifest.shard_size]}:{row}" for row in range(len(manifest.images))]

    context = torch.tensor(text["context"]) if "context" in text else None
    size = (len(manifest.images), manifest.recipe.views)
    dim = text["text_features"].shape[1]
    labels, marks = [image.label for image in manifest.images], manifest.ignored
    if any(label != -1 for label in labels):  # a stored bank has no strays
        labels = [NO_LABEL if label == -1 else label for label in labels]
    return Bank(
        name=bank_title(manifest.dataset, manifest.recipe.shift),
        backbone=manifest.backbone.name,
        feature_rows=Rows(features, (*size, dim), ids),
        box_rows=Rows(lambda image: torch.from_numpy(read("boxes", image)), (*size, 4), ids),
        labels=torch.tensor(labels) if isinstance(labels[0], int) else _mask(manifest, labels),
        ignored=_mask(manifest, [marks.get(i.path, []) for i in manifest.images])
        if marks
        else None,
        text_features=unit_text(text["text_features"]),
        base_text_features=unit_text(text.get("base_text_features", text["text_features"])),
        class_names=list(manifest.class_names),
        logit_scale=manifest.backbone.logit_scale,
        prompts=manifest.prompts,
        paths=[image.path for image in manifest.images],
        hashes=[image.sha256 for image in manifest.images],
        benchmark=None if manifest.recipe.shift else manifest.benchmark,
        model_side=model_side,
        _manifest=manifest,
        _model=manifest.backbone.facts or unrecorded_facts(manifest.backbone.source),
        _prompt_set=Prompts(manifest.prompts, manifest.templates, context, manifest.descriptions),
    )
