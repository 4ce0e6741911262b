"""Classifiers that a release saved open with all that they remember. See formats/README.md."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from conftest import close, picture

from tta_lib import Classifier, load_bank, make_method, registry
from tta_lib.classify import stored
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
IMPROVED = ("sure-plus", "combined")  # these go on with today's method


def with_the_same_images(loaded):
    """The next answers of a new classifier that is handed what `loaded` remembers."""
    fresh = Classifier(
        loaded.class_names, loaded.backbone, loaded._method_name, loaded._recipe.views
    )
    ours, theirs = (getattr(each.method, "stream", each.method) for each in (fresh, loaded))
    ours.prior.tolls = theirs.prior.tolls  # an option, which it keeps
    ours.remembered.extend(theirs.remembered)
    ours.fit, ours.until_refit = ours.refit(torch.stack(list(ours.remembered))), 16
    return fresh.predict([picture(seed) for seed in range(100, 110)])


def test_an_option_that_is_gone_locks_nothing_out():
    record = stored._read_record(SAVED / "sure-plus")
    record.options = {"caution": 0, "memory": 100}
    for state in ({}, {"options": {}}):
        assert applied_options("sure-plus", stored.applied_options(record, state))["memory"] == 100
    record.method, record.options = "collection", {"caution": 3}
    assert applied_options("collection", stored.applied_options(record, {}))["weight"] == 30


@pytest.mark.parametrize("name", NEXT_ANSWERS)
def test_it_goes_on_as_the_release_did(name, tiny_clip, tmp_path):
    folder = shutil.copytree(SAVED / name, tmp_path / name)
    loaded = Classifier.load(folder, backbone=tiny_clip)
    if name in REMEMBERED:
        assert REMEMBERED[name](loaded.method) == 40
    loaded.save(folder)  # in today's form
    for each in (loaded, Classifier.load(folder, backbone=tiny_clip)):
        expected = with_the_same_images(each) if name in IMPROVED else NEXT_ANSWERS[name]
        table = each.predict([picture(seed) for seed in range(100, 110)])
        assert table.label.tolist() == list(expected["label"])
        close(table.confidence.tolist(), list(expected["confidence"]), 3e-3)


@pytest.mark.parametrize("name", [*IMPROVED, "collection"])
def test_one_of_the_second_release_keeps_its_images_and_its_options(name, tiny_clip, tmp_path):
    folder = shutil.copytree(SAVED.with_name("classifiers-449860c") / name, tmp_path / name)
    loaded = Classifier.load(folder, backbone=tiny_clip)
    loaded.save(folder)
    for each in (loaded, Classifier.load(folder, backbone=tiny_clip)):
        if name in IMPROVED:
            assert REMEMBERED[name](each.method) == 40
            expected = with_the_same_images(each)
            table = each.predict([picture(seed) for seed in range(100, 110)])
            close(table.confidence.tolist(), expected.confidence.tolist(), 3e-3)
        else:
            assert (each.method.patience, len(each.predict([picture(1), picture(2)]))) == (100, 2)


def test_an_earlier_state_loads_into_a_method_with_todays_defaults():
    state = stored.read(SAVED.with_name("classifiers-449860c") / "sure-plus")[1]["method"]
    method = make_method("sure-plus", state["text_features"], state["settings"]["logit_scale"])
    method.load_state_dict(state)
    assert len(method.remembered) == 40 and state["options"]["toll"] != method.toll


def test_every_streaming_method_has_a_fixture():
    kinds = {registry.method_class(name) for name in NEXT_ANSWERS.keys() - {"half"}}
    usable = map(registry.method_class, registry.METHODS)
    assert {kind for kind in usable if kind.streaming and not kind.needs.whole_set} == kinds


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
    ("name", "options"), [("sure-plus", {"whiten": False}), ("tda", {"selector": "random"})]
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
    assert "with collection on" in tta(*command, "--out", tmp_path / "labels.csv")[1]
    assert type(Classifier(["a", "b"], tiny_clip).method).__name__ == "ZeroShot"
    printed = {"keep": 0.1, "fuse": "logits", "inputs": "logits", "trees": 100}
    assert applied_options("rta", {}) == {"selector": "rta"} | printed
    released = json.loads(
        (Path(registry.__file__).parent / "classify/format_1_defaults.json").read_text()
    )
    for name, defaults in released.items():
        now = json.loads(json.dumps(applied_options(name, {})))
        changed = {option for option in defaults if now.get(option, "gone") != defaults[option]}
        in_the_changelog = (
            {"rounds", "anchor", "neighbour_weight"} if name == "collection" else set()
        )
        assert changed == {*stored._RETIRED.get(name, ()), *in_the_changelog}, name
