"""Remake tta_lib/samples with `tta encode` and `tta train`: python scripts/make_samples.py DATA

DATA holds flickr-imagenet, imagenet-regression and caltech-101. Finished banks are only checked.
"""

import csv
import sys
import tempfile
from pathlib import Path

from tta_lib import load_bank
from tta_lib.cli import main
from tta_lib.data.photos import write_example_photos
from tta_lib.encode.loading import SAMPLES

BACKBONE = "pocket-rn18"
BANKS = SAMPLES / "banks"


def tta(*arguments: object) -> None:
    if status := main([*map(str, arguments), "--device", "cpu"]):
        sys.exit(status)


def encode(dataset: Path, name: str, *options: object) -> None:
    tta("encode", dataset, "--out", BANKS / name, "--backbone", BACKBONE, *options)


def credit_photographers(listing: Path) -> None:
    with listing.open(encoding="utf-8", newline="") as file:
        by_image = {row["image"]: row for row in csv.DictReader(file)}
    lines = ["# Photographers", "", "The photos behind the `flickr` banks, all CC BY 2.0.", ""]
    for path in load_bank(BANKS / "flickr").paths:
        row = by_image[Path(path).stem]
        lines.append(f"- `{row['image']}`: {row['author'].strip()}, <{row['source']}>")
    (SAMPLES / "PHOTOGRAPHERS.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def make_samples(data: Path) -> None:
    flickr = data / "flickr-imagenet"
    encode(flickr, "flickr", "--limit", 160)
    encode(flickr, "flickr-small-object", "--limit", 160, "--shift", "small-object")
    encode(data / "imagenet-regression", "regression", "--views", 1)
    encode(data / "caltech-101", "caltech101", "--views", 1, "--prompts", "ensemble-80")
    with tempfile.TemporaryDirectory() as scratch:
        encode(write_example_photos(Path(scratch)), "photos")
    regressor = SAMPLES / "regressors" / BACKBONE
    tta("train", BANKS / "regression", "--exclude", BANKS / "flickr", "--out", regressor)
    credit_photographers(flickr / "CREDITS.csv")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    make_samples(Path(sys.argv[1]))
