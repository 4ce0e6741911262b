"""Classifiers that a release saved open with all that they remember. See formats/README.md."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from conftest import close, picture

from tta_lib import Classifier, load_bank, make_method, registry
from tta_lib.encode import writer
from tta_lib.evaluate.building import applied_options

SAVED = Path(__file__).parent / "formats" / "classifiers-43658fc"
NEXT_ANSWERS = json.loads((SAVED / "next_answers.json").read_text())
REMEMBERED = {
    "sure": lambda method: sum(method.counts) - 3 * 10,
    "sure-plus": lambda method: len(method.remembered),
    "combined": lambda method: len(method.stream.remembered),
    "dota": lambda method: round(float(method.counts.sum())) - 3,
}


@pytest.mark.parametrize("name", NEXT_ANSWERS)
def test_it_goes_on_as_the_release_did(name, tiny_clip, tmp_path):
    folder = shutil.copytree(SAVED / name, tmp_path / name)
    loaded = Classifier.load(folder, backbone=tiny_clip)
    if name in REMEMBERED:
        assert REMEMBERED[name](loaded.method) == 40
    loaded.save(folder)  # in today's form
    for each in (loaded, Classifier.load(folder, backbone=tiny_clip)):
        table = each.predict([picture(seed) for seed in range(100, 110)])
        assert table.label.tolist() == NEXT_ANSWERS[name]["label"]
        close(table.confidence.tolist(), NEXT_ANSWERS[name]["confidence"], 3e-3)


def test_every_streaming_method_has_a_fixture():
    kinds = {registry.method_class(name) for name in NEXT_ANSWERS.keys() - {"half"}}
    usable = map(registry.method_class, registry.METHODS)
    assert {kind for kind in usable if kind.streaming and not kind.needs.label} == kinds


def test_a_changed_default_locks_nothing_out(tiny_clip, monkeypatch, tmp_path):
    Classifier(["cat", "dog"], tiny_clip, "tda").save(tmp_path)
    monkeypatch.setitem(registry.method_class("tda").__init__.__kwdefaults__, "alpha", 9.0)
    assert Classifier(["cat", "dog"], tiny_clip, "tda").method.alpha == 9
    for folder in (tmp_path, SAVED / "tda"):
        assert Classifier.load(folder, backbone=tiny_clip).method.alpha == 2


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("sure-plus", lambda memory: memory.update(seen=memory.pop("remembered")), "remembered"),
        ("combined", lambda memory: memory["stream"].pop("remembered"), "remembered"),
        ("tda", lambda memory: memory["positive"].update(ages=[]), "ages"),
    ],
)
def test_a_memory_that_is_not_understood_is_refused_and_changes_nothing(name, change, message):
    method = make_method(name, torch.eye(3))
    method.step(torch.eye(3))
    state = method.state_dict()
    change(state["memory"])
    with pytest.raises(ValueError, match=message):
        method.load_state_dict(state)
    assert method.views_used > 0
    with pytest.raises(ValueError, match="format 99"):
        method.load_state_dict(method.state_dict() | {"format_version": 99})


@pytest.mark.parametrize(
    ("name", "options"), [("sure-plus", {"patience": "2,0"}), ("tda", {"selector": "random"})]
)
def test_a_state_is_refused_for_any_other_option(name, options):
    state = make_method(name, torch.eye(3)).state_dict()
    with pytest.raises(ValueError, match=next(iter(options))):
        make_method(name, torch.eye(3), **options).load_state_dict(state)


def test_a_bank_of_the_half_engine_opens(tta, pets, clip_folder, monkeypatch, tmp_path):
    make = writer.make_engine
    monkeypatch.setattr(writer, "choose_engine", lambda *_: "half")
    monkeypatch.setattr(writer, "make_engine", lambda _, model: make("torch", model))
    assert (
        tta("encode", pets, "--backbone", clip_folder, "--views", 2, "--out", tmp_path / "b")[0]
        == 0
    )
    bank = load_bank(tmp_path / "b")
    assert (bank.engine, bank.features.shape) == ("half", (6, 2, 16))


def test_the_defaults_that_really_apply(tta, pets, clip_folder, tiny_clip, tmp_path):
    command = ("predict", pets, "--classes", "a,b", "--backbone", clip_folder)
    assert "with combined on" in tta(*command, "--out", tmp_path / "labels.csv")[1]
    assert type(Classifier(["a", "b"], tiny_clip).method).__name__ == "Adaptive"
    assert applied_options("rta", {}) == {"selector": "rta", "keep": 0.1, "fuse": "logits"}
    released = json.loads(
        (Path(registry.__file__).parent / "classify/format_1_defaults.json").read_text()
    )
    for name, defaults in released.items():
        now = json.loads(json.dumps(applied_options(name, {})))
        assert {option: now[option] for option in defaults} == defaults, name
