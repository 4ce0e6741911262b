"""Which banks a profile uses, and how much of each dataset fits its time."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tta_lib.data import Dataset, load_dataset
from tta_lib.data.benchmarks import BENCHMARKS
from tta_lib.data.discovery import find_sources
from tta_lib.data.photos import write_example_photos
from tta_lib.encode.cost import encoding_seconds
from tta_lib.encode.loading import SAMPLES
from tta_lib.errors import TTAError
from tta_lib.files import cache_folder
from tta_lib.lessons.settings import Settings
from tta_lib.runtime import pick_device

__all__: list[str] = []

# views: many views of each test image. stream: one view of many. features: a stream that someone
# else encoded. tuning: the same, from a validation split. regression: RTA's training images.
Role = Literal["views", "multi-label", "stream", "features", "tuning", "regression", "photos"]


@dataclass(frozen=True)
class Source:
    """A stored bank (`path`), or a `dataset` that is encoded on first use."""

    role: Role
    path: Path | None = None
    dataset: Dataset | None = None
    backbone: str = ""
    views: int = 1
    shift: str | None = None
    prompts: str = "basic"

    @property
    def seconds(self) -> float:
        images = len(self.dataset) if self.dataset else 0
        return encoding_seconds(self.backbone, images * self.views)


def plan_sources(settings: Settings) -> list[Source]:
    if settings.profile == "sample":
        banks = SAMPLES / "banks"
        return [
            Source("views", banks / "flickr"),
            Source("views", banks / "flickr-small-object"),
            Source("stream", banks / "caltech101"),
            Source("regression", banks / "regression"),
            Source("photos", banks / "photos"),
        ]
    assert settings.data
    root = Path(settings.data).expanduser().resolve()
    paths = list(find_sources(root))
    if not paths:
        raise TTAError(
            f"{settings.data} holds no dataset and no .npz of features. Expected folders that each "
            "have one subfolder for each class, or a CoOp split_zhou_*.json."
        )
    files = [
        Source("tuning" if path.stem.endswith("-val") else "features", path)
        for path in paths
        if path.is_file()
    ]
    datasets = _image_sources(settings, root, [path for path in paths if path.is_dir()])
    sources = [replace(source, backbone=name) for name in settings.backbones for source in datasets]
    if settings.encode_minutes and pick_device(settings.device).type == "cpu":
        sources = _within_budget(sources, 60 * settings.encode_minutes, settings.seed)
    return sources + files


def _image_sources(settings: Settings, root: Path, folders: list[Path]) -> list[Source]:
    regression = next((path for path in folders if "regression" in path.name.lower()), None)
    if settings.regression_set:
        regression = root / Path(settings.regression_set).expanduser()
    found = [_named(folder, root) for folder in folders if folder != regression]
    # ImageNet's classes first, and the benchmarks in the papers' order.
    ranks = {name: rank for rank, name in enumerate(BENCHMARKS)}
    found.sort(
        key=lambda each: (each.layout != "ImageNet", ranks.get(each.benchmark or "", len(ranks)))
    )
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
        sources += [source, replace(source, shift="small-object")] if index == 0 else [source]
    # SURE needs a long stream. Without a benchmark's split, the largest dataset will do.
    streams = [dataset for dataset in tests if dataset.layout in ("CoOp split", "Aircraft")]
    for dataset in (
        streams or sorted(tests, key=lambda each: (len(each.class_names) < 1000, len(each)))[-1:]
    ):
        stream = dataset.subset(settings.stream_images, seed)
        sources.append(Source("stream", dataset=stream, prompts="ensemble-80"))
    if regression:
        sources.append(
            Source(
                "regression",
                dataset=load_dataset(regression).subset(max(12_000, *settings.row_counts), seed),
            )
        )
    if tests:
        photos = load_dataset(write_example_photos(cache_folder("photos")))
        sources.append(Source("photos", dataset=photos, views=settings.views))
    return sources


def _named(folder: Path, root: Path) -> Dataset:
    name = folder.name if folder == root else folder.relative_to(root).as_posix()
    return replace(load_dataset(folder), name=name)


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
