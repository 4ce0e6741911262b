import numpy as np
import pytest
from conftest import close
from scipy.stats import binomtest

from tta_lib import compare, load_bank
from tta_lib.evaluate import accuracy_interval, calibration_error, paired_difference, stream_order


@pytest.mark.parametrize(("right", "total"), [(80, 100), (0, 7), (5, 5), (1, 1)])
def test_accuracy_has_wilsons_interval(right, total):
    low, high = binomtest(right, total).proportion_ci(method="wilson")
    close(accuracy_interval(np.arange(total) < right), [100 * right / total, 100 * low, 100 * high])


def test_more_orders_are_not_more_images():
    correct = np.arange(50) < 30
    assert accuracy_interval([correct] * 3) == accuracy_interval(correct)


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
    bank = load_bank("sample:caltech101").subset(150)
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
