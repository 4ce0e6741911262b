"""Class lists and tables of labels, in the forms that people keep them."""

import json
import warnings

import pytest
from conftest import class_folders, picture
from miniatures import write

from tta_lib import TTAError, load_dataset
from tta_lib.data.class_names import class_list
from tta_lib.support.errors import TTAWarning

NAMES = ["cat", "big dog", "eel"]
FORMS = [
    ("txt", "0 cat\n1 big dog\n2 eel"),
    ("txt", "3. eel\n1. cat\n2. big dog"),
    ("txt", "0: cat\n1: big dog\n2: eel"),
    ("txt", "cat\t0\nbig dog\t1\neel\t2"),
    ("txt", "cat, big dog, eel"),
    ("txt", "{0: 'cat',\n 1: 'big dog',\n 2: 'eel'}"),
    ("json", '["cat", "big dog", "eel"]'),
    ("json", '{"2": "eel", "0": "cat", "1": "big dog"}'),
    ("json", '{"eel": 2, "cat": 0, "big dog": 1}'),
    (
        "json",
        '{"0": ["n00000001", "cat"], "1": ["n00000002", "big dog"], "2": ["n00000003", "eel"]}',
    ),
    ("json", '{"hidden_size": 8, "id2label": {"0": "cat", "1": "big dog", "2": "eel"}}'),
    ("json", '[{"id": 3, "name": "eel"}, {"id": 1, "name": "cat"}, {"id": 2, "name": "big dog"}]'),
    ("yaml", "path: here\nnames:\n  0: cat\n  1: big dog\n  2: eel"),
    ("csv", 'Class Name\ncat\n"big dog"\neel'),
    ("csv", "Our pets\n\nname\ncat\nbig dog\neel"),
    ("txt", "```\ncat\nbig dog\neel\n```\n"),
    ("csv", "0;cat\n1;big dog\n2;eel"),
    ("csv", "sep=;\nOur pets;;\n;;\nID;Name;Notes\n0.0;cat;a, b\n1.0;big dog;\n;;\n2.0;eel;"),
    ("csv", "name,count\ncat,9\nbig dog,2\neel,5"),
    ("csv", ",label\n0,cat\n1,big dog\n2,eel"),
]


@pytest.mark.parametrize(("suffix", "text"), FORMS)
def test_every_form_gives_just_the_names(suffix, text, tmp_path):
    write(path := tmp_path / f"names.{suffix}", text)
    assert class_list(path) == NAMES
    dataset = load_dataset(class_folders(tmp_path / "pets", "abc", 1), path)
    assert (dataset.class_names, dataset.labels) == (NAMES, [0, 1, 2])


@pytest.mark.parametrize(
    "names",
    [
        ["1 euro", "2 euro"],
        ["707 jet", "747 jumbo"],
        ["tench, Tinca tinca", "goldfish", "shark, white; big"],
        ["label", "logo"],
        ["[unknown]", "NA", "[none]"],
        ["猫", "cat", "dog"],
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_plain_list_stays_as_it_is(names, encoding, tmp_path):
    (tmp_path / "names.txt").write_bytes("\n".join(names).encode(encoding))
    assert class_list(tmp_path / "names.txt") == names


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"id,name\n0,cat\n1,\n", "row 3, has no name"),
        ("a.csv", b"id,name\n", "a header, and no classes"),
        ("a.csv", b"id\n0\n1\n", "no column of names"),
        ("a.json", b'{"0": "cat", "note": "new"}', "in place of a number"),
        ("a.csv", b"0,cat\n0,dog\n", "two rows for 0"),
        ("a.json", b'{"cat": {"legs": 4}}', "no list of classes"),
        ("a.txt", "l\u00e9opard\nchats\n".encode("cp1252"), "not UTF-8"),
        ("a.txt", b"cat\n" * 1_300_000, "the limit for such a file is 5 MB"),
    ],
    ids=range(8),
)
def test_a_bad_class_file_is_explained(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TTAError, match=message):
        class_list(tmp_path / name)
    with pytest.raises(TTAError, match="one class. Classifying needs at least two"):  # noqa: RUF043
        class_list("cat")


def named(root, classes=None):
    """Each image's name -> its class, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TTAWarning)
        dataset = load_dataset(root, classes)
    pairs = zip(dataset.paths, dataset.labels, strict=True)
    found = {path.rpartition("/")[2][:-4]: dataset.class_names[label] for path, label in pairs}
    return found, " ".join(str(each.message) for each in caught)


def draw(root, paths):
    for seed, path in enumerate(paths.split()):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        picture(seed).save(root / f"{path}.png")
    return root


RIGHT = {"1": "dog", "2": "cat"}
JSON_LINES = "\n".join(
    json.dumps({"file_name": f"x/{n}.png", "label": c}) for n, c in RIGHT.items()
)


@pytest.mark.parametrize(
    ("images", "tables", "warning"),
    [
        ("train/cat/3 train/dog/4 Test/cat/2 Test/dog/1", {}, "Test is used"),
        ("train/cat/3 train/dog/4 valid/cat/2 valid/dog/1 test/5", {}, "valid is used"),
        ("cat/2 dog/1 test/cat/3", {}, "but not test"),
        ("cat/2 dog/1", {"labels.csv": "id,label\n8,x\n9,y"}, "Not used: labels.csv"),
        ("1 2", {"train.csv": "id,label\n1,dog\n2,cat"}, ""),
        (
            "1 2 3",
            {"pets.csv": "My pets;\nBreed;Image\ndog;1.png\ncat;2.png"},
            "no label for 3.png",
        ),
        ("images/1 images/2", {"labels.txt": "images\\1.png dog\n2.png cat\n9.png cat"}, "9.png"),
        ("1 2", {"_classes.csv": "filename, cat, dog\n1.png, 0, 1\n2.png, 1, 0"}, ""),
        ("test/x/1 test/x/2", {"test/metadata.jsonl": JSON_LINES}, ""),
        (
            "train/1 train/2 test/1 test/2",
            {"train.csv": "id,label\n1,dog\n2,cat", "sample_submission.csv": "id,label\n1,a\n2,b"},
            "train is used",
        ),
    ],
)
def test_layouts(images, tables, warning, tmp_path):
    for name, text in tables.items():
        write(tmp_path / "pets" / name, text)
    found, warned = named(draw(tmp_path / "pets", images))
    assert found == RIGHT and warning in warned and bool(warning) == bool(warned)


def test_one_label_in_several_spellings(tmp_path):
    write(tmp_path / "labels.csv", "id,label\n1,CAT\n2,cat\n3,cat.\n4,dog")
    found, warned = named(draw(tmp_path, "1 2 3 4"))
    assert list(found.values()) == ["cat", "cat", "cat", "dog"] and "CAT, cat. is taken" in warned


def test_a_train_among_vehicles_is_a_class(tmp_path):
    assert named(draw(tmp_path, "bus/1 train/2")) == ({"1": "bus", "2": "train"}, "")


def test_a_table_that_cannot_be_used_is_named(tmp_path):
    for text, message in [
        ("id,label\n8,a\n9,b", "labels.csv gave no"),
        ("id,label\n1,a\n2,b\n1,b", "both a and b"),
    ]:
        write(tmp_path / "labels.csv", text)
        with pytest.raises(TTAError, match=message):
            load_dataset(draw(tmp_path, "1 2"))


def test_tiny_imagenet_and_other_subsets_of_imagenet(tmp_path):
    tiny = draw(
        tmp_path / "tiny", "val/images/a val/images/b train/n01440764/images/c test/images/d"
    )
    write(tiny / "wnids.txt", "n02123045\nn01440764\nn03028079")
    write(
        tiny / "val/val_annotations.txt",
        "a.png\tn02123045\t0\t1\t2\t3\nb.png\tn01440764\t4\t5\t6\t7",
    )
    assert named(tiny)[0] == named(tiny / "val")[0] == {"a": "tabby cat", "b": "tench"}
    assert load_dataset(tiny / "val").class_names == ["tench", "tabby cat", "church"]
    write(tmp_path / "names.txt", "n02123045 cat\nn01440764 fish")
    few = load_dataset(draw(tmp_path / "few", "n02123045/a n01440764/b"), tmp_path / "names.txt")
    assert (few.class_names, few.labels) == (["fish", "cat"], [0, 1])


@pytest.mark.parametrize(
    ("folders", "text", "expected"),
    [
        ("1/x 3/y", "a\nb\nc", "ac"),
        ("0/x 2/y", "a\nb\nc", "ac"),
        ("1/x 2/y", "0 a\n1 b\n2 c", "bc"),
        ("01/x 02/y", "1 a\n2 b\n3 c", "ab"),
    ],
)
def test_where_numbered_folders_start(folders, text, expected, tmp_path):
    write(tmp_path / "names.txt", text)
    found, warned = named(draw(tmp_path / "pets", folders), tmp_path / "names.txt")
    assert found["x"] + found["y"] == expected and "count from" not in warned


@pytest.mark.parametrize("text", ["C++\n猫\n", "кошка\ncat\nC++\ndog", "🐈\nC++"])
def test_utf_8_that_could_pass_for_utf_16_is_utf_8(text, tmp_path):
    (tmp_path / "names.txt").write_text(text, "utf-8")
    assert class_list(tmp_path / "names.txt") == text.split()
