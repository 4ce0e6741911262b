"""sure-plus, rta-plus and adaptive. The invariants that all methods share are tested elsewhere."""

import math
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import CALTECH, close, unit
from more_references import collection_by_hand
from torch.nn.functional import normalize

from tta_lib import (
    Classifier,
    TTAError,
    compare,
    encode_dataset,
    load_bank,
    load_dataset,
    make_method,
)
from tta_lib.classify import classifier as prediction
from tta_lib.classify.folder import predict_folder
from tta_lib.data import ViewRecipe
from tta_lib.evaluate import building
from tta_lib.methods.ours import collection, relabelling, restraint, rta_plus, sure_plus
from tta_lib.methods.ours.confidence import faith, with_shared_doubt
from tta_lib.methods.ours.stream_prior import StreamPrior
from tta_lib.methods.whole_set import Neighbours


def test_whitening_undoes_the_covariance():
    # Variances 2 and 0.5, and a ridge of 0.4 * 1.25 * (1 + 2 / 4) = 0.75.
    centred = torch.tensor([[2.0, 0], [-2, 0], [0, 1], [0, -1]])
    close(
        relabelling.whitener(centred, torch.ones(4), 0.4),
        [[2.75**-0.5, 0], [0, 1.25**-0.5]],
    )


def tilted(logits, balance, steps):
    return (logits + relabelling.class_tilt(logits, balance, steps=steps)).softmax(dim=1)


def test_soft_labels_tilt_towards_the_rare_class():
    logits = torch.tensor([[0.8, 0.2]]).log()
    close(tilted(logits, 0, 1), [[0.8, 0.2]])
    close(tilted(logits, 0.5, 1), [[2 / 3, 1 / 3]], 1e-3)


def test_more_steps_of_the_tilt_even_out_the_classes():
    logits = torch.tensor([[0.9, 0.1], [0.6, 0.4]]).log()
    close(relabelling.class_tilt(logits, 1, steps=1).exp(), [1 / 1.501, 1 / 0.501])
    # Equal sums, and the odds ratio of 6 that no tilt can change: x / (1 - x) is its root.
    share = 6**0.5 / (1 + 6**0.5)
    close(tilted(logits, 1, 9), [[share, 1 - share], [1 - share, share]], 1e-3)


def test_the_answer_is_tilted_towards_a_class_that_the_text_neglects():
    """Synthetic: every image leans a little towards class 0. There are no image prototypes."""
    text, labels = torch.eye(8)[:4], torch.randint(4, (300,), generator=torch.Generator())
    images = normalize(0.5 * text[labels] + 0.3 * text[0] + 0.4 * unit(300, 8))

    def right(share):
        method = make_method("sure-plus", text, 5, weight=0, toll=100, answer_tilt=share)
        return sum(method.step(f[None]).argmax() == y for f, y in zip(images, labels, strict=True))

    assert right(0) == ((images @ text.T).argmax(dim=1) == labels).sum() < right(0.8) - 5


@pytest.mark.parametrize("shared", [0, 0.36])
def test_held_out_affinities_equal_really_leaving_each_image_out(shared):
    points, labels = unit(9, 4), unit(9, 3, seed=1).softmax(dim=1)
    found = relabelling.held_out_affinities(points, labels, labels.T @ points, 0.05, shared)
    points = torch.cat([points, torch.full((9, 1), shared**0.5)], dim=1)
    for index, row in enumerate(found):
        others = torch.arange(9) != index
        sums = labels[others].T @ points[others]
        close(row, sums @ points[index] / (sums.norm(dim=1) + 0.05))


def test_an_image_far_from_every_text_hardly_counts():
    logits = torch.tensor([[30.0, 0]] * 9 + [[25.5, 0], [0, 20]])
    weights = relabelling.belonging(logits, relabelling.good_match(logits), 4.5)
    close(weights[-3:], [1 / (1 + math.exp(-4.5)), 0.5, 1 / (1 + math.exp(5.5))])


def test_votes_in_time_by_hand():
    assert not sure_plus.votes_in_time(torch.eye(2)[[0, 1, 0, 1]]).any()
    # 6 of 7 neighbours agree where half would by chance: a stickiness of 5/7, and odds of 1 + 5.
    votes = sure_plus.votes_in_time(torch.eye(2)[[0, 0, 0, 0, 1, 1, 1, 1]])
    close(votes[[0, 1, 3]].exp(), [[6, 1], [36, 1], [6, 6]], 1e-3)


def test_the_prior_by_hand():
    prior = StreamPrior(torch.eye(2), toll=0.3)
    close(prior.step(torch.tensor([0.9, 0.1]).log()).softmax(dim=0), [0.9, 0.1])
    first = np.array([0.5, 0.15 + 0.7 * 0.9, 0.025 + 0.95 * 0.9, (0.9 + 0.5) / 2])
    close(prior.proposals()[:, 0], first)
    evidence = 0.4 * first + 0.6 * (1 - first)
    weights = np.array([1, *[math.exp(-8)] * 3])  # none can fall further behind
    expected = weights @ (0.4 * first / evidence) / weights.sum()
    close(prior.step(torch.tensor([0.4, 0.6]).log()).softmax(dim=0)[0], expected, 1e-6)


def test_a_class_loses_only_its_allowance_and_the_clearest_go_first():
    by_text = torch.tensor([0] * 6 + [1] * 4)
    leads = torch.tensor([1.0, 4, -1, 3, 2, -1, 5, 5, 5, -2])  # of class 1
    scores = torch.stack([torch.zeros(10), leads], dim=1)
    assert sorted(restraint.too_many(scores, by_text, 0.2).tolist()) == [0, 4]
    assert sorted(restraint.too_many(scores, by_text, 0.05).tolist()) == [0, 1, 3, 4, 9]
    along, (text, adapted) = restraint.Restraint(torch.eye(2), 0.25), torch.eye(2)
    assert [int(along.step(adapted, text).argmax()) for _ in range(8)] == [0, 0, 0, 1] * 2
    sizes = ([1000], [50] * 2, [30] * 5, [100] * 10)
    assert [restraint.allowed(torch.tensor(s), 0.05) for s in sizes] == [50, 5, 7 * (150 / 70), 250]


@pytest.mark.parametrize(("name", "most"), [("collection", 5), ("sure-plus", 8)])
def test_a_folder_of_one_class_loses_no_more_than_the_allowance(name, most):
    bank = load_bank(Path(__file__).parent.parent / "validation/rsscn7.npz")
    run = compare(bank, name, stream="one-class", orders=10)
    gains = 100 * np.nanmean(run.correct(name) - run.correct("zero-shot"), axis=1)
    assert gains.min() >= -most - 1e-6 and gains.max() > 2


def test_two_names_and_very_few_images_are_safe():
    bank = load_bank(Path(__file__).with_name("eurosat-val.npz"))
    features = bank.features[:, 0]
    for label in range(9):
        text, own = bank.text_features[label : label + 2], features[bank.labels == label]
        method = make_method("collection", text)
        before, after = (
            (s.argmax(dim=1) == 0).sum() for s in (own @ text.T, method.score_set(own))
        )
        assert after >= before - len(own) // 20
    method = make_method("collection", bank.text_features)
    for count in range(1, 11):
        few = bank.subset(count, count).features[:, 0]
        assert torch.equal(method.score_set(few).argmax(dim=1), method.logits(few).argmax(dim=1))


@pytest.mark.parametrize("name", ["collection", "sure-plus"])
def test_it_is_no_surer_than_the_text_where_that_knows_nothing(name):
    """Aerial scenes, under the names of seven flowers."""
    scenes = load_bank(Path(__file__).parent.parent / "validation/rsscn7.npz")
    flowers = load_bank("sample:clip-stream").text_features
    for start in (0, 30, 60):
        with warnings.catch_warnings(action="ignore"):  # that zero-shot is at chance
            run = compare(replace(scenes, text_features=flowers[start : start + 7]), name, orders=1)
        assert run.confidence(name).mean() < run.confidence("zero-shot").mean() + 0.01


def test_faith_by_hand():
    text = torch.eye(3)[:2]
    assert faith(text, text, torch.arange(2)) == pytest.approx(0.383)
    assert faith(text, text, 1 - torch.arange(2)) == 0
    # They differ mostly in a direction that the names lack, which leaves a likeness of 0.075.
    apart = 0.075 * normalize(text - text.flip(0)) + 0.9972 * torch.tensor([[0, 0, 1], [0, 0, -1]])
    assert faith(apart, text, torch.arange(2)) == pytest.approx(0.383 / 4, abs=1e-4)


def test_a_biased_text_is_not_taken_for_uneven_classes():
    """CLIP ViT-B/16 on 300 images of EuroSAT's validation split (Helber et al.)."""
    bank = load_bank(Path(__file__).with_name("eurosat-val.npz"))
    run = compare(bank, ["sure-plus", "collection"], orders=1)
    assert run.gain("sure-plus").value > 15 and run.gain("collection").value > 22
    short = (compare(bank.subset(20, seed), "sure-plus", orders=1) for seed in range(20))
    assert np.mean([each.gain("sure-plus").value for each in short]) > -2


@pytest.mark.parametrize("name", ["sure-plus", "combined"])
def test_a_class_that_every_image_resembles_a_little_does_not_take_over(name):
    """Under the synthetic shift, CLIP gives every image some probability of being a website."""
    run = compare(load_bank("sample:clip-flickr-small-object"), name, orders=2)
    assert run.gain(name).value > -1


def test_shared_doubt_keeps_the_ranking_and_gives_the_mean_probability():
    scores, logits = 9 * unit(50, 7), 5 * unit(50, 7) + unit(50, 7, seed=1)
    found, answers = with_shared_doubt(scores, logits, 0.5), scores.argmax(dim=1, keepdim=True)
    assert torch.equal(found.argsort(), scores.argsort())
    mean = (scores.softmax(dim=1) + logits.softmax(dim=1)) / 2
    close(found.softmax(dim=1).gather(1, answers), mean.gather(1, answers))
    close(with_shared_doubt(40 * logits, 40 * logits, 0), 40 * logits, 1e-3)
    assert with_shared_doubt(torch.zeros(3), torch.zeros(3), 0).isfinite().all()


def test_sure_plus_keeps_a_bounded_memory_and_survives_one_repeated_image():
    method = make_method("sure-plus", unit(3, 8), memory=20)
    for _ in range(60):
        scores = method.step(unit(1, 8, seed=1))
    assert len(method.remembered) == 20 and scores.isfinite().all()


def test_sure_plus_recovers_from_rough_text_across_a_modality_gap():
    """Synthetic: tight classes far from the text, which points at them only roughly."""
    centres, labels = unit(8, 32), torch.arange(400) * 7 % 8
    images = normalize(2 * unit(32, seed=1) + centres[labels] + 0.8 * unit(400, 32, seed=2))
    text = normalize(0.3 * centres + 0.3 * unit(8, 32, seed=3) + unit(32, seed=4))
    plain, adapted = (
        (torch.stack([method.step(image[None]) for image in images]).argmax(dim=1) == labels)[200:]
        for method in (make_method(name, text, 30) for name in ("zero-shot", "sure-plus"))
    )
    assert plain.float().mean() + 0.1 < adapted.float().mean()


@pytest.mark.parametrize("stream", ["bursts", "sorted", "few-classes"])
def test_the_prior_gains_on_real_features_that_come_in_runs_or_from_few_classes(stream):
    methods = {"sure-plus": "sure-plus", "even": ("sure-plus", {"toll": 100})}
    bank = load_bank(CALTECH).subset(None if stream == "few-classes" else 600)
    run = compare(bank, methods, orders=8 if stream == "few-classes" else 1, stream=stream)
    assert run.gain("sure-plus").value > max(0, run.gain("even").value)


def test_sure_plus_is_safe_when_most_images_are_strays():
    flowers, others = load_bank("sample:clip-stream"), load_bank("sample:clip-regression")
    run = compare(flowers.subset(400), "sure-plus", orders=1, strays=others.subset(930))
    assert run.gain("sure-plus").value > -1


def test_confidence_is_within_five_points_of_accuracy_on_real_features():
    rows = compare(load_bank("sample:clip-stream"), ["combined", "collection"], orders=1)
    means = rows.predictions().groupby("method")[["confidence", "correct"]].mean()
    assert (means.correct > 0.73).all() and ((means.confidence - means.correct).abs() < 0.05).all()


def test_collection_fits_a_part_of_a_large_set_and_still_gains_on_the_rest(monkeypatch):
    for name, value in {"MOST_FITTED": 1200, "FITTED_PER_CLASS": 1, "MOST_VOTERS": 1000}.items():
        monkeypatch.setattr(collection, name, value)
    monkeypatch.setattr(collection, "Neighbours", None)  # its time is quadratic
    assert compare(load_bank("sample:clip-stream"), "collection").gain("collection").low > 4


def test_a_set_that_cannot_fit_in_memory_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(building, "free_memory", lambda: 4e9)
    building.check_memory("collection", {}, 100, 100_000)
    building.check_memory("stata", {"batch": 128}, 1000, 10**6)
    with pytest.raises(TTAError, match="1,000,000 images and 1,000 classes"):
        building.check_memory("collection", {}, 1000, 10**6)


def test_view_cues_by_hand():
    logits = torch.tensor([[0.5, 0.5], [0.8, 0.2]]).log()
    boxes = torch.tensor([[0, 0, 1, 1], [0.5, 0, 0, 0.5]])  # the second is mirrored
    cosine, ln2 = 0.5 / math.sqrt(0.5 * 0.68), math.log(2)
    close(
        rta_plus.view_cues(logits, boxes),
        [
            [0, -ln2, 0, cosine, 1, 0.5, ln2, ln2 / 2],
            [1 - 0.50040 / ln2, 0, 0.6, cosine, 0.25, 0.125, 0, 0],
        ],
    )


def test_rta_plus_ignores_the_order_of_the_classes():
    text, views, order = unit(6, 8), unit(12, 8, seed=1), torch.tensor([3, 0, 5, 1, 4, 2])
    close(
        make_method("rta-plus", text[order], 10).step(views),
        make_method("rta-plus", text, 10).step(views)[order],
    )


def test_fitting_finds_the_cue_that_marks_the_right_view():
    probabilities = torch.tensor([[0.9, 0.1], [0.1, 0.9]]).expand(50, 2, 2)
    labels = torch.arange(50) % 2
    cues = torch.stack([torch.eye(2)[labels], unit(50, 2)], dim=-1)
    useful, noise = rta_plus.fit_cue_weights(probabilities, cues, labels)
    assert useful > 1 and abs(noise) < 0.2 * useful


class Watched:
    def __init__(self, views):
        self.views, self.slices = views, []

    def __len__(self):
        return len(self.views)

    def __getitem__(self, part):
        self.slices.append((part.start, part.stop))
        return self.views[part]


def test_adaptive_reads_increasing_slices_until_it_is_settled():
    doubtful, clear = normalize(torch.ones(1, 2)), torch.eye(2)[:1]
    views = Watched(torch.cat([doubtful.expand(6, 2), clear.expand(58, 2)]))
    method = make_method("adaptive", torch.eye(2))
    assert method.step(views).argmax() == 0
    assert (views.slices, method.views_used) == ([(0, 1), (1, 5), (5, 9)], 9)


def test_adaptive_that_never_settles_is_rta_plus():
    text, views, boxes = unit(6, 8), unit(14, 8, seed=1), unit(14, 4).abs()
    close(
        make_method("adaptive", text, settled=2).step(views, boxes),
        make_method("rta-plus", text).step(views, boxes),
    )


def test_predict_really_skips_the_views_that_adaptive_does_not_read(pets, tiny_clip, monkeypatch):
    encoded, make = [], prediction.make_engine
    monkeypatch.setattr(
        prediction, "make_engine", lambda *a: lambda x: encoded.append(len(x)) or make(*a)(x)
    )
    table = predict_folder(pets, ["cat", "dog", "eel"], method="adaptive", backbone=tiny_clip)
    assert sum(encoded) == round(6 * table.attrs["views_used"]) < 6 * 32


def test_with_very_many_classes_only_the_likely_ones_get_a_prototype(monkeypatch):
    monkeypatch.setattr(sure_plus, "MOST_PROTOTYPES", 3)
    text, present = torch.eye(8), [6, 1, 4]
    features = torch.nn.functional.normalize(text[present * 10] + 0.3 * unit(30, 8))
    many = sure_plus.SurePlus(text, 20, rounds=0).refit(features).prototypes
    few = sure_plus.SurePlus(text[present], 20, rounds=0).refit(features).prototypes
    assert many.any(dim=1).nonzero().ravel().tolist() == sorted(present)
    close(many[present], few)


def test_evenness_and_neighbours_by_hand():
    # Of the 12 ordered pairs, 6 share a class, where 4 would if three classes were even.
    assert relabelling.evenness(torch.eye(3)[[0, 0, 0, 1]]) == pytest.approx(2 / 3)
    assert relabelling.evenness(torch.eye(3)) == relabelling.evenness(torch.eye(3)[:1]) == 1
    points = torch.tensor([[1, 0], [0.8, 0.6], [0, 1]])  # 0 and 1 are mutual, and 2 looks at 1
    close(Neighbours(points, 1).mean(torch.eye(3)), [[0, 0.8, 0], [0.8, 0, 0.3], [0, 0.3, 0]])


@pytest.mark.parametrize("lean", [0, 1])  # even classes, and uneven
def test_collection_equals_a_calculation_that_shares_none_of_its_code(lean):
    text, features = unit(3, 6).double(), normalize(unit(44, 6, seed=1) + lean * unit(6)).double()
    expected = collection_by_hand(features.numpy(), text.numpy(), 9)
    scores = make_method("collection", text, 9).score_all(features[:, None])
    close(scores.softmax(dim=1), expected, 1e-6)


def test_collection_gains_on_real_features_and_is_safe_on_few_or_lopsided_ones():
    flowers = load_bank("sample:clip-stream")
    assert compare(flowers, "collection").gain("collection").low > 4
    few = [flowers.subset(1), flowers.subset(20)]
    assert all(compare(bank, "collection").gain("collection").value > -1 for bank in few)
    # One image of five classes is worth over a point, so several such sets are pooled.
    fives = [flowers.take((flowers.labels // 5 == k).nonzero()[:, 0]) for k in range(10)]
    assert sum(compare(bank, "collection").gain("collection").value for bank in fives) / 10 > 0.5


def test_collection_is_safe_on_the_first_five_classes():
    flowers = load_bank("sample:clip-stream")
    five = flowers.take((flowers.labels < 5).nonzero()[:, 0])
    assert compare(five, "collection").gain("collection").value > -1


def test_collection_takes_answers_back_from_absent_classes():
    flowers = load_bank("sample:clip-stream")
    quarter = flowers.take((flowers.labels % 4 == 0).nonzero()[:, 0])
    answers = compare(quarter, "collection").outcomes
    before, after = ((answers[name].predicted % 4 > 0).sum() for name in answers)
    assert after < 0.92 * before


def test_collection_changes_nothing_on_copies_of_one_image():
    copies = load_bank("sample:clip-stream").take([0] * 300)  # the most uneven set of all
    assert compare(copies, "collection").gain("collection").value == 0


def test_a_transductive_method_is_marked_and_labels_a_folder(tta, pets, tiny_clip, tmp_path):
    banks = ["sample:clip-stream", CALTECH]
    flags = ["--methods", "zero-shot,collection", "--limit", 700, "--out", tmp_path]
    assert "collection (which sees all of the images first)" in tta("evaluate", *banks, *flags)[1]
    first, second = (tmp_path / "table.md").read_text().splitlines()[2:4]
    assert first.count("**") == 6 and "collection (transductive)" in second and "**" not in second

    names = ["cat", "dog", "sea_lion"]
    bank = encode_dataset(load_dataset(pets), backbone=tiny_clip, recipe=ViewRecipe(1))
    expected = compare(bank, "collection").outcomes["collection"].confidence[0]
    table = predict_folder(pets, names, method="collection", backbone=tiny_clip)
    close(table.confidence.tolist(), expected, 0.02)
    direct = Classifier(names, tiny_clip, "collection").predict(sorted(pets.glob("*/*")))
    close(direct.confidence.tolist(), table.confidence.tolist())
    with pytest.raises(ValueError, match="score_all"):
        make_method("collection", torch.eye(2)).step(torch.eye(2))


def test_combined_is_sure_plus_on_one_view_and_adaptive_on_the_first_image():
    text, images = unit(6, 8), unit(60, 9, 8, seed=1)
    combined, stream, adaptive = (
        make_method(name, text, 10) for name in ("combined", "sure-plus", "adaptive")
    )
    for views in images[:, :1]:
        close(combined.step(views), stream.step(views).softmax(dim=0))
    combined.reset()
    differences = [float((combined.step(v) - adaptive.step(v)).abs().max()) for v in images]
    assert differences[0] < 1e-6 < 1e-3 < max(differences[16:])
    assert combined.views_used == adaptive.views_used
