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
RECORD_BANKS = Path(__file__).parent.parent / "banks"


def tta(*arguments: object) -> None:
    if status := main([*map(str, arguments), "--device", "cpu"]):
        sys.exit(status)


def bundle_prompts(bank: Bank, name: str, descriptions: Path | None = None) -> None:
    """So that a lesson can change the prompts with no model."""
    prompts = prompts_for(bank, name, descriptions)
    path, tag = bundled_prompts_file(bank, BUNDLED_CUPL if descriptions else prompts)
    if not path.exists():
        features = PromptEncoder(model_of(bank, "cpu"), bank.class_names, prompts).text_features()
        path.parent.mkdir(exist_ok=True)
        write_arrays(path, {"text_features": features.half().numpy()}, tag)


def credit_photographers(listing: Path) -> None:
    with listing.open(encoding="utf-8", newline="") as file:
        by_image = {row["image"]: row for row in csv.DictReader(file)}
    lines = [
        "# Photographers",
        "",
        "The photos behind the `clip-flickr` banks, all CC BY 2.0.",
        "",
    ]
    for path in load_bank(BANKS / "clip-flickr").paths:
        row = by_image[Path(path).stem]
        # The listing spells a name's UTF-8 bytes as octal escapes.
        author = row["author"].strip().encode().decode("unicode_escape").encode("latin-1").decode()
        lines.append(f"- `{row['image']}`: {author}, <{row['source']}>")
    (SAMPLES / "PHOTOGRAPHERS.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def make_banks(data: Path) -> None:
    def encode(dataset: Path, name: str, *options: object) -> None:
        tta("encode", dataset, "--out", BANKS / f"clip-{name}", *options)

    flickr = data / "flickr-imagenet"
    encode(flickr, "flickr", "--limit", 160)
    encode(flickr, "flickr-small-object", "--limit", 160, "--shift", "small-object")
    encode(data / "regression-images", "regression", "--views", 1)
    encode(data / "oxford_flowers", "stream", "--views", 1)
    with tempfile.TemporaryDirectory() as scratch:
        encode(write_example_photos(Path(scratch)), "photos")


def make_regressors(data: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        pocket, flags = Path(scratch, "bank"), ("--backbone", "pocket-rn18", "--views", 1)
        tta("encode", data / "imagenet-regression", "--out", pocket, *flags)
        for name, pool in {"vit-b16": BANKS / "clip-regression", "pocket-rn18": pocket}.items():
            out = SAMPLES / "regressors" / name
            tta("train", pool, "--exclude", BANKS / "clip-flickr", "--out", out)


def make_prompts(cupl: Path) -> None:
    """Those of the record's four benchmarks too, so that `make record` needs no model."""
    bundle_prompts(load_bank(BANKS / "clip-flickr"), "ensemble-7")
    for split in ("caltech-101", "oxford_flowers", "ucf101", "eurosat"):
        bank = load_bank(RECORD_BANKS / split)
        for name in ("ensemble-7", "ensemble-7-raw", "ensemble-80", "dataset"):
            bundle_prompts(bank, name)
        bundle_prompts(bank, "dataset+cupl", cupl)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    data = Path(sys.argv[1])
    make_banks(data)
    make_regressors(data)
    make_prompts(data / "cupl")
    credit_photographers(data / "flickr-imagenet" / "CREDITS.csv")
