"""What could label an image wrongly is worked out, or refused."""

import json

import open_clip
import pytest
import torch
from conftest import TINY_CLIP, class_folders, close, picture, save_clip

from tta_lib import Classifier, TTAError, load_backbone, load_bank, load_dataset, with_prompts
from tta_lib.data import imagenet_names
from tta_lib.models.catalogue import cached_backbone
from tta_lib.models.weight_files import preprocessing_of_file


def named(tmp_path, folders, lines):
    (tmp_path / "names.txt").write_text(lines.replace("|", "\n"))
    dataset = load_dataset(class_folders(tmp_path / "x", folders, 1), tmp_path / "names.txt")
    return [dataset.class_names[label] for label in dataset.labels]


@pytest.mark.parametrize(
    ("folders", "lines", "expected"),
    [
        ("cat dog tv", "dog|cat|television", "cat dog television"),
        ("cat dog tv", "television|Dog|CAT", "CAT Dog television"),
        ("cat dog tv", "kitten|dog|television", "kitten dog television"),
        ("cat dog tv", "cats|dogs|television", "cats dogs television"),
        ("cat dog tv", "folder,name|dog,puppy|tv,television|cat,kitten", "kitten puppy television"),
        ("1 3", "1 ant|2 bee|3 cow|4 doe", "ant cow"),
        ("1 3", "0 ant|1 bee|2 cow|3 doe", "bee doe"),
        ("1 3", "ant|bee|cow", "ant cow"),
        ("0 2", "ant|bee|cow|doe", "ant cow"),
    ],
)
def test_each_name_finds_its_folder(tmp_path, folders, lines, expected):
    assert named(tmp_path, folders.split(), lines) == expected.split()


@pytest.mark.parametrize(
    ("folders", "lines", "cause"),
    [
        ("cat dog tv", "dog|kitten|television", "not in the order"),
        ("cat dog tv", "small dogs|tabby cats|television", "not in the order"),
        ("1 2", "ant|bee|cow", "from 0 or from 1"),
        ("2 3", "ant|bee|cow|doe", "from 0 or from 1"),
        ("a b c", "tabby cat|Tabby_Cat|dog", "more than once"),
        ("a b c", "crane|crane|dog", "more than once"),
    ],
)
def test_names_that_could_go_two_ways_are_refused(tmp_path, folders, lines, cause):
    with pytest.raises(TTAError, match=cause):
        named(tmp_path, folders.split(), lines)


def test_only_imagenet_may_repeat_a_name(tiny_clip):
    assert len(Classifier(imagenet_names(), tiny_clip).class_names) == 1000
    with pytest.raises(TTAError, match="more than once"):
        Classifier(["cat", "dog", "cat"], tiny_clip)


def test_a_saved_classifier_with_a_repeated_name_opens(tiny_clip, tmp_path):
    Classifier(["cat", "dog", "cat"], tiny_clip, _is_stored=True).save(tmp_path / "saved")
    assert Classifier.load(tmp_path / "saved").class_names == ["cat", "dog", "cat"]


def test_bare_weights_must_say_what_they_are_like(tmp_path):
    (file := tmp_path / "weights.pt").write_text("never opened")
    with pytest.raises(TTAError, match=r"GELU or QuickGELU.*RN50-quickgelu:"):
        load_backbone(f"RN50:{file}")
    with pytest.raises(TTAError, match=r"normalised and resized.*:TAG:"):
        load_backbone(f"ViT-H-14-quickgelu:{file}")
    with pytest.raises(TTAError, match="disagree about QuickGELU"):
        load_backbone(f"RN50:openai:{file}")
    like = preprocessing_of_file("ViT-L-14", "laion2b_s32b_b82k", file, False)
    assert like["mean"] == (0.5, 0.5, 0.5)
    assert preprocessing_of_file("RN50", "", file, True)["resize_mode"] == "shortest"  # as stored


@pytest.mark.parametrize("mode", ["squash", "longest"])
def test_view_0_is_resized_as_the_model_was_trained(tta, tmp_path, mode):
    folder = save_clip(tmp_path / "model")
    content = {"model_cfg": TINY_CLIP, "preprocess_cfg": {"resize_mode": mode}}
    (folder / "open_clip_config.json").write_text(json.dumps(content))
    picture(0, (150, 40)).save(class_folders(tmp_path / "pets") / "cat/000.png")
    options = ("--backbone", folder, "--views", 1, "--out", tmp_path / "bank")
    assert tta("encode", tmp_path / "pets", *options)[0] == 0
    model, _, prepare = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    with torch.no_grad():
        theirs = model.eval().encode_image(prepare(picture(0, (150, 40)))[None], normalize=True)
    close(load_bank(tmp_path / "bank").features[0], theirs, 1e-3)


def test_a_model_is_stored_as_it_was_typed_and_found_from_elsewhere(tta, monkeypatch, tmp_path):
    save_clip(tmp_path / "model", seed=7)
    class_folders(tmp_path / "pets")
    monkeypatch.chdir(tmp_path)
    assert tta("encode", "pets", "--backbone", "model", "--views", 1, "--out", "out/bank")[0] == 0
    Classifier(["cat", "dog"], "model").save("out/classifier")
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("out/*/*"))
    assert tmp_path.name.encode() not in stored
    monkeypatch.chdir("out")
    assert with_prompts(load_bank("bank"), "ensemble-7").text_features.shape == (3, 16)
    assert Classifier.load("classifier").backbone.name == "model"
    cached_backbone.cache_clear()
    monkeypatch.setenv("TTA_CACHE_DIR", str(tmp_path / "empty cache"))
    with pytest.raises(TTAError, match="folder, model, is not here"):
        Classifier.load("classifier")
