"""CoOp's layout: a split file whose test entries are [path, label, class name]."""

from pathlib import Path

from tta_lib.data.dataset import Dataset
from tta_lib.data.images import visible_entries
from tta_lib.data.text_files import read_json
from tta_lib.errors import TTAError, some

__all__: list[str] = []

Entry = tuple[str, int, str]


def find_split(root: Path) -> Path | None:
    splits = [
        path
        for path in visible_entries(root)
        if path.name.lower().startswith("split_zhou_") and path.suffix.lower() == ".json"
    ]
    if len(splits) > 1:
        raise TTAError(f"{root} has several split files: {some(splits)}. Keep one.")
    return splits[0] if splits else None


def _entries(split: Path, content: object, part: str) -> list[Entry]:
    rows = content.get(part) or [] if isinstance(content, dict) else []
    entries = []
    for row in rows if isinstance(rows, list) else [rows]:
        match row:
            case [str(path), int(label) | float(label) | str(label), str(name)] if (
                number := str(label).strip().removesuffix(".0")
            ).isdecimal():
                entries.append((path.strip().replace("\\", "/"), int(number), name.strip()))
            case _:
                raise TTAError(
                    f"{split}: the {part} entry {str(row)[:80]} is not [path, label, class name]. "
                    'Write it like ["Faces/image_0426.jpg", 0, "face"].'
                )
    return entries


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

    candidates = [root, *(entry for entry in visible_entries(root) if entry.is_dir())]
    probes = (
        folder for path, _, _ in test[:20] for folder in candidates if (folder / path).exists()
    )
    image_root = next(probes, None)
    if image_root is None:
        raise TTAError(
            f"{split} lists {test[0][0]}, which is neither in {root} nor one folder below it. "
            "Unpack the dataset's images there."
        )
    return Dataset(
        name=root.resolve().name,
        layout="CoOp split",
        root=image_root,
        paths=[path for path, _, _ in test],
        labels=[label for _, label, _ in test],
        class_names=[names[label] for label in range(len(names))],
    )
