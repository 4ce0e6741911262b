"""Kinds of stream, strays and changes of domain, and the two peers that were made for them."""

from dataclasses import replace
from itertools import groupby

import more_references
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import close, unit
from references import SCALE
from sklearn.metrics import roc_auc_score
from torch.nn.functional import normalize

from tta_lib import Method, TTAError, compare, load_bank, make_method
from tta_lib.evaluate.metrics import auroc, paired_difference
from tta_lib.evaluate.streams import STREAMS, make_streams
from tta_lib.methods.base import Sample

TEXT = unit(20, 24)


def saved(path, labels, seed=0, text=TEXT, **more):
    """Synthetic: each image lies near its class's text, and a stray near none."""
    labels = np.asarray(labels)
    near = text[labels] * torch.tensor(labels >= 0)[:, None]
    images = near + 1.2 * unit(len(labels), 24, seed=seed + 1)
    np.savez(path, image_features=images, labels=labels, text_features=text, logit_scale=9, **more)
    return load_bank(path)


@pytest.fixture
def bank(tmp_path):
    return saved(tmp_path / "a.npz", np.arange(400) % 20)


class Counter(Method):
    """It answers class 0 for its first 400 images, and then class 1."""

    streaming = True

    def score(self, views, boxes):
        return torch.eye(20)[int(self.views_used > 400)]


def runs(bank, rows):
    return [len(list(run)) for _, run in groupby(bank.labels[rows].tolist())]


@pytest.mark.parametrize("kind", [*STREAMS, "dirichlet:0.1"])
def test_each_order_holds_each_image_once_and_is_seeded(kind, tmp_path):
    mixed = saved(tmp_path / "b.npz", np.arange(420) % 21 - 1)
    part, orders = make_streams(mixed, kind, 2, 5)
    assert all(len(set(rows)) == len(rows) for rows in orders)
    assert {*orders[0], *orders[-1]} == set(range(len(part)))
    assert (len(orders[0]) < len(part)) == (
        kind not in (*STREAMS[:4], "as-stored", "dirichlet:0.1")
    )
    assert orders == make_streams(mixed, kind, 2, 5)[1] and part.strays.sum() == 20
    assert (orders[0] != orders[-1]) == (kind != "as-stored")
    assert np.ptp(np.flatnonzero(part.strays[orders[0]])) > 30  # the strays do not come together


def test_each_kind_has_its_shape(tmp_path):
    large = saved(tmp_path / "b.npz", np.arange(6000) % 20)
    lengths = {
        kind: np.mean(runs(large, make_streams(large, kind, 1, 0)[1][0]))
        for kind in ("shuffled", "dirichlet:1000", "dirichlet:0.1", "dirichlet:0.001", "bursts")
    }
    assert 3.9 < lengths["bursts"] < 4.5  # 4, and two bursts of a class sometimes meet
    assert lengths["dirichlet:1000"] == pytest.approx(lengths["shuffled"], abs=0.02)
    assert lengths["shuffled"] + 0.2 < lengths["dirichlet:0.1"] < lengths["dirichlet:0.001"]
    few = [make_streams(large, "few-classes", 1, seed)[0] for seed in (0, 1)]
    assert [(len(b), len(b.labels.unique()), len(b.class_names)) for b in few] == [(600, 2, 20)] * 2
    assert not torch.equal(few[0].labels, few[1].labels)


def test_an_order_of_ones_own(bank, tta, tmp_path):
    for order in ([7, 3, 250], np.array([7, 3, 250]), torch.tensor([7, 3, 250])):
        rows = compare(bank, "tda", stream=order).predictions()
        assert rows.path.tolist() == ["row 7", "row 3", "row 250"]
    (listed := tmp_path / "order.txt").write_text("row 7\r\n\r\n3\r\n 250", "utf-16")
    command = ("evaluate", tmp_path / "a.npz", "--methods", "tda", "--out", tmp_path / "out")
    assert "own order" in tta(*command, "--stream", listed)[1]
    assert pd.read_csv(tmp_path / "out/predictions.csv").path.tolist() == rows.path.tolist()
    assert "Leave out --limit" in tta(*command, "--stream", listed, "--limit", 300)[2]


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        ([1, 400], "400, which a does not have"),
        ([-1], "-1, which"),
        ([1, 2, 1], "row 1 more than once"),
        ([], "no image"),
        ("burst", "Did you mean 'bursts'"),
        ("dirichlet:x", "positive concentration"),
        ("dirichlet:nan", "positive concentration"),
        ("sorted:3", "Unknown stream"),
    ],
)
def test_a_bad_stream_is_explained(bank, stream, cause):
    with pytest.raises(TTAError, match=cause):
        compare(bank, "tda", stream=stream)


def test_strays_count_in_the_auroc_alone(tmp_path):
    mixed = saved(tmp_path / "b.npz", np.r_[np.arange(200) % 20, [-1] * 100])
    run = compare(mixed, ["zero-shot", "tda"], orders=2)
    row, alone = (
        run.results().iloc[0],
        compare(mixed.take(range(200)), "zero-shot").results().iloc[0],
    )
    columns = ["images", "accuracy", "ci_low", "ece", "ece_high"]
    assert row[columns].tolist() == pytest.approx(alone[columns].tolist())
    answers = run.predictions().query("method == 'zero-shot'")
    assert row.auroc == pytest.approx(100 * roc_auc_score(answers.label >= 0, answers.confidence))
    assert 50 < row.auroc_low < row.auroc < row.auroc_high and row.strays == 100
    strays = answers[answers.label < 0]
    assert strays.correct.isna().all() and (strays.label_name == "").all()
    assert np.isfinite(run.calibration_gain("tda")).all()
    with pytest.raises(TTAError, match="a stray has none"), pytest.warns(match="one view"):
        compare(mixed, "ceiling")
    with pytest.raises(TTAError, match="all strays"):
        compare(mixed.take(range(200, 300)), "tda")


def test_the_new_intervals_cover_the_truth():
    draw, is_stray, areas, gains = np.random.default_rng(0), np.arange(150) < 50, 0, 0
    for _ in range(300):
        found = auroc(draw.normal(size=150) + ~is_stray, is_stray)
        areas += found.low < 76.02 < found.high  # the normal distribution at 1 / root 2
        same_in_each_order = np.tile(draw.choice([-1, 0, 1], 200, p=[0.1, 0.7, 0.2]), (5, 1))
        found = paired_difference(
            np.where(draw.random((5, 200)) < 0.5, same_in_each_order, np.nan), 0
        )
        gains += found.low < 10 < found.high
    assert 0.92 < areas / 300 < 1 and 0.92 < gains / 300 < 1


def test_another_bank_gives_the_strays_unless_they_are_of_a_listed_class(tmp_path):
    names = [f"class {index}" for index in range(20)]
    ours = saved(tmp_path / "a.npz", np.arange(100) % 20, class_names=names)
    other = saved(
        tmp_path / "b.npz", [0, 1] * 15, 9, unit(2, 24, seed=4), class_names=["Class 3", "x"]
    )
    row = compare(ours, "tda", strays=other, orders=1).results().iloc[0]
    assert (row.dataset, row.images, row.strays) == ("a", 100, 15)
    with pytest.raises(TTAError, match="are no strays"):
        compare(ours, "tda", strays=ours)
    with pytest.raises(TTAError, match="one backbone"):
        compare(ours, "tda", strays=replace(other, backbone="another"))


def test_a_continual_run_has_no_reset_between_its_banks(bank, tta, tmp_path):
    second = saved(tmp_path / "b.npz", [1] * 90 + [0] * 10, seed=7)
    run = compare([bank, second], {"counter": Counter(TEXT)}, orders=2, continual=True)
    assert [part.results().accuracy.item() for part in run.by_bank()] == [5, 90]
    assert run.results().images.item() == 500
    assert sorted(run.by_bank()[1].predictions().query("order == 1").image) == list(range(100))

    files = [tmp_path / "a.npz", tmp_path / "b.npz"]
    flags = ["--methods", "zero-shot,sure-plus", "--orders", 1, "--out", tmp_path / "out"]
    assert "ms per image" in tta("evaluate", *files, "--continual", *flags)[1]
    results, times, along = (
        pd.read_csv(tmp_path / f"out/{name}.csv") for name in ("results", "times", "stream")
    )
    assert results.dataset.tolist() == [*"aabb"] and set(results.stream) == {"shuffled, continual"}
    assert len(times) == 4 and 0 < times.ms_per_image[0] < times.ms_per_image[1]
    assert along.images_seen.max() == 500 and (tmp_path / "out/stream.png").exists()

    with pytest.raises(TTAError, match="same classes"):
        compare([bank, replace(second, text_features=TEXT.flip(0))], "tda", continual=True)
    assert [run.stream for run in compare([bank, second], "tda")] == ["shuffled"] * 2


def test_the_gains_along_the_stream_add_up_to_the_whole_gain(bank):
    run = compare(bank, ["zero-shot", "tda"], orders=3, stream="bursts")
    along = run.along_the_stream()
    assert along.images_seen.tolist() == list(range(50, 401, 50))
    assert along.gain.mean() == pytest.approx(run.gain("tda").value)
    rows = run.predictions()
    plain = rows.query("method == 'zero-shot'").set_index("image").correct
    first = rows.query("method == 'tda' and position < 50")
    assert along.gain[0] == pytest.approx(100 * (first.correct.mean() - plain[first.image].mean()))


@pytest.fixture
def cone():
    """Like CLIP's features, every pair of these has a positive cosine. One class gets no image."""
    text = normalize(unit(4, 8).double() + 1)
    return normalize(text[torch.arange(40) % 3] + 0.25 * unit(40, 8, seed=1)), text


def test_stata_follows_its_description_on_each_batch(cone):
    features, text = cone
    method = make_method("stata", text, SCALE, batch=25)
    scores = torch.stack(list(method.score_each(Sample(each[None]) for each in features)))
    expected = [more_references.stata(part.numpy(), text.numpy()) for part in features.split(25)]
    close(scores.softmax(dim=1), np.concatenate(expected), 1e-6)


def test_stata_takes_the_whole_set_unless_it_is_told_a_batch(cone):
    features, text = cone
    features = features.repeat(4, 1) + 0.05 * unit(160, 8, seed=2)
    scores = make_method("stata", text, SCALE).score_each(Sample(each[None]) for each in features)
    expected = more_references.stata(normalize(features).numpy(), text.numpy())
    close(torch.stack(list(scores)).softmax(dim=1), expected, 1e-6)


def test_adapt_set_pools_each_images_surest_views(cone):
    features, text = cone
    views = normalize(features[:, None] + 0.2 * unit(40, 20, 8, seed=3), dim=2)
    entropies = torch.special.entr((SCALE * views @ text.T).softmax(dim=2)).sum(dim=2)
    pooled = views.take_along_dim(entropies.argsort()[:, :2, None], dim=1).mean(dim=1)
    scores = make_method("adapt-set", text, SCALE, scale=60).score_all(views)
    close(scores, more_references.adapt_set(pooled.numpy(), text.numpy(), 60), 1e-6)


def test_adapt_set_follows_its_description(cone):
    features, text = cone
    scores = make_method("adapt-set", text, SCALE, scale=60).score_all(features[:, None])
    close(scores, more_references.adapt_set(features.numpy(), text.numpy(), 60), 1e-6)
