"""sure-plus, rta-plus and adaptive. The invariants that all methods share are tested elsewhere."""

import math

import pytest
import torch
from conftest import close, unit
from more_references import collection_by_hand
from torch.nn.functional import normalize

from tta_lib import Classifier, compare, encode_dataset, load_bank, load_dataset, make_method
from tta_lib.classify import classifier as prediction
from tta_lib.classify.folder import predict_folder
from tta_lib.data import ViewRecipe
from tta_lib.methods.ours import relabelling, rta_plus, sure_plus
from tta_lib.methods.whole_set import Neighbours


def test_whitening_undoes_the_shared_covariance():
    # Variances 2 and 0.5, and a ridge of 0.4 * 1.25 * (1 + 2 / 4) = 0.75.
    centred = torch.tensor([[2.0, 0], [-2, 0], [0, 1], [0, -1]])
    close(
        relabelling.whitener(centred, torch.eye(2)[[0, 0, 1, 1]], 0.4),
        [[2.75**-0.5, 0], [0, 1.25**-0.5]],
    )


def test_soft_labels_tilt_towards_the_rare_class():
    logits = torch.tensor([[0.8, 0.2]]).log()
    close(relabelling.soft_labels(logits, 1, 0, 1), [[0.8, 0.2]])
    close(relabelling.soft_labels(logits, 1, 0.5, 1), [[2 / 3, 1 / 3]], 1e-3)
    close(relabelling.soft_labels(logits, 0.5, 0, 1), [[2 / 3, 1 / 3]])


def test_more_steps_of_the_tilt_even_out_the_classes():
    logits = torch.tensor([[0.9, 0.1], [0.6, 0.4]]).log()
    close(relabelling.class_tilt(logits, 1, 1, 1).exp(), [1 / 1.501, 1 / 0.501])
    # Equal sums, and the odds ratio of 6 that no tilt can change: x / (1 - x) is its root.
    share = 6**0.5 / (1 + 6**0.5)
    close(relabelling.soft_labels(logits, 1, 1, 9), [[share, 1 - share], [1 - share, share]], 1e-3)


def test_the_answer_is_tilted_towards_a_class_that_the_text_neglects():
    """Synthetic: every image leans a little towards class 0. There are no image prototypes."""
    text, labels = torch.eye(8)[:4], torch.randint(4, (300,), generator=torch.Generator())
    images = normalize(0.5 * text[labels] + 0.3 * text[0] + 0.4 * unit(300, 8))

    def right(share):
        method = make_method("sure-plus", text, 5, weight=0, caution=0, answer_tilt=share)
        return sum(method.step(f[None]).argmax() == y for f, y in zip(images, labels, strict=True))

    assert right(0) == ((images @ text.T).argmax(dim=1) == labels).sum() < right(0.8) - 5


def test_held_out_affinities_equal_really_leaving_each_image_out():
    points, labels = unit(9, 4), unit(9, 3, seed=1).softmax(dim=1)
    for index, row in enumerate(
        relabelling.held_out_affinities(points, labels, torch.zeros(3, 4), 0.05)
    ):
        others = torch.arange(9) != index
        sums = labels[others].T @ points[others]
        close(row, sums @ points[index] / (sums.norm(dim=1) + 0.05))


def test_variety_by_hand():
    assert relabelling.variety(torch.eye(2)[[0, 1, 0, 1, 0]]) == 1
    assert relabelling.variety(torch.eye(2)[[0, 0, 0, 1, 1]]) == pytest.approx(0.5)
    assert relabelling.variety(torch.eye(2)[[0, 0, 0]]) == 0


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


def test_the_guard_holds_on_a_sorted_stream_of_real_features():
    bank = load_bank("sample:caltech101").subset(1000)
    methods = {"guarded": "sure-plus", "bare": ("sure-plus", {"caution": 0})}
    run = compare(bank, methods, orders=1, stream="sorted")
    assert abs(run.gain("guarded").value) < 0.5 < abs(run.gain("bare").value)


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
    table = predict_folder(pets, ["cat", "dog", "eel"], backbone=tiny_clip)
    assert sum(encoded) == round(6 * table.attrs["views_used"]) < 6 * 32


def test_with_very_many_classes_only_the_likely_ones_get_a_prototype(monkeypatch):
    monkeypatch.setattr(sure_plus, "MOST_PROTOTYPES", 3)
    text, present = torch.eye(8), [6, 1, 4]
    features = torch.nn.functional.normalize(text[present * 10] + 0.3 * unit(30, 8))
    many = sure_plus.SurePlus(text, 20, rounds=0).refit(features).prototypes
    few = sure_plus.SurePlus(text[present], 20, rounds=0).refit(features).prototypes
    assert many.any(dim=1).nonzero().ravel().tolist() == sorted(present)
    close(many[present], few * (30 + 3 + 50) / (30 + 8 + 50))  # all eight still count in the trust


def test_evenness_and_neighbours_by_hand():
    # Of the 12 ordered pairs, 6 share a class, where 4 would if three classes were even.
    assert relabelling.evenness(torch.eye(3)[[0, 0, 0, 1]]) == pytest.approx(2 / 3)
    assert relabelling.evenness(torch.eye(3)) == relabelling.evenness(torch.eye(3)[:1]) == 1
    points = torch.tensor([[1, 0], [0.8, 0.6], [0, 1]])  # 0 and 1 are mutual, and 2 looks at 1
    close(Neighbours(points, 1).mean(torch.eye(3)), [[0, 0.8, 0], [0.8, 0, 0.3], [0, 0.3, 0]])


def test_collection_equals_a_calculation_that_shares_none_of_its_code():
    text, features = unit(3, 6).double(), unit(14, 6, seed=1).double()
    expected = collection_by_hand(features.numpy(), text.numpy(), 9)
    close(make_method("collection", text, 9).score_all(features[:, None]), expected, 1e-6)


def test_collection_gains_on_real_features_and_is_safe_on_few_or_lopsided_ones():
    flowers = load_bank("sample:clip-stream")
    assert compare(flowers, "collection").gain("collection").low > 4
    few = [flowers.subset(1), flowers.subset(20)]
    assert all(compare(bank, "collection").gain("collection").value > -1 for bank in few)
    # One image of five classes is worth over a point, so several such sets are pooled.
    fives = [flowers.take((flowers.labels // 5 == k).nonzero()[:, 0]) for k in range(10)]
    assert sum(compare(bank, "collection").gain("collection").value for bank in fives) / 10 > 0.5


@pytest.mark.xfail(strict=True, reason="it loses one of these 79 images")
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
    copies = flowers.take([0] * 300)  # the most uneven set of all
    assert compare(copies, "collection").gain("collection").value == 0


def test_a_transductive_method_is_marked_and_labels_a_folder(tta, pets, tiny_clip, tmp_path):
    banks = ["sample:clip-stream", "sample:caltech101"]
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


def test_combined_is_sure_plus_on_one_view_and_adaptive_at_first():
    text, images = unit(6, 8), unit(60, 9, 8, seed=1)
    combined, stream, adaptive = (
        make_method(name, text, 10) for name in ("combined", "sure-plus", "adaptive")
    )
    for views in images[:, :1]:
        close(combined.step(views), stream.step(views).softmax(dim=0))
    combined.reset()
    differences = [float((combined.step(v) - adaptive.step(v)).abs().max()) for v in images]
    assert max(differences[:16]) < 1e-6 < 1e-3 < max(differences[16:])
    assert combined.views_used == adaptive.views_used
