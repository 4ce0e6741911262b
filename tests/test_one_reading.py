"""One dataset gives the same classes and labels in every form, or the same refusal."""

import gzip
import io
import json
import os
import random
import re
import shutil
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import unit
from miniatures import write
from packing import write_parquet, write_tar

from tta_lib import TTAError, load_bank, load_dataset
from tta_lib.bank.joining import with_strays
from tta_lib.data import gzip_files, imagenet_names, open_dataset, unlabelled_dataset
from tta_lib.data.class_names import class_list
from tta_lib.data.imagenet import wordnet_ids

# No image is decoded until it is encoded, so a file here holds only its own name.


def put(root, files):
    """`files` maps a path to its text. A key with spaces and no text is that many images."""
    for paths, text in files.items():
        for path in [paths] if text is not None else paths.split():
            write(root / path, path if text is None else text)
    return root


def as_folders(root, rows):
    for key, split, label in rows:
        write(root / split / (label or "_unlabeled") / f"{key}.png", key)
    return root


def as_tar_of_folders(root, rows):
    members = {f"all/{s}/{label or 'no_label'}/{k}.png": k.encode() for k, s, label in rows}
    return write_tar(root.with_suffix(".tgz"), members)


def as_table(root, rows):
    lines = [f"{key}.png;{split};{label or 'NA'}" for key, split, label in rows]
    images = {f"images/{key}.png": key for key, _, _ in rows}
    return put(root, images | {"labels.csv": "\n".join(["Mine", "File;Split;Label", *lines])})


def as_table_with_no_header(root, rows):
    lines = [f"{split.upper()},gs://all/{key}.png,{label or ''}" for key, split, label in rows]
    return put(root, {f"{key}.png": key for key, _, _ in rows} | {"all.csv": "\n".join(lines)})


def each_split(write_split):
    def write_all(root, rows):
        for split in {split for _, split, _ in rows}:
            labels = {key: label for key, own, label in rows if own == split}
            write_split(root, split, labels, sorted({label for *_, label in rows if label}))
        return root

    return write_all


@each_split
def as_a_table_for_each_split(root, split, labels, _):
    lines = (json.dumps({"id": key, "class": label}) for key, label in labels.items())
    put(root, {f"images/{key}.png": key for key in labels} | {f"{split}.jsonl": "\n".join(lines)})


@each_split
def as_parquet_of_text(root, split, labels, _):
    write_parquet(root / f"main/{split}-0.parquet", map(str.encode, labels), [*labels.values()])


@each_split
def as_parquet_of_paths(root, split, labels, _):
    put(root, {f"images/{key}.png": key for key in labels})
    cells = [label and label.encode() for label in labels.values()]
    write_parquet(root / f"{split}.parquet", [f"images/{key}.png" for key in labels], cells)


@each_split
def as_saved_to_disk(root, split, labels, names):
    numbers = [names.index(label) if label else -1 for label in labels.values()]
    path = root / split / "data-00000-of-00001.arrow"
    write_parquet(path, map(str.encode, labels), numbers, names)


@each_split
def as_shards(root, split, labels, names):
    write(root / "classnames.txt", json.dumps(names))
    for number, (key, label) in enumerate(labels.items()):
        cls = {f"{key}.cls": b"%d" % names.index(label)} if label else {}
        write_tar(root / split / f"{number}.tar", {f"{key}.png": key.encode()} | cls)


@each_split
def as_shards_with_json(root, split, labels, _):
    members = {
        f"{k}.json": json.dumps({"label": v, "width": 9}).encode() for k, v in labels.items()
    }
    write_tar(root / f"{split}.tar.gz", members | {f"{k}.png": k.encode() for k in labels})


def as_python_rows(_, rows):
    return [{"image": key.encode(), "split": split, "label": label} for key, split, label in rows]


FORMS = {name[3:]: form for name, form in dict(globals()).items() if name.startswith("as_")}
TWELVE = "ant bee cat dog eel fox goat hen ibis jay koala lion".split()  # noqa: SIM905
TEXT_ORDER = sorted(map(str, range(12)))
# Test labels, training labels and --classes -> the classes, and each test image's or a refusal.
ODDITIES = {
    "clean": ("dog cat dog", "cat dog", None, "cat dog", "dog cat dog"),
    "renamed": ("dog cat", "cat dog", ["kitten", "puppy"], "kitten puppy", "puppy kitten"),
    "test lacks a class": ("cat bee", "ant bee cat", None, "ant bee cat", "cat bee"),
    "test has one class": ("bee bee", "ant bee", None, "ant bee", "bee bee"),
    "and names": ("cat bee", "ant bee cat", ["cat", "Bee", "ant"], "ant Bee cat", "cat Bee"),
    "and new names": ("cat bee", "ant bee cat", ["x", "y", "z"], "x y z", "z y"),
    "a class with no name": ("bee cat dog", "ant bee cat", ["ant", "bee", "cat"], None, "dog"),
    "a name with no images": (
        "bee cat",
        "bee cat",
        ["bee", "cat", "eel"],
        "bee cat eel",
        "bee cat",
    ),
    "numbers": ("10 2 0", " ".join(TEXT_ORDER), TWELVE, " ".join(TWELVE), "koala cat ant"),
    "numbers from 1": ("3 2", "1 2 3", ["ant", "bee", "cat"], "ant bee cat", "cat bee"),
    "numbers from 0 or 1": ("2 1", "1 2", ["ant", "bee", "cat"], None, "from 0 or from 1"),
    "partly labelled": ("dog - cat", "cat dog", None, "cat dog", "dog - cat"),
    "spellings": (
        "sea_lion Sea-Lion sea_lion cat",
        "cat sea_lion",
        None,
        "cat sea_lion",
        "sea_lion sea_lion sea_lion cat",
    ),
    "WordNet ids": (
        "n03028079 n01440764",
        "n01440764 n03028079",
        ["church", "tench"],
        "tench church",
        "church tench",
    ),
}


def read(given, *arguments, **more):
    """The dataset, each image's content -> its class, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dataset = open_dataset(given, *arguments, **more)
    found = {}
    for path, label in zip(dataset.paths, dataset.labels, strict=True):
        with dataset.file(path).open("rb") as file:
            found[file.read().decode()] = dataset.class_names[label] if label >= 0 else "-"
    return dataset, dict(sorted(found.items())), " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize("oddity", ODDITIES)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_classes_and_labels(form, oddity, tmp_path):
    test, train, classes, names, expected = ODDITIES[oddity]
    rows = [
        (f"{split[1]}{row:02}", split, None if label == "-" else label)
        for split, labels in {"train": train, "test": test}.items()
        for row, label in enumerate(labels.split())
    ]
    given = FORMS[form](tmp_path / "mine", rows)
    if names is None:
        with pytest.raises(TTAError, match=expected):
            read(given, classes)
        return
    dataset, found, warned = read(given, classes)
    assert (dataset.class_names, list(found.values())) == (names.split(), expected.split())
    assert "test is used, but not train" in warned
    assert ("have no label" in warned) == ("-" in expected.split())


@pytest.mark.parametrize("form", FORMS)
def test_every_form_has_the_same_splits(form, tmp_path):
    rows = [("a", "train", "cat"), ("b", "train", "dog"), ("c", "val", "dog"), ("d", "val", "cat")]
    given = FORMS[form](tmp_path / "mine", [*rows, ("e", "test", None)])
    assert read(given)[1] == read(given, split="validation")[1] == {"c": "dog", "d": "cat"}
    assert read(given, split="train")[1] == {"a": "cat", "b": "dog"}
    assert list(read(given, split="all")[1].values()) == ["cat", "dog", "dog", "cat", "-"]
    with pytest.raises(TTAError, match=r"Unknown split 'tets'.*train"):
        read(given, split="tets")
    if isinstance(given, os.PathLike):  # what `predict` labels
        assert (len(unlabelled_dataset(given)), len(unlabelled_dataset(given, "test"))) == (5, 1)


FLAT = {"a.png b.png c.png": None}


def table(text, name="labels.csv"):
    return FLAT | {name: text.replace("|", "\n")}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (table("a.png 0|b.png 1|c.png 1", "default.txt"), "0 1 1"),
        (
            table("path,label|/files/?d=x%5Ca.png,cat|http://x/b.png?k=1,dog|%63.png,dog"),
            "cat dog dog",
        ),
        (table("id,label_id,label_name|a,7,cat|b,3,dog|c,3,dog"), "cat dog dog"),
        (table("id,label,category|a,cat,pet|b,dog,pet|c,cow,farm"), "cat dog cow"),
        (table("id,label,prediction|a,cat,dog|b,dog,dog|c,dog,cat"), "cat dog dog"),
        (table("photo,animal|a,cat|b,dog|c,dog", "notes/labels.csv"), "cat dog dog"),
        (table("a.png 0\rb.png 1\rc.png 1\r", "default.txt"), "0 1 1"),
        (table("id,set,label|a,Test.,cat|b,test,dog|c,train,dog"), "cat dog"),
        (table("id,label|a,cat|b,dog|c,#N/A"), "cat dog -"),
        (table('{"a.png": "cat", "b.png": "dog", "c.png": null}', "labels.json"), "cat dog -"),
        (table("file,camera|a.png,x|b.png,y|c.png,z", "credits.csv"), "- - -"),
        ({"all/cat/test/a.png all/dog/test/b.png all/cat/train/c.png": None}, "cat dog"),
        ({"done/cat/a.png done/dog/b.png unlabelled/c.png": None}, "cat dog -"),
        ({"cat/a.png dog/b.png": None, "labels.txt": "cat/a.png 1\ndog/b.png 0"}, "cat dog"),
        (FLAT | {"a.cls": "cat", "b.cls": "dog\n", "c.cls": "Null"}, "cat dog -"),
        (
            table("id,sex,target|a,m,cat|b,f,dog", "train.csv") | {"test.csv": "id,sex\nc,m"},
            "cat dog",
        ),
        ({"None/a.png cat/b.png": None}, "None cat"),
    ],
)
def test_what_has_one_reading_is_read(files, expected, tmp_path):
    assert list(read(put(tmp_path, files))[1].values()) == expected.split()


CORRECTED = table("id,label,corrected_label|a,cat,eel|b,cat,|c,dog,")
CAMERAS = {"north/a.png south/b.png": None, "labels.csv": "path,label\na.png,fox\nb.png,deer"}
DOMAINS = {"art/cat/a.png art/dog/b.png photo/cat/c.png photo/dog/d.png": None}


@pytest.mark.parametrize(
    ("files", "choice", "expected"),
    [
        (CORRECTED, "labels.csv:label", "cat cat dog"),
        (CORRECTED, "labels.csv:corrected_label,labels.csv:label", "eel cat dog"),
        (table("id,label,Anna|a,cat,dog|b,dog,cat|c,dog,cat"), "labels.csv:Anna", "dog cat cat"),
        (
            table("id,breed,species|a,pug,dog|b,manx,cat|c,husky,dog"),
            "labels.csv:species",
            "dog cat dog",
        ),
        (table("id,choice,who|a,cat,1|b,dog,1|c,dog,1", "x.csv"), "x.csv:choice", "cat dog dog"),
        (table("id,site|a,x|b,y|c,y", "x.csv"), "none", "- - -"),
        (table("anything", "labels.xlsx"), "none", "- - -"),
        (table("image,choice|up/1f-a.png,cat|up/2e-b.png,dog", "x.csv"), "none", "- - -"),
        (CAMERAS, "labels.csv:label", "fox deer"),
        (table("id,label,label|a,cat,dog|b,dog,cat|c,dog,cat"), "labels.csv:3", "dog cat cat"),
        (
            {"1/n01440764/a.png 1/n01443537/b.png 2/n01443537/c.png": None},
            "subfolder",
            "tench goldfish goldfish",
        ),
        (CAMERAS, "folder", "north south"),
        (DOMAINS, "subfolder", "cat dog cat dog"),
        (
            table("id,label|a,cat|b,dog|c,dog") | {"old.csv": "id,label\na,cat\nb,dog\nc,cat"},
            "old.csv:label",
            "cat dog cat",
        ),
    ],
)
def test_a_refusal_names_the_flag_that_chooses(files, choice, expected, tmp_path):
    with pytest.raises(TTAError, match=re.escape(f"--label-column {choice}")):
        read(put(tmp_path, files))
    assert list(read(tmp_path, label_column=choice)[1].values()) == expected.split()


def test_the_classes_are_evidence(tmp_path):
    assert read(put(tmp_path / "a", DOMAINS), "art,photo")[0].class_names == ["art", "photo"]
    assert read(tmp_path / "a", "cat,dog")[0].labels == [0, 0, 1, 1]
    begun = put(tmp_path / "c", {"cat/a.png no_label/b.png": None})
    assert read(begun, "cat,dog")[0].labels == [0, -1]
    put(tmp_path / "b", table("id,label|a,None|b,dent|c,rust"))
    assert read(tmp_path / "b", "none,dent,rust")[1]["a.png"] == "none"
    write(tmp_path / "names.txt", "Our faults\nnone\ndent\nrust")
    with pytest.raises(TTAError, match="a title or a class"):
        read(tmp_path / "b", tmp_path / "names.txt")


def test_ids_that_start_again_in_each_split_label_neither(tmp_path):
    put(tmp_path, {"train/1.png train/2.png test/1.png test/2.png": None})
    write(tmp_path / "labels.csv", "id,label\n1,cat\n2,dog")
    with pytest.raises(TTAError, match=r"labels\.csv gave no labels"):
        read(tmp_path)


def test_several_columns_of_images(tmp_path):
    files, masks, labels = [b"a", b"b"], [b"c", b"d"], ["cat", "dog"]
    put(tmp_path / "table", {f"{name}.png": name for name in "abcd"})
    write(tmp_path / "table/labels.csv", "left,png,label\na,c,cat\nb,d,dog")
    members = {"0.jpg": b"a", "0.png": b"c", "0.cls": b"cat", "1.jpg": b"b", "1.png": b"d"}
    for given in (
        tmp_path / "table",
        write_parquet(tmp_path / "x.parquet", files, labels, png=masks),
        write_tar(tmp_path / "x.tar", members | {"1.cls": b"dog"}),
        [{"jpg": a, "png": b, "cls": c} for a, b, c in zip(files, masks, labels, strict=True)],
    ):
        with pytest.raises(TTAError, match=r"image.column"):
            read(given)
        assert read(given, image_column="png")[1] == {"c": "cat", "d": "dog"}


def two_rows(path, **more):
    return write_parquet(path, [b"a", b"b"], ["cat", "dog"], **more)


@pytest.mark.parametrize(
    ("packs", "files", "cause"),
    [
        ("test/0000 test/0001 test/0003", {}, "number 2 is missing"),
        ("test/0002", {}, "number 1 is missing"),
        ("small/test large/test", {}, "several datasets"),
        ("data/test", {"new/a.png": None}, "beside that: new/a.png"),
    ],
)
def test_nothing_about_a_pack_is_passed_over(packs, files, cause, tmp_path):
    for name in packs.split():
        two_rows(put(tmp_path, files) / f"{name}.parquet")
    for opener in (load_dataset, unlabelled_dataset):
        with pytest.raises(TTAError, match=cause):
            opener(tmp_path)


def test_labels_that_a_pack_holds_or_lies_beside_are_used_or_named(tmp_path):
    files, animals = [b"a", b"b", b"c"], ["cat", "dog", "dog"]
    members = {f"{n}.png": files[n] for n in range(3)}
    notes = {f"{n}.txt": animals[n].encode() for n in range(3)}
    for given, column in {
        write_parquet(tmp_path / "a.parquet", files, animal=animals): "animal",
        write_tar(tmp_path / "b.tar", members | notes): "txt",
    }.items():
        with pytest.raises(TTAError, match=f"--label-column {given.name}:{column}"):
            read(given)
        assert list(read(given, label_column=column)[1].values()) == animals
    write_parquet(put(tmp_path / "c", {"labels.csv": "id,label"}) / "test.parquet", files)
    for given in (tmp_path / "c", write_tar(tmp_path / "d.tar", members | {"labels.csv": b"x"})):
        with pytest.raises(TTAError, match=r"labels\.csv gave no labels"):
            read(given)


def test_an_archive_beside_its_own_images_is_no_second_dataset(tmp_path):
    write_tar(tmp_path / "all.tar.gz", {"cat/a.png": b"a", "dog/b.png": b"b"})
    assert read(put(tmp_path, {"cat/a.png dog/b.png": None}))[0].paths == ["cat/a.png", "dog/b.png"]


def test_rows_of_ticks_are_several_labels(tmp_path):
    members = {}
    for row, ticks in enumerate([(1, 0, 0), (0, 1, 1), (0, 0, 0)]):
        np.save(content := io.BytesIO(), np.array(ticks, np.float32))
        members |= {f"{row}.png": b"", f"{row}.npy": content.getvalue()}
    write_tar(put(tmp_path / "a", {"classnames.txt": "ant\nbig bee\ncat"}) / "test/0.tar", members)
    put(tmp_path / "b", table("file,ant,big bee,cat|a,1,0,0|b,0,1,1|c,0,0,0"))
    for name in "ab":
        with pytest.warns(match="left out"):
            dataset = load_dataset(tmp_path / name)
        assert (dataset.labels, dataset.class_names) == ([[0], [1, 2]], ["ant", "big bee", "cat"])


def test_any_part_of_a_gzip_file_is_read_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr(gzip_files, "_SPACING", 100_000)
    content = (draw := random.Random(0)).randbytes(900_000)
    (tmp_path / "x.gz").write_bytes(
        gzip.compress(content[:300_001]) + gzip.compress(content[300_001:])
    )
    parts = gzip_files.GzipParts(tmp_path / "x.gz")
    for start in [*draw.sample(range(900_000), 30), 0, 299_990]:
        assert parts.read(start, 70_000) == content[start : start + 70_000]


@pytest.mark.parametrize("form", ["folders", "table", "parquet_of_text", "saved_to_disk"])
def test_a_part_of_imagenet_r_keeps_its_200_classes(form, tmp_path):
    def part(name, labels):
        rows = [(f"{row}", "test", str(label)) for row, label in enumerate(labels)]
        return FORMS[form](tmp_path / name / "imagenet-r", rows)

    expected, ids = {"0": "goldfish", "1": "stingray"}, wordnet_ids()
    dataset, found, _ = read(part("ids", [ids[1], ids[6]]))
    assert (found, len(dataset.class_names), dataset.benchmark) == (expected, 200, "ImageNet-R")
    with pytest.raises(TTAError, match="200 classes or all 1000"):
        read(numbered := part("numbers", [1, 6]))
    dataset, found, _ = read(numbered, imagenet_names())
    assert (found, len(dataset.class_names)) == (expected, 200)
    write(tmp_path / "ids.txt", "\n".join(wordnet_ids("imagenet_r")))
    assert read(numbered, tmp_path / "ids.txt")[1] == {"0": "great white shark", "1": "goldfinch"}


def test_a_pack_that_lists_a_few_wordnet_ids_is_a_task_of_those(tmp_path):
    path = write_parquet(tmp_path / "x.parquet", [b"a", b"b"], [0, 1], ["n03028079", "n01440764"])
    dataset, found, _ = read(path)
    assert (dataset.class_names, found) == (["tench", "church"], {"a": "church", "b": "tench"})
    assert read(path, ["chapel", "fish"])[1] == {"a": "chapel", "b": "fish"}


@pytest.mark.parametrize(
    "given",
    [
        ["crème".encode(), b"pho"],
        np.array(["crème".encode(), b"pho"]),
        [("crème", "cream"), ("n00000001", "pho")],
    ],
)
def test_names_may_be_bytes_or_synonyms(given, tmp_path):
    class Pairs(list):
        classes = given

    pairs = Pairs([(b"a", 1), (b"b", 0)])
    assert class_list(given) == class_list(dict(enumerate(given))) == ["crème", "pho"]
    assert read(pairs)[1] == {"a": "pho", "b": "crème"}
    assert read(torch.utils.data.Subset(pairs, [0]))[1] == {"a": "pho"}
    assert features(tmp_path / "x.npz", given, [0, 1]).class_names == ["crème", "pho"]


def features(path, names, labels):
    arrays = {"image_features": unit(len(labels), 8, seed=len(labels)), "labels": labels}
    np.savez(path, text_features=unit(len(names), 8), class_names=np.array(names), **arrays)
    return load_bank(path)


@pytest.mark.parametrize(
    "typed", ['["cat", "dog"]', "['cat','dog']", "[cat, dog]", '{"1": "dog", "0": "cat"}']
)
def test_typed_json_is_not_cut_at_its_commas(typed, tmp_path):
    assert class_list(typed) == ["cat", "dog"]
    with pytest.raises(TTAError, match="closing bracket"):
        class_list('["cat", "dog"')
    assert read(put(tmp_path, {"0/a.png 1/b.png": None}), typed)[0].class_names == ["cat", "dog"]


def test_a_stray_has_another_name_and_not_merely_another_spelling_or_none(tmp_path):
    ours = features(tmp_path / "a.npz", ["sea lion", "cat"], [0, 1])
    others = features(tmp_path / "b.npz", ["Sea_Lion", "eel", "fox"], [0, 1, 1, 1])
    others = replace(others, labels=torch.tensor([0, 1, -2, -1]))
    assert with_strays(ours, others).paths[2:] == ["b: row 1", "b: row 3"]


def test_a_partly_labelled_bank(tta, pets, clip_folder, tmp_path):
    (pets / "sea_lion").rename(pets / "no_label")
    assert (
        tta("encode", pets, "--backbone", clip_folder, "--views", 1, "--out", tmp_path / "b")[0]
        == 0
    )
    bank, manifest = (
        load_bank(tmp_path / "b"),
        json.loads((tmp_path / "b/manifest.json").read_text()),
    )
    assert (bank.class_names, bank.scored.tolist()) == (["cat", "dog"], [True] * 4 + [False] * 2)
    assert not bank.strays.any() and (manifest["format_version"], manifest["images"][5][1]) == (
        3,
        -1,
    )
    assert "labelled 6 images" in tta("predict", tmp_path / "b", "--out", tmp_path / "a.csv")[1]


def test_our_own_answers_are_labels_only_once_they_are_vouched_for(
    tta, pets, clip_folder, monkeypatch, tmp_path
):
    flat, asked = pets / "cat", ["--classes", "ant,bee", "--top", 2, "--backbone", clip_folder]
    assert tta("predict", flat, *asked, "--views", 1, "--out", flat / "labels.csv")[0] == 0
    answers = pd.read_csv(flat / "labels.csv")
    with monkeypatch.context() as patch:
        patch.setenv("TTA_CACHE_DIR", str(tmp_path / "another machine"))
        assert re.search(
            r"own answers.*\(unlabelled\)", "".join(tta("check", flat)[:0:-1]), re.DOTALL
        )
    copy = shutil.copytree(flat, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    answers[::-1].round(2).to_csv(copy / "labels.csv", sep=";", index=False)
    assert "(unlabelled)" in tta("check", copy)[1]
    assert "2 classes" in tta("check", copy, "--label-column", "label", "--classes", "ant,bee")[1]
    corrected = answers.assign(label=["eel", answers.label[1]])
    corrected.to_csv(flat / "labels.csv", index=False)
    assert "(unlabelled)" in tta("check", flat)[1]  # nobody has vouched for the other row
    corrected[["path", "label"]].to_csv(flat / "labels.csv", index=False)
    assert set(load_dataset(flat).class_names) == {"eel", answers.label[1]}
