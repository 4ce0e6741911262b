from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import close
from scipy.stats import binomtest

from tta_lib import compare, load_bank, train_regressor
from tta_lib.bank.bank import NO_LABEL
from tta_lib.evaluate import accuracy_interval, calibration_error, paired_difference, stream_order
from tta_lib.evaluate.metrics import mean_over_datasets


@pytest.mark.parametrize(("right", "total"), [(80, 100), (0, 7), (5, 5), (1, 1)])
def test_accuracy_has_wilsons_interval(right, total):
    low, high = binomtest(right, total).proportion_ci(method="wilson")
    close(accuracy_interval(np.arange(total) < right), [100 * right / total, 100 * low, 100 * high])


def test_more_orders_are_not_more_images():
    correct = np.arange(50) < 30
    assert accuracy_interval([correct] * 3) == accuracy_interval(correct)


def test_the_runs_widen_an_interval_by_students_t():
    # Runs of 40, 50 and 60 have a standard error of 5.774, and t with 2 degrees is 4.303.
    runs = np.arange(1000) < np.array([[400], [500], [600]])
    half = np.hypot(4.303 * 5.774, 50 - accuracy_interval(runs[1]).low)
    close(accuracy_interval(runs), [50, 50 - half, 50 + half], 0.01)
    assert paired_difference(runs, runs[1]).low < -4.303 * 5.774
    assert calibration_error(np.ones((3, 1000)), runs).high > 50 + 4.303 * 5.774


@pytest.mark.parametrize("spread", [0, 0.02, 0.2])
@pytest.mark.parametrize("law", ["normal", "uniform", "exponential"])
def test_with_three_orders_an_interval_covers_the_truth_nine_times_in_ten(law, spread):
    """Synthetic: each order has an accuracy of its own, which two datasets share."""
    draw, covered = np.random.default_rng(0), np.zeros(3)
    levels = getattr(draw, law)(size=(400, 3))
    levels = np.clip(0.4 + spread * (levels - levels.mean()) / levels.std(), 0, 1)
    for own in levels:
        hardness = draw.random((2, 1, 300))
        runs, plain = hardness < own[:, None], hardness < 0.5
        gains = list(map(paired_difference, runs, plain))
        found = accuracy_interval(runs[0]), gains[0], mean_over_datasets(gains, "ab")
        truths = 100 * (levels.mean() - np.array([0, 0.5, 0.5]))
        covered += [
            low <= truth <= high for (_, low, high), truth in zip(found, truths, strict=True)
        ]
    assert covered.min() / len(levels) >= 0.9


def test_an_interval_covers_the_draw_of_classes():
    bank = load_bank("sample:clip-stream")
    found = [compare(bank, "zero-shot", stream="few-classes", seed=s) for s in range(60)]
    intervals = [run.measure("zero-shot") for run in found]
    truth = np.mean([each.value for each in intervals])
    assert np.mean([low <= truth <= high for _, low, high in intervals]) >= 0.9
    assert len({frozenset(found[0].bank.labels[rows].tolist()) for rows in found[0].orders}) == 3
    assert "One order" in compare(bank, "zero-shot", stream="few-classes", orders=1).note(
        "zero-shot"
    )


def test_each_order_has_a_regressor_of_its_own_if_its_images_are_given(flickr):
    pool = load_bank("sample:clip-regression").subset(200)
    run = compare(flickr, ["rta", "entropy"], regressor=pool)
    assert run.results().orders.tolist() == [3, 1]
    confidence = run.outcomes["rta"].confidence
    fixed = compare(flickr, "rta", regressor=train_regressor(pool)).outcomes["rta"].confidence
    assert np.array_equal(confidence[:1], fixed) and len(np.unique(confidence, axis=0)) == 3


def test_images_with_no_label_are_seen_and_never_scored():
    bank = load_bank("sample:clip-stream").subset(200)
    partly = replace(bank, labels=bank.labels.masked_fill(torch.arange(200) >= 50, NO_LABEL))
    run, whole = (compare(each, "tda", orders=1) for each in (partly, bank))
    assert np.array_equal(run.correct("tda"), whole.correct("tda")[:, :50])
    assert run.results().images.item() == 50 and "auroc" not in run.results()


def test_paired_difference_by_hand():
    # 12 fixed and 4 broken of 200: 8 / 202, give or take 1.96 sqrt(17 - 64 / 202) / 202.
    new, old = [1] * 12 + [0] * 4 + [1] * 184, [0] * 12 + [1] * 4 + [1] * 184
    close(paired_difference(new, old), [4, 3.9604 - 3.9631, 3.9604 + 3.9631], 1e-3)


def test_the_paired_interval_covers_the_truth_about_95_times_in_100():
    kinds = np.random.default_rng(0).choice(3, p=[0.08, 0.03, 0.89], size=(1000, 160))
    intervals = [paired_difference(each != 1, each != 0) for each in kinds]
    assert 930 < sum(low <= 5 <= high for _, low, high in intervals) < 975


def test_sure_eq_14_calibration_error():
    assert calibration_error([0.9, 0.9, 0.5, 0.5], [1, 0, 1, 1]).value == pytest.approx(45)
    # Bins are closed above, so 0.5 does not share one with 0.6, whose error has the other sign.
    assert calibration_error([0.5, 0.6], [1, 0], bins=2).value == pytest.approx(55)
    assert calibration_error([[0.5], [0.5]], [[1], [0]]).value == pytest.approx(50)
    assert calibration_error([1.0, 0.0], [1, 0]).value == 0


def test_streams_are_seeded_shuffles():
    orders = [stream_order(50, 0, 0), stream_order(50, 0, 1), stream_order(50, 1, 0)]
    assert all(sorted(order) == list(range(50)) != order for order in orders)
    assert len(set(map(tuple, orders))) == 3 and orders[0] == stream_order(50)


def test_a_comparison_agrees_with_its_own_predictions():
    bank = load_bank("sample:clip-stream").subset(150)
    run = compare(bank, {"zero-shot": "zero-shot", "moving": ("sure", {"prior_count": 2})})
    results, predictions = run.results().set_index("method"), run.predictions()
    direct = ((bank.features[:, 0] @ bank.text_features.T).argmax(dim=1) == bank.labels).float()
    assert results.accuracy["zero-shot"] == pytest.approx(100 * direct.mean())
    assert results.accuracy.to_dict() == pytest.approx(
        (100 * predictions.groupby("method").correct.mean()).to_dict()
    )
    assert results.gain["moving"] == pytest.approx(results.accuracy.diff().iloc[1])
    assert results.orders.tolist() == [1, 3] and results.order_sd["moving"] > 0
    assert predictions.query("method == 'moving' and order == 2").image.tolist() == stream_order(
        150, 0, 2
    )
