"""VOC, COCO and NUS-WIDE. As in the papers' protocol, an image with no label is dropped."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from xml.etree import ElementTree

from tta_lib.data.dataset import Dataset
from tta_lib.data.images import visible_entries
from tta_lib.data.lines import read_lines, tidy_name
from tta_lib.support.errors import TTAError, first_line
from tta_lib.support.text_files import read_json, read_text

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip

Found = tuple[int, bool]  # an object's class, and whether the benchmark's own metric ignores it


def _dataset(
    layout: str,
    root: Path,
    objects: Mapping[str, list[Found]],
    names: Iterable[str],
    benchmark: str | None,
) -> Dataset:
    labels, ignored = {}, {}
    for path, found in objects.items():
        if present := {label for label, is_ignored in found if not is_ignored}:
            labels[path] = sorted(present)
            if rest := {label for label, _ in found} - present:
                ignored[path] = sorted(rest)
    if not labels:
        raise TTAError(f"No image in {root} has a label. Check the annotation files.")
    lists = list(labels), list(labels.values()), list(names)
    return Dataset(root.name, layout, root, *lists, benchmark=benchmark, ignored=ignored)


def _voc_objects(path: Path) -> list[Found]:
    try:
        # The text is decoded already, so the declaration's encoding no longer holds.
        annotation = ElementTree.fromstring(re.sub(r"^\s*<\?xml.*?\?>", "", read_text(path)))
    except ElementTree.ParseError as error:
        raise TTAError(f"{path} is not valid XML ({first_line(error)}). Restore it.") from None
    labels = []
    for item in annotation.findall("{*}object"):
        name = item.findtext("{*}name", "").strip().lower()
        if name not in VOC_CLASSES:
            raise TTAError(f"{path} names {name!r}, which is not one of VOC's 20 classes.")
        is_difficult = item.findtext("{*}difficult", "").strip().lower() in ("1", "true")
        labels.append((VOC_CLASSES.index(name), is_difficult))
    return labels


def load_voc(root: Path) -> Dataset:
    """From the lists of each class if they are there, and otherwise from the XML."""
    lists, annotations = root / "ImageSets" / "Main", root / "Annotations"
    has_test_list = (lists / "test.txt").exists()
    if has_test_list:
        ids = read_lines(lists / "test.txt")
    else:
        files = visible_entries(annotations) if annotations.is_dir() else []
        ids = [path.stem for path in files if path.suffix == ".xml"]
    labels: dict[str, list[Found]] = {image: [] for image in ids}
    if has_test_list and (lists / f"{VOC_CLASSES[0]}_test.txt").exists():
        for label, name in enumerate(VOC_CLASSES):
            for line in read_lines(lists / f"{name}_test.txt"):
                image, _, flag = line.partition(" ")
                if flag not in ("-1", "0", "1"):
                    raise TTAError(
                        f"{lists / name}_test.txt: {line!r} is not an id and -1, 0 or 1."
                    )
                if flag != "-1" and image in labels:
                    labels[image].append((label, flag == "0"))
    else:
        labels = {image: _voc_objects(annotations / f"{image}.xml") for image in ids}
    benchmark = "VOC2007" if has_test_list and "2012" not in root.name else None
    by_path = {f"{image}.jpg": each for image, each in labels.items()}
    return _dataset("VOC", root / "JPEGImages", by_path, VOC_CLASSES, benchmark)


def load_coco(root: Path) -> Dataset:
    """val2014, which the papers use, or failing that val2017."""
    for part in ("val2014", "val2017"):
        path = root / "annotations" / f"instances_{part}.json"
        folder = next((f for f in (root / part, root / "images" / part) if f.is_dir()), None)
        if path.exists() and folder:
            break
    else:
        raise TTAError(f"{root} needs annotations/instances_valYEAR.json and the folder valYEAR.")
    content = read_json(path)
    try:
        names = dict(
            sorted((int(each["id"]), tidy_name(each["name"])) for each in content["categories"])
        )
        label_of = {category: label for label, category in enumerate(names)}
        paths = {int(each["id"]): each["file_name"].strip() for each in content["images"]}
        labels: dict[str, list[Found]] = {name: [] for name in sorted(paths.values())}
        for box in content["annotations"]:
            found = label_of[int(box["category_id"])], bool(int(box.get("iscrowd") or 0))
            labels[paths[int(box["image_id"])]].append(found)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise TTAError(
            f"{path} is not a COCO instances file ({type(error).__name__}: {first_line(error)}). "
            "It needs categories, images and annotations whose ids agree."
        ) from None
    return _dataset("COCO", folder, labels, names.values(), "MSCOCO" if part == "val2014" else None)


def load_nus_wide(root: Path) -> Dataset:
    names = read_lines(root / "Concepts81.txt")
    paths = [
        line.replace("\\", "/") for line in read_lines(root / "ImageList" / "TestImagelist.txt")
    ]
    labels: dict[str, list[Found]] = {path: [] for path in paths}
    for label, name in enumerate(names):
        listing = root / "TrainTestLabels" / f"Labels_{name}_Test.txt"
        flags = read_lines(listing)
        if len(flags) != len(paths) or set(flags) - {"0", "1"}:
            raise TTAError(
                f"{listing} must have a 0 or 1 for each of the {len(paths)} test images."
            )
        for path, flag in zip(paths, flags, strict=True):
            if flag == "1":
                labels[path].append((label, False))
    return _dataset("NUS-WIDE", root / "Flickr", labels, names, "NUS-WIDE")
