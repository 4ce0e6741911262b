"""Odd images, odd models and odd numbers give the right result, or a message."""

import csv
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import open_clip
import pandas as pd
import psutil
import pytest
import tifffile
import torch
from conftest import (
    POCKET_PHOTOS,
    TINY_CLIP,
    LinearPrompts,
    class_folders,
    close,
    contents,
    picture,
    save_clip,
    unit,
)
from PIL import Image

import tta_lib
from tta_lib import Classifier, TTAError, load_bank, load_dataset, make_method, registry
from tta_lib.data import ViewRecipe
from tta_lib.data.images import open_image
from tta_lib.encode.survey import survey_images
from tta_lib.engines.choice import make_engine
from tta_lib.reproduce.lesson import Reproduction
from tta_lib.support.errors import TTAWarning, warn
from tta_lib.support.files import write_atomically
from tta_lib.support.folders import cache_folder, staged_folder

PHOTO = picture(0)
SHADES = np.asarray(PHOTO.convert("L"), np.float32) / 255
SHADES[0, :2] = 0, 1


@pytest.mark.parametrize(
    "values",
    [
        (SHADES * 4095).astype(np.uint16),
        (SHADES * 1023).astype(np.uint16),
        SHADES * 1.05,
        SHADES * 1e-3,
        SHADES * 4095 - 1000,
        np.stack([SHADES * 4095] * 3, axis=2).astype(np.uint16),
        np.stack([SHADES] * 3, axis=2),
    ],
)
def test_a_deep_tiff_looks_like_its_picture(values, tmp_path):
    tifffile.imwrite(tmp_path / "scan.tif", values)
    close(np.array(open_image(tmp_path / "scan.tif"))[..., 1], 255 * SHADES, 1)


def test_other_formats_are_read_or_named(pets):
    shutil.copy(Path(__file__).with_name("red-and-blue.heic"), pets / "cat/phone.HEIC")
    for name in ("a.jp2", "a.jpe", "a.pgm"):
        PHOTO.convert("L").save(pets / "dog" / name)
    (pets / "dog/camera.cr2").write_bytes(b"raw")
    with pytest.warns(TTAWarning, match=r"Left out 1 files .*dog/camera\.cr2"):
        dataset = load_dataset(pets)
    assert len([open_image(pets / path) for path in dataset.paths]) == 10
    close(np.array(open_image(pets / "cat/phone.HEIC"))[9, [5, 60]], [[255, 0, 0], [0, 0, 255]], 9)


@pytest.mark.parametrize("extra", [{"exif": b"Exif\0\0junk"}, {"icc_profile": bytes(2_000_000)}])
def test_bad_metadata_does_not_cost_a_photo(extra, tmp_path):
    PHOTO.save(tmp_path / "a.png", **extra)
    assert open_image(tmp_path / "a.png").tobytes() == PHOTO.tobytes()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf_8_or_hold_a_return(tta, clip_folder, tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    root = class_folders(tmp_path / odd / odd, [odd, "dog", "eel"])
    PHOTO.save(root / "dog" / f"{odd}\r=1.png")
    bank, out, model = root.with_name("bank"), root.with_name("out"), ["--backbone", clip_folder]
    assert "is not UTF-8" in tta("check", root)[2]
    (tmp_path / "names.txt").write_text(
        "\n".join(f"class {n}" for n, _ in enumerate(root.iterdir()))
    )
    names = ("--classes", tmp_path / "names.txt")
    for command in (
        ["check", root, *names],
        ["encode", root, "--out", bank, "--views", 2, *model, *names],
        ["encode", root, "--out", bank, "--views", 2, *model, *names],
        ["evaluate", bank, "sample:clip-photos", "--methods", "entropy", "--out", out],
        ["sweep", bank, "--method", "entropy", "--grid", "keep=1", "--out", out],
        ["predict", root, "--classes", "a,b", "--out", out / "labels.csv", "--views", 1, *model],
    ):
        status, _, errors = tta(*command)
        assert status == 0, errors
    with (out / "labels.csv").open(newline="", errors="surrogateescape") as file:
        paths = [row["path"] for row in csv.DictReader(file)]
    assert sorted(paths) == sorted(load_bank(bank).paths) and all(
        (root / p).is_file() for p in paths
    )


def test_decoding_on_threads_silences_no_later_warning(tmp_path):
    dataset = load_dataset(class_folders(tmp_path, each=40))
    with pytest.warns(TTAWarning, match="still heard"):
        survey_images(dataset, False)
        warn("still heard")


def test_classes_that_tie_are_named(tiny_clip, flickr, recwarn):
    with pytest.raises(TTAError, match="'Cat' more than once"):
        Classifier(["Cat", "dog", "cat"], tiny_clip)
    with pytest.raises(TTAError, match=r"red' and .*blue'"):
        Classifier(["very " * 30 + colour for colour in ("red", "blue")], tiny_clip)
    tta_lib.compare(flickr, ["zero-shot"])  # whose two missiles are ImageNet's own
    assert not recwarn
    text = flickr.text_features.clone()
    text[900] = text[0]
    with pytest.warns(TTAWarning, match="'tench' and 'water tower'"):
        tta_lib.compare(replace(flickr, text_features=text), ["zero-shot"])


@pytest.mark.parametrize(
    "name",
    [
        n
        for n in registry.METHODS
        if (k := registry.method_class(n)).streaming and not k.needs.whole_set
    ],
)
def test_a_feature_that_is_not_finite_leaves_a_method_as_it_was(name, flickr):
    text, base = flickr.text_features[:9], flickr.text_features
    given = {"base_text_features": base, "prompt_encoder": LinearPrompts(text)}
    clean, hit = (make_method(name, text, 100, **given) for _ in range(2))
    for views in flickr.features[:3]:
        with pytest.raises(ValueError, match="not finite"):
            hit.step(views / 0)
        assert torch.equal(clean.step(views), hit.step(views))
    with pytest.raises(TTAError, match="not finite"):
        make_method(name, text * torch.nan, 100, **given)


def test_sure_says_when_its_graph_erases_the_answer(recwarn):
    with pytest.warns(TTAWarning, match="one neighbour each"):
        make_method("sure", unit(9, 8), neighbours=1)
    make_method("sure", unit(3, 8)), make_method("proto-only", unit(2, 8))
    assert not recwarn


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_too_many_classes_for_the_memory_are_refused_at_once():
    import resource

    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, before[1]))
    try:
        with pytest.raises(TTAError, match=r"20,000 classes they need 8\.0 GB, and [01]\.\d GB"):
            Classifier(list(map(str, range(20_000))), "a backbone that is never loaded", "sure")
        make_method("proto-only", unit(20_000, 8))
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.fixture
def weights(monkeypatch, tmp_path):
    """A file for a tiny architecture whose published weights squash images and centre them."""
    published = {
        "mean": (0.5,) * 3,
        "std": (0.5,) * 3,
        "interpolation": "bilinear",
        "resize_mode": "squash",
    }
    for name, is_quick in {"Tiny": False, "Tiny-quickgelu": True}.items():
        monkeypatch.setitem(
            open_clip.factory._MODEL_CONFIGS, name, TINY_CLIP | {"quick_gelu": is_quick}
        )
        monkeypatch.setitem(open_clip.pretrained._PRETRAINED, name, {"tag": published})
    return save_clip(tmp_path / "model") / "open_clip_model.safetensors"


def test_a_file_of_weights_gets_its_architectures_preprocessing(weights):
    model = tta_lib.load_backbone(f"Tiny-quickgelu:{weights}", "cpu")
    pixels, boxes = model.cut_views(PHOTO, "a", ViewRecipe(1))
    close(pixels[0], np.array(PHOTO.resize((32, 32), Image.Resampling.BILINEAR)), 0)
    assert boxes.tolist() == [[0, 0, 1, 1]] and model.image_tower.mean.ravel().tolist() == [0.5] * 3


def test_two_architectures_with_one_file_share_no_bank_and_no_export(weights, pets, tmp_path):
    with pytest.raises(TTAError, match="use Tiny-quickgelu:"):
        tta_lib.load_backbone(f"Tiny:{weights}", "cpu")
    plain = tta_lib.load_backbone(f"Tiny:tag:{weights}", "cpu")
    assert tta_lib.load_backbone(f"Tiny:{weights}", "cpu", True).architecture == plain.architecture
    quick = tta_lib.load_backbone(f"Tiny-quickgelu:{weights}", "cpu")
    dataset, recipe = load_dataset(pets), ViewRecipe(1)
    tta_lib.encode_dataset(dataset, tmp_path / "bank", backbone=plain, recipe=recipe)
    with pytest.raises(TTAError, match="different settings: architecture"):
        tta_lib.encode_dataset(dataset, tmp_path / "bank", backbone=quick, recipe=recipe)

    pixels = quick.cut_views(PHOTO, "a", recipe)[0]
    make_engine("onnx", plain)
    (export,) = cache_folder("onnx").glob(f"{plain.fingerprint[:24]}*.onnx")
    whole = export.read_bytes()
    export.write_bytes(whole[: len(whole) // 2] + bytes(400) + whole[len(whole) // 2 + 400 :])
    for model in (plain, quick):
        close(make_engine("onnx", model)(pixels), make_engine("torch", model)(pixels), 1e-5)


def test_torchscript_and_wrong_weights_are_named(weights, tmp_path):
    torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(tmp_path / "script.pt")
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pt")
    for name, message in {"script.pt": "TorchScript", "other.pt": "plain weights for Tiny"}.items():
        with pytest.raises(TTAError, match=message):
            tta_lib.load_backbone(f"Tiny-quickgelu:{tmp_path / name}")


def test_an_oblong_input_size(tmp_path):
    config = TINY_CLIP | {"vision_cfg": TINY_CLIP["vision_cfg"] | {"image_size": [32, 16]}}
    folder = save_clip(tmp_path, config=config)
    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    ours = tta_lib.load_backbone(str(folder), "cpu")
    found = make_engine("torch", ours)(ours.cut_views(PHOTO, "a", ViewRecipe(2))[0])
    expected = model.eval().encode_image(preprocess(PHOTO)[None], normalize=True).detach()
    assert float(expected[0] @ torch.tensor(found[0])) > 0.999


@pytest.mark.parametrize("name", [POCKET_PHOTOS, "sample:clip-flickr"])
def test_a_regressor_refuses_base_classes_in_another_order(name):
    bank = load_bank(name)
    swapped = bank.base_text_features[[0, 2, 1, *range(3, 1000)]]
    make_method("rta", swapped, bank.logit_scale, base_text_features=bank.base_text_features)
    with pytest.raises(TTAError, match="needs a regressor"):
        make_method("rta", swapped, bank.logit_scale, base_text_features=swapped)


def test_out_replaces_only_what_we_wrote(tta, refused, pets, clip_folder, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("names.csv", "mine.csv", "results.csv", "best.json", "model.txt", "claims.md"):
        Path(name).write_text("cat\ndog\n")
    before = contents(tmp_path)
    predict = ["predict", pets, "--backbone", clip_folder, "--views", 1, "--classes", "names.csv"]
    evaluate = ["evaluate", "sample:clip-photos", "--methods", "zero-shot", "--out"]
    assert "names.csv: tta predict did not write" in refused(
        *predict, "--out", tmp_path / "names.csv"
    )
    assert "did not write this" in refused(*predict, "--out", "mine.csv")
    assert "results.csv: tta evaluate did not" in refused(*evaluate, ".")
    assert "best.json: tta sweep did not" in refused(
        "sweep", "sample:clip-photos", "--method", "sure", "--grid", "window=1", "--out", "."
    )
    assert "claims.md: tta reproduce did not" in refused("reproduce", "--out", ".")
    assert "another regressor" in refused(
        "train", "sample:clip-photos", "--out", "."
    )  # too small to train
    assert "count as a class" in refused("encode", pets, "--out", pets / "bank")
    assert contents(tmp_path) == before
    for _ in range(2):
        assert tta(*predict, "--out", "ours/labels.csv")[0] == tta(*evaluate, "ours")[0] == 0
    assert len(pd.read_csv("ours/results.csv")) == 1


def test_a_write_error_names_its_file_and_a_killed_runs_folder_goes(monkeypatch, tmp_path):
    def fail(_):
        raise OSError(28, "No space left on device")

    (tmp_path / ".tta-0123abcd/tables").mkdir(parents=True)
    with staged_folder(tmp_path / "one", "test") as running:
        (running / "a").touch()
        monkeypatch.setattr(os, "fsync", fail)
        with (
            pytest.raises(OSError, match=r"device: .*two/b\.csv"),
            staged_folder(tmp_path / "two", "test") as stage,
        ):
            write_atomically(stage / "b.csv", b"")
        monkeypatch.undo()
    assert sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*")) == [
        "one",
        "one/.tta_written.json",
        "one/a",
    ]


def test_awts_own_file_names_are_found(flickr, tmp_path):
    for name in ("imagenet", "imagenet_r", "oxford_flowers"):
        (tmp_path / f"{name}.json").touch()
    benchmarks = ("ImageNet-A", "ImageNet-V2", "ImageNet-R", "Flowers")
    banks = (replace(flickr, benchmark=each) for each in benchmarks)
    found = [Path(Reproduction().descriptions(bank, tmp_path)).stem for bank in banks]
    assert found == ["imagenet", "imagenet", "imagenet_r", "oxford_flowers"]
