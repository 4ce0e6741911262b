"""What a Python user passes: the right answer, or one message."""

import io
import json
import pickle
import signal
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import class_folders, close, picture, unit
from miniatures import image, write
from PIL import Image, ImageOps
from torchvision.transforms.functional import pil_to_tensor, to_tensor

import tta_lib
from tta_lib import Classifier, TTAError, load_bank, load_dataset
from tta_lib.data.class_names import class_list
from tta_lib.data.images import open_image
from tta_lib.encode import writer
from tta_lib.models.prompt_encoder import PromptEncoder
from tta_lib.support.errors import TTAWarning

NAMES, PHOTO = ["cat", "dog", "eel"], picture(3)
PICTURES = [picture(seed) for seed in range(20)]


@pytest.fixture
def make(tiny_clip):
    return lambda method="entropy", views=4, **more: Classifier(
        NAMES, tiny_clip, method, views, **more
    )


def as_png(photo):
    photo.save(content := io.BytesIO(), "PNG")
    return content


@pytest.mark.parametrize(
    "given",
    [
        np.asarray(PHOTO),
        np.asarray(PHOTO)[None],
        np.asarray(PHOTO) / 255,
        np.asarray(PHOTO).astype(np.float32),
        np.asarray(PHOTO).astype(np.int64).transpose(2, 0, 1),
        np.asarray(PHOTO.convert("RGBA")),
        pil_to_tensor(PHOTO),
        to_tensor(PHOTO).requires_grad_(),
        [to_tensor(PHOTO)[None]],
        as_png(PHOTO),
        as_png(PHOTO).getvalue(),
        {"image": PHOTO, "label": 2},
        {"image": [PHOTO]},
        [{"bytes": as_png(PHOTO).getvalue(), "path": "gone.png"}],
    ],
    ids=lambda given: type(given).__name__,
)
def test_each_form_of_an_image_gets_its_answer(given, make):
    classifier = make("zero-shot", 1)
    assert classifier.predict(given).equals(classifier.predict(PHOTO))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((to_tensor(PHOTO) - 0.5) / 0.25, "not normalised"),
        (torch.full((3, 8, 8), 2.1), "not normalised"),
        (np.full((8, 8, 3), np.nan), "not normalised"),
        (np.zeros((9, 8, 8)), "not that of an image"),
        (np.zeros((0, 8, 3), np.uint8), "it is empty"),
        (PHOTO.crop((4, 4, 4, 9)), "it is empty"),
        ("aGk/" * 900, "base64"),
        (pd.DataFrame({"path": ["a.png"]}), "one column"),
        ({"a.png": PHOTO}, "no image"),
        ([(PHOTO, 1)], "images alone"),
        ([None], "not NoneType"),
    ],
    ids=lambda given: type(given).__name__,
)
def test_what_is_no_image_gets_a_short_message(given, message, make):
    with pytest.raises(TTAError, match=message) as caught:
        make().predict(given)
    assert len(str(caught.value)) < 300


def test_a_column_keeps_its_index_and_an_iterator_may_reuse_its_image(make):
    expected = make().predict(PICTURES[:3])
    found = make().predict(pd.Series(PICTURES[:3], [7, 2, 5], object))
    assert found.equals(expected.set_axis([7, 2, 5]))

    def frames():
        frame = np.empty_like(np.asarray(PHOTO))
        for each in PICTURES[:3]:
            frame[:] = each
            yield frame

    assert make().predict(frames()).equals(expected)


def test_the_best_few_are_the_methods_own_probabilities(make):
    found = make("zero-shot", 1).predict(PHOTO, top=9).iloc[0]
    shares = dict(zip(found.iloc[::2], found.iloc[1::2], strict=True))
    assert sorted(shares) == NAMES and list(shares.values()) == sorted(shares.values())[::-1]
    assert sum(shares.values()) == pytest.approx(1)
    assert found.iloc[:2].tolist() == make("zero-shot", 1).predict(PHOTO).iloc[0].tolist()


def test_class_names_never_go_onto_old_scores(make):
    classifier = make()
    with pytest.raises(TTAError, match="new Classifier"):
        classifier.class_names = NAMES[::-1]
    classifier.class_names.reverse()
    assert classifier.class_names == NAMES


@pytest.mark.parametrize(
    "given",
    [
        {2: "eel", 0: "cat", 1: "dog"},
        {"eel": 2, "cat": 0, "dog": 1},
        np.array(NAMES),
        iter(NAMES),
        {*NAMES},
    ],
)
def test_classes_in_their_usual_forms(given):
    assert class_list(given) == NAMES


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"0": "cat", "1": "dog", "1": "eel"}'),
        ("a.json", '{"cat": 0, "dog": 1, "cat": 2}'),
        ("a.yaml", "names:\n  0: cat\n  1: dog\n  1: eel"),
    ],
)
def test_a_key_that_is_given_twice_is_not_lost(name, text, tmp_path):
    write(tmp_path / name, text)
    with pytest.raises(TTAError, match="twice"):
        class_list(tmp_path / name)


@pytest.mark.parametrize(
    "prompts",
    [
        "a blurred {}.",
        ["a blurred {}."],
        [" a\u00a0blurred {}. "],
        ("a blurred {label}.",),
        {"pets": ["a blurred {c}."]},
        {name: f"a blurred {name}." for name in NAMES},
        {"pets": {name: ["a blurred {}."] for name in NAMES}},
    ],
)
def test_prompts_in_their_usual_forms(prompts, make, tiny_clip, tmp_path):
    expected = tiny_clip.encode_prompts([f"a blurred {name}." for name in NAMES])
    close(make(prompts=prompts, device=torch.device("cpu")).method.text_features, expected)
    if not isinstance(prompts, str):
        write(tmp_path / "prompts.json", json.dumps(prompts))
        close(make(prompts=tmp_path / "prompts.json").method.text_features, expected)


def test_two_spellings_of_a_class_both_give_their_sentences(make):
    rest = {"dog": "A dog.", "eel": "An eel."}
    both, joined = {"cat": "One.", "Cat": "Two."}, {"cat": ["One.", "Two."]}
    close(*(make(prompts=each | rest).method.text_features for each in (both, joined)))


@pytest.mark.parametrize("turned", [(), ("text_features",), ("image_features", "text_features")])
def test_features_in_a_pt_file_in_either_orientation(turned, tmp_path):
    parts = {
        "image_features": unit(9, 16),
        "labels": torch.arange(9) % 3,
        "text_features": unit(3, 16),
    }
    torch.save(parts | {name: parts[name].T for name in turned}, tmp_path / "mine.pt")
    bank = load_bank(tmp_path / "mine.pt")
    close(bank.centres(), parts["image_features"])
    close(bank.text_features, parts["text_features"])


@pytest.mark.parametrize(("scale", "meant"), [(4.6052, "100"), (0.01, "100"), (0.07, "14.3")])
def test_a_logarithm_or_a_temperature_is_not_taken_for_the_scale(scale, meant, tmp_path):
    parts = {"image_features": unit(4, 8), "labels": [0, 1, 0, 1], "text_features": unit(2, 8)}
    np.savez(tmp_path / "mine.npz", logit_scale=scale, **parts)
    with pytest.raises(TTAError, match=f"give {meant}"):
        load_bank(tmp_path / "mine.npz")
    with pytest.raises(TTAError, match=f"give {meant}"):
        tta_lib.make_method("zero-shot", unit(2, 8), torch.tensor(scale))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_one_odd_tag_leaves_no_photo_sideways(orientation, tmp_path):
    tags = [
        struct.pack("<HHIHH", 0x0112, 3, 1, orientation, 0),
        struct.pack("<HHI4s", 0x011A, 2, 3, b"72"),
    ]
    for count in (1, 2):
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, count) + b"".join(tags[:count]) + bytes(4)
        PHOTO.save(tmp_path / f"{count}.jpg", exif=exif)
    with Image.open(tmp_path / "1.jpg") as sound:
        assert np.array_equal(open_image(tmp_path / "2.jpg"), ImageOps.exif_transpose(sound))


@pytest.mark.parametrize("table", ["labels.csv", "day1/labels.csv"])
def test_a_row_for_another_folder_labels_nothing(table, tmp_path):
    for number in range(4):
        image(tmp_path / f"day1/{number}.jpg")
    write(tmp_path / table, "path,label\nday1/0.jpg,a\nday1/1.jpg,b\nday1/2.jpg,a\nday2/3.jpg,c")
    with pytest.warns(TTAWarning) as caught:
        assert load_dataset((tmp_path / table).parent).class_names == ["a", "b"]
    assert "day2/3.jpg" in str(caught[0].message)


@pytest.mark.parametrize("cell", ["cat|dog", "cat;dog", "cat, dog", "cat dog", "['cat', 'dog']"])
def test_several_labels_in_a_cell_make_no_class(cell, tmp_path):
    for number in range(3):
        image(tmp_path / f"{number}.jpg")
    write(tmp_path / "labels.csv", f'file,label\n0.jpg,cat\n1.jpg,dog\n2.jpg,"{cell}"')
    with pytest.raises(TTAError, match="several labels"):
        load_dataset(tmp_path)
    write(
        tmp_path / "labels.csv", "file,label\n0.jpg,['cat']\n1.jpg,hot dog\n2.jpg,\"eel, Anguilla\""
    )
    assert load_dataset(tmp_path).class_names == ["cat", "eel, Anguilla", "hot dog"]


def test_a_stray_zero_byte_does_not_make_a_file_utf_16(tmp_path):
    write(tmp_path / "names.csv", "id,name\n0,cat\0\n1,dog\n2,eel\n")
    assert class_list(tmp_path / "names.csv") == NAMES


def test_captions_make_no_classes(pets):
    paths = load_dataset(pets).paths
    rows = ({"file_name": path, "text": f"a photo that shows {path}"} for path in paths)
    write(pets / "metadata.jsonl", "\n".join(map(json.dumps, rows)))
    with pytest.warns(TTAWarning) as caught:
        assert load_dataset(pets).class_names == ["cat", "dog", "sea_lion"]
    assert "captions" in str(caught[0].message)


@contextmanager
def in_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


SETTINGS = [
    torch.inference_mode,
    torch.no_grad,
    lambda: torch.autocast("cpu"),
    in_float64,
    lambda: torch.device("meta"),
]


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("method", ["tpt", "dpe", "sure", "combined"])
def test_the_callers_torch_settings_change_no_answer(setting, method, make, monkeypatch, tmp_path):
    expected = make(method).predict(PICTURES[:3])
    monkeypatch.setenv("TTA_CACHE_DIR", str(tmp_path))
    with setting():
        classifier = make(method)
        classifier.reset()
        first = classifier.predict(PICTURES[:2])
    assert pd.concat([first, classifier.predict(PICTURES[2])], ignore_index=True).equals(expected)
    assert make(method).predict(PICTURES[:3]).equals(expected)  # from what that left in the cache


def test_one_threads_prompt_tuning_reaches_no_other(tiny_clip):
    expected = tiny_clip.text_tower(["a cat"])
    with (
        PromptEncoder(tiny_clip, NAMES)._editing_tokens(torch.zeros_like),
        ThreadPoolExecutor() as pool,
    ):
        close(pool.submit(tiny_clip.text_tower, ["a cat"]).result(), expected)
        assert not torch.allclose(tiny_clip.text_tower(["a cat"]), expected)


class Counting(tta_lib.Method):
    streaming, views_needed, begun, ended = True, 1, 0, 0

    def midway(self):
        time.sleep(0.02)

    def score(self, views, boxes):
        self.begun = (count := self.begun + 1)
        self.midway()
        self.ended = count
        return self.logits(views[0]) + (self.begun - self.ended) * torch.arange(3)


def test_threads_take_turns(make):
    tta_lib.register_method("counting")(Counting)
    classifier = make("counting")
    with ThreadPoolExecutor(4) as pool:
        found = pd.concat(pool.map(classifier.predict, PICTURES[:8]), ignore_index=True)
    assert found.equals(make("counting").predict(PICTURES[:8])) and classifier.method.ended == 8


def test_ctrl_c_waits_for_the_end_of_a_step(monkeypatch):
    method = Counting(unit(3, 8))
    monkeypatch.setattr(Counting, "midway", lambda _: signal.raise_signal(signal.SIGINT))
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            method.step(unit(1, 8))
    finally:
        signal.signal(signal.SIGINT, usual)
    assert (method.begun, method.ended) == (1, 1)


@pytest.mark.parametrize("method", ["sure", "sure-plus", "combined", "tda", "dpe", "dota", "adapt"])
def test_an_interrupted_call_leaves_no_trace_and_a_copy_goes_on(method, make):
    def cut_short():
        yield from PICTURES[::-1]
        raise KeyboardInterrupt

    classifier, expected = make(method), make(method).predict(PICTURES)
    classifier.predict(PICTURES[:5])
    with pytest.raises(KeyboardInterrupt):
        classifier.predict(cut_short())
    for each in (pickle.loads(pickle.dumps(classifier)), classifier):
        close(
            each.predict(PICTURES[5:]).confidence.tolist(), expected.confidence[5:].tolist(), 1e-6
        )


@pytest.mark.parametrize(
    ("command", "method"), [("encode", ""), ("predict", "collection"), ("predict", "combined")]
)
def test_a_file_that_vanishes_after_the_check_is_skipped(
    command, method, tta, clip_folder, monkeypatch, tmp_path
):
    pets, survey = class_folders(tmp_path / "pets", each=30), writer.survey_images

    def and_then_delete(*arguments):
        found = survey(*arguments)
        (pets / "sea_lion/020.png").unlink(missing_ok=True)
        return found

    for module in ("encode.writer", "classify.folder", "classify.centres"):
        monkeypatch.setattr(f"tta_lib.{module}.survey_images", and_then_delete)
    more = ["--out", tmp_path / "bank"]
    if command == "predict":
        more = ["--classes", "cat,dog", "--method", method, "--out", tmp_path / "a.csv"]
    status, _, errors = tta(
        command, pets, "--backbone", clip_folder, "--views", 2, "--skip-unreadable", *more
    )
    assert status == 0 and "020.png" in errors
    if command == "encode":
        assert (
            len(load_bank(tmp_path / "bank").features),
            load_bank(tmp_path / "bank").skipped,
        ) == (89, 1)
    else:
        assert pd.read_csv(tmp_path / "a.csv").query("label.isna()").path.tolist() == [
            "sea_lion/020.png"
        ]
