"""One input of a run, and what a stored bank's manifest says about its role."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tta_lib.bank.manifest import Manifest, read_manifest
from tta_lib.data import Dataset
from tta_lib.data.benchmarks import BENCHMARKS
from tta_lib.data.dataset import UNLABELLED
from tta_lib.data.photos import PHOTOS_DATASET
from tta_lib.encode.cost import encoding_seconds
from tta_lib.support.errors import TTAError

# views: many views of each test image. stream: one view of many. features: a stream that someone
# else encoded. tuning: a stream from a validation split. regression: RTA's training images.
# crops: a bank without AugMix, of a dataset that has one with it.
Role = Literal[
    "views", "crops", "multi-label", "stream", "features", "tuning", "tuning-views", "regression",
    "photos",
]  # fmt: skip
HOW_TO_ADD = dict.fromkeys(["views", "photos", "stream"], "a folder of labelled images") | {
    "regression": "a regression set for RTA: --set regression_set=DIR. Its paper draws 12,000 "
    "images from ImageNet-12K's validation split. Any varied photos that are in no test set will "
    "do, such as ImageNet's training images, and they need no labels"
}


@dataclass(frozen=True)
class Source:
    """A stored bank (`path`), or a `dataset` that is encoded on first use."""

    role: Role
    path: Path | None = None
    dataset: Dataset | None = None
    backbone: str = ""  # what `load_backbone` takes
    views: int = 1
    shift: str | None = None
    augmix: bool = False
    prompts: str = "basic"
    manifest: Manifest | None = None  # of a prepared bank
    name: str = ""  # in place of the bank's own

    @property
    def seconds(self) -> float:
        images = len(self.dataset) if self.dataset else 0
        return encoding_seconds(self.backbone, images * self.views)

    @property
    def title(self) -> str:
        """The dataset's name, without its shift."""
        own = self.manifest.dataset if self.manifest else self.dataset.name if self.dataset else ""
        return self.name or own

    @property
    def benchmark(self) -> str | None:
        described = self.manifest or self.dataset
        return described.benchmark if described else None

    @property
    def has_imagenet_classes(self) -> bool:
        if self.dataset:
            return self.dataset.layout == "ImageNet"
        if self.benchmark:
            return BENCHMARKS[self.benchmark].family == "natural shift"
        return bool(self.manifest and len(self.manifest.class_names) == 1000)

    @property
    def images(self) -> int:
        return len(self.manifest.images if self.manifest else self.dataset or ())


def prepared_source(folder: Path, most_views: int, is_regression: bool | None = None) -> Source:
    """A bank from `tta encode`, in the role that its dataset would have with that many views."""
    manifest = read_manifest(folder)
    if is_regression is None:
        is_regression = "regression" in f"{folder.name} {manifest.dataset}".lower()
    role: Role
    if not is_regression and any(image.label == UNLABELLED for image in manifest.images):
        raise TTAError(
            f"{folder} has no labels for some or all of its images, and the lessons score every "
            "one. Move it away, give it as regression_set, or put its dataset in its place."
        )
    if is_regression:
        role = "regression"
    elif isinstance(manifest.images[0].label, list):
        role = "multi-label"
    elif manifest.dataset == PHOTOS_DATASET:
        role = "photos"
    elif folder.name.endswith("-tuning"):
        role = "tuning" if manifest.recipe.views == 1 else "tuning-views"
    else:
        role = "stream" if manifest.recipe.views == 1 else "views"
    return Source(
        role,
        folder,
        backbone=manifest.backbone.source,
        views=min(most_views, manifest.recipe.views),
        shift=manifest.recipe.shift,
        augmix=manifest.recipe.augmix,
        prompts=manifest.prompts,
        manifest=manifest,
    )


def repeats(one: Source, other: Source) -> bool:
    """Whether two sources would put some of the same images into one role, on one backbone."""
    if (one.role, one.backbone, one.shift) != (other.role, other.backbone, other.shift):
        return False
    if one.role in ("regression", "photos"):  # a backbone needs just one of each
        return True
    if one.manifest and other.manifest:
        hashes = {image.sha256 for image in one.manifest.images}
        return any(image.sha256 in hashes for image in other.manifest.images)
    # A dataset is not hashed until it is encoded.
    is_mixed = bool(one.manifest) != bool(other.manifest)
    return is_mixed and Path(one.title).name == Path(other.title).name
