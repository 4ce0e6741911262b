"""Labelling from Python, stopping, and going on."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from collections import Counter, defaultdict, deque
from contextlib import closing, nullcontext
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from conftest import LinearPrompts, class_folders, close, contents, save_clip
from filelock import FileLock
from PIL import Image

import tta_lib
from tta_lib import Classifier, TTAError, load_bank, make_method, registry
from tta_lib.classify import classifier as classifier_module
from tta_lib.classify import journal, stored
from tta_lib.data import ViewRecipe

NAMES = ["cat", "dog", "sea lion"]
STREAMING = [name for name in registry.METHODS if registry.method_class(name).streaming]
STREAMING = [name for name in STREAMING if not registry.method_class(name).needs.whole_set]


@pytest.fixture
def paths(tmp_path):
    return sorted(class_folders(tmp_path / "pets", each=14).glob("*/*.png"))


def test_one_or_many_paths_or_pictures_get_the_banks_answers(paths, tiny_clip):
    dataset = tta_lib.load_dataset(paths[0].parent.parent)
    bank = tta_lib.encode_dataset(dataset, backbone=tiny_clip, recipe=ViewRecipe(10))
    expected = tta_lib.compare(bank, ["entropy"]).predictions().sort_values("image")
    found = Classifier(NAMES, tiny_clip, "entropy", 10).predict(iter(paths))
    assert list(found) == ["label", "confidence"]
    assert found.label.tolist() == [NAMES[index] for index in expected.prediction]
    close(found.confidence.tolist(), expected.confidence.tolist(), 0.02)

    plain = Classifier("cat,dog,sea lion", tiny_clip, "zero-shot")
    forms = [paths[0], str(paths[0]), Image.open(paths[0]), Image.open(paths[0]).convert("RGBA")]
    assert all(plain.predict(form).equals(plain.predict([paths[0]])) for form in forms)
    assert plain.predict([]).shape == (0, 2)


@pytest.mark.parametrize(
    ("bad", "message"), [("gone.png", "no such file"), (".", "a folder"), (3, "not int")]
)
def test_a_bad_image_leaves_the_stream_as_it_was(bad, message, paths, tiny_clip):
    classifier = Classifier(NAMES, tiny_clip, "tda", 1)
    with pytest.raises(TTAError, match=message):
        classifier.predict([*paths[:9], bad])
    assert classifier.method.views_used == 0 and not classifier.method.positive.filled.any()


@pytest.mark.parametrize("name", STREAMING)
def test_a_loaded_state_gives_the_answers_of_a_stream_that_never_stopped(name):
    bank = load_bank("sample:clip-flickr").subset(45).take(views=10)
    text, given = (
        bank.text_features[bank.labels.unique()],
        {"base_text_features": bank.text_features},
    )
    given |= {"prior_count": 3, "threshold": 0.05} if name in ("sure", "sure+rta") else {}
    given |= {"prompt_encoder": LinearPrompts(text)}
    first, second, fresh = (make_method(name, text, 100, **given) for _ in range(3))
    for views in bank.features[:25]:
        first.step(views)
    state = first.state_dict()
    expected = torch.stack([first.step(views) for views in bank.features[25:]])
    second.step(bank.features[0])  # which loading must wipe
    second.load_state_dict(state)
    assert torch.equal(torch.stack([second.step(views) for views in bank.features[25:]]), expected)
    assert not torch.equal(torch.stack(list(map(fresh.step, bank.features[25:]))), expected)


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("sure", torch.eye(4)[:3], {}, "it has 4 classes"),
        ("sure", torch.eye(4).flip(0), {}, "other classes, prompts or another backbone"),
        ("sure", torch.eye(4), {"window": 2}, "window is 5"),
        ("tda", torch.eye(4), {}, "kind is IncrementalSure"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(name, text, options, message):
    with pytest.raises(ValueError, match=message):
        make_method(name, text, **options).load_state_dict(
            make_method("sure", torch.eye(4)).state_dict()
        )


class Hoarder(tta_lib.Method):
    streaming = True

    def __init__(self, text_features, logit_scale):
        super().__init__(text_features, logit_scale)
        self.reset()

    def reset(self):
        self.total, self.latest = np.zeros(3), deque(maxlen=2)
        self.wins, self.seen = Counter(), defaultdict(list)

    def score(self, views, boxes):
        scores = self.logits(views[0])
        self.total += scores.numpy()
        self.latest.append(scores[0])
        self.wins[int(scores.argmax())] += 1
        self.seen[self.wins.total() % 5].append(scores)
        extra = sum(self.latest) + self.wins[0] + len(self.seen[0])
        return scores + torch.tensor(self.total) / 100 + torch.arange(3) * extra / 100


@pytest.mark.parametrize("method", ["sure", "sure-plus", "tda", "bca", "dpe", "hoarder", "tpt"])
def test_a_saved_classifier_goes_on_where_it_stopped(method, paths, tiny_clip, tmp_path):
    tta_lib.register_method("hoarder")(Hoarder)
    prompts = tmp_path / "prompts.txt"
    prompts.write_text("a drawing of a {}.")
    running = Classifier(NAMES, tiny_clip, method, 3, prompts=prompts, flip=False, seed=4)
    for part in (paths[:1], paths[1:20]):
        running.predict(part)
        running.save(tmp_path / "saved")
    prompts.unlink()
    assert (
        Classifier.load(tmp_path / "saved").predict(paths[20:]).equals(running.predict(paths[20:]))
    )
    assert set(contents(tmp_path / "saved")) == {"classifier.json", "state.safetensors"}


def test_another_backbone_or_other_classes_are_refused_by_name(tiny_clip, tmp_path):
    folder, other = tmp_path / "saved", save_clip(tmp_path / "other-clip", seed=1)
    Classifier(NAMES, tiny_clip, "sure").save(folder)
    before = contents(folder)
    with pytest.raises(TTAError, match="backbone tiny-clip, and other-clip has other weights"):
        Classifier.load(folder, backbone=other)
    with pytest.raises(TTAError, match=r"classes cat, dog, sea lion, .* not for dog, cat"):
        Classifier.load(folder, class_names=["dog", "cat"])
    with pytest.raises(TTAError, match="differs in its class names"):
        Classifier(["a", "b", "c"], tiny_clip, "sure").save(folder)
    with pytest.raises(TTAError, match="holds other files"):
        Classifier(NAMES, tiny_clip, "sure").save(other)
    assert contents(folder) == before

    record = json.loads(before["classifier.json"])
    for change, message in [
        ({"class_names": NAMES[::-1]}, "other classes"),
        ({"format_version": 2}, "format 2"),
    ]:
        (folder / "classifier.json").write_text(json.dumps(record | change))
        with pytest.raises(TTAError, match=message):
            Classifier.load(folder)


def test_the_first_format_still_opens():
    record, state, _ = stored.read(Path(__file__).parent / "formats/classifier-v1")
    method = make_method(record.method, state["method"]["text_features"], **record.options)
    method.load_state_dict(state["method"])
    assert (
        record.class_names == NAMES and sum(method.counts) == 3 * 10 + 6 == 30 + method.views_used
    )
    assert method.step(method.prototypes[:1]).sum() == pytest.approx(1)


@pytest.fixture
def predict(tta, paths, clip_folder, monkeypatch, tmp_path):
    """A command, the file that it should write, and a count of the images that it encodes."""
    monkeypatch.setenv("TTA_CACHE_DIR", str(tmp_path / "cache"))
    encoded, make = [], classifier_module.make_engine

    def prepare(method):
        command = ["predict", tmp_path / "pets", "--classes", "a,b,c", "--backbone", clip_folder]
        command += ["--method", method, "--views", 4, "--out", tmp_path / "labels.csv"]
        assert tta(*command)[0] == 0
        expected = (tmp_path / "labels.csv").read_bytes()
        (tmp_path / "labels.csv").unlink()
        monkeypatch.setattr(
            classifier_module, "make_engine", lambda *a: lambda x: encoded.append(1) or make(*a)(x)
        )
        return list(map(str, command)), expected, encoded

    return prepare


KILLED = """
import signal, sys
from tta_lib.classify.journal import Journal
from tta_lib.cli import main

add = Journal.add
Journal.add = lambda j, **row: add(j, **row) if j.count < 30 else signal.raise_signal(9)
main(sys.argv[1:])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_killed_predict_goes_on_to_the_same_file(predict, tta, tmp_path):
    command, expected, encoded = predict("sure-plus")
    killed = subprocess.run([sys.executable, "-c", KILLED, *command], capture_output=True)
    assert killed.returncode == -signal.SIGKILL and not list(tmp_path.glob(".tta-*"))
    assert tta(*command)[0] == 0
    assert (tmp_path / "labels.csv").read_bytes() == expected and len(encoded) == 42 - 30
    assert not list(tmp_path.glob("cache/predict/*"))


@pytest.mark.parametrize("method", ["entropy", "tda"])
def test_a_stopped_predict_goes_on(method, predict, tta, monkeypatch, tmp_path):
    command, expected, encoded = predict(method)
    add = journal.Journal.add

    def fail_at_20(self, *label, **row):
        if self.count == 20:
            raise KeyboardInterrupt
        add(self, *label, **row)

    with monkeypatch.context() as patch:
        patch.setattr(journal.Journal, "add", fail_at_20)
        assert "same command goes on" in tta(*command)[2]
    assert tta(*command, "--seed", 1)[0] == 0 and len(encoded) == 21 + 42  # other settings
    assert tta(*command)[0] == 0 and len(encoded) == 21 + 42 + 22
    assert (tmp_path / "labels.csv").read_bytes() == expected


@pytest.mark.parametrize("method", ["entropy", "tda"])
@pytest.mark.parametrize("fault", ["another row", "not a database", "no table", "in use", "a file"])
def test_a_fault_in_the_journal_costs_only_time(method, fault, predict, tta, monkeypatch, tmp_path):
    monkeypatch.setenv("TTA_CACHE_DIR", str(tmp_path / "cache"))
    command, expected, _ = predict(method)
    with monkeypatch.context() as patch:
        patch.setattr("tta_lib.commands.predict.write_csv", Mock(side_effect=KeyboardInterrupt))
        assert tta(*command)[0] == 130
    (path,) = tmp_path.glob("cache/predict/*.sqlite")
    changes = {
        "another row": "UPDATE answers SET (label, data, sum) = "
        "(SELECT label, data, sum FROM answers WHERE place = 9) WHERE place = 1",
        "no table": "ALTER TABLE answers RENAME COLUMN data TO date",
    }
    with closing(sqlite3.connect(path, isolation_level=None)) as rows:
        rows.execute(changes.get(fault, "SELECT 1"))
    if fault == "not a database":
        path.write_bytes(b"x" * 5000)
    if fault == "a file":
        shutil.rmtree(path.parent)
        path.parent.touch()
    with FileLock(path.with_suffix(".lock")) if fault == "in use" else nullcontext():
        assert tta(*command)[0] == 0
    assert (tmp_path / "labels.csv").read_bytes() == expected


def test_answers_outlast_a_disk_that_fills_at_the_end(predict, tta, refused, monkeypatch, tmp_path):
    def fail(*_):
        raise OSError(28, "No space left on device")

    command, expected, encoded = predict("zero-shot")
    with monkeypatch.context() as patch:
        patch.setattr("tta_lib.commands.predict.write_csv", fail)
        assert "No space left" in refused(*command)
    assert tta(*command)[0] == 0 and len(encoded) == 42
    assert (tmp_path / "labels.csv").read_bytes() == expected


def test_descriptions_are_prompts_for_every_method(tta, refused, pets, tiny_clip, tmp_path):
    sentences = {"Cat": ["It purrs.", "A cat {}."], "dog": "It barks.", "sea lion": ["It swims."]}
    file = tmp_path / "cupl.json"
    file.write_text(json.dumps(sentences | {"eel": []}))
    each = [["It purrs.", "A cat cat."], ["It barks."], ["It swims."]]
    means = torch.stack([tiny_clip.encode_prompts(texts).mean(dim=0) for texts in each])
    expected = torch.nn.functional.normalize(means)
    given = {"backbone": tiny_clip, "recipe": ViewRecipe(4)}
    plain = tta_lib.encode_dataset(tta_lib.load_dataset(pets), tmp_path / "plain", **given)
    own = tta_lib.encode_dataset(tta_lib.load_dataset(pets), prompts=file, **given)
    for holder in (
        tta_lib.with_prompts(plain, file),
        own,
        Classifier(NAMES, tiny_clip, prompts=file).method,
    ):
        close(holder.text_features, expected, 1e-3)
    assert tta_lib.compare(own, ["awt"]).results().note[0] == "descriptions: 1 for each class"
    evaluate = ["evaluate", tmp_path / "plain", "--prompts", file, "--out", tmp_path / "out"]
    assert "prompts cupl.json" in tta(*evaluate, "--methods", "entropy,sure,tda,awt,tpt")[1]
    file.write_text(json.dumps(sentences | {"dog": [" "]}))
    assert "cupl.json has no descriptions of dog." in refused(*evaluate, "--methods", "entropy")
