"""RTA's equations, against values worked out by hand."""

import numpy as np
import pytest
import torch
from conftest import close

from tta_lib import TTAError, load_bank, make_method
from tta_lib.evaluate import method_for
from tta_lib.methods import cosine_logits, rta
from tta_lib.methods.ceiling import label_loss
from tta_lib.methods.selection import entropy, fuse_views, keep_lowest, pseudo_label_loss
from tta_lib.regressor.stored import BUNDLED
from tta_lib.reproduce.correlations import spearman

LOGITS = torch.tensor([[0.5, 0.25, 0.25], [0.1, 0.8, 0.1]]).log() + 7
VIEWS = torch.tensor([[0.8, 0.6], [0.6, 0.8], [1.0, 0.0], [0.28, 0.96]])
ONE_TREE = {"num_iterations": 1, "learning_rate": 1, "min_data_in_leaf": 1, "min_data_in_bin": 1}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def test_eq_1_entropy():
    # 1.5 ln 2, and 0.2 ln 10 + 0.8 ln 1.25
    close(entropy(LOGITS), [1.03972, 0.63903])
    close(entropy(torch.tensor([1000.0, -1000.0])), 0)


def test_eq_2_label_loss():
    close(label_loss(LOGITS, 0), [0.69315, 2.30259])


def test_eqs_3_and_8_logits():
    close(cosine_logits(VIEWS[:2], torch.tensor([[1, 0], [0.6, 0.8]]), 100), [[80, 96], [60, 100]])


def test_eq_4_pseudo_label_loss():
    close(pseudo_label_loss(LOGITS), [0.69315, 0.22314])


def test_eqs_5_to_7_one_tree_takes_the_best_cut_and_predicts_leaf_means():
    # The three cuts leave squared errors of 1.46, 0.52 and 0.4467.
    inputs, targets = torch.tensor([[1.0], [2], [8], [9]]), torch.tensor([0.1, 0.3, 1, 2])
    predicted = rta.fit_trees(inputs, targets, num_leaves=2, **ONE_TREE).predict(inputs.numpy())
    close(predicted, [1.4 / 3, 1.4 / 3, 1.4 / 3, 2])
    close(((predicted - targets.numpy()) ** 2).sum(), 0.44667)


def test_the_default_is_the_papers_boosting_of_eq_4():
    # Two groups with losses 0.69315 and 0.22314; 100 rounds at 0.01 close 63.4% of each gap.
    trees = rta.fit_trees(LOGITS.repeat(30, 1))
    close(trees.predict(LOGITS.numpy()), [0.45815 + 0.63397 * 0.235, 0.45815 - 0.63397 * 0.235])
    assert (trees.num_trees(), trees.params["max_depth"], trees.params["num_leaves"]) == (
        100,
        5,
        16,
    )


def test_eq_9_and_appendix_b_rank_on_base_logits_and_classify_on_the_tasks():
    # The tree predicts 0 where the first base logit is 10 or 8, and 1 where it is 6 or 2.8.
    tree = rta.fit_trees(
        torch.tensor([[9.0, 0, 0], [5.0, 0, 0]]), torch.tensor([0.0, 1]), **ONE_TREE
    )
    base = torch.tensor([[1.0, 0], [0, 1], [-1, 0]])
    close(rta.RegressedLoss(tree, base, 10)(VIEWS, None, None), [0, 1, 0, 1])
    task = torch.tensor([[0.0, 1], [1, 0]])
    method = make_method("rta", task, 10, base_text_features=base, regressor=tree, keep=0.5)
    close(method.step(VIEWS), [3, 9])


def test_eq_10_keeps_the_lowest_and_breaks_ties_by_position():
    assert keep_lowest(torch.tensor([3.0, 1, 2, 1]), 0.75).tolist() == [1, 3, 2]
    assert keep_lowest(torch.zeros(64)).tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("views", "keep", "count"),
    [(1, 0.1, 1), (8, 0.1, 1), (32, 0.1, 3), (64, 0.3, 19), (100, 0.29, 29)],
)
def test_how_many_views_are_kept(views, keep, count):
    assert len(keep_lowest(torch.rand(views), keep)) == count


@pytest.mark.parametrize(
    ("name", "label", "expected"),
    [
        ("entropy", None, [6.4, 4.8]),
        ("max-prob", None, [6.4, 4.8]),
        ("ceiling", 0, [9, 3]),
        ("ceiling", 1, [4.4, 8.8]),
        ("wrong-label", 0, [4.4, 8.8]),
    ],
)
def test_selectors_average_the_logits_of_their_views(name, label, expected):
    method = make_method(name, torch.eye(2), 10, keep=0.5)
    close(method.step(VIEWS) if label is None else method.step(VIEWS, label=label), expected)


def test_the_plain_controls():
    close(make_method("zero-shot", torch.eye(2), 10).step(VIEWS), [8, 6])
    close(make_method("all-views", torch.eye(2), 10).step(VIEWS), [6.7, 5.9])
    # Of these base classes, only the last view is clearly nearer to one.
    base = torch.tensor([[0.8, 0.6], [1.0, 0.0]])
    close(
        make_method("max-prob-base", torch.eye(2), 10, base_text_features=base).step(VIEWS),
        [2.8, 9.6],
    )


def test_appendix_a_filter():
    logits = torch.tensor([[0.79, 0.21], [0.81, 0.19], [0.05, 0.95], [0.5, 0.5]]).log()
    assert rta.confident_rows(logits, seeded()).tolist() == [1, 2]
    assert len(rta.confident_rows(logits.repeat(9, 1), seeded(), at_most=5)) == 5


def test_appendix_a_bins():
    assert rta.logit_bins(torch.tensor([10, 10.9, 11.1, 15.5, 20])).tolist() == [0, 0, 1, 5, 9]
    assert rta.logit_bins(torch.ones(3)).tolist() == [0, 0, 0]


@pytest.mark.parametrize("seed", range(3))
def test_appendix_a_sampling_is_even_and_tops_up_short_bins(seed):
    tops = torch.cat([torch.zeros(90), torch.ones(10)])
    assert tops[rta.stratified_rows(tops, seeded(seed), budget=20, bins=2)].sum() == 10
    rows = rta.stratified_rows(tops, seeded(seed), budget=50, bins=2)
    assert (len(rows.unique()), tops[rows].sum()) == (50, 10)
    assert len(rta.stratified_rows(tops, seeded(seed), budget=1000)) == 100


def test_appendix_f_spearman():
    close(spearman(np.array([1, 2, 30, 400]), np.array([1, 3, 2, 4])), 0.8)


@pytest.mark.parametrize(
    ("fuse", "expected"),
    [
        ("logits", [0.2205, 0.7795]),  # the odds are the cube root of 1.5 * 1.5 / 99
        ("probabilities", [0.4033, 0.5967]),
        ("votes", [0.6008, 0.3992]),  # (2 + 0.4033) / 4
    ],
)
def test_three_ways_to_fuse_the_kept_views(fuse, expected):
    logits = torch.tensor([[0.6, 0.4], [0.6, 0.4], [0.01, 0.99]]).log()
    lengths = logits.norm(dim=1, keepdim=True)
    views = torch.cat([logits, (100 - lengths**2).sqrt()], dim=1) / 10  # of unit length
    method = make_method("entropy", torch.eye(3)[:2], 10, keep=1.0, fuse=fuse)
    close(method.probabilities(method.step(views)), expected, 1e-3)


def test_a_tied_vote_goes_to_the_more_probable_class():
    logits = torch.tensor([[0.5, 0.1, 0.4], [0.02, 0.58, 0.4], [0.2, 0.2, 0.6]]).log()
    assert fuse_views(logits[:2], "votes").argsort(descending=True).tolist() == [1, 0, 2]
    assert fuse_views(logits, "votes").argmax() == 2


def test_only_the_other_readings_of_eq_8_ignore_a_shift_of_the_whole_row():
    logits = torch.tensor([[1.0, 3.0, 2.0]])
    assert rta.regressor_inputs(logits).equal(logits)
    assert rta.regressor_inputs(logits, "sorted-logits").tolist() == [[3, 2, 1]]
    close(rta.regressor_inputs(logits + 7, "probabilities"), [[0.0900, 0.6652, 0.2447]])
    close(rta.regressor_inputs(logits + 7, "log-probabilities"), [[-2.4076, -0.4076, -1.4076]])


def test_a_reading_trains_the_trees_on_what_they_will_read(flickr):
    pool = load_bank("sample:clip-regression").subset(200)
    options = {"inputs": "log-probabilities", "trees": 1}
    selector = method_for(flickr, "rta", regressor=pool, **options).selector
    logits = 100 * pool.centres() @ pool.base_text_features.T
    rows = logits[rta.training_rows(logits)[1]].log_softmax(dim=1)
    tree = rta.fit_trees(rows, num_iterations=1, learning_rate=1)
    views = flickr.features[0]
    expected = tree.predict((100 * views @ pool.base_text_features.T).log_softmax(dim=1).numpy())
    close(selector(views, None, None), expected)
    with pytest.raises(TTAError, match="already trained"):
        method_for(flickr, "rta", regressor=BUNDLED / "vit-b16", **options)
