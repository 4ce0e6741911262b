"""Turning a plan's sources into banks. What has been encoded once comes from the cache."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tta_lib import load_bank
from tta_lib.bank import Bank
from tta_lib.bank.loading import bank_title, missing_files
from tta_lib.bank.manifest import read_manifest
from tta_lib.data import ViewRecipe
from tta_lib.data.benchmarks import BENCHMARKS, benchmark_named
from tta_lib.data.discovery import is_bank
from tta_lib.encode.cache import cached_bank_path
from tta_lib.encode.cost import bank_bytes, describe_cost
from tta_lib.encode.resuming import is_whole
from tta_lib.encode.writer import encode_dataset
from tta_lib.models.catalogue import cached_backbone
from tta_lib.reproduce.settings import Settings
from tta_lib.reproduce.sources import HOW_TO_ADD, Source
from tta_lib.support.folders import cache_folder, cache_root


def _recipe(source: Source, settings: Settings) -> ViewRecipe:
    cropping = settings.min_area, settings.flip, source.augmix
    return ViewRecipe(source.views, settings.seed, source.shift, *cropping)


def cache_path(source: Source, settings: Settings) -> Path:
    assert source.dataset
    recipe, engine, device = _recipe(source, settings), settings.engine, settings.device
    return cached_bank_path(source.dataset, source.backbone, recipe, source.prompts, engine, device)


def needs_encoding(source: Source, settings: Settings) -> bool:
    """A quick look, for planning. `open_source` checks each file's content too."""
    if source.dataset is None:
        return False
    path = cache_path(source, settings)
    return not is_bank(path) or bool(missing_files(path, read_manifest(path)))


def benchmark_of_file(path: Path) -> str | None:
    """dtd-test.npz and dtd.npz hold DTD."""
    benchmark = benchmark_named(path.stem.removesuffix("-test"))
    return benchmark.name if benchmark else None


def open_source(source: Source, settings: Settings) -> Bank:
    if source.dataset is None:
        assert source.path
        bank = load_bank(source.path)
        if source.role == "features":
            bank = replace(bank, benchmark=benchmark_of_file(source.path))
        # Prepared banks may differ in their views. Asking too many of the bundled ones is an error.
        wanted = settings.views if settings.profile == "sample" else source.views
        limits = {
            "views": settings.images if source.has_imagenet_classes else settings.other_images,
            "multi-label": settings.other_images,
            "stream": settings.stream_images,
            "features": settings.stream_images,
        }
        bank = bank.subset(limits.get(source.role), settings.seed)
        if source.manifest:
            bank = bank.take(views=wanted if source.role == "views" else source.views)
            bank = replace(bank, name=bank_title(source.title, source.shift))
        return bank
    path = cache_path(source, settings)
    if not is_whole(path):
        cache_folder("banks", must_last=True)
        encode_dataset(
            source.dataset,
            path,
            backbone=cached_backbone(source.backbone, settings.device),
            recipe=_recipe(source, settings),
            prompts=source.prompts,
            engine=settings.engine,
            skip_unreadable=settings.skip_unreadable,
            progress=settings.progress,
        )
    return replace(load_bank(path), name=bank_title(source.dataset.name, source.shift))


def _line(source: Source) -> str:
    if not source.images:
        assert source.path
        return f"  {source.role:12} {source.path.name}"
    backbone = source.manifest.backbone.name if source.manifest else source.backbone
    return (
        f"  {source.role:12} {bank_title(source.title, source.shift)}: "
        f"{source.images:,} images x {source.views} views"
        f"{' with AugMix' * source.augmix}, {backbone}"
    )


def describe_plan(
    sources: list[Source], settings: Settings, left_out: Sequence[Source] = ()
) -> str:
    """What was found, which of the papers' datasets are missing, and what encoding will cost."""
    lines, seconds, size = [f"Profile {settings.profile}. Found:"], 0.0, 0
    for source in sources:
        if source.dataset is None:
            lines.append(f"{_line(source)} (already encoded)")
            continue
        wanted, images = needs_encoding(source, settings), len(source.dataset)
        seconds += wanted * source.seconds
        size += wanted * bank_bytes(source.backbone, images * source.views)
        lines.append(_line(source) + ("" if wanted else " (cached)"))
    if left_out:
        lines += ["Left out, as one above is as large and has its place:", *map(_line, left_out)]
    if settings.profile != "sample":
        found = {source.benchmark for source in sources}
        missing = [each for name, each in BENCHMARKS.items() if name not in found]
        lines.append(f"Missing {len(missing)} of the papers' {len(BENCHMARKS)} image datasets.")
        if settings.profile == "paper":
            lines += [f"  {each.advice()}" for each in missing]
        if all(source.role != "regression" for source in sources):
            lines.append(f"Missing {HOW_TO_ADD['regression']}.")
    if seconds:
        lines.append(f"Encoding takes {describe_cost(seconds, size)} in {cache_root() / 'banks'}.")
        lines.append("The notebooks' own time comes on top of that.")
    return "\n".join(lines)
