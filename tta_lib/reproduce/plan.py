"""Which banks a profile uses, and how much of each dataset fits its time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tta_lib.data import Dataset, ViewRecipe, load_dataset, unlabelled_dataset
from tta_lib.data.benchmarks import BENCHMARKS
from tta_lib.data.discovery import find_sources, is_bank
from tta_lib.data.photos import write_example_photos
from tta_lib.evaluate.store import FOLDER as ANSWERS
from tta_lib.reproduce import old_pieces
from tta_lib.reproduce.settings import SAMPLE_BANKS, Settings
from tta_lib.reproduce.sources import Source, prepared_source, repeats
from tta_lib.support.errors import TTAError
from tta_lib.support.paths import SAMPLES
from tta_lib.support.runtime import pick_device
from tta_lib.support.text_files import readable


def plan_sources(settings: Settings) -> list[Source]:
    return plan_and_repeats(settings)[0]


def plan_and_repeats(
    settings: Settings, problems: list[str] | None = None
) -> tuple[list[Source], list[Source]]:
    """The sources to use, and those left out since a larger one has the same images.

    A dry run gives `problems`. What cannot be read is added to it, and nothing is written.
    """

    def each_readable(read: Callable[[Path], Any], paths: Iterable[Path]) -> Iterator[Any]:
        for path in paths:
            try:
                yield read(path)
            except TTAError as error:
                if problems is None:
                    raise
                problems.append(str(error))

    if settings.profile == "sample":
        bundled = (SAMPLES / "banks" / f"clip-{name}" for name in SAMPLE_BANKS)
        return [prepared_source(folder, settings.views) for folder in bundled], []
    assert settings.data
    root = Path(settings.data).expanduser().resolve()
    # A run's output may lie among the data, and its answers are parquet files too.
    paths = [p for p in find_sources(root) if ANSWERS not in p.relative_to(root).parts]
    if not paths and problems is None:
        raise TTAError(
            f"{settings.data} holds no dataset, no bank and no .npz of features. Expected folders "
            "that each have one subfolder for each class, a CoOp split_zhou_*.json, parquet files "
            "or webdataset shards."
        )
    files = [
        Source("tuning" if path.stem.endswith("-val") else "features", path)
        for path in paths
        if path.is_file() and path.suffix == ".npz"
    ]
    folders = [path for path in paths if path.is_dir() or path.suffix != ".npz"]
    chosen = root / Path(settings.regression_set).expanduser() if settings.regression_set else None
    banks = (path for path in folders if path != chosen and is_bank(path))
    prepared = list(each_readable(lambda path: prepared_source(path, settings.views), banks))
    datasets = [folder for folder in folders if not is_bank(folder)]
    regression = chosen or next((p for p in datasets if "regression" in p.name.lower()), None)
    if chosen:
        prepared = [source for source in prepared if source.role != "regression"]
        if is_bank(chosen):
            prepared.append(prepared_source(chosen, 1, is_regression=True))
    tests = each_readable(partial(_named, root), (p for p in datasets if p != regression))
    training = each_readable(
        _training_images, [regression] if regression and not is_bank(regression) else []
    )
    found = _image_sources(settings, list(tests), next(training, None))
    found += [_photos(settings)] * any(s.role == "views" for s in found) if problems is None else []
    sources = [replace(source, backbone=name) for name in settings.backbones for source in found]
    if settings.encode_minutes and pick_device(settings.device).type == "cpu":
        sources = _within_budget(sources, 60 * settings.encode_minutes, settings.seed)
    kept, left_out = _largest_of_each(prepared + sources)
    kept = _named_apart(kept, root)
    covered = {source.backbone for source in kept if source.role == "regression"}
    store = Path(settings.answers or "").expanduser()
    earlier = [
        *store.glob("_regression-*"),
        *store.parent.glob(f"{old_pieces.FOLDER}/regression-*"),
    ]
    for source in (prepared_source(path, 1, True) for path in earlier if settings.answers):
        kept += [source] * (source.backbone not in covered)
        covered.add(source.backbone)
    kept = _in_order(kept, settings.backbones)
    kept = _with_photos(kept, settings) if problems is None else kept
    return _with_stream(kept, bool(files)) + files, left_out


def _training_images(path: Path) -> Dataset:
    """RTA reads no labels, so any images will do. Table 10's row of true labels needs them."""
    with suppress(TTAError):
        return load_dataset(path)
    return unlabelled_dataset(path)


def _image_sources(
    settings: Settings, found: list[Dataset], regression: Dataset | None
) -> list[Source]:
    found.sort(key=lambda each: _rank(each.layout == "ImageNet", each.benchmark))
    tests, seed = [dataset for dataset in found if not dataset.multi_label], settings.seed
    sources = [
        Source(
            "multi-label", dataset=dataset.subset(settings.other_images, seed), views=settings.views
        )
        for dataset in found
        if dataset.multi_label
    ]
    for index, dataset in enumerate(tests):
        limit = settings.images if dataset.layout == "ImageNet" else settings.other_images
        source = Source("views", dataset=dataset.subset(limit, seed), views=settings.views)
        if dataset.benchmark:  # as TPT's code does, whose views the papers follow
            source = replace(source, augmix=BENCHMARKS[dataset.benchmark].family == "cross-domain")
        sources += [source, replace(source, shift="small-object")] if index == 0 else [source]
    # SURE needs a long stream. Without a benchmark's split, the largest dataset will do.
    streams = [
        d for d in tests if d.layout == "CoOp split" or (d.benchmark and d.layout != "ImageNet")
    ]
    for dataset in (
        streams or sorted(tests, key=lambda each: (len(each.class_names) < 1000, len(each)))[-1:]
    ):
        stream = dataset.subset(settings.stream_images, seed)
        sources.append(Source("stream", dataset=stream, prompts="ensemble-80"))
    if regression:
        images = regression.subset(max(12_000, *settings.row_counts), seed)
        sources.append(Source("regression", dataset=images))
    return sources


def _photos(settings: Settings) -> Source:
    photos = load_dataset(write_example_photos())
    return Source("photos", dataset=photos, views=settings.views)


def _named(root: Path, folder: Path) -> Dataset:
    name = folder.name if folder == root else folder.relative_to(root).as_posix()
    return replace(
        load_dataset(folder).labelled_part(), name=readable(name.removesuffix(".parquet"))
    )


def _rank(comes_first: bool, benchmark: str | None) -> tuple[bool, int]:
    """After those that come first, the benchmarks in the papers' order."""
    return not comes_first, [*BENCHMARKS, None].index(benchmark)


def _largest_of_each(sources: list[Source]) -> tuple[list[Source], list[Source]]:
    """An image counts once in a role. On a tie, the earlier source stays."""
    kept: dict[int, Source] = {}
    for place, source in sorted(enumerate(sources), key=lambda p: (-p[1].images, -p[1].views)):
        has_augmix = any(repeats(source, other) and other.augmix for other in kept.values())
        if has_augmix and source.path and source.role == "views" and not source.augmix:
            source = replace(source, role="crops")
        if not any(repeats(source, other) for other in kept.values()):
            kept[place] = source
    left_out = [source for place, source in enumerate(sources) if place not in kept]
    return [kept[place] for place in sorted(kept)], left_out


def _named_apart(sources: list[Source], root: Path) -> list[Source]:
    """Banks of different datasets can share a name, such as "test". Those take their folder's."""
    keys = [(source.title, source.backbone, source.role, source.shift) for source in sources]
    counts = Counter(keys)
    return [
        replace(source, name=source.path.relative_to(root).as_posix())
        if source.path and counts[key] > 1
        else source
        for source, key in zip(sources, keys, strict=True)
    ]


def _in_order(sources: list[Source], backbones: list[str]) -> list[Source]:
    """The lessons draw the first banks of a role, so a backbone that can run RTA leads. Among
    views, ImageNet's classes come first, and a shifted bank follows its clean one."""
    known = list(dict.fromkeys([*backbones, *(source.backbone for source in sources)]))
    roles = {(source.backbone, source.role) for source in sources}
    shifted = {(source.backbone, source.title) for source in sources if source.shift}

    def place(source: Source) -> tuple[object, ...]:
        name = source.backbone
        lacking = [(name, role) not in roles for role in ("views", "regression")]
        if source.role != "views":
            return lacking, known.index(name), _rank(False, source.benchmark), True, "", False
        rank = _rank(source.has_imagenet_classes, source.benchmark)
        is_alone = (name, source.title) not in shifted
        return lacking, known.index(name), rank, is_alone, source.title, bool(source.shift)

    return sorted(sources, key=place)


def _with_photos(sources: list[Source], settings: Settings) -> list[Source]:
    """The pictures need the example photos, on the backbone of the first multi-view bank."""
    first = next((source.backbone for source in sources if source.role == "views"), None)
    others = [source for source in sources if source.role != "photos"]
    if first is None:
        return others
    photos = next(
        (source for source in sources if (source.role, source.backbone) == ("photos", first)),
        None,
    ) or replace(_photos(settings), backbone=first)
    recipe = ViewRecipe(seed=settings.seed, min_area=settings.min_area, flip=settings.flip)
    is_bundled = first == "ViT-B/16" and recipe == ViewRecipe() and settings.views <= recipe.views
    if photos.dataset and is_bundled:
        photos = prepared_source(SAMPLES / "banks" / "clip-photos", settings.views)
    return [*others, photos]


def _with_stream(sources: list[Source], has_features: bool) -> list[Source]:
    """With no stream at all, the centre views of the largest bank will do."""
    banks = [source for source in sources if source.role == "views"]
    if has_features or not banks or any(source.role == "stream" for source in sources):
        return sources
    largest = max(banks, key=lambda source: (not source.shift, source.images))
    return [*sources, replace(largest, role="stream", views=1)]


def _within_budget(sources: list[Source], seconds: float, seed: int) -> list[Source]:
    """Take fewer images until the encoding fits. Single views may claim up to half of the time."""
    seconds = 0.9 * seconds - sum(s.seconds for s in sources if s.role == "photos")
    single = sum(s.seconds for s in sources if s.views == 1)
    multiple = sum(s.seconds for s in sources if s.views > 1 and s.role != "photos")
    for_single = min(single, max(seconds / 2, seconds - multiple))

    def cut(source: Source) -> Source:
        if source.role == "photos" or source.dataset is None:
            return source
        share = for_single / single if source.views == 1 else (seconds - for_single) / multiple
        limit = max(4, int(min(share, 1) * len(source.dataset)))
        return replace(source, dataset=source.dataset.subset(limit, seed))

    return [cut(source) for source in sources]
