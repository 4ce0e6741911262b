"""Encoding a dataset into a bank, one atomic shard at a time."""

import shutil
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from tta_lib import load_bank
from tta_lib.bank.bank import Bank
from tta_lib.bank.loading import missing_files
from tta_lib.bank.manifest import (
    MANIFEST_FILE,
    TEXT_FILE,
    BackboneRecord,
    ImageRecord,
    Manifest,
    ModelFacts,
    read_manifest,
    shard_file,
)
from tta_lib.bank.shards import read_arrays, write_arrays
from tta_lib.bank.ties import describe_ties
from tta_lib.data.dataset import UNLABELLED, Dataset
from tta_lib.data.imagenet import imagenet_names
from tta_lib.data.images import Unreadable, content_hash, open_image, visible_entries
from tta_lib.data.prompts import BASIC_TEMPLATE
from tta_lib.data.views import ViewRecipe
from tta_lib.encode.cache import cached_bank_path
from tta_lib.encode.drift import check_drift
from tta_lib.encode.pipeline import embed_images
from tta_lib.encode.ranks import Rank, manifest_lock, writing_as
from tta_lib.encode.resuming import differences, is_whole, lost_images, write_manifest
from tta_lib.encode.survey import Survey, refuse_oversized, survey_images
from tta_lib.engines.choice import (
    VIEWS_THAT_REPAY_COMPILING,
    choose_engine,
    device_for,
    make_engine,
)
from tta_lib.engines.eager import Engine
from tta_lib.engines.names import check_engine
from tta_lib.methods.guards import own_torch
from tta_lib.models.backbone import Backbone
from tta_lib.models.catalogue import DEFAULT_BACKBONE, load_backbone
from tta_lib.models.descriptions import check_descriptions
from tta_lib.models.prompt_encoder import PromptEncoder
from tta_lib.models.prompt_sets import GivenPrompts, Prompts, load_prompts
from tta_lib.support.errors import TTAError
from tta_lib.support.files import PARTIAL_SUFFIX, require_folder_path
from tta_lib.support.folders import cache_folder
from tta_lib.support.runtime import progress_bar


def encode_dataset(
    dataset: Dataset,
    out: str | Path | None = None,
    *,
    backbone: str | Backbone = DEFAULT_BACKBONE,
    recipe: ViewRecipe | None = None,
    prompts: GivenPrompts = "basic",
    engine: str = "auto",
    device: str = "auto",
    skip_unreadable: bool = False,
    progress: bool = False,
) -> Bank:
    """Encode `dataset` into the folder `out`, or finish or repair the same bank there.

    With no `out`, the bank is kept in the cache, and the same call finds it again.
    """
    if out is None:
        source = backbone if isinstance(backbone, str) else backbone.source
        out = cached_bank_path(dataset, source, recipe or ViewRecipe(), prompts, engine, device)
        if isinstance(backbone, str) and is_whole(out):
            return load_bank(out)
        cache_folder("banks", must_last=True)
    encode_share(
        Rank(), dataset, out, backbone, recipe, prompts, engine, device, skip_unreadable, progress
    )
    return load_bank(out)


@own_torch()
def encode_share(
    rank: Rank,
    dataset: Dataset,
    out: str | Path,
    backbone: str | Backbone,
    recipe: ViewRecipe | None,
    prompts: GivenPrompts,
    engine: str,
    device: str,
    skip_unreadable: bool,
    progress: bool,
) -> bool:
    """One rank's part of `encode_dataset`. Returns whether the bank now has all of its files."""
    out, recipe, leads = Path(out).expanduser(), recipe or ViewRecipe(), rank.number == 0
    check_engine(engine)
    prompt_set = load_prompts(prompts, backbone if isinstance(backbone, str) else backbone.name)
    check_descriptions(prompt_set, dataset.class_names)
    stored = _stored_manifest(out)
    if not (skip_unreadable or stored):
        refuse_oversized(dataset, rank)
    resumed = stored.engine if stored and engine == "auto" and stored.engine != "int8" else engine
    device = rank.device(device_for(resumed, device))
    model = backbone if isinstance(backbone, Backbone) else load_backbone(backbone, device)
    known, shared = {i.sha256 for i in stored.images} if stored else (), (rank, out / ".checked")
    survey = survey_images(dataset, progress, known, shared if rank.total > 1 else None)
    survey = survey.accepted(skip_unreadable)
    engine = choose_engine(engine, model, stored.engine if stored else None)
    is_long = len(survey.hashes) * recipe.views > VIEWS_THAT_REPAY_COMPILING * rank.total
    # With few views of each image, reading the images is the slow part.
    if engine == "float16" and is_long and recipe.views >= 8 and progress and leads and not stored:
        print("A job this long may finish sooner with --engine compiled.", file=sys.stderr)
    manifest = _plan(survey, model, engine, recipe, prompt_set)
    is_shrunk = skip_unreadable and rank.total == 1 and lost_images(out, stored, manifest, dataset)
    _refuse_to_mix(out, stored, manifest, is_shrunk)
    # All before the folder exists, as an export or a learned context can fail.
    run = make_engine(engine, model)
    if engine == "int8" and leads:
        check_drift(run, model, survey, recipe, progress)
    needs_text = leads and read_arrays(out / TEXT_FILE, manifest.text_tag()) is None
    text = _text(model, dataset.class_names, prompt_set, progress) if needs_text else None

    is_cut_short = False
    with writing_as(rank, out):
        with manifest_lock(out):
            stored = _stored_manifest(out)
            _refuse_to_mix(out, stored, manifest, is_shrunk)
            _remove_leftovers(out, rank, manifest)
            # No shard depends on what mAP ignores, so a bank can gain those marks.
            marks = {"ignored": manifest.ignored}
            wanted = stored.model_copy(update=marks) if stored and not is_shrunk else manifest
            if (manifest := wanted) != stored:
                write_manifest(out, manifest)
        if text:
            write_arrays(out / TEXT_FILE, text, manifest.text_tag())
        try:
            _write_shards(out, dataset, manifest, rank, model, run, progress)
        except Unreadable:
            if not skip_unreadable or rank.total > 1:
                raise
            is_cut_short = True
    if is_cut_short:  # an image has gone since the survey, so the rest is planned again
        return encode_share(
            rank, dataset, out, model, recipe, prompts, engine, device, True, progress
        )
    if is_finished := not missing_files(out, manifest):
        shutil.rmtree(shared[1], ignore_errors=True)
    return is_finished


def _plan(
    survey: Survey,
    model: Backbone,
    engine: str,
    recipe: ViewRecipe,
    prompts: Prompts,
) -> Manifest:
    dataset, marks = survey.readable, survey.readable.ignored
    lacks_label = {label == UNLABELLED for label in dataset.labels}
    return Manifest(
        format_version=3 if recipe.augmix or len(lacks_label) > 1 else 2 if all(lacks_label) else 1,
        dataset=dataset.name,
        benchmark=dataset.benchmark,
        backbone=BackboneRecord(
            name=model.name,
            source=model.source,
            fingerprint=model.fingerprint,
            image_size=model.image_size,
            logit_scale=model.logit_scale,
            architecture=model.architecture,
            facts=ModelFacts(
                is_resnet=model.is_resnet, is_vision_language=model.is_vision_language
            ),
        ),
        engine=engine,
        recipe=recipe,
        exif_rotation=dataset.exif_rotation,
        prompts=prompts.name,
        templates=prompts.templates,
        descriptions=prompts.descriptions,
        skipped=list(survey.problems),
        class_names=dataset.class_names,
        ignored=marks and {path: marks[path] for path in dataset.paths if path in marks},
        images=[
            ImageRecord(dataset.paths[i], dataset.labels[i], h) for i, h in enumerate(survey.hashes)
        ],
    )


def _stored_manifest(out: Path) -> Manifest | None:
    require_folder_path(out)
    # Listed once, as another rank may start the bank between two looks.
    entries = visible_entries(out) if out.exists() else []
    if out / MANIFEST_FILE in entries:
        return read_manifest(out)
    if entries:
        raise TTAError(f"{out} holds other files and is not a bank. Give a new or empty --out.")
    return None


def _refuse_to_mix(out: Path, stored: Manifest | None, wanted: Manifest, is_shrunk: bool) -> None:
    changed = differences(stored, wanted) if stored else []
    changed = [name for name in changed if not (is_shrunk and name.endswith("images"))]
    if changed == ["prompts"]:
        raise TTAError(
            f"{out} holds these images with other prompts. New prompts need no new bank: "
            "pass --prompts to `tta evaluate`."
        )
    if changed:
        raise TTAError(
            f"{out} holds a bank with different settings: {'; '.join(changed)}. "
            "Repeat its settings to resume it, or give another --out."
        )


def _remove_leftovers(out: Path, rank: Rank, manifest: Manifest) -> None:
    """Delete what a killed writer left of this rank's files. Others may be writing theirs."""
    own = {MANIFEST_FILE, *map(shard_file, rank.shards(manifest.shard_count))}
    own |= {TEXT_FILE} if rank.number == 0 else set()
    for leftover in out.glob(f".*{PARTIAL_SUFFIX}"):
        if leftover.name[1:].rsplit(".", 2)[0] in own:  # the name that it was to get
            leftover.unlink(missing_ok=True)


def _text(
    model: Backbone, names: list[str], prompts: Prompts, progress: bool
) -> dict[str, np.ndarray]:
    if not names:
        base = model.base_text_features.half().numpy()
        return {"text_features": base[:0], "base_text_features": base}
    text = {"text_features": PromptEncoder(model, names, prompts).text_features(progress)}
    if ties := describe_ties(text["text_features"], names):
        raise TTAError(ties)
    if (names, prompts.templates) != (imagenet_names(), [BASIC_TEMPLATE]):
        text["base_text_features"] = model.base_text_features
    arrays = {name: features.half().numpy() for name, features in text.items()}
    return arrays if prompts.context is None else arrays | {"context": prompts.context.numpy()}


def _write_shards(
    out: Path,
    dataset: Dataset,
    manifest: Manifest,
    rank: Rank,
    model: Backbone,
    engine: Engine,
    progress: bool,
) -> None:
    def load(record: ImageRecord) -> tuple[Image.Image, str]:
        path = dataset.file(record.path)
        if content_hash(path) != record.sha256:
            raise TTAError(f"{path} changed during encoding. Restore it, or give another --out.")
        try:
            return open_image(path, manifest.exif_rotation), record.sha256
        except Unreadable as error:
            content_hash(path)  # if it is still there, another survey would not skip it
            raise TTAError(str(error)) from None

    own = {index: manifest.shard_images(index) for index in rank.shards(manifest.shard_count)}
    wanted = {
        index: records
        for index, records in own.items()
        if read_arrays(out / shard_file(index), manifest.shard_tag(index)) is None
    }
    encoded = embed_images(model, engine, manifest.recipe, list(wanted.values()), load)
    total = sum(map(len, own.values()))
    done = total - sum(map(len, wanted.values()))
    title = f"encoding {manifest.dataset}" + (f", rank {rank.number}" if rank.total > 1 else "")
    with progress_bar(title, total, progress, initial=done) as bar:
        for index, records in wanted.items():
            features: list[np.ndarray] = []
            boxes: list[np.ndarray] = []
            for views, view_boxes in islice(encoded, len(records)):
                features.append(torch.from_numpy(views).half().numpy())  # faster than NumPy's
                boxes.append(view_boxes)
                bar.update()
            arrays = {"features": np.stack(features), "boxes": np.stack(boxes)}
            write_arrays(out / shard_file(index), arrays, manifest.shard_tag(index))
