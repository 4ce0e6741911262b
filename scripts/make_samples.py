"""Remake tta_lib/samples with `tta encode` and `tta train`: python scripts/make_samples.py DATA

tta_lib/samples/README.md says what DATA holds. Finished banks are only checked.
"""

import csv
import sys
import tempfile
from pathlib import Path

from tta_lib import load_bank
from tta_lib.bank import Bank
from tta_lib.bank.shards import write_arrays
from tta_lib.cli import main
from tta_lib.data.photos import write_example_photos
from tta_lib.models.prompt_encoder import PromptEncoder
from tta_lib.models.text_side import BUNDLED_CUPL, bundled_prompts_file, model_of, prompts_for
from tta_lib.support.paths import SAMPLES

BANKS = SAMPLES / "banks"


def tta(*arguments: object) -> None:
    if status := main([*map(str, arguments), "--device", "cpu"]):
        sys.exit(status)


def bundle_prompts(bank: Bank, name: str, descriptions: Path | None = None) -> None:
    """So that a lesson can change the prompts with no model."""
    prompts = prompts_for(bank, name, descriptions)
    features = PromptEncoder(model_of(bank, "cpu"), bank.class_names, prompts).text_features()
    path, tag = bundled_prompts_file(bank, BUNDLED_CUPL if descriptions else prompts)
    path.parent.mkdir(exist_ok=True)
    write_arrays(path, {"text_features": features.half().numpy()}, tag)


def credit_photographers(listing: Path) -> None:
    with listing.open(encoding="utf-8", newline="") as file:
        by_image = {row["image"]: row for row in csv.DictReader(file)}
    lines = [
        "# Photographers",
        "",
        "The photos behind the `flickr` and `clip-flickr` banks, all CC BY 2.0.",
        "",
    ]
    for path in load_bank(BANKS / "flickr").paths:
        row = by_image[Path(path).stem]
        # The listing spells a name's UTF-8 bytes as octal escapes.
        author = row["author"].strip().encode().decode("unicode_escape").encode("latin-1").decode()
        lines.append(f"- `{row['image']}`: {author}, <{row['source']}>")
    (SAMPLES / "PHOTOGRAPHERS.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def make_banks(data: Path, backbone: str, prefix: str, regressor: str) -> None:
    def encode(dataset: Path, name: str, *options: object) -> None:
        tta("encode", dataset, "--out", BANKS / f"{prefix}{name}", "--backbone", backbone, *options)

    flickr = data / "flickr-imagenet"
    encode(flickr, "flickr", "--limit", 160)
    encode(flickr, "flickr-small-object", "--limit", 160, "--shift", "small-object")
    encode(
        data / ("regression-images" if prefix else "imagenet-regression"),
        "regression",
        "--views",
        1,
    )
    if prefix:
        encode(data / "oxford_flowers", "stream", "--views", 1)
    else:
        encode(data / "caltech-101", "caltech101", "--views", 1, "--prompts", "ensemble-80")
    with tempfile.TemporaryDirectory() as scratch:
        encode(write_example_photos(Path(scratch)), "photos")
    pool, test = BANKS / f"{prefix}regression", BANKS / f"{prefix}flickr"
    tta("train", pool, "--exclude", test, "--out", SAMPLES / "regressors" / regressor)


def make_samples(data: Path) -> None:
    make_banks(data, "ViT-B/16", "clip-", "vit-b16")
    bundle_prompts(load_bank(BANKS / "clip-flickr"), "ensemble-7")
    flowers = load_bank(BANKS / "clip-stream")
    for name in ("ensemble-7-raw", "ensemble-80", "dataset"):
        bundle_prompts(flowers, name)
    bundle_prompts(flowers, "dataset+cupl", data / "cupl")
    make_banks(data, "pocket-rn18", "", "pocket-rn18")
    credit_photographers(data / "flickr-imagenet" / "CREDITS.csv")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    make_samples(Path(sys.argv[1]))
