"""Which images below a folder have which label: by split, by class folder, or by table."""

import re
from pathlib import Path

from tta_lib.data.images import find_images, is_image, visible_entries
from tta_lib.data.label_tables import images_by_label, label_files
from tta_lib.support.errors import TTAError, some, warn

Groups = dict[str, list[Path]]
_SPLIT = r"(?:seg_)?(test|val|dev|eval|train)(?:ing|id|idation)?[-_ ]?(?:set|data|images|\d{0,4})"
_PREFERRED = ["test", "val", "dev", "eval", "train"]


def _split_of(folder: Path) -> str | None:
    return found[1] if (found := re.fullmatch(_SPLIT, folder.name.lower())) else None


def _folders(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.is_dir()]


def labelled_images(root: Path, class_file: Path | None) -> Groups:
    """A label, which is a folder's name or a table's cell -> its images."""
    tables = [path for path in label_files(root) if not (class_file and _same(path, class_file))]
    filled = [folder for folder in _folders(root) if next(find_images(folder), None)]
    splits = sorted(filter(_split_of, filled), key=lambda f: _PREFERRED.index(_split_of(f) or ""))
    if len(splits) > 1 or (splits and splits == filled):
        for split in splits:
            # Ids often start again in each split, so a table that is named after one is its own.
            own = [t for t in tables if _split_in(t.stem) in (None, _split_of(split))]
            if groups := _of_folder(split, [*label_files(split), *own], False):
                warn(f"{root} has splits, and {split.name} is used. For another, give its folder.")
                return groups
        raise TTAError(f"No split of {root} has labels: neither class folders, nor a table.")
    if groups := _of_folder(root, tables, True):
        return groups
    if _split_of(root) and (groups := _of_folder(root, tables_beside(root), False)):
        return groups
    unread = f" {some([table.name for table in tables])} gave no labels for these images." * bool(
        tables
    )
    raise TTAError(
        f"{root} has no folders of images.{unread} Expected one folder for each class, a CSV with "
        "the columns file_name and label, or a CoOp split_zhou_*.json beside the images."
    )


def tables_beside(root: Path) -> list[Path]:
    """The table of one split's images often lies beside that split's folder."""
    found = label_files(root.absolute().parent) if _split_of(root) else ()
    return [table for table in found if _split_in(table.stem) in (None, _split_of(root))]


def _same(one: Path, other: Path) -> bool:
    return one.resolve() == other.resolve()


def _split_in(name: str) -> str | None:
    return found[0] if (found := re.search("|".join(_PREFERRED), name.lower())) else None


def _of_folder(folder: Path, tables: list[Path], is_root: bool) -> Groups | None:
    groups = {entry.name: list(find_images(entry)) for entry in _folders(folder)}
    loose = [entry for entry in visible_entries(folder) if is_image(entry)]
    has_classes = sum(map(bool, groups.values())) > 1
    images = sorted([*loose, *(image for found in groups.values() for image in found)])
    for table in tables:
        is_first_choice = not has_classes or table.stem.lower() == "metadata"
        if is_first_choice and images and (found := images_by_label(table, images)):
            _name_unused([each for each in tables if each != table], f"{table.name} gives")
            return found
    if not (has_classes or (is_root and any(groups.values()) and not tables)):
        return None
    _name_unused(tables, "the folders give")
    if loose:
        warn(
            f"{folder}: left out {some([p.name for p in loose])}, as an image needs a class folder."
        )
    return _without_splits(folder, groups)


def _name_unused(tables: list[Path], source: str) -> None:
    if tables:
        warn(
            f"Not used: {some(tables)}; {source} the labels. If that is a list of class names, "
            "pass it as --classes."
        )


def _without_splits(root: Path, groups: Groups) -> Groups:
    """Among class folders, "train" may be a class, unless it has class folders of its own."""
    strays = [
        name
        for name in groups
        if _split_of(root / name)
        and (name.lower() != "train" or any(f.name in groups for f in _folders(root / name)))
    ]
    if strays:
        warn(
            f"{root}: left out {some(strays)}, which is a split's name. Rename it if it is a class."
        )
    groups = {name: found for name, found in groups.items() if name not in strays}
    if mixed := [
        name for name in groups if sum(bool(_split_of(f)) for f in _folders(root / name)) > 1
    ]:
        warn(f"{root}: {some(mixed)} hold splits of their own, and all of them are used together.")
    if empty := [name for name, found in groups.items() if not found]:
        warn(f"{root}: {some(empty)} has no images, but still counts as a class.")
    return groups
