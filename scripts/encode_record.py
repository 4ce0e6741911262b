"""Encode the banks behind the record: python scripts/encode_record.py IMAGES OTHERS [NAME ...]

Those that are committed go to banks/, and the rest to OTHERS. banks/README.md says what IMAGES
holds. A finished bank is only checked. With names, only those banks are made.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tta_lib.cli import main

COMMITTED = Path(__file__).parent.parent / "banks"
SPLITS = ("eurosat", "ucf101", "caltech-101", "oxford_flowers")
TUNED_ON = ("eurosat", "ucf101", "oxford_flowers")  # our copy of Caltech101 has only its test split


def validation_split(dataset: Path, scratch: Path) -> Path:
    """CoOp's split file, with the validation images in the place of the test images."""
    source = next(dataset.glob("split_zhou_*.json"))
    parts = json.loads(source.read_text("utf-8"))
    path = scratch / source.name
    path.write_text(json.dumps(parts | {"val": [], "test": parts["val"]}))
    return path


def recipes(images: Path, others: Path, scratch: Path) -> Iterator[tuple[Path, str, list[object]]]:
    """Each bank's folder, its dataset, and the flags of `tta encode`."""
    resnet = ["--backbone", "RN50", "--engine", "bfloat16"]
    for name in SPLITS:
        yield COMMITTED / f"{name}-augmix", name, ["--limit", 150, "--augmix"]
        yield COMMITTED / name, name, ["--views", 1]
        yield others / f"{name}-crops", name, ["--limit", 25]
        yield others / f"{name}-rn50", name, ["--limit", 100, "--augmix", *resnet]
    for name in TUNED_ON:
        split = ["--split", validation_split(images / name, scratch)]
        yield others / f"{name}-tuning", name, ["--views", 1, *split]
        few = ["--limit", 80, "--views", 32, "--augmix"]
        yield others / f"{name}-augmix-tuning", name, [*few, *split]
    yield others / "caltech-101-rn50-stream", "caltech-101", ["--views", 1, *resnet]
    yield others / "regression-rn50", "regression-images", ["--views", 1, *resnet]
    yield COMMITTED / "imagenet-val", "imagenet-val", ["--views", 1]
    for name in ("pacs-sketch", "voc2012-subset"):
        yield others / name, name, ["--limit", 24, "--views", 20]
    reward = ["--limit", 24, "--views", 20, "--backbone", "siglip"]
    yield others / ".extras/voc2012-subset/reward", "voc2012-subset", reward


def encode_record(images: Path, others: Path, names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for out, dataset, flags in recipes(images, others, Path(scratch)):
            words = ["encode", images / dataset, "--out", out, *flags]
            if (out.name in names or not names) and (status := main(list(map(str, words)))):
                sys.exit(status)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    encode_record(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
