"""No score rests on another scale, on the images that tuned it, or on code that did not run."""

import json
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import POCKET_PHOTOS, close, picture, unit
from miniatures import write
from sklearn.metrics import average_precision_score

import tta_lib
from tta_lib import Method, TTAError, compare, load_bank, make_method, train_regressor
from tta_lib.bank.overlap import image_groups, is_among, shared_rows
from tta_lib.evaluate import calibration_error, mean_average_precision
from tta_lib.evaluate.metrics import mean_over_datasets
from tta_lib.methods.sure import Sure
from tta_lib.methods.sure_fast import IncrementalSure
from tta_lib.support.errors import TTAWarning


def as_file(bank, path, **more):
    arrays = {"image_features": bank.features[:, 0], "labels": bank.labels}
    arrays |= {"text_features": bank.text_features, "base_text_features": bank.base_text_features}
    arrays = {name: np.asarray(each) for name, each in (arrays | more).items() if each is not None}
    np.savez(path, **arrays)
    return path


@pytest.fixture(scope="module")
def flowers():
    return load_bank("sample:clip-stream").subset(200)


@pytest.fixture(scope="module")
def several_labels(flowers):
    labels = torch.nn.functional.one_hot(flowers.labels, 102).bool()
    return replace(flowers, labels=labels | labels.roll(1, dims=0))


class Logs(Method):
    def score(self, views, boxes):
        return self.logits(views[0]).log_softmax(dim=0)


class Shares(Method):
    def score(self, views, boxes):
        return self.logits(views[0]).softmax(dim=0)


@pytest.mark.filterwarnings("ignore:.*one view")
def test_a_method_that_changes_nothing_has_the_map_of_the_raw_logits(several_labels):
    text = several_labels.text_features
    methods = {name: name for name in ("zero-shot", "adaptive", "rta-plus")}
    methods |= {"fused": ("entropy", {"fuse": "probabilities"}), "dmn": ("dmn", {"alpha": 0})}
    methods |= {"sure": ("sure", {"graph": False, "update": False})}
    methods |= {"logs": Logs(text), "shares": Shares(text)}
    truth, logits = several_labels.labels.numpy(), (several_labels.features[:, 0] @ text.T).numpy()
    present = truth.any(axis=0)
    expected = 100 * average_precision_score(truth[:, present], logits[:, present])
    results = compare(several_labels, methods, orders=1).results()
    assert results["map"].tolist() == pytest.approx([expected] * len(methods), abs=0.01)
    assert not results.changed.any()


@pytest.mark.filterwarnings("ignore:.*one view")
@pytest.mark.parametrize("choice", ["zero", ("entropy", {"fuse": "votes"})])
def test_votes_have_no_map(several_labels, choice):
    with pytest.raises(TTAError, match=r"votes.*mAP"):
        compare(several_labels, {"voter": choice})


def test_an_ignored_image_is_neither_a_hit_nor_a_miss():
    scores, truth = np.array([[3.0], [2], [1], [0]]), np.array([[0], [1], [0], [1]], bool)
    assert mean_average_precision(scores, truth).value == pytest.approx(50)
    ignored = np.array([[1], [0], [0], [0]], bool)
    assert mean_average_precision(scores, truth, ignored).value == pytest.approx(50 * (1 + 2 / 3))


def test_difficult_objects_are_marked_and_a_bank_without_the_marks_gains_them(
    tta, clip_folder, tmp_path
):
    form = "<object><name>{}</name><difficult>{}</difficult></object>"
    found = [[("cat", 0), ("cat", 1)], [("cat", 1), ("chair", 0)], [("chair", 1), ("dog", 0)]]
    (tmp_path / "voc/JPEGImages").mkdir(parents=True)
    for index, objects in enumerate(found):
        picture(index).save(tmp_path / f"voc/JPEGImages/{index}.jpg")
        text = "".join(form.format(*each) for each in objects)
        write(tmp_path / f"voc/Annotations/{index}.xml", f"<annotation>{text}</annotation>")
    command = ("encode", tmp_path / "voc", "--backbone", clip_folder, "--out", tmp_path / "bank")
    assert tta(*command, "--views", 1)[0] == 0
    bank = load_bank(tmp_path / "bank")
    assert bank.labels.nonzero().tolist() == [[0, 7], [1, 8], [2, 11]]
    assert bank.take([2, 1]).ignored.nonzero().tolist() == [[0, 8], [1, 7]]
    assert compare(bank, "zero-shot").results()[["map", "note"]].values.tolist()[0][1] == ""

    manifest = json.loads((tmp_path / "bank/manifest.json").read_text())
    del manifest["ignored"]
    (tmp_path / "bank/manifest.json").write_text(json.dumps(manifest))
    assert "difficult" in compare(load_bank(tmp_path / "bank"), "zero-shot").results().note[0]
    assert tta(*command, "--views", 1)[0] == 0
    assert torch.equal(load_bank(tmp_path / "bank").ignored, bank.ignored)


def test_datasets_that_share_images_do_not_narrow_the_mean():
    intervals = [(10, 7, 13), (20, 16, 24)]
    close(mean_over_datasets(intervals, "ab"), [15, 12.5, 17.5])
    close(mean_over_datasets(intervals, "aa"), [15, 11.5, 18.5])


def test_banks_are_grouped_by_hash_by_feature_and_where_nobody_can_tell(flowers, tmp_path):
    first, middle, last = (flowers.take(range(n, n + 60)) for n in (0, 50, 140))
    file = load_bank(as_file(middle, tmp_path / "middle.npz"))
    assert image_groups([first, last, file]) == [0, 1, 0]
    other_model = {"image_features": unit(60, 512), "text_features": unit(102, 512, seed=1)}
    stranger = load_bank(as_file(last, tmp_path / "x.npz", **other_model, base_text_features=None))
    assert image_groups([first, load_bank("sample:clip-flickr"), stranger]) == [0, 1, 0]


def test_the_mean_over_a_bank_and_its_copy_is_as_wide_as_either(tta, flowers, tmp_path):
    files = [as_file(flowers, tmp_path / name) for name in ("a.npz", "b.npz")]
    assert tta("evaluate", *files, "--methods", "tda", "--orders", 1, "--out", tmp_path)[0] == 0
    one, mean = (pd.read_csv(tmp_path / f"{name}.csv").iloc[0] for name in ("results", "table"))
    close([mean.gain_low, mean.gain_high], [one.gain_low, one.gain_high])


@pytest.mark.parametrize("count", [1, 2])
def test_a_few_like_images_give_a_wide_interval(count):
    assert calibration_error([0.9] * count, [True] * count) == pytest.approx((10, 0, 100))


def test_rounding_does_not_hide_a_shared_image(flowers, tmp_path):
    rounded = flowers.features[:50, 0] + 0.02 * unit(50, 512)
    file = as_file(flowers.take(range(50)), tmp_path / "x.npz", image_features=rounded)
    assert shared_rows(flowers, load_bank(file)).tolist() == [True] * 50 + [False] * 150


def test_the_search_for_shared_images_is_not_quadratic():
    ours, theirs = 0.5 * unit(2, 60_000, 16).numpy()
    theirs[:7], start = ours[-7:], time.process_time()
    assert is_among(ours, theirs).sum() == 7 and time.process_time() - start < 10


def test_no_test_image_chooses_a_setting(flowers):
    grid, test = {"alpha": [1, 2]}, flowers.take(range(90, 200))
    with pytest.raises(TTAError, match="share 110 images"):
        tta_lib.sweep(flowers, "tda", grid, test)
    with pytest.warns(TTAWarning, match="10 images"):
        found = tta_lib.sweep(flowers.take(range(100)), "tda", grid, test, orders=1)
    assert found.table.images.tolist() == [90, 90] and len(found.test.bank) == 110


@pytest.mark.filterwarnings("ignore:.*one view")
def test_a_regressor_neither_trains_on_an_excluded_file_nor_is_tested_on_its_rows(tmp_path):
    pool = load_bank("sample:clip-regression").take(range(400))
    part = load_bank(as_file(pool.take(range(100)), tmp_path / "part.npz"))
    whole = load_bank(as_file(pool, tmp_path / "whole.npz"))
    for source in (pool, whole):
        regressor = train_regressor(source, exclude=[part])
        assert regressor.record.excluded == 100
        assert len(compare(part, "rta", regressor=regressor).results()) == 1
        for test in (pool, whole):
            with pytest.raises(TTAError, match=f"trained on {regressor.record.rows} of the"):
                compare(test, "rta", regressor=regressor)
    with pytest.raises(TTAError, match="no hashes"):
        train_regressor(load_bank(POCKET_PHOTOS), exclude=[part])


class ShiftedEdges:
    def graph(self):
        graph = super().graph()
        return graph._replace(adjacency=graph.adjacency.roll(1, dims=1))


class EvenClassesOnly:
    def reliabilities(self):
        return super().reliabilities() * (1 - torch.arange(len(self.mean)) % 2 / 2)


@pytest.mark.parametrize("change", [ShiftedEdges, EvenClassesOnly])
def test_a_subclass_of_sure_runs_its_own_parts(flowers, change):
    text = flowers.text_features
    mine, plain = (type("Mine", (change, base), {})(text) for base in (IncrementalSure, Sure))
    stock, views = make_method("sure", text), flowers.features[:30]
    ours, expected, usual = (torch.stack([m.step(v) for v in views]) for m in (mine, plain, stock))
    assert torch.equal(ours, expected) and not torch.allclose(ours, usual)


def test_a_part_that_is_set_on_one_method_runs(flowers):
    method = make_method("zero-shot", flowers.text_features)
    method.score = lambda views, boxes: -torch.arange(102.0)
    assert not compare(flowers, {"mine": method}).outcomes["mine"].predicted.any()


def test_a_method_for_other_classes_is_refused_and_one_with_other_prompts_is_not():
    bank = load_bank("sample:clip-flickr").subset(4)
    swapped = bank.text_features[[1, 0, *range(2, 1000)]]
    for text in (swapped, bank.text_features[:500], load_bank(POCKET_PHOTOS).base_text_features):
        with pytest.raises(TTAError, match="other classes"):
            compare(bank, {"mine": make_method("zero-shot", text)})
    reworded = make_method("zero-shot", tta_lib.with_prompts(bank, "ensemble-7").text_features)
    assert len(compare(bank, {"mine": reworded}).results()) == 1


def test_identical_answers_are_called_that(tta, tmp_path):
    command = ("evaluate", "sample:clip-stream", "--limit", 50, "--out", tmp_path)
    output = tta(*command, "--methods", "entropy")[1]
    assert "entropy gives the same answers as zero-shot on all 50" in output
    assert "would settle" not in output


def test_two_plugins_cannot_share_a_name(refused, tmp_path):
    for name in "ab":
        text = "import tta_lib\ntta_lib.register_selector('mine')(lambda v, l, b: l[:, 0])\n"
        write(tmp_path / f"{name}.py", text)
    plugins = ("--plugin", tmp_path / "a.py", "--plugin", tmp_path / "b.py")
    message = refused(
        "evaluate", "sample:clip-flickr", "--methods", "tda", *plugins, "--out", tmp_path
    )
    assert "registered twice" in message and "a.py" in message


def test_sure_tells_two_classes_apart_and_opens_a_state_that_had_a_graph():
    method = make_method("sure", torch.eye(2))
    assert (
        method.step(torch.eye(2)[1:]).tolist() == pytest.approx([0, 1])
        and "no graph" in method.note
    )
    with_graph = make_method("sure", torch.eye(2))
    with_graph.uses_graph = True
    with_graph.reset()
    with_graph.step(torch.eye(2)[1:])
    method.load_state_dict(with_graph.state_dict())
    assert method.counts == with_graph.counts and sum(method.counts) == 60001
    assert make_method("proto-only", torch.eye(2)).step(torch.eye(2)[1:]).argmax() == 1


def test_a_feature_file_that_names_a_class_twice_marks_either_right(tmp_path):
    text, names = np.eye(3)[[0, 0, 1]], ["cat", "Cat", "dog"]
    arrays = {"image_features": text, "text_features": text, "labels": [0, 1, 2]}
    np.savez(tmp_path / "x.npz", **arrays, class_names=names)
    assert compare(load_bank(tmp_path / "x.npz"), "zero-shot").results().accuracy[0] == 100
