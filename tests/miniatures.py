"""All 18 benchmarks, a few synthetic images each, in the layouts that people have on disk."""

import json

from conftest import picture

from tta_lib.data.imagenet import wordnet_ids
from tta_lib.data.multi_label import VOC_CLASSES

# A benchmark -> its split file's name, and (folder, image root) as CoOp, TPT and others spell it.
SPLITS = {
    "Caltech101": ("Caltech101", [("caltech-101", "101_ObjectCategories"), ("Caltech101", ".")]),
    "Pets": (
        "OxfordPets",
        [("oxford_pets", "images"), ("OxfordPets", "."), ("oxfordpets", "images")],
    ),
    "Cars": (
        "StanfordCars",
        [("stanford_cars", "."), ("StanfordCars", "."), ("stanfordcars", "images")],
    ),
    "Flowers": (
        "OxfordFlowers",
        [("oxford_flowers", "jpg"), ("Flower102", "jpg"), ("flowers102", "jpg")],
    ),
    "Food101": ("Food101", [("food-101", "images"), ("Food101", "images")]),
    "SUN397": ("SUN397", [("sun397", "SUN397"), ("SUN397", ".")]),
    "DTD": ("DescribableTextures", [("dtd", "images"), ("DTD", "images")]),
    "EuroSAT": ("EuroSAT", [("eurosat", "2750"), ("eurosat", ".")]),
    "UCF101": ("UCF101", [("ucf101", "UCF-101-midframes"), ("UCF101", ".")]),
}
IMAGENETS = {
    "ImageNet": ["imagenet/images/val", "ImageNet/val"],
    "ImageNet-A": ["imagenet-adversarial/imagenet-a", "imagenet-a", "imagenet-a/images"],
    "ImageNet-R": ["imagenet-rendition/imagenet-r", "imagenet-r", "imagenet-r/images"],
    "ImageNet-Sketch": ["imagenet-sketch/images", "ImageNet-Sketch"],
    "ImageNet-V2": [
        "imagenetv2/imagenetv2-matched-frequency-format-val",
        "imagenetv2-matched-frequency-format-val",
        "imagenetv2-matched-frequency-format-val/images",
    ],
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture(list(str(path.parts[-4:]).encode())).save(path, "JPEG")


def split_dataset(folder, image_root, split_file):
    rows = [
        [f"kind{2 - i % 3}/{i}.jpg", i % 3, ["alpha", "beta fish", "gamma"][i % 3]]
        for i in range(6)
    ]
    for path, _, _ in rows:
        image(folder / image_root / path)
    write(split_file, json.dumps({"train": [], "val": [], "test": rows}))


def imagenet(name, folder):
    subset = {"ImageNet-A": "imagenet_a", "ImageNet-R": "imagenet_r"}.get(name)
    labels = [0, 2, 10, 100, 657, 999]
    ids = (
        wordnet_ids(subset)
        if subset
        else [str(i) if "V2" in name else wordnet_ids()[i] for i in labels]
    )
    for each in ids:
        image(folder / each / "0.JPEG")
    write(folder / "README.txt", "not a class")


def aircraft(folder):
    write(folder / "variants.txt", "707-320\nBoeing 717\nF/A-18\n")
    lines = ["0034309 Boeing 717", "0000001 F/A-18", "1000002 707-320", "0000003 F/A-18"]
    write(folder / "images_variant_test.txt", "\n".join(lines) + "\n")
    for line in lines:
        image(folder / "images" / f"{line[:7]}.jpg")


# Each image's objects. The last has only a difficult one, so it is dropped.
VOC = {
    "000001": {"dog": 1, "person": 1},
    "000002": {"cat": 1, "dog": 0},
    "000003": {"dog": 1},
    "000004": {"cat": 1},
    "000005": {"cat": 0},
}


def voc(folder, lists=True):
    for name, objects in VOC.items():
        image(folder / "JPEGImages" / f"{name}.jpg")
        items = "".join(
            f"<object><name>{kind}</name><difficult>{1 - flag}</difficult>"
            "<part><name>head</name></part></object>"
            for kind, flag in objects.items()
        )
        write(
            folder / "Annotations" / f"{name}.xml",
            f'<?xml version="1.0" encoding="utf-8"?>\n<annotation>\n{items}</annotation>\n',
        )
    if lists:
        write(folder / "ImageSets/Main/test.txt", "\n".join(VOC) + "\n")
        for kind in VOC_CLASSES:
            lines = (f"{name} {objects.get(kind, -1):2}\n" for name, objects in VOC.items())
            write(folder / f"ImageSets/Main/{kind}_test.txt", "".join(lines))


def coco(folder):
    boxes = [(1, 90, 0), (1, 1, 0), (2, 13, 0), (2, 1, 1), (3, 1, 0), (4, 90, 0), (5, 1, 1)]
    content = {
        "images": [{"id": i, "file_name": f"{i}.jpg"} for i in range(1, 6)],
        "categories": [
            {"id": 90, "name": "toothbrush"},
            {"id": 1, "name": "person"},
            {"id": 13, "name": "stop sign"},
        ],
        "annotations": [
            {"image_id": i, "category_id": c, "iscrowd": crowd} for i, c, crowd in boxes
        ],
    }
    write(folder / "annotations/instances_val2014.json", json.dumps(content, indent=1))
    for i in range(1, 6):
        image(folder / "val2014" / f"{i}.jpg")


def nus_wide(folder):
    write(folder / "Concepts81.txt", "sky\nwater\n")
    write(folder / "ImageList/TestImagelist.txt", "".join(f"actor\\{i}.jpg\n" for i in range(5)))
    for name, flags in {"sky": "10101", "water": "11000"}.items():
        write(folder / f"TrainTestLabels/Labels_{name}_Test.txt", "\n".join(flags) + "\n")
    for i in range(5):
        image(folder / "Flickr/actor" / f"{i}.jpg")


def all_benchmarks(root):
    for split, ((folder, image_root), *_) in SPLITS.values():
        home = root / "few-shot-datasets" / folder
        split_dataset(home, image_root, home / f"split_zhou_{split}.json")
    for name, (folder, *_) in IMAGENETS.items():
        imagenet(name, root / folder)
    aircraft(root / "fgvc_aircraft")
    voc(root / "VOCdevkit/VOC2007")
    coco(root / "COCO")
    nus_wide(root / "NUSWIDE")
    return root
