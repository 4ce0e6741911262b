"""Datasets that a list describes: CoOp's split files, and FGVC-Aircraft's own."""

from collections.abc import Iterator
from pathlib import Path

from tta_lib.data.benchmarks import benchmark_at, benchmark_named
from tta_lib.data.dataset import Dataset
from tta_lib.data.images import visible_entries
from tta_lib.data.lines import read_lines, tidy_name
from tta_lib.support.errors import TTAError, some, warn
from tta_lib.support.text_files import read_json

FETCHED_SPLIT = "split_torchvision.json"  # written by `tta fetch`, in the same form
_PREFIX = "split_zhou_"
Entry = tuple[str, int, str]


def _splits_in(folder: Path) -> list[Path]:
    entries = visible_entries(folder) if folder.is_dir() else []
    return [
        p for p in entries if p.name.lower().startswith(_PREFIX) and p.suffix.lower() == ".json"
    ]


def find_split(root: Path) -> Path | None:
    """The split file in `root`, or in a data_splits folder nearby, where TPT keeps them."""
    splits = _splits_in(root)
    if len(splits) > 1:
        raise TTAError(f"{root} has several split files: {some(splits)}. Pick one with --split.")
    if benchmark := benchmark_at(root):
        for above in (*root.absolute().parents[:2], Path.cwd()):
            nearby = _splits_in(above / "data_splits") + _splits_in(above / "data" / "data_splits")
            splits += [p for p in nearby if benchmark_named(p.stem[len(_PREFIX) :]) == benchmark]
    return next((path for path in (*splits, root / FETCHED_SPLIT) if path.is_file()), None)


def _entries(split: Path, content: object, part: str) -> list[Entry]:
    rows = content.get(part) or [] if isinstance(content, dict) else []
    entries = []
    for row in rows if isinstance(rows, list) else [rows]:
        match row:
            case [str(path), int(label) | float(label) | str(label), str(name)] if (
                number := str(label).strip().removesuffix(".0")
            ).isdecimal():
                entries.append((path.strip().replace("\\", "/"), int(number), tidy_name(name)))
            case _:
                raise TTAError(
                    f"{split}: the {part} entry {str(row)[:80]} is not [path, label, class name]. "
                    'Write it like ["Faces/image_0426.jpg", 0, "face"].'
                )
    return entries


def _folders_below(root: Path, depth: int = 3) -> Iterator[Path]:
    """Nearest first."""
    level = [root]
    for _ in range(depth):
        yield from level
        level = [entry for folder in level for entry in visible_entries(folder) if entry.is_dir()]
    yield from level


def load_coop(root: Path, split: Path) -> Dataset:
    content = read_json(split)
    test = _entries(split, content, "test")
    if not test:
        raise TTAError(f'{split} has no "test" entries. Use the split file that CoOp publishes.')
    # A class can be missing from a cut-down test list and still belong to the task.
    names: dict[int, str] = {}
    for _, label, name in (
        test + _entries(split, content, "train") + _entries(split, content, "val")
    ):
        if names.setdefault(label, name) != name:
            raise TTAError(f"{split} calls label {label} both {names[label]!r} and {name!r}.")
    if gaps := [label for label in range(len(names)) if label not in names]:
        raise TTAError(f"{split} has no entry for label {some(gaps)}. Labels must count from 0.")
    if note := content.get("note"):
        warn(f"{root}: {note}")

    paths = [path for path, _, _ in test]
    holders = (f for f in _folders_below(root) if any((f / path).exists() for path in paths[:20]))
    image_root = next(holders, None)
    if image_root is None:
        raise TTAError(
            f"{split} lists {paths[0]}, which is not below {root}. Unpack the images there."
        )
    benchmark = benchmark_named(split.stem[len(_PREFIX) :])
    return Dataset(
        name=root.resolve().name,
        layout="CoOp split",
        root=image_root,
        paths=paths,
        labels=[label for _, label, _ in test],
        class_names=[names[label] for label in range(len(names))],
        benchmark=benchmark.name if benchmark else None,
    )


def load_aircraft(root: Path) -> Dataset:
    names, listing = read_lines(root / "variants.txt"), root / "images_variant_test.txt"
    # A variant's name may hold spaces, and an id's leading zeros matter.
    rows = [line.partition(" ")[::2] for line in read_lines(listing)]
    if strangers := [" ".join(row) for row in rows if row[1] not in names]:
        raise TTAError(f"{listing}: {some(strangers)} is not an id and a line of variants.txt.")
    paths, labels = [f"{image}.jpg" for image, _ in rows], [names.index(name) for _, name in rows]
    return Dataset(
        root.name, "Aircraft", root / "images", paths, labels, names, benchmark="Aircraft"
    )
