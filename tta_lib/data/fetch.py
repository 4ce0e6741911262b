"""Downloading a benchmark through torchvision, and describing it so that we can read it."""

import json
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tta_lib.data.benchmarks import BENCHMARKS, benchmark_named
from tta_lib.data.coop import FETCHED_SPLIT
from tta_lib.data.images import find_images
from tta_lib.errors import TTAError, first_line, unknown
from tta_lib.files import require_folder_path, write_atomically

__all__ = ["fetch_dataset"]

_RESPLIT = "this is torchvision's test split, not the papers' (CoOp's), so accuracies will differ."
_UNSPLIT = "torchvision has no test split, so this is every image, not the papers' (CoOp's) split."
# A benchmark -> torchvision's class, its arguments, and how it differs from the papers' data.
_DOWNLOADS: dict[str, tuple[str, dict[str, str], str | None]] = {
    "Aircraft": ("FGVCAircraft", {"split": "test"}, None),
    "Caltech101": ("Caltech101", {}, _UNSPLIT),
    "DTD": ("DTD", {"split": "test"}, _RESPLIT),
    "EuroSAT": ("EuroSAT", {}, _UNSPLIT),
    "Flowers": ("Flowers102", {"split": "test"}, _RESPLIT),
    "Food101": ("Food101", {"split": "test"}, _RESPLIT),
    "Pets": ("OxfordIIITPet", {"split": "test"}, None),
    "SUN397": ("SUN397", {}, _UNSPLIT),
    "VOC2007": ("VOCDetection", {"year": "2007", "image_set": "test"}, None),
}


# Where CoOp, whose names the papers' prompts use, renames a class.
_RENAMED = {
    "airplanes": "airplane",
    "Faces": "face",
    "Leopards": "leopard",
    "Motorbikes": "motorbike",
    "AnnualCrop": "Annual Crop Land",
    "HerbaceousVegetation": "Herbaceous Vegetation Land",
    "Highway": "Highway or Road",
    "Industrial": "Industrial Buildings",
    "Pasture": "Pasture Land",
    "PermanentCrop": "Permanent Crop Land",
    "Residential": "Residential Buildings",
    "SeaLake": "Sea or Lake",
    "pink-yellow dahlia?": "pink-yellow dahlia",
}


def _listing(name: str, fetched: Any) -> Iterator[tuple[Path, int, str]]:
    """Each image's path, label and class name. torchvision has no common way to ask."""
    if name == "Caltech101":
        # Faces_easy repeats Faces, and the papers drop it too.
        names = [category for category in fetched.categories if category != "Faces_easy"]
        root = Path(fetched.root, "101_ObjectCategories")
        rows = [(path, i) for i, each in enumerate(names) for path in find_images(root / each)]
    elif name == "EuroSAT":
        names, rows = fetched.classes, [(Path(path), i) for path, i in fetched.samples]
    else:
        paths = fetched._images if name == "Pets" else fetched._image_files
        names, rows = fetched.classes, sorted(zip(paths, fetched._labels, strict=True))
    for path, label in rows:
        own = names[label].lower().replace(" ", "_") if name == "Pets" else names[label]
        yield path, label, " ".join(reversed(_RENAMED.get(own, own).split("/")))  # indoor church


def _drop_unfinished_aircraft(out: Path) -> None:
    """torchvision has no checksum for it, and takes half of an archive or folder for the whole."""
    archive, folder = out / "fgvc-aircraft-2013b.tar.gz", out / "fgvc-aircraft-2013b"
    if not archive.exists():
        return
    try:
        with tarfile.open(archive) as content:
            is_unpacked = all((out / name).exists() for name in content.getnames())
    except (tarfile.TarError, EOFError, OSError, zlib.error):
        archive.unlink()
        is_unpacked = False
    if not is_unpacked:
        shutil.rmtree(folder, ignore_errors=True)


def fetch_dataset(name: str, out: str | Path) -> Path:
    """Download a benchmark into `out`, which `load_dataset` can then read."""
    from torchvision import datasets

    benchmark, out = benchmark_named(name), Path(out).expanduser()
    if benchmark is None:
        raise unknown("dataset", name, BENCHMARKS)
    if benchmark.name not in _DOWNLOADS:
        raise TTAError(f"torchvision cannot download {benchmark.name}. {benchmark.advice()}")
    require_folder_path(out)
    kind, arguments, note = _DOWNLOADS[benchmark.name]
    if benchmark.name == "SUN397" and not (out / "SUN397").is_dir():
        raise TTAError(
            "SUN397's address no longer works, so torchvision cannot download it. Unpack a copy of "
            f"SUN397.tar.gz in {out}, and run this again to list it."
        )
    if benchmark.name == "Aircraft":
        _drop_unfinished_aircraft(out)
    try:
        fetched = getattr(datasets, kind)(str(out), download=True, **arguments)
    except (OSError, RuntimeError, EOFError, tarfile.TarError) as error:
        raise TTAError(
            f"torchvision could not download {benchmark.name} ({first_line(error)}). "
            f"Try again, or lay it out by hand: {benchmark.advice()}"
        ) from error
    if benchmark.name not in ("Aircraft", "VOC2007"):  # whose own lists are read as they are
        rows = [
            (path.relative_to(out).as_posix(), *rest)
            for path, *rest in _listing(benchmark.name, fetched)
        ]
        write_atomically(out / FETCHED_SPLIT, json.dumps({"note": note, "test": rows}).encode())
    return out
