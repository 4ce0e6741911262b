"""A bank's manifest.json: everything that decides what its files hold. See docs/formats.md."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from tta_lib.bank.recipe import ViewRecipe
from tta_lib.errors import TTAError
from tta_lib.files import digest, write_atomically
from tta_lib.text_files import read_json

__all__: list[str] = []

FORMAT_VERSION = 1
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
    logit_scale: float = Field(gt=0)
    facts: ModelFacts | None = None
    architecture: str | None = None  # tells apart models that share their weights


class Manifest(BaseModel):
    """Written once, before the first shard, so that resuming never has to update it."""

    format_version: int = FORMAT_VERSION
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
    images: list[ImageRecord] = Field(min_length=1)

    @model_validator(mode="after")
    def _labels_have_names(self) -> Self:
        each = (i.label if isinstance(i.label, list) else [i.label] for i in self.images)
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
        recipe = self.recipe
        return digest(
            self.backbone.fingerprint,
            self.engine,
            [recipe.views, recipe.seed, recipe.shift, float(recipe.min_area), recipe.flip],
            self.exif_rotation,
            [image.sha256 for image in self.shard_images(index)],
        )

    def text_tag(self) -> str:
        return digest(self.backbone.fingerprint, self.templates, self.class_names)

    def differences(self, other: "Manifest") -> list[str]:
        """What stops `other` from continuing this bank. Renamed folders do not."""

        def settings(manifest: Manifest) -> dict[str, object]:
            backbone = manifest.backbone
            return {
                "backbone": f"{backbone.fingerprint[:12]} at scale {backbone.logit_scale:g}",
                "engine": manifest.engine,
                **asdict(manifest.recipe),
                "exif_rotation": manifest.exif_rotation,
                "prompts": manifest.templates,
                "class names": manifest.class_names,
                "images": manifest.images,
                "unreadable images": manifest.skipped,
            }

        here, there = settings(self), settings(other)
        if self.backbone.architecture and other.backbone.architecture:
            here["architecture"], there["architecture"] = (
                m.backbone.architecture for m in (self, other)
            )
        return [
            name if isinstance(value, list) else f"{name} ({value}, now {there[name]})"
            for name, value in here.items()
            if value != there[name]
        ]


def shard_file(index: int) -> str:
    return f"shard-{index:05d}.safetensors"


def write_manifest(folder: Path, manifest: Manifest) -> None:
    # One line for each setting and each image: small, and still easy to read and to diff.
    content = manifest.model_dump(exclude=set() if manifest.descriptions else {"descriptions"})
    images = ",\n".join(json.dumps(image) for image in content.pop("images"))
    settings = "".join(f'"{key}": {json.dumps(value)},\n' for key, value in content.items())
    text = f'{{\n{settings}"images": [\n{images}\n]\n}}\n'
    write_atomically(folder / MANIFEST_FILE, text.encode())


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    content = read_json(path) if path.exists() else None
    version = content.get("format_version") if isinstance(content, dict) else None
    if version is None:
        raise TTAError(
            f"{folder} is not a bank: it has no bank's {MANIFEST_FILE}. "
            "Make one from images with `tta encode DATASET --out BANK`."
        )
    if version != FORMAT_VERSION:
        raise TTAError(
            f"{folder} has bank format {version!r}, and this tta_lib reads format "
            f"{FORMAT_VERSION}. Upgrade tta_lib."
        )
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise TTAError(
            f"{path} is damaged ({'.'.join(map(str, problem['loc']))}: {problem['msg']}). "
            "Restore it, or encode the dataset into a new folder."
        ) from None
