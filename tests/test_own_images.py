"""Files as people really have them give the same result as clean ones."""

import io
import os
import shutil
import struct
import subprocess
import sys
import unicodedata
import zlib
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import class_folders, picture
from PIL import Image

from tta_lib import TTAError, compare, load_bank
from tta_lib.classify import classifier as prediction
from tta_lib.classify.folder import predict_bank, predict_folder
from tta_lib.data import ViewRecipe, load_dataset, make_views
from tta_lib.data.images import open_image
from tta_lib.encode.writer import encode_dataset
from tta_lib.evaluate.building import check_memory
from tta_lib.report import charts, own_images, style, tables
from tta_lib.support.errors import TTAWarning

PHOTO, GREY = picture(0), picture(0).convert("L")


def half_transparent():
    image = PHOTO.convert("RGBA")
    image.paste((255, 0, 0, 0), (0, 0, 24, 40))
    return image


def on_white():
    image = PHOTO.copy()
    image.paste("white", (0, 0, 24, 40))
    return image


KINDS = {
    "cmyk.jpg": (PHOTO.convert("CMYK"), "JPEG", PHOTO),
    "grey.jpg": (GREY, "JPEG", GREY),
    "palette.png": (PHOTO.quantize(), "PNG", PHOTO),
    "transparent.png": (half_transparent(), "PNG", on_white()),
    "deep.png": (Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), "PNG", GREY),
    "deep.tif": (Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), "TIFF", GREY),
    "float.tiff": (Image.fromarray(np.asarray(GREY).astype(np.float32) / 255), "TIFF", GREY),
    "really-png.jpg": (PHOTO, "PNG", PHOTO),
    "really-gif.jpg": (PHOTO, "GIF", PHOTO),
    "LOUD.JPEG": (PHOTO, "JPEG", PHOTO),
    "web.webp": (PHOTO, "WEBP", PHOTO),
}


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_image_is_found_and_looks_right(pets, name):
    image, kind, expected = KINDS[name]
    image.save(pets / "cat" / name, kind, quality=95) if kind in ("JPEG", "WEBP") else image.save(
        pets / "cat" / name, kind
    )
    assert f"cat/{name}" in load_dataset(pets).paths
    error = np.asarray(open_image(pets / "cat" / name), float) - np.asarray(expected.convert("RGB"))
    assert np.abs(error).mean() < 6


def test_exif_rotation_is_honoured_and_recorded_for_own_folders_only(pets, tiny_clip, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.save(pets / "cat" / "000.png")
    PHOTO.transpose(Image.Transpose.ROTATE_90).save(pets / "cat" / "001.png", exif=exif)
    bank = encode_dataset(
        load_dataset(pets), tmp_path / "bank", backbone=tiny_clip, recipe=ViewRecipe(1)
    )
    assert (bank.features[0] - bank.features[1]).abs().max() < 1e-3
    assert '"exif_rotation": true' in (tmp_path / "bank" / "manifest.json").read_text()
    assert not load_dataset(class_folders(tmp_path / "in", ["n01440764"])).exif_rotation


def test_litter_is_never_a_class_or_an_image(pets):
    clean = load_dataset(pets)
    class_folders(pets, [".ipynb_checkpoints", "__MACOSX/cat", "dog/.ipynb_checkpoints"])
    for name in (
        ".DS_Store",
        "Thumbs.db",
        "README.md",
        "cat/._000.png",
        "cat/Thumbs.db",
        "cat/README",
    ):
        (pets / name).write_text("litter")
    (pets / "dog" / "loop").symlink_to(pets / "dog")
    assert load_dataset(pets) == clean


def test_numbered_folders_are_numbers(tmp_path):
    root = class_folders(tmp_path / "digits", ["10", "2", "0"], 1)
    with pytest.warns(TTAWarning, match="--classes"):
        assert load_dataset(root).class_names == ["0", "2", "10"]
    (tmp_path / "names.txt").write_text("\n".join("abcdefghijk"))
    assert load_dataset(root, tmp_path / "names.txt").labels == [0, 2, 10]
    everything = load_dataset(class_folders(tmp_path / "thousand", map(str, range(1000)), 1))
    assert everything.paths[100] == "100/000.png" and everything.class_names[100] == "black swan"


def test_names_in_any_script_reach_the_csv(tta, clip_folder, tmp_path):
    names = ["crème brûlée", "кошка", "猫"]
    root = class_folders(
        tmp_path / "my photos", [unicodedata.normalize("NFD", name) for name in names]
    )
    tta("encode", root, "--out", tmp_path / "bank", "--backbone", clip_folder, "--views", 1)
    tta("evaluate", tmp_path / "bank", "--methods", "zero-shot", "--out", tmp_path)
    assert sorted(set(pd.read_csv(tmp_path / "predictions.csv").label_name)) == names


def test_an_ascii_terminal_survives_other_scripts(tmp_path):
    command = [sys.executable, "-m", "tta_lib", "check", class_folders(tmp_path, ["кошка", "猫"])]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True
    )
    assert done.returncode == 0 and rb"\u732b" in done.stdout


def test_a_class_file_in_another_order_cannot_mislabel(pets, tmp_path):
    (tmp_path / "names.txt").write_text("dog\nsea lion\nCat\n")
    assert load_dataset(pets, tmp_path / "names.txt").class_names == ["Cat", "dog", "sea lion"]


@pytest.fixture
def broken(pets):
    (pets / "cat" / "empty.jpg").touch()
    whole = io.BytesIO()
    picture(9, (200, 200)).save(whole, "JPEG")
    (pets / "dog" / "cut.jpg").write_bytes(whole.getvalue()[:-900])
    return pets


def test_unreadable_images_are_all_listed_or_skipped_and_counted(
    tta, refused, broken, clip_folder, tmp_path
):
    encode = ["encode", broken, "--out", tmp_path / "bank", "--backbone", clip_folder, "--views", 2]
    message = refused(*encode)
    assert (
        "empty.jpg: empty file" in message
        and "cut.jpg" in message
        and "--skip-unreadable" in message
    )
    assert not (tmp_path / "bank").exists()
    assert tta(*encode, "--skip-unreadable")[0] == 0
    tta("evaluate", tmp_path / "bank", "--methods", "entropy", "--out", tmp_path)
    assert pd.read_csv(tmp_path / "results.csv").loc[0, ["images", "skipped"]].tolist() == [6, 2]


def test_check_reports_without_a_model(tta, broken):
    shutil.copy(broken / "cat" / "000.png", broken / "dog" / "copy.png")
    status, report, _ = tta("check", broken)
    assert status == 0 and "9 images and 3 classes" in report and "a photo of a sea lion." in report
    assert (
        "Unreadable: 2" in report and "cat/000.png = dog/copy.png (with different labels)" in report
    )
    assert "ViT-B/16 takes about 2 min" in report
    assert "(unlabelled): 2 images" in tta("check", broken / "sea_lion")[1]


@pytest.mark.parametrize("method", ["zero-shot", "entropy"])
def test_predict_agrees_with_encode_and_evaluate(pets, tiny_clip, tmp_path, method):
    dataset, recipe = load_dataset(pets), ViewRecipe(20)
    bank = encode_dataset(dataset, tmp_path / "bank", backbone=tiny_clip, recipe=recipe)
    expected = compare(bank, [method]).predictions().sort_values("image")
    table = predict_folder(pets, dataset.class_names, method=method, backbone=tiny_clip, views=20)
    assert (
        table.path.tolist() == dataset.paths
        and table.label.tolist() == expected.prediction_name.tolist()
    )
    assert table.confidence.tolist() == pytest.approx(expected.confidence.tolist(), abs=0.02)


def test_predict_encodes_only_the_views_that_the_method_reads(pets, tiny_clip, monkeypatch):
    encoded, make = [], prediction.make_engine
    monkeypatch.setattr(
        prediction, "make_engine", lambda *a: lambda x: encoded.append(len(x)) or make(*a)(x)
    )
    predict_folder(pets, ["a", "b", "c"], method="sure", backbone=tiny_clip)
    assert sum(encoded) == 6


@pytest.mark.parametrize("method", ["collection", "sure-plus"])
def test_every_door_has_one_default_on_one_view_even_past_its_memory_limit(
    method, tta, pets, clip_folder, tmp_path, monkeypatch
):
    def refuse(name, options, classes, images=0):
        check_memory(name, options, classes, images * 10**9)

    if method == "sure-plus":
        monkeypatch.setattr("tta_lib.classify.folder.check_memory", refuse)
    dataset, model = load_dataset(pets), str(clip_folder)
    names = dataset.class_names
    bank = encode_dataset(dataset, tmp_path / "bank", backbone=model, recipe=ViewRecipe(4))
    with pytest.warns(match="too little memory") if method == "sure-plus" else nullcontext():
        tables = [predict_bank(bank), predict_folder(pets, names, backbone=model)]
    assert [table.attrs["views_used"] for table in tables] == [1, 1]
    for source in (pets, tmp_path / "bank"):
        given = ["--classes", ",".join(names), "--backbone", model, "--out", tmp_path / "a.csv"]
        assert f"with {method} on" in tta("predict", source, *given)[1]
        tables.append(pd.read_csv(tmp_path / "a.csv"))
    for table in tables:
        expected = predict_bank(bank, method)
        assert table.label.tolist() == expected.label.tolist()
        assert table.confidence.tolist() == pytest.approx(expected.confidence.tolist(), abs=0.02)


def test_the_predict_command(tta, refused, broken, clip_folder, tmp_path):
    out = tmp_path / "new" / "labels.csv"
    predict = ["predict", broken / "cat", "--out", out, "--backbone", clip_folder]
    assert "empty.jpg" in refused(*predict, "--classes", "cat,dog")
    assert "oracle" in refused(*predict, "--classes", "cat,dog", "--method", "ceiling")
    assert "no file at names.txt" in refused(*predict, "--classes", "names.txt")
    assert not out.parent.exists()
    status, output, _ = tta(*predict, "--classes", "=cat, =dog", "--skip-unreadable")
    table = pd.read_csv(out)
    assert status == 0 and "Skipped 1" in output and list(table) == ["path", "label", "confidence"]
    assert table.label.isna().tolist() == [False, False, True] and table.label[0] in (
        "'=cat",
        "'=dog",
    )


def test_the_recipe_can_forbid_flips_and_small_crops(tta, pets, clip_folder, tmp_path):
    tta(
        "encode",
        pets,
        "--out",
        tmp_path / "bank",
        "--backbone",
        clip_folder,
        "--no-flip",
        "--min-area",
        0.7,
    )
    boxes = load_bank(tmp_path / "bank").boxes[:]
    assert ((boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])).min() > 0.67
    assert (make_views(PHOTO, "a", ViewRecipe())[1] @ [-1, 0, 1, 0]).min() < 0


def test_accuracy_near_chance_points_at_the_label_mapping(tta, tmp_path):
    bank = load_bank("sample:clip-stream").subset(300)
    for name, text in {"right": bank.text_features, "wrong": bank.text_features.roll(7, 0)}.items():
        np.savez(
            tmp_path / name, image_features=bank.features[:], labels=bank.labels, text_features=text
        )
        errors = tta(
            "evaluate", tmp_path / f"{name}.npz", "--methods", "zero-shot", "--out", tmp_path
        )[2]
        assert ("warning: " in errors and "label mapping" in errors) == (name == "wrong")


@pytest.mark.parametrize("kind", ["imbalanced", "few-classes", "three-each"])
def test_a_wrong_mapping_is_pointed_at_on_a_drawn_stream_too(kind):
    bank = load_bank("sample:clip-stream")
    wrong = replace(bank, text_features=bank.text_features.roll(7, 0))
    with pytest.warns(TTAWarning, match="label mapping"):
        compare(wrong, "zero-shot", stream=kind)


def test_limits_are_refused_before_any_work(refused, pets, tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 13_000, 13_000, 8, 0, 0, 0, 0)
    data = (pets / "cat" / "000.png").read_bytes()
    (tmp_path / "huge.png").write_bytes(
        data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    )
    with pytest.raises(TTAError, match="limit of 150,000,000 pixels"):
        open_image(tmp_path / "huge.png")
    assert "1 to 1024" in refused("encode", pets, "--out", tmp_path / "x", "--views", 1025)
    many = ",".join(f"c{index}" for index in range(25_001))
    assert "limit is 25,000" in refused(
        "predict", pets, "--classes", many, "--out", tmp_path / "x.csv"
    )


def test_a_name_stays_text_everywhere(tmp_path):
    names = ["=1+1", "@x", "-2", r"$\bad{$ & 5% #_", "<script>|*b*"]
    table = pd.DataFrame({"class": names, "number": -1.5})
    tables.write_csv(table, tmp_path / "t.csv")
    written = pd.read_csv(tmp_path / "t.csv")
    assert written["class"].tolist()[:3] == ["'=1+1", "'@x", "'-2"] and written.number[0] == -1.5
    assert "<script>" not in tables.to_html(table) + tables.to_markdown(table)
    assert r"\|\*b\*" in tables.to_markdown(table)
    assert r"\$\textbackslash{}bad\{\$ \& 5\% \#\_" in tables.to_latex(table)
    gains = dict.fromkeys(["gain", "gain_low", "gain_high"], 1.0) | {
        "dataset": names[3],
        "backbone": "x",
    }
    figure = charts.intervals(pd.DataFrame({"method": names} | gains), "gain", names[3], "x")
    style.add_caption(figure, names[3])
    assert style.render(figure, "png").startswith(b"\x89PNG")  # as maths, it would not parse


def test_a_sheet_cuts_no_name_and_says_what_it_leaves_out(tmp_path):
    dataset, name = load_dataset(class_folders(tmp_path, each=9)), "a_long_name_" * 4 + "17.png"
    figure = own_images.image_grid(dataset, dict.fromkeys(dataset.paths, name), "Wrong")
    assert figure.get_suptitle() == "Wrong (the first 24 of 27)"
    assert figure.axes[0].get_title().replace("\n", "") == name


@pytest.mark.parametrize(("gain", "lead"), [(1.5, "ahead by 1.5"), (-2, "behind by 2.0")])
def test_a_verdict_that_is_open_still_says_who_leads(gain, lead):
    row = {"method": "a", "baseline": "b", "oracle": False, "changed": 5, "images": 50}
    said = tables.meaning(pd.Series(row | {"gain": gain, "gain_low": -6, "gain_high": 6}))
    assert "not distinguishable" in said and lead in said
