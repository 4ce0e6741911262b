"""Finding the datasets, banks and feature files below a folder."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tta_lib.data.benchmarks import benchmark_at
from tta_lib.data.images import find_images, is_image, visible_entries
from tta_lib.data.layouts import listed_layout
from tta_lib.data.packs import packed_files, series


def _is_one_pack(folder: Path) -> bool:
    """dtd.parquet is a dataset of its own, and test-00000.parquet is a part of its folder's."""
    files = packed_files(folder)
    names = [series(file) for file in files]
    is_one = len(set(names)) == 1 and (len(names) > 1 or not names[0] or bool(benchmark_at(folder)))
    # An archive beside its unpacked images does not count.
    return is_one and (files[0].suffix == ".parquet" or next(find_images(folder), None) is None)


def _is_dataset(folder: Path) -> bool:
    folders = (entry for entry in visible_entries(folder) if entry.is_dir())
    class_folders = (f for f in folders if any(is_image(p.name) for p in visible_entries(f)))
    benchmark = benchmark_at(folder)
    if listed_layout(folder, nested=False) or (benchmark and benchmark.family == "natural shift"):
        return True
    return len(list(islice(class_folders, 2))) == 2


def is_bank(folder: Path) -> bool:
    """A run's results have a manifest too, but no shard or text features beside it."""
    return (folder / "manifest.json").is_file() and any(folder.glob("*.safetensors"))


def find_sources(folder: Path, depth: int = 3) -> Iterator[Path]:
    """Datasets, banks and .npz files, in a fixed order. `folder` may be one itself."""
    if is_bank(folder) or _is_one_pack(folder) or _is_dataset(folder):
        yield folder
        return
    for entry in visible_entries(folder):
        if entry.suffix in (".npz", ".parquet"):
            yield entry
        elif entry.is_dir() and depth:
            yield from find_sources(entry, depth - 1)
