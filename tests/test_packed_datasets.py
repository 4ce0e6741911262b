"""Parquet files, webdataset shards, Python objects, and images with no labels."""

import io
import shutil

import pandas as pd
import pyarrow as pa
import pytest
import torch
from conftest import class_folders, picture
from packing import rows_of, write_parquet, write_shards
from PIL import Image
from torchvision.datasets import ImageFolder

from tta_lib import TTAError, encode_dataset, load_bank, load_dataset
from tta_lib.data import ViewRecipe, imagenet_names
from tta_lib.data.discovery import find_sources
from tta_lib.data.imagenet import wordnet_ids
from tta_lib.support.errors import TTAWarning


def png(seed):
    picture(seed).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def in_two_files(pets, root):
    files, labels, names = rows_of(pets)
    for number, part in enumerate((slice(4), slice(4, None))):
        path = root / f"data/test-0000{number}-of-00002.parquet"
        write_parquet(path, files[part], labels[part], names)
    return root


def opened(pets, _):
    dataset = load_dataset(pets)
    return [(Image.open(pets / p), name) for p in dataset.paths for name in [p.split("/")[0]]]


FORMS = {
    "parquet": in_two_files,
    "one file": lambda pets, root: write_parquet(root / "pets.parquet", *rows_of(pets)),
    "shards": lambda pets, root: write_shards(root, *rows_of(pets)),
    "gzipped shards": lambda pets, root: write_shards(root, *rows_of(pets), suffix="tgz"),
    "saved to disk": lambda pets, root: write_parquet(root / "data.arrow", *rows_of(pets)).parent,
    "a split of shards": lambda pets, root: write_shards(root, *rows_of(pets)) / "test",
    "torchvision": lambda pets, _: ImageFolder(pets),
    "pairs": opened,
    "pixels alone": lambda pets, _: [(image.copy(), name) for image, name in opened(pets, _)],
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_images_give_the_features_of_a_folder(form, pets, tiny_clip, tmp_path):
    given = FORMS[form](pets, tmp_path / "packed")
    ours, theirs = (
        encode_dataset(load_dataset(each), backbone=tiny_clip, recipe=ViewRecipe(4))
        for each in (given, pets)
    )
    assert torch.equal(ours.features, theirs.features) and torch.equal(ours.labels, theirs.labels)
    assert ours.class_names == theirs.class_names


@pytest.mark.parametrize("form", ["parquet", "shards"])
def test_every_command_reads_them(form, tta, pets, clip_folder, tmp_path):
    data, model = FORMS[form](pets, tmp_path / "packed"), ["--backbone", clip_folder, "--views", 3]
    assert "6 images and 3 classes" in tta("check", data)[1]
    assert tta("encode", data, *model, "--out", tmp_path / "bank")[0] == 0
    ttl = ["--methods", "ttl", "--set", f"ttl.images={data}", "--out", tmp_path / "results"]
    assert tta("evaluate", tmp_path / "bank", *ttl)[0] == 0
    for name, images in {"a.csv": data, "b.csv": pets}.items():
        assert (
            tta("predict", images, *model, "--classes", "cat,dog", "--out", tmp_path / name)[0] == 0
        )
    ours, theirs = (pd.read_csv(tmp_path / name) for name in ("a.csv", "b.csv"))
    assert ours.drop(columns="path").equals(theirs.drop(columns="path"))


def test_a_run_finds_each_form_beside_the_others(pets, tmp_path):
    data = tmp_path / "data"
    shutil.copytree(pets, data / "a")
    in_two_files(pets, data / "b")
    write_shards(data / "c", *rows_of(pets))
    write_parquet(data / "d.parquet", *rows_of(pets))
    assert [path.name for path in find_sources(data)] == ["a", "b", "c", "d.parquet"]
    (data / "d.parquet").rename(data / "data.tar.gz")  # as if they had all come in one archive
    assert [path.name for path in find_sources(data)] == ["a", "b", "c"]


@pytest.mark.parametrize("benchmark", ["ImageNet-A", "ImageNet-R"])
@pytest.mark.parametrize(
    "labelled_by", ["ids", "id column", "names", "sorted names", "of 200", "of 1000", "1000 names"]
)
def test_the_200_classes_are_mapped_rightly(benchmark, labelled_by, tmp_path):
    ids, every = list(wordnet_ids(benchmark.lower().replace("-", "_"))), wordnet_ids()
    places = [every.index(each) for each in ids]
    names, truth = [imagenet_names()[place] for place in places], [0, 199, 57, 3]
    labels, listed = {
        "ids": ([199 - n for n in truth], ids[::-1]),
        "id column": ([ids[n] for n in truth], None),
        "names": (truth, names),
        "sorted names": ([sorted(names).index(names[n]) for n in truth], sorted(names)),
        "of 200": (truth, None),
        "of 1000": ([places[n] for n in truth], None),
        "1000 names": ([places[n] for n in truth], imagenet_names()),
    }[labelled_by]
    root = tmp_path / f"datasets--someone--wds_{benchmark.lower()}/snapshots/{'a' * 40}"
    if labelled_by == "names":
        write_shards(root, [png(n) for n in truth], labels, listed)
    else:
        write_parquet(root / "data/test-0.parquet", [png(n) for n in truth], labels, listed)
    dataset = load_dataset(root)
    assert (dataset.benchmark, dataset.labels, dataset.class_names) == (benchmark, truth, names)
    assert not dataset.exif_rotation


def test_only_the_papers_own_split_counts_as_their_benchmark(tmp_path):
    names, content = [f"breed {n}" for n in range(37)], png(0)
    whole = write_parquet(
        tmp_path / "oxford-iiit-pet.parquet", [content] * 3669, [1] * 3669, names, 999
    )
    assert load_dataset(whole).benchmark == "Pets"
    write_parquet(whole, [content] * 9, [1] * 9, names)
    with pytest.warns(TTAWarning, match="not the papers' split"):
        assert load_dataset(whole).benchmark is None


def test_a_split_with_no_labels_gives_way_to_one_with(tmp_path):
    write_parquet(tmp_path / "test-0.parquet", [png(0)] * 2, [-1, -1], ["a", "b"])
    write_parquet(tmp_path / "validation-0.parquet", [png(0)] * 3, [1, 0, 1], ["a", "b"])
    write_parquet(tmp_path / "train-0.parquet", [png(0)] * 4, [0] * 4, ["a", "b"])
    with pytest.warns(TTAWarning, match="val is used"):
        assert load_dataset(tmp_path).labels == [1, 0, 1]


def test_what_is_missing_or_cut_off_is_named(pets, tmp_path):
    files, shards = in_two_files(pets, tmp_path / "a"), write_shards(tmp_path / "b", *rows_of(pets))
    for root, victim in {files: "data/test-00001-of-00002.parquet", shards: "test/1.tar"}.items():
        (root / victim).write_bytes((root / victim).read_bytes()[:1024])
        with pytest.raises(TTAError, match="is not a whole"):
            load_dataset(root)
        (root / victim).unlink()
        with pytest.raises(TTAError, match="1 of this split's 2 shards"):
            load_dataset(root)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([(picture(0), 0), (picture(1), 1)], "names none"),
        ([(picture(0), [0, 1])], "several labels"),
        ([picture(0)], "pairs"),
        ({"train": [], "test": []}, "give one"),
        (iter([]), "is neither"),
    ],
)
def test_an_object_that_is_no_dataset_is_explained(given, message):
    with pytest.raises(TTAError, match=message):
        load_dataset(given)


@pytest.mark.parametrize(
    "classes", [["a", "b", "c"], {2: "c", 0: "a", 1: "b"}, {"c": 2, "b": 1, "a": 0}]
)
def test_numbered_labels_take_names_from_a_list_or_a_mapping(classes):
    dataset = load_dataset([(picture(0), torch.tensor(1)), (picture(1), 0)], classes=classes)
    assert (dataset.labels, dataset.class_names) == ([1, 0], ["a", "b", "c"])


def test_reading_a_parquet_file_holds_little_of_it(tmp_path):
    files = [row.to_bytes(2) + bytes(50_000) for row in range(1000)]
    dataset = load_dataset(write_parquet(tmp_path / "x.parquet", files, [0] * 1000, ["a", "b"], 50))
    before, most = pa.total_allocated_bytes(), 0
    for row in (*range(1000), 700, 3, 702, 701):
        assert dataset.pack.read(dataset.paths[row]) == files[row]
        most = max(most, pa.total_allocated_bytes() - before)
    assert most < 15e6  # of 50 MB


@pytest.mark.parametrize("method", ["entropy", "sure-plus", "collection"])
def test_a_bank_with_no_labels_gives_the_answers_of_its_folder(
    method, tta, refused, clip_folder, tmp_path
):
    flat = class_folders(tmp_path, ["flat"], each=20) / "flat"
    model, asked = ["--backbone", clip_folder, "--views", 4], ["--method", method, "--top", 2]
    assert tta("encode", flat, *model, "--out", tmp_path / "bank")[0] == 0
    assert not load_bank(tmp_path / "bank").is_labelled
    assert "tta predict" in refused(
        "evaluate", tmp_path / "bank", "--methods", method, "--out", tmp_path / "r"
    )
    assert "no classes" in refused("predict", tmp_path / "bank", "--out", tmp_path / "a.csv")
    asked += ["--classes", "cat,dog,eel", "--out"]
    assert tta("predict", tmp_path / "bank", *asked, tmp_path / "a.csv")[0] == 0
    assert tta("predict", flat, *model, *asked, tmp_path / "b.csv")[0] == 0
    ours, theirs = (pd.read_csv(tmp_path / name) for name in ("a.csv", "b.csv"))
    pd.testing.assert_frame_equal(ours, theirs, atol=0.03)  # a bank is stored in 16 bits
    assert list(ours) == ["path", "label", "confidence", "label_2", "confidence_2"]
