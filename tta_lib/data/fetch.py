"""Downloading a benchmark through torchvision, and describing it so that we can read it."""

import json
import tarfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tta_lib.data.benchmarks import BENCHMARKS, benchmark_named
from tta_lib.data.coop import FETCHED_SPLIT
from tta_lib.data.images import find_images
from tta_lib.support.errors import TTAError, first_line, unknown
from tta_lib.support.files import require_folder_path
from tta_lib.support.folders import staged_folder
from tta_lib.support.ownership import require_ours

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


def _is_aircraft_unfinished(out: Path) -> bool:
    """torchvision has no checksum for it, and takes half of an archive or folder for the whole."""
    archive = out / "fgvc-aircraft-2013b.tar.gz"
    if not archive.exists():
        return any(out.glob(f"{archive.name}.damaged-*"))
    try:
        with tarfile.open(archive) as content:
            return not all((out / name).exists() for name in content.getnames())
    except (tarfile.TarError, EOFError, OSError, zlib.error):
        archive.rename(f"{archive}.damaged-{uuid.uuid4().hex[:8]}")
        return True


@contextmanager
def _set_aside(folder: Path) -> Iterator[None]:
    """Let `folder` be unpacked afresh, and then put back whatever was added or changed in it."""
    aside = folder.with_name(f"{folder.name}.before-fetch")
    if folder.exists() and not aside.exists():  # which a killed run leaves
        folder.rename(aside)
    try:
        yield
    finally:
        for old in sorted(aside.rglob("*"), reverse=True):
            new = folder / old.relative_to(aside)
            if old.is_dir() and not old.is_symlink():
                new.mkdir(parents=True, exist_ok=True)
                old.rmdir()
            elif new.is_file() and new.read_bytes().startswith(old.read_bytes()):
                old.unlink()  # the same, or cut short
            else:
                new.parent.mkdir(parents=True, exist_ok=True)
                old.replace(new)
        if aside.exists():
            aside.rmdir()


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
    require_ours(out, "tta fetch", [FETCHED_SPLIT])
    try:
        with ExitStack() as stack:
            if benchmark.name == "VOC2007":  # which torchvision unpacks again each time
                stack.enter_context(_set_aside(out / "VOCdevkit"))
            if benchmark.name == "Aircraft" and _is_aircraft_unfinished(out):
                stack.enter_context(_set_aside(out / "fgvc-aircraft-2013b"))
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
        with staged_folder(out, "tta fetch") as stage:
            (stage / FETCHED_SPLIT).write_text(json.dumps({"note": note, "test": rows}))
    return out
