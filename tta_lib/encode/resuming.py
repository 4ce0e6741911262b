"""Starting a bank, and telling whether one is finished or may be continued."""

import json
from dataclasses import asdict
from pathlib import Path

from tta_lib.bank.loading import missing_files
from tta_lib.bank.manifest import MANIFEST_FILE, TEXT_FILE, Manifest, read_manifest, shard_file
from tta_lib.bank.shards import read_arrays
from tta_lib.data.dataset import Dataset
from tta_lib.support.files import write_atomically


def write_manifest(folder: Path, manifest: Manifest) -> None:
    # One line for each setting and each image: small, and still easy to read and to diff.
    unused = {name for name in ("descriptions", "ignored") if getattr(manifest, name) is None}
    content = manifest.model_dump(exclude=unused) | {"recipe": manifest.recipe.stored()}
    images = ",\n".join(json.dumps(image) for image in content.pop("images"))
    settings = "".join(f'"{key}": {json.dumps(value)},\n' for key, value in content.items())
    text = f'{{\n{settings}"images": [\n{images}\n]\n}}\n'
    write_atomically(folder / MANIFEST_FILE, text.encode())


def is_whole(folder: Path) -> bool:
    """Whether `folder` holds a finished bank whose checksums all hold."""
    if not (folder / MANIFEST_FILE).exists():
        return False
    manifest = read_manifest(folder)
    tags = {shard_file(index): manifest.shard_tag(index) for index in range(manifest.shard_count)}
    tags[TEXT_FILE] = manifest.text_tag()
    return all(read_arrays(folder / name, tag) is not None for name, tag in tags.items())


def lost_images(folder: Path, stored: Manifest | None, now: Manifest, dataset: Dataset) -> bool:
    """Whether an unfinished bank differs from `now` just by images that can no longer be read."""
    if not stored or not missing_files(folder, stored) or len(now.images) >= len(stored.images):
        return False
    gone = {
        i.path for i in stored.images if not dataset.pack and not (dataset.root / i.path).exists()
    }
    gone |= set(now.skipped)
    return now.images == [image for image in stored.images if image.path not in gone]


def differences(stored: Manifest, other: Manifest) -> list[str]:
    """What stops `other` from continuing the `stored` bank. Renamed folders do not."""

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

    here, there = settings(stored), settings(other)
    if stored.backbone.architecture and other.backbone.architecture:
        here["architecture"], there["architecture"] = (
            m.backbone.architecture for m in (stored, other)
        )
    return [
        name if isinstance(value, list) else f"{name} ({value}, now {there[name]})"
        for name, value in here.items()
        if value != there[name]
    ]
