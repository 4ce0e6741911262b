import json
from dataclasses import replace

import miniatures
import numpy as np
import pandas as pd
import pytest
import references
import torch
from conftest import CALTECH, LinearPrompts, close, unit
from references import SCALE, norm
from sklearn.metrics import average_precision_score
from test_benchmarks import Trap

from tta_lib import TTAError, compare, load_bank, make_method
from tta_lib.baselines.regressors import REGRESSORS, fit_regressor
from tta_lib.baselines.sals import match_range
from tta_lib.data import ViewRecipe, load_dataset
from tta_lib.encode.writer import encode_dataset
from tta_lib.evaluate import mean_average_precision, method_for
from tta_lib.models.prompt_encoder import PromptEncoder
from tta_lib.models.text_side import with_prompts

RANDOM = np.random.default_rng(0)
TEXT = norm(RANDOM.normal(size=(4, 5)) + 0.8)
STREAM = norm(RANDOM.normal(size=(30, 1, 5)) + 0.8 + 0.25 * RANDOM.normal(size=(30, 30, 5)))


def ours(name, stream=STREAM, **options):
    method = make_method(name, torch.tensor(TEXT), SCALE, **options)
    return torch.stack([method.step(torch.tensor(views)) for views in stream])


@pytest.mark.parametrize(
    ("answers", "votes"),
    [
        ([1, 1, 0, 2, 2, 2], [1, 2, 0]),  # three views vote
        ([0, 1, 2, 1, 0, 0], [1, 2, 1]),  # the next view breaks the tie
        ([0, 1, 2, 0], [2, 1, 0]),  # a view that backs no tied class is passed over
        ([0, 1, 2, 2], [1, 2, 0]),  # with no backer, the first discarded view's logits decide
    ],
)
def test_zero_by_hand(answers, votes):
    views = torch.eye(3)[answers] + torch.tensor([0, 0.1, 0])
    method = make_method(
        "zero", torch.eye(3), keep=0.5, selector=lambda v, *_: torch.arange(len(v))
    )
    assert method.step(views).tolist() == votes


def test_tda_by_hand():
    # The image retrieves itself: 2 exp(0). The next adds 2 exp(-5 (1 - 0.8)) to its own 2.
    method = make_method("tda", torch.eye(2))
    close(method.step(torch.tensor([[1.0, 0]])), [102, 0])
    close(method.step(torch.tensor([[0.8, 0.6]])), [82.73576, 60])


def test_sals_by_hand():
    close(match_range(torch.tensor([0.0, 5, 20]), torch.tensor([3.0, 1, 5])), [1, 2, 5])
    close(match_range(torch.ones(3), torch.tensor([3.0, 1, 5])), torch.ones(3))


@pytest.mark.parametrize("name", ["mta", "tps"])
def test_per_image_baselines_against_references(name):
    close(ours(name), np.array([getattr(references, name)(TEXT, views) for views in STREAM]))


def test_tda_against_its_reference():
    close(ours("tda"), np.array(list(references.tda(TEXT, STREAM))), 1e-8)


def test_bca_against_its_reference():
    close(
        ours("bca", prototype_count=20, prior_threshold=0.8),
        np.array(list(references.bca(TEXT, STREAM))),
        1e-8,
    )


@pytest.mark.parametrize("pool_again", [False, True])
def test_dpe_against_its_reference(pool_again):
    close(
        ours("dpe", pool_again=pool_again),
        np.array(list(references.dpe(TEXT, STREAM, pool_again))),
        1e-6,
    )


@pytest.mark.parametrize("count", [1, 3])
def test_awt_against_its_reference(count):
    texts = norm(
        TEXT[:, None] + (count > 1) * 0.2 * np.random.default_rng(1).normal(size=(4, count, 5))
    )
    encoder = LinearPrompts(torch.tensor(TEXT), torch.tensor(texts)) if count > 1 else None
    close(
        ours("awt", prompt_encoder=encoder),
        np.array([references.awt(texts, views) for views in STREAM]),
        1e-8,
    )


@pytest.mark.parametrize("name", ["tpt", "c-tpt", "r-tpt", "sals"])
def test_prompt_tuning_against_references(name):
    encoder = LinearPrompts(torch.tensor(TEXT))
    expected = [
        references.prompt_tuning(
            name, lambda c: encoder(torch.tensor(c)).numpy(), encoder.context.numpy(), views
        )
        for views in STREAM
    ]
    close(ours(name, prompt_encoder=encoder), np.array(expected))


@pytest.mark.parametrize("name", ["tpt", "awt", "dpe", "sure"])
def test_rta_takes_the_place_of_entropy(name):
    class Imitation:
        def __init__(self, sign):
            self.predict = lambda logits: sign * references.entropy(references.softmax(logits))

    given = {
        "prompt_encoder": LinearPrompts(torch.tensor(TEXT)),
        "base_text_features": torch.tensor(TEXT),
    }
    usual = ours(name, STREAM[:1], **given, **({"views": "pooled"} if name == "sure" else {}))
    close(ours(f"{name}+rta", STREAM[:1], regressor=Imitation(1), **given), usual)
    assert (
        ours(f"{name}+rta", STREAM[:1], regressor=Imitation(-1), **given) - usual
    ).abs().max() > 1e-3


@pytest.mark.parametrize("name", ["tda", "dpe"])
def test_a_cache_method_on_the_centre_view_alone(name):
    text = unit(5, 8)
    centre, single, pooled = (
        make_method(name, text, 10, **o) for o in ({"views": "centre"}, {}, {})
    )
    for views in unit(6, 20, 8, seed=1):
        close(centre.step(views), single.step(views[:1]), 0)
        pooled.step(views)
    assert (centre.views_used, pooled.views_used) == (6, 120)


def test_a_benchmark_brings_its_own_values():
    bank = load_bank(CALTECH)
    assert (method_for(bank, "tda").alpha, method_for(bank, "tda", alpha=2).alpha) == (5, 2)
    assert method_for(replace(bank, benchmark=None), "tda").alpha == 2
    assert "alpha 5" in method_for(bank, "tda").note


@pytest.fixture
def bank(pets, tiny_clip, tmp_path):
    return encode_dataset(
        load_dataset(pets), tmp_path / "bank", backbone=tiny_clip, recipe=ViewRecipe(10)
    )


@pytest.mark.usefixtures("any_machine")
def test_gradients_reach_the_context_through_clips_text_tower(bank, tiny_clip):
    encoder = PromptEncoder(tiny_clip, bank.class_names)
    close(encoder(encoder.context), bank.text_features, 1e-3)
    views = bank.features[0, :1]
    before = method_for(bank, "tpt", lr=0).step(views)
    after = method_for(bank, "tpt", lr=1e-5).step(views)
    assert references.entropy(after.softmax(0).cpu().numpy()) < references.entropy(
        before.softmax(0).cpu().numpy()
    )
    assert not tiny_clip.token_embedding._forward_hooks
    with pytest.raises(TTAError, match="needs the model"):
        make_method("tpt", bank.text_features)


def coop_checkpoint(path, context, weights=(), **extra):
    """With what CoOp's trainer saves beside the weights: a scheduler that holds live objects."""
    optimiser = torch.optim.SGD([weight := torch.nn.Parameter(torch.ones(1))], lr=0.1, momentum=0.9)
    weight.grad = torch.ones(1)
    optimiser.step()
    scheduler = {"successor": torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 50)}
    state = {"ctx": context, **dict(weights)}
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(
        {"state_dict": state, "optimizer": optimiser.state_dict(), "scheduler": scheduler, **extra},
        path,
    )
    return path


@pytest.mark.usefixtures("any_machine")
def test_a_coop_context_equals_the_words_that_it_spells(bank, pets, tiny_clip, tmp_path):
    import open_clip

    words = tiny_clip.token_embedding(open_clip.tokenize("art of the")[0, 1:4])
    start = tiny_clip.token_embedding(open_clip.tokenize(["a", "b"])[:, :1])
    path = coop_checkpoint(
        tmp_path / "model.pth.tar-50", words.half(), {"token_prefix": start.half()}
    )
    learned = with_prompts(bank, path)
    close(
        learned.text_features, tiny_clip.encode_classes(bank.class_names, ["art of the {}."]), 2e-3
    )
    stored = encode_dataset(
        load_dataset(pets),
        tmp_path / "coop",
        backbone=tiny_clip,
        recipe=ViewRecipe(1),
        prompts=path,
    )
    close(method_for(stored, "tpt").context, words.half())


def test_unusable_checkpoints_are_explained(bank, tmp_path):
    (tmp_path / "noise.pt").write_bytes(b"\x80\x04noise")
    fits = torch.ones(4, 16)
    (tmp_path / "run").mkdir()
    (tmp_path / "run/log.txt").write_text("COOP:\n  CLASS_TOKEN_POSITION: front\n")
    for path, message in [
        (coop_checkpoint(tmp_path / "each.pt", torch.ones(3, 4, 16)), "does not transfer"),
        (coop_checkpoint(tmp_path / "wide.pt", torch.ones(4, 512)), "width 512"),
        (coop_checkpoint(tmp_path / "none.pt", None), "has no state_dict"),
        (
            coop_checkpoint(tmp_path / "rn50_ep50" / "model.pt", torch.ones(4, 16)),
            "trained for RN50",
        ),
        (coop_checkpoint(tmp_path / "a.pt", fits, {"meta_net.linear1.bias": fits}), "CoCoOp"),
        (
            coop_checkpoint(tmp_path / "b.pt", fits, {"token_prefix": fits[:, None]}),
            "another backbone",
        ),
        (coop_checkpoint(tmp_path / "nctx4_cscFalse_ctpmiddle/c.pt", fits), "in the middle"),
        (coop_checkpoint(tmp_path / "run/prompt_learner/d.pt", fits), "in the front"),
        (tmp_path / "noise.pt", "weights_only"),
        (coop_checkpoint(tmp_path / "trap.pt", Trap(tmp_path / "sprung")), "weights_only"),
    ]:
        with pytest.raises(TTAError, match=message):
            with_prompts(replace(bank, backbone="ViT-B/16"), path)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.usefixtures("any_machine")
def test_awt_says_which_texts_it_used(bank, tiny_clip, tmp_path):
    path = tmp_path / "descriptions.json"
    path.write_text(
        json.dumps(
            {
                "cat": ["Soft.", "Loud."],
                "Dog": ["Wet.", "Big.", "Old."],
                "sea lion": ["Sleek.", "Wet."],
            }
        )
    )
    method = method_for(bank, "awt", descriptions=str(path))
    close(method.texts[1, 2], tiny_clip.encode_classes(["dog"], ["a photo of a {}. Big."])[0])
    assert method.note == "descriptions: 3 for each class"
    assert (
        method_for(with_prompts(bank, "ensemble-7"), "awt").note
        == "templates, no descriptions: 7 for each class"
    )
    path.write_text('{"cat": ["Soft."]}')
    with pytest.raises(TTAError, match="no descriptions of dog, sea_lion"):
        method_for(bank, "awt", descriptions=str(path))


@pytest.mark.parametrize("decimals", [1, 6], ids=["ties", "no ties"])
def test_map_equals_scikit_learns_over_the_classes_present(decimals):
    generator = np.random.default_rng(2)
    truth = generator.random((60, 7)) < [0, 0.1, 0.2, 0.3, 0.5, 0.9, 1]
    scores = (truth + generator.normal(size=truth.shape)).round(decimals)
    value, low, high = mean_average_precision(scores, truth)
    assert value == pytest.approx(100 * average_precision_score(truth[:, 1:], scores[:, 1:]))
    assert low < value < high


def test_multi_label_from_images_to_map(tta, refused, clip_folder, tmp_path):
    miniatures.voc(tmp_path / "voc")
    tta(
        "encode",
        tmp_path / "voc",
        "--out",
        tmp_path / "bank",
        "--backbone",
        clip_folder,
        "--views",
        4,
    )
    evaluate = ["evaluate", tmp_path / "bank", "--out", tmp_path, "--methods"]
    status, output, _ = tta(*evaluate, "zero-shot,entropy,tda")
    assert status == 0 and "mAP" in output
    bank = load_bank(tmp_path / "bank")
    logits, present = bank.features[:, 0] @ bank.text_features.T, [7, 11, 14]
    each = ((bank.labels[:, c], logits[:, c], ~bank.ignored[:, c]) for c in present)
    expected = 100 * np.mean([average_precision_score(y[kept], s[kept]) for y, s, kept in each])
    assert bank.ignored[:, present].any()
    assert pd.read_csv(tmp_path / "results.csv")["map"][0] == pytest.approx(expected, abs=1e-3)
    assert (
        compare(bank, ["entropy"]).predictions().sort_values("image").label_name.iloc[0]
        == "dog; person"
    )
    assert "needs one label" in refused(*evaluate, "ceiling")


@pytest.mark.parametrize("kind", REGRESSORS)
def test_each_regressor_learns_a_simple_rule(kind):
    if kind in ("XGBoost", "CatBoost"):
        pytest.importorskip(kind.lower())
    rows = unit(400, 4)
    regressor = fit_regressor(kind, rows[:300], 0.1 + 0.1 * rows[:300, 0])
    assert np.corrcoef(regressor.predict(rows[300:].numpy()), rows[300:, 0])[0, 1] > 0.9
