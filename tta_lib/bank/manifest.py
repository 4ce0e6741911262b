"""A bank's manifest.json: everything that decides what its files hold. See docs/formats.md."""

from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from tta_lib.bank.recipe import ViewRecipe
from tta_lib.support.errors import TTAError
from tta_lib.support.files import check_format, digest
from tta_lib.support.text_files import read_json

# 2 allows no labels, and 3 AugMix or only some labels. A bank is written as the lowest that fits.
FORMAT_VERSION = 3
MANIFEST_FILE = "manifest.json"
TEXT_FILE = "text.safetensors"
SHARD_SIZE = 64


class ImageRecord(NamedTuple):
    path: str
    label: int | list[int]
    sha256: str


class ModelFacts(BaseModel, frozen=True):
    is_resnet: bool = False
    is_vision_language: bool = True


def unrecorded_facts(backbone: str) -> ModelFacts:
    """For a feature file, and for a manifest that has no `facts`."""
    return {
        "RN50": ModelFacts(is_resnet=True),
        "pocket-rn18": ModelFacts(is_resnet=True, is_vision_language=False),
        "pocket-rn50": ModelFacts(is_resnet=True, is_vision_language=False),
        "pocket-vit-b16": ModelFacts(is_vision_language=False),
    }.get(backbone, ModelFacts())


class BackboneRecord(BaseModel):
    name: str
    source: str
    fingerprint: str
    image_size: int
    logit_scale: float = Field(gt=0, le=1e6)
    facts: ModelFacts | None = None
    architecture: str | None = None  # tells apart models that share their weights


class Manifest(BaseModel):
    """Written once, before the first shard, so that resuming never has to update it."""

    format_version: int = 1
    dataset: str
    benchmark: str | None = None
    backbone: BackboneRecord
    engine: str
    recipe: ViewRecipe
    exif_rotation: bool
    prompts: str
    templates: list[str]
    descriptions: dict[str, list[str]] | None = None
    shard_size: int = Field(default=SHARD_SIZE, ge=1)
    skipped: list[str] = []
    class_names: list[str]
    ignored: dict[str, list[int]] | None = None  # an image's path -> classes that mAP leaves out
    images: list[ImageRecord] = Field(min_length=1)

    @model_validator(mode="after")
    def _labels_have_names(self) -> Self:
        if len({type(image.label) for image in self.images}) > 1:
            raise ValueError("some images have one label, and others a list")
        if self.format_version > 1 and all(image.label == -1 for image in self.images):
            return self
        given = [i.label for i in self.images if i.label != -1 or self.format_version < 3]
        each = [label if isinstance(label, list) else [label] for label in given]
        each += (self.ignored or {}).values()
        if not all(0 <= label < len(self.class_names) for labels in each for label in labels):
            raise ValueError("a label has no class name")
        return self

    @property
    def shard_count(self) -> int:
        return -(-len(self.images) // self.shard_size)

    def shard_images(self, index: int) -> list[ImageRecord]:
        return self.images[index * self.shard_size : (index + 1) * self.shard_size]

    def shard_tag(self, index: int) -> str:
        """Ties a shard to its settings and images, so that one from elsewhere is noticed."""
        recipe = self.recipe.stored() | {"min_area": float(self.recipe.min_area)}
        return digest(
            self.backbone.fingerprint,
            self.engine,
            list(recipe.values()),
            self.exif_rotation,
            [image.sha256 for image in self.shard_images(index)],
        )

    def text_tag(self) -> str:
        return digest(self.backbone.fingerprint, self.templates, self.class_names)


def shard_file(index: int) -> str:
    return f"shard-{index:05d}.safetensors"


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    content = read_json(path) if path.exists() else None
    if not isinstance(content, dict) or content.get("format_version") is None:
        raise TTAError(
            f"{folder} is not a bank: it has no bank's {MANIFEST_FILE}. "
            "Make one from images with `tta encode DATASET --out BANK`."
        )
    check_format(folder, "bank", content, FORMAT_VERSION)
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise TTAError(
            f"{path} is damaged ({'.'.join(map(str, problem['loc']))}: {problem['msg']}). "
            "Restore it, or encode the dataset into a new folder."
        ) from None
