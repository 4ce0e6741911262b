"""Downloading a benchmark through torchvision, and describing it so that we can read it."""

import json
import re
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


def _listing(name: str, fetched: Any) -> list[tuple[Path, int, str]]:
    """Each image's path, label and class name. torchvision has no common way to ask."""
    if name == "Caltech101":
        # Faces_easy repeats Faces, and the papers drop it too.
        names = [category for category in fetched.categories if category != "Faces_easy"]
        root = Path(fetched.root, "101_ObjectCategories")
        return [(path, i, n) for i, n in enumerate(names) for path in find_images(root / n)]
    if name == "EuroSAT":
        names = [re.sub(r"(?<=[a-z])(?=[A-Z])", " ", each) for each in fetched.classes]
        return [(Path(path), label, names[label]) for path, label in fetched.samples]
    paths = fetched._images if name == "Pets" else fetched._image_files
    names = [each.replace("/", " ") for each in fetched.classes]
    return sorted((path, i, names[i]) for path, i in zip(paths, fetched._labels, strict=True))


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
    try:
        fetched = getattr(datasets, kind)(str(out), download=True, **arguments)
    except (OSError, RuntimeError) as error:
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
