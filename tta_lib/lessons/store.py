"""Turning a plan's sources into banks. What has been encoded once comes from the cache."""

import re
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path

from tta_lib.data import ViewRecipe
from tta_lib.encode import Bank, encode_dataset, load_backbone, load_bank
from tta_lib.encode.loading import bank_title, is_whole
from tta_lib.files import cache_folder, digest
from tta_lib.lessons.plan import Source
from tta_lib.lessons.settings import Settings
from tta_lib.runtime import pick_device

__all__: list[str] = []

cached_backbone = lru_cache(maxsize=1)(load_backbone)


def _recipe(source: Source, settings: Settings) -> ViewRecipe:
    return ViewRecipe(source.views, settings.seed, source.shift)


def _stamps(paths: list[Path]) -> list[tuple[str, int, int]]:
    stats = ((path, path.stat()) for path in paths if path.exists())
    return [(str(path), stat.st_size, stat.st_mtime_ns) for path, stat in stats]


def cache_path(source: Source, settings: Settings) -> Path:
    """Named after all that decides the bank, so that changed files or settings get a new one."""
    dataset = source.dataset
    assert dataset
    key = digest(
        _stamps([dataset.root / path for path in dataset.paths]),
        _stamps(sorted(Path(source.backbone).expanduser().glob("*"))),
        [dataset.labels, dataset.class_names, source.backbone, source.prompts],
        [settings.engine, pick_device(settings.device).type, asdict(_recipe(source, settings))],
    )
    return cache_folder("banks") / f"{re.sub(r'[^A-Za-z0-9]+', '-', dataset.name)}-{key[:12]}"


def needs_encoding(source: Source, settings: Settings) -> bool:
    return source.dataset is not None and not is_whole(cache_path(source, settings))


def open_source(source: Source, settings: Settings) -> Bank:
    if source.dataset is None:
        assert source.path
        bank = load_bank(source.path)
        limits = {
            "views": settings.images,
            "stream": settings.stream_images,
            "features": settings.stream_images,
        }
        bank = bank.subset(limits.get(source.role), settings.seed)
        return bank.take(views=settings.views) if source.role in ("views", "photos") else bank
    path = cache_path(source, settings)
    if not is_whole(path):
        encode_dataset(
            source.dataset,
            path,
            backbone=cached_backbone(source.backbone, settings.device),
            recipe=_recipe(source, settings),
            prompts=source.prompts,
            engine=settings.engine,
            progress=settings.progress,
        )
    return replace(load_bank(path), name=bank_title(source.dataset.name, source.shift))


def describe_plan(sources: list[Source], settings: Settings) -> str:
    lines, seconds = [], 0.0
    for source in sources:
        if source.dataset is None:
            assert source.path
            lines.append(f"  {source.role:10} {source.path.name}: already encoded")
            continue
        wanted = needs_encoding(source, settings)
        seconds += source.seconds * wanted
        lines.append(
            f"  {source.role:10} {bank_title(source.dataset.name, source.shift)}: "
            f"{len(source.dataset)} images x {source.views} views, {source.backbone}"
            + ("" if wanted else " (cached)")
        )
    if seconds:
        lines.append(
            f"Encoding takes about {seconds / 60:.0f} min on two CPU cores, less on a GPU."
        )
    return "\n".join([f"Profile {settings.profile}:", *lines])
