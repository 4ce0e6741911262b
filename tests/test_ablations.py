"""Changing one part of a method, and the tables that come of it."""

import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import close, contents
from test_docs import blocks, text

import tta_lib
from tta_lib import TTAError, compare, load_bank, make_method
from tta_lib.evaluate import method_for
from tta_lib.methods import RegressedLoss, Sure
from tta_lib.methods.selection import at_random, keep_lowest
from tta_lib.registry import METHODS, method_class

STREAMING = [
    n for n in METHODS if method_class(n).streaming and n not in ("dynaprompt", "dmn-oracle")
]


@pytest.fixture(scope="module")
def stream():
    return load_bank("sample:clip-stream").subset(60)


def test_the_manuals_changed_sure_and_changed_rta_run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    page, names = text("own-methods.md"), {}
    for block in blocks(page[page.index("## Change one part") :], "python"):
        exec(block, names)
    for folder, row in {"sure-ablation": "sharper edges", "rta-ablation": "ridge, top 10"}.items():
        latex = Path(folder, "table.tex").read_text()
        results = pd.read_csv(f"{folder}/results.csv")
        assert row in latex and results.dataset.nunique() == 2
        assert (results.groupby("method").accuracy.sum().round(6).nunique()) > 2
    assert "label_name" in capsys.readouterr().out


def test_python_and_the_command_write_the_same_files(tta, tmp_path):
    banks = ["sample:clip-flickr", "sample:clip-stream"]
    methods = {"zero-shot": "zero-shot", "sure": "sure", "fast": ("sure", {"prior_count": 30})}
    compare(list(map(load_bank, banks)), methods, limit=40, orders=2).save(tmp_path / "a")
    flags = "--methods zero-shot,sure,fast=sure --set fast.prior_count=30 --limit 40 --orders 2"
    assert tta("evaluate", *banks, *flags.split(), "--out", tmp_path / "b")[0] == 0
    ours, theirs = contents(tmp_path / "a"), contents(tmp_path / "b")
    different = {name for name in ours if ours[name] != theirs[name]}
    assert ours.keys() == theirs.keys()
    assert different == {"times.csv", "manifest.json", ".tta_written.json"}
    assert b"mean of 2 orders" in ours["table.tex"] and b"ECE" in ours["details.tex"]


@pytest.mark.parametrize("methods", ["sure,sure", "a=sure,a=tda", "tda=sure"])
def test_a_label_names_one_thing(methods, refused, tmp_path):
    assert "two things" in refused(
        "evaluate", "sample:clip-stream", "--methods", methods, "--out", tmp_path
    )


@pytest.mark.parametrize("kind", ["shuffled", "few-classes"])
def test_predictions_merge_whole_and_give_the_banks_own_rows(kind, tta, tmp_path):
    flags = ["--methods", "zero-shot,tda", "--limit", 200, "--stream", kind, "--out", tmp_path]
    assert tta("evaluate", "sample:clip-stream", *flags)[0] == 0
    table, bank = pd.read_csv(tmp_path / "predictions.csv"), load_bank("sample:clip-stream")
    plain, adapted = (table[table.method == name] for name in ("zero-shot", "tda"))
    assert (
        len(plain.merge(adapted, on=["order", "image"]))
        == len(adapted)
        == adapted.groupby("order").image.nunique().sum()
    )
    assert adapted.order.nunique() == 3
    assert [bank.paths[row] for row in table.image] == table.path.tolist()
    assert (tmp_path / "table.tex").exists()


@pytest.mark.parametrize("name", ["gain", "oracle", "=1+1", "~~old~~"])
def test_a_datasets_name_stays_text_and_takes_no_column_of_ours(name, stream, tmp_path):
    compare([replace(stream, name=name), stream], "zero-shot").save(tmp_path)
    table = pd.read_csv(tmp_path / "table.csv")
    assert table.shape == (1, 10) and table.iloc[0, 2] == table["mean"][0] > 50
    assert not table.columns[2].startswith("=") and "~~" not in (tmp_path / "table.md").read_text()


PARTS = {
    "reliabilities": lambda self: torch.linspace(0.1, 1, len(self.prototypes)),
    "edge_weights": lambda self, similarity, reliability: 1 - similarity,
    "updated_prototype": lambda self, label, feature, confidence: feature,
}


@pytest.mark.parametrize("part", PARTS)
def test_each_part_of_sure_can_be_replaced_and_its_options_are_inherited(part, stream):
    class Changed(Sure):
        def __init__(self, *arguments, power: int = 1, **options):
            self.power = power
            super().__init__(*arguments, **options)

    tta_lib.register_method("same")(Changed)
    tta_lib.register_method("changed")(type("Other", (Changed,), {part: PARTS[part]}))
    run = compare(stream, {n: (n, {"window": "2"}) for n in ("sure", "same", "changed")}, orders=1)
    plain, same, changed = (run.outcomes[name].confidence for name in run.names)
    close(same, plain)
    assert abs(changed - plain).max() > 0.01
    method = method_for(stream, "same", power="3", window=2)
    assert (method.power, method.window, method.built_with["threshold"]) == (3, 2, 0.3)


def test_a_selector_gets_options_and_supplied_values(flickr):
    seen = []

    @tta_lib.register_selector("mine")
    def mine(views, logits, boxes, base_text_features, sign: int = 1):
        seen.append((base_text_features.shape[0], sign))
        return sign * logits.amax(dim=1)

    compare(
        flickr.take([0]),
        {"a": "mine", "b": ("sure-plus", {"selector": "mine", "sign": "-1"})},
        orders=1,
    )
    assert seen == [(1000, 1), (1000, -1)]
    with pytest.raises(TTAError, match="Unknown option of tda 'sign'"):
        method_for(flickr, "tda", sign=1)


def test_a_regressor_of_your_own_never_trains_on_a_test_image():
    pool, sizes = load_bank("sample:clip-regression"), []

    @tta_lib.register_selector("mine")
    class Mine(RegressedLoss):
        def __init__(self, regression_features):
            sizes.append(len(regression_features))

    method_for(pool.subset(41), "mine")
    assert sizes == [len(pool) - 41]


@pytest.mark.parametrize("name", STREAMING)
def test_any_selector_feeds_any_streaming_method(name, flickr):
    tta_lib.register_selector("least-sure")(lambda views, logits, boxes: logits.amax(dim=1))
    fed = compare(
        flickr, {"fed": (name, {"selector": "least-sure"}), "plain": name}, orders=1
    ).outcomes
    assert fed["fed"].views_used == flickr.views
    assert abs(fed["fed"].confidence - fed["plain"].confidence).max() > 1e-4


def test_a_fed_method_meets_the_mean_of_the_kept_views_and_can_be_saved(flickr):
    given = flickr.text_features, flickr.logit_scale
    fed, again = (make_method("sure-plus", *given, selector="random", keep=0.25) for _ in range(2))
    plain = make_method("sure-plus", *given)
    for views in torch.cat([flickr.features] * 2):
        again.load_state_dict(fed.state_dict())
        kept = views[keep_lowest(at_random(views, None, None), 0.25)]
        expected = plain.step(kept.mean(dim=0, keepdim=True))
        close(fed.step(views), expected, 1e-2)
        close(again.step(views), expected, 1e-2)


def test_evaluate_and_sweep_write_one_kind_of_manifest(tta, tmp_path):
    write = (tmp_path / "mine.py").write_text
    write("import tta_lib, neighbour\ntta_lib.register_selector('mine')(neighbour.cost)")
    (tmp_path / "neighbour.py").write_text("def cost(views, logits, boxes): return logits[:, 0]")
    shared = [
        "sample:clip-flickr",
        "--limit",
        5,
        "--plugin",
        tmp_path / "mine.py",
        "--out",
        tmp_path / "out",
    ]
    assert tta("evaluate", *shared, "--methods", "entropy")[0] == 0
    assert tta("sweep", *shared, "--method", "mine", "--grid", "keep=0.1,1")[0] == 0
    first, second = (
        json.loads((tmp_path / "out" / name).read_text())
        for name in ("manifest.json", "sweep-manifest.json")
    )
    recorded = json.loads(
        (Path(__file__).parent.parent / "outputs/laptop/manifest.json").read_text()
    )
    assert first.keys() == second.keys() == recorded.keys() - {"profile", "notebooks"}
    assert first["command"].startswith("tta evaluate sample:clip-flickr --limit 5 --plugin mine.py")
    assert [each["sha256"] for each in first["plugins"]] == [
        hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()
        for name in ("mine.py", "neighbour.py")
    ]
    assert first["banks"][0]["content"] == second["banks"][0]["content"]
    assert re.fullmatch("[0-9a-f]{16}", first["code"]) and str(tmp_path) not in str(first)
