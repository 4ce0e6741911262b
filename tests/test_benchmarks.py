import gzip
import json
import os
import warnings
from urllib.error import URLError

import miniatures
import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from conftest import class_folders, unit
from miniatures import IMAGENETS, SPLITS, image, write
from scipy.io import savemat

from tta_lib import TTAError
from tta_lib.data import fetch_dataset, load_dataset, load_templates
from tta_lib.data.benchmarks import BENCHMARKS
from tta_lib.data.discovery import find_sources
from tta_lib.models.descriptions import read_descriptions
from tta_lib.support.errors import TTAWarning


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    return miniatures.all_benchmarks(tmp_path_factory.mktemp("benchmarks"))


def whole(dataset):
    assert all((dataset.root / path).is_file() for path in dataset.paths)
    return dataset.paths, dataset.labels, dataset.class_names


def test_all_18_are_found_once(everything):
    assert sorted(load_dataset(path).benchmark for path in find_sources(everything)) == sorted(
        BENCHMARKS
    )
    assert len(BENCHMARKS) == 18


@pytest.mark.parametrize("beside", [True, False], ids=["split beside", "split in data_splits"])
@pytest.mark.parametrize(
    ("name", "place"), [(n, p) for n, (_, places) in SPLITS.items() for p in places], ids=str
)
def test_split_datasets_in_every_spelling(tmp_path, name, place, beside):
    folder = tmp_path / place[0]
    home = folder if beside else tmp_path / "data" / "data_splits"
    miniatures.split_dataset(folder, place[1], home / f"split_zhou_{SPLITS[name][0]}.json")
    dataset = load_dataset(folder)
    assert dataset.benchmark == name
    assert whole(dataset)[1:] == ([0, 1, 2] * 2, ["alpha", "beta fish", "gamma"])


@pytest.mark.parametrize(
    ("name", "place"), [(n, p) for n, places in IMAGENETS.items() for p in places]
)
def test_imagenet_sets_in_every_spelling(tmp_path, name, place):
    miniatures.imagenet(name, tmp_path / place)
    for folder in (place, place.split("/")[0]):
        dataset = load_dataset(tmp_path / folder)
        assert (dataset.benchmark, len(dataset.class_names)) == (name, BENCHMARKS[name].classes)
        assert whole(dataset)[1] in ([0, 2, 10, 100, 657, 999], list(range(200)))


def test_aircraft(everything):
    paths, labels, _ = whole(load_dataset(everything / "fgvc_aircraft"))
    assert (paths[0], labels) == ("0034309.jpg", [1, 2, 0, 2])


@pytest.mark.parametrize("lists", [True, False])
def test_voc_from_its_lists_or_from_xml_alone(tmp_path, lists):
    miniatures.voc(tmp_path, lists)
    assert whole(load_dataset(tmp_path))[1] == [[11, 14], [7], [11], [7]]


def test_coco_and_nus_wide(everything):
    assert whole(load_dataset(everything / "COCO"))[1:] == (
        [[0, 2], [1], [0], [2]],
        ["person", "stop sign", "toothbrush"],
    )
    assert whole(load_dataset(everything / "NUSWIDE"))[:2] == (
        [f"actor/{i}.jpg" for i in (0, 1, 2, 4)],
        [[0, 1], [1], [0], [0]],
    )


SAVED_AS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "blank lines and spaces": lambda text: ("\n" + text.replace("\n", " \t\n\n")).encode(),
}


@pytest.mark.parametrize("variation", SAVED_AS)
def test_every_text_file_in_every_encoding(tmp_path, variation):
    miniatures.split_dataset(tmp_path / "a", ".", tmp_path / "a/split_zhou_X.json")
    for name, make in {
        "b": miniatures.aircraft,
        "c": miniatures.voc,
        "d": miniatures.coco,
        "e": miniatures.nus_wide,
    }.items():
        make(tmp_path / name)
    miniatures.voc(tmp_path / "f", lists=False)
    class_folders(tmp_path / "g")
    class_folders(tmp_path / "h", ["n00000002", "n00000001"])
    write(tmp_path / "names.txt", "chat\ngros chien\nléopard\n")
    write(tmp_path / "ids.txt", "n00000002 second one\nn00000001 first\n")
    write(tmp_path / "awt.json", '{\n"léopard": ["Tacheté."]\n}\n')
    write(tmp_path / "prompts.txt", "une photo d'un {}.\n{} à l'eau\n")

    def read():
        named = [
            load_dataset(tmp_path / "g", tmp_path / "names.txt"),
            load_dataset(tmp_path / "h", tmp_path / "ids.txt"),
        ]
        return [
            *named,
            *(load_dataset(tmp_path / name) for name in "abcdef"),
            load_templates(tmp_path / "prompts.txt"),
            read_descriptions(tmp_path / "awt.json"),
        ]

    clean = read()
    assert clean[1].class_names == ["first", "second one"]
    for path in tmp_path.rglob("*"):
        if path.suffix in (".txt", ".json", ".xml"):
            path.write_bytes(SAVED_AS[variation](path.read_text()))
    assert read() == clean


def test_a_missing_benchmark_says_where_to_get_it(tmp_path):
    with pytest.raises(
        TTAError, match=r"split_zhou_UCF101\.json beside UCF-101-midframes/.*https://"
    ):
        load_dataset(tmp_path / "ucf101")
    with pytest.raises(TTAError, match=r"cannot download ImageNet-A.*WordNet id.*https://"):
        fetch_dataset("imagenet-a", tmp_path)
    with pytest.warns(TTAWarning, match="not as the papers' split"):
        load_dataset(class_folders(tmp_path / "eurosat"))


def unpack(name, out):
    """What each of torchvision's archives unpacks to, in miniature."""
    if name == "DTD":
        write(out / "dtd/dtd/labels/test1.txt", "woven/1.jpg\nbanded/2.jpg\n")
        files = ["dtd/dtd/images/woven/1.jpg", "dtd/dtd/images/banded/2.jpg"]
    elif name == "Food101":
        write(
            out / "food-101/meta/test.json",
            json.dumps({"pho": ["pho/1"], "apple_pie": ["apple_pie/2"]}),
        )
        files = ["food-101/images/pho/1.jpg", "food-101/images/apple_pie/2.jpg"]
    elif name == "Pets":
        write(out / "oxford-iiit-pet/annotations/test.txt", "Bengal_1 1 1 1\ngreat_dane_1 2 2 1\n")
        files = ["oxford-iiit-pet/images/Bengal_1.jpg", "oxford-iiit-pet/images/great_dane_1.jpg"]
    elif name == "SUN397":
        write(out / "SUN397/ClassName.txt", "/a/abbey\n/c/church/indoor\n")
        files = ["SUN397/a/abbey/sun_1.jpg", "SUN397/c/church/indoor/sun_2.jpg"]
    elif name == "EuroSAT":
        files = ["eurosat/2750/AnnualCrop/1.jpg", "eurosat/2750/River/2.jpg"]
    elif name == "Caltech101":
        write(out / "caltech101/caltech-101.zip", "")
        write(out / "caltech101/caltech-101/README", "")
        kinds = ("BACKGROUND_Google", "Faces", "Faces_easy", "ant")
        files = [f"caltech101/101_ObjectCategories/{kind}/image_0001.jpg" for kind in kinds]
    elif name == "Flowers":
        files = [f"flowers-102/jpg/image_{i:05}.jpg" for i in (1, 2)]
        (out / "flowers-102").mkdir(parents=True, exist_ok=True)
        savemat(out / "flowers-102/setid.mat", {"tstid": [1, 2]})
        savemat(out / "flowers-102/imagelabels.mat", {"labels": [1, 2]})
    else:
        files = []
        miniatures.aircraft(
            out / "fgvc-aircraft-2013b/data"
        ) if name == "Aircraft" else miniatures.voc(out / "VOCdevkit/VOC2007")
    for path in files:
        image(out / path)


@pytest.mark.parametrize(
    ("name", "module", "first_class", "noted"),
    [
        ("DTD", "dtd", "banded", True),
        ("Food101", "food101", "apple_pie", True),
        ("Pets", "oxford_iiit_pet", "bengal", False),
        ("SUN397", "sun397", "abbey", True),
        ("EuroSAT", "eurosat", "Annual Crop Land", True),
        ("Caltech101", "caltech", "face", True),
        ("Flowers", "flowers102", "pink primrose", True),
        ("Aircraft", "fgvc_aircraft", "707-320", False),
        ("VOC2007", "voc", "aeroplane", False),
    ],
)
def test_fetching_through_torchvision(tta, monkeypatch, tmp_path, name, module, first_class, noted):
    """torchvision's own dataset classes run; only their downloads are replaced."""
    home = getattr(torchvision.datasets, module)
    monkeypatch.setattr(
        home, "download_and_extract_archive", lambda *_, **__: unpack(name, tmp_path)
    )
    monkeypatch.setattr(home, "download_url", lambda *_, **__: None, raising=False)
    monkeypatch.setattr(
        home, "check_integrity", lambda path, _: os.access(path, os.F_OK), raising=False
    )
    if name == "SUN397":
        assert "address no longer works" in tta("fetch", name, "--out", tmp_path)[2]
        unpack(name, tmp_path)
    status, _, errors = tta("fetch", name.lower(), "--out", tmp_path)
    assert status == 0 and ("not the papers'" in errors) == noted
    with warnings.catch_warnings(action="ignore"):
        paths, _, names = whole(load_dataset(tmp_path))
    assert names[0] == first_class and len(paths) in (2, 4)
    assert ("indoor church" in names) == (name == "SUN397")


def test_half_of_the_aircraft_download_does_not_spoil_the_next_try(tta, monkeypatch, tmp_path):
    archive = tmp_path / "fgvc-aircraft-2013b.tar.gz"
    archive.write_bytes(gzip.compress(bytes(range(256)) * 99)[:200])
    (tmp_path / "fgvc-aircraft-2013b/data").mkdir(parents=True)

    def download(*_):
        assert not archive.exists()  # torchvision would unpack it again
        unpack("Aircraft", tmp_path)

    monkeypatch.setattr(
        torchvision.datasets.fgvc_aircraft, "download_and_extract_archive", download
    )
    assert tta("fetch", "aircraft", "--out", tmp_path)[0] == 0 and len(load_dataset(tmp_path)) == 4


def test_a_failed_download_is_explained(refused, monkeypatch, tmp_path):
    def fail(*_, **__):
        raise URLError("no route")

    monkeypatch.setattr(torchvision.datasets.dtd, "download_and_extract_archive", fail)
    assert "by hand" in refused("fetch", "dtd", "--out", tmp_path / "dtd")
    assert not (tmp_path / "dtd").exists()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_tip_adapter_caches(tta, refused, tiny_clip, clip_folder, tmp_path):
    text, labels = tiny_clip.encode_classes(["cat", "dog", "eel"]), torch.tensor([0, 1, 2, 2])
    torch.save(text[[0, 1, 2, 0]].half(), tmp_path / "test_f.pt")
    torch.save(labels, tmp_path / "test_l.pt")
    torch.save(text.T, tmp_path / "classifier.pt")
    evaluate = ["evaluate", tmp_path, "--methods", "zero-shot", "--out", tmp_path / "out"]
    assert "--classes" in refused(*evaluate)
    for text_side in (
        ["--classes", "cat,dog,eel", "--backbone", clip_folder],
        ["--text-features", tmp_path / "classifier.pt"],
    ):
        assert tta(*evaluate, *text_side)[0] == 0
        assert pd.read_csv(tmp_path / "out/results.csv").accuracy[0] == 75
    np.save(tmp_path / "other.npy", unit(3, 9).numpy())
    assert "shape" in refused(*evaluate, "--text-features", tmp_path / "other.npy")
    torch.save(Trap(tmp_path / "sprung"), tmp_path / "test_l.pt")
    assert "unpickled" in refused(*evaluate, *text_side) and not (tmp_path / "sprung").exists()
