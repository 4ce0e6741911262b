"""The baselines that need a memory of many images, the whole set, or more than embeddings."""

import copy
import sys
from types import SimpleNamespace

import more_references as references
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import TINY_CLIP, LinearPrompts, close, contents, picture, save_clip, unit
from references import SCALE, norm
from test_baselines import STREAM, TEXT, ours

import tta_lib
from tta_lib import TTAError, compare, make_method
from tta_lib.baselines import dota, ml_tta
from tta_lib.baselines.difftpt import DiffTpt
from tta_lib.baselines.rlcf import Rlcf
from tta_lib.data import ViewRecipe
from tta_lib.encode.bank_images import BankImages
from tta_lib.evaluate import method_for
from tta_lib.methods.base import Sample

ENCODER = LinearPrompts(torch.tensor(TEXT))
TUNING = (lambda context: ENCODER(torch.tensor(context)).numpy(), ENCODER.context.numpy())


def test_dmn_against_its_reference():
    expected = list(references.dmn(TEXT, STREAM, 0.3, 2))
    close(ours("dmn", alpha=0.3, size=2), np.array(expected), 1e-8)


def test_dmns_search_finds_the_alpha_that_suits_the_labels():
    low, high = (np.array(list(references.dmn(TEXT, STREAM, a, 50))).argmax(1) for a in (1e-3, 1e3))
    assert (low != high).any()
    for labels in map(torch.tensor, (low, high)):
        oracle = make_method("dmn-oracle", torch.tensor(TEXT), SCALE)
        samples = (
            Sample(v, label=int(y)) for v, y in zip(torch.tensor(STREAM), labels, strict=True)
        )
        assert [int(scores.argmax()) for scores in oracle.score_each(samples)] == labels.tolist()


@pytest.mark.parametrize(("negligible", "tolerance"), [(0, 1e-7), (dota.NEGLIGIBLE, 0.02)])
def test_dota_against_its_reference(negligible, tolerance, monkeypatch):
    monkeypatch.setattr(dota, "NEGLIGIBLE", negligible)
    expected = list(references.dota(TEXT, STREAM, 0.1, 0.02))
    close(ours("dota", eta=0.1, rho=0.02), np.array(expected), tolerance)


@pytest.mark.parametrize("follow", ["code", "paper"])
def test_adapt_against_its_reference(follow):
    stream = np.concatenate([STREAM[:, :10], STREAM[:, 10:20], STREAM[:, 20:]])  # so caches fill
    expected = list(references.adapt(TEXT, stream, follow == "code"))
    close(ours("adapt", stream, follow=follow), np.array(expected), 1e-6)


def test_transclip_against_its_reference():
    method = make_method("transclip", torch.tensor(TEXT), SCALE)
    found = method.score_all(torch.tensor(STREAM)).softmax(dim=1)
    close(found, references.transclip(TEXT, STREAM[:, 0]), 1e-8)


@pytest.mark.parametrize("follow", ["code", "paper"])
def test_dynaprompt_against_its_reference(follow):
    rows = list(references.dynaprompt(*TUNING, STREAM, 5, follow == "code", 0.05))
    found = ours("dynaprompt", prompt_encoder=ENCODER, prompts=5, follow=follow, lr=0.05)
    close(found, np.array([logits for logits, _ in rows]), 1e-3)
    assert max(count for _, count in rows) > 1


def test_rlcf_and_difftpt_against_their_references():
    cosines, generated = unit(30, 4).double() / 3, torch.tensor(STREAM[-1, :9])
    given = SimpleNamespace(
        second_opinion=lambda path: (lambda image: cosines, ""),
        variations=lambda folder: lambda image: generated,
    )
    shared = {"prompt_encoder": ENCODER, "bank_images": given}
    rlcf = Rlcf(torch.tensor(TEXT), SCALE, **shared, reward="a bank")
    difftpt = DiffTpt(torch.tensor(TEXT), SCALE, **shared, generated="a folder")
    for views in STREAM[:5]:
        close(rlcf.step(views, image=""), references.rlcf(*TUNING, views, cosines.numpy()))
        close(difftpt.step(views, image=""), references.difftpt(*TUNING, views, generated.numpy()))


def test_binding_and_counting_by_hand():
    logits = torch.tensor([[1.0, 5, 3], [1, 5, 3]], requires_grad=True)
    lifted = ml_tta.bound(logits, torch.tensor([2, 1]))
    assert lifted.tolist() == [[1, 5, 5], [1, 5, 3]]
    assert torch.autograd.grad(lifted.sum(), logits)[0].eq(1).all()
    names = ["dog", "hot dog", "bus", "cat"]
    texts = ["A hot dog.", "Dogs, a dog and two BUSES", "a catalogue"]
    assert [ml_tta.classes_named(text, names) for text in texts] == [1, 2, 0]


def test_ml_tta_against_its_reference(tmp_path):
    counts = 1 + np.arange(40) % 3
    lines = [f"{' and '.join(ENCODER.class_names[:n])} number {i}" for i, n in enumerate(counts)]
    (path := tmp_path / "captions.txt").write_text("\n".join([*lines, "", "nothing of ours"]))
    captions = norm(ENCODER.sentence_features(lines).numpy())
    expected = [references.ml_tta(*TUNING, views, captions, counts) for views in STREAM[:5]]
    close(
        ours("ml-tta", STREAM[:5], prompt_encoder=ENCODER, captions=str(path)), np.array(expected)
    )
    assert "substitute" in make_method("ml-tta", TEXT, prompt_encoder=ENCODER).note
    path.write_text("nothing of ours")
    with pytest.raises(TTAError, match="names any of the classes"):
        make_method("ml-tta", TEXT, prompt_encoder=ENCODER, captions=str(path))


def encoded(pets, out, backbone, **recipe):
    recipe = ViewRecipe(**{"views": 10} | recipe)
    return tta_lib.encode_dataset(tta_lib.load_dataset(pets), out, backbone=backbone, recipe=recipe)


def test_ttl_equals_adamw_on_the_models_own_weights(pets, tmp_path):
    deep = TINY_CLIP | {"vision_cfg": TINY_CLIP["vision_cfg"] | {"layers": 4}}
    model = tta_lib.load_backbone(str(save_clip(tmp_path / "deep", config=deep)), "cpu")
    bank = encoded(pets, tmp_path / "bank", model)
    method = method_for(bank, "ttl", images=str(pets), device="cpu")
    pixels = torch.from_numpy(model.cut_views(picture(2), bank.hashes[2], ViewRecipe(10))[0])
    tower = copy.deepcopy(model.image_tower)
    names = [name for name, _ in tower.named_parameters() if name.endswith("in_proj_weight")][1:]
    a, b = method.a.clone().requires_grad_(), torch.zeros(3, 2, 32, 16, requires_grad=True)

    def logits(views):
        weights = {
            name: tower.get_parameter(name) + torch.cat([query, 0 * query, value])
            for name, (query, value) in zip(names, 2 * b @ a, strict=True)
        }
        return 100 * torch.func.functional_call(tower, weights, views) @ bank.text_features.T

    before = logits(pixels)
    entropies = torch.special.entr(before.softmax(dim=1)).sum(dim=1)
    ((0.4 - entropies.detach()).exp() * entropies).mean().backward()
    torch.optim.AdamW([a, b], 5e-3).step()
    found = method.step(bank.features[2], image=bank.hashes[2])
    close(found, logits(pixels[:1])[0].detach(), 0.02)
    assert (found - before[0]).abs().max() > 0.2
    close(method.step(bank.features[2], image=bank.hashes[2]), found, 0)


@pytest.fixture
def evaluate(pets, tiny_clip, tmp_path):
    encoded(pets, tmp_path / "bank", tiny_clip)
    return ["evaluate", tmp_path / "bank", "--out", tmp_path / "out", "--orders", 1, "--methods"]


@pytest.mark.usefixtures("any_machine")
def test_all_run_from_the_command_line(tta, evaluate, pets, tmp_path):
    reward = encoded(pets, tmp_path / "reward", str(save_clip(tmp_path / "judge", 1)), views=12)
    for index, path in enumerate(reward.paths):
        (tmp_path / "made" / path).mkdir(parents=True)
        picture(50 + index).save(tmp_path / "made" / path / "0.png")
    options = [f"ttl.images={pets}", f"rlcf.reward={tmp_path / 'reward'}"]
    options += [f"difftpt.generated={tmp_path / 'made'}"]
    names = "ttl,rlcf,difftpt,ml-tta,dynaprompt,dmn-oracle,transclip"
    flags = [part for option in options for part in ("--set", option)]
    status, output, errors = tta(*evaluate, names, *flags, "--limit", 5)
    assert status == 0, errors
    assert "dmn-oracle (oracle)" in output and "transclip (transductive)" in output
    results = pd.read_csv(tmp_path / "out/results.csv", index_col="method")
    alone = compare(reward.subset(5), "zero-shot").results().accuracy[0]
    assert f"judge, whose own zero-shot accuracy is {alone:.1f}" in results.note["rlcf"]
    assert results.views_used[["ttl", "difftpt"]].tolist() == [10, 11]


def test_what_is_missing_is_named(refused, evaluate, pets, tiny_clip, tmp_path):
    assert "--set ttl.images=DIR" in refused(*evaluate, "ttl")
    assert "would only be TPT" in refused(*evaluate, "difftpt")
    assert "--set rlcf.reward=BANK" in refused(*evaluate, "rlcf")
    assert "no generated images for cat/000.png" in refused(
        *evaluate, "difftpt", "--set", f"difftpt.generated={tmp_path}"
    )
    encoded(pets, tmp_path / "other", tiny_clip, views=4, seed=1)
    assert "has fewer views and has other crops" in refused(
        *evaluate, "rlcf", "--set", f"rlcf.reward={tmp_path / 'other'}"
    )
    (pets / "cat/001.png").unlink()
    picture(99).save(pets / "dog/000.png")
    assert "gone or have changed: cat/001.png, dog/000.png" in refused(
        *evaluate, "ttl", "--set", f"ttl.images={pets}"
    )
    with pytest.raises(TTAError, match="only on a bank from"):
        tta_lib.Classifier(["a", "b"], tiny_clip, "ttl")


def test_a_reward_is_that_of_the_same_image(pets, tiny_clip, tmp_path):
    bank = encoded(pets, tmp_path / "bank", tiny_clip)
    cosines, _ = BankImages(bank.take([4, 1]), "cpu").second_opinion(tmp_path / "bank")
    close(cosines(bank.hashes[4]), bank.features[4] @ bank.text_features.T, 0)


def tiny_diffusion_model(folder):
    diffusers = pytest.importorskip("diffusers")
    import transformers

    small = {"block_out_channels": [8], "norm_num_groups": 4, "layers_per_block": 1}
    unet = diffusers.UNet2DConditionModel(
        8,
        down_block_types=["CrossAttnDownBlock2D"],
        up_block_types=["CrossAttnUpBlock2D"],
        cross_attention_dim=8,
        attention_head_dim=2,
        **small,
    )
    sizes = dict.fromkeys(["hidden_size", "projection_dim", "intermediate_size", "patch_size"], 8)
    config = transformers.CLIPVisionConfig(
        **sizes, num_hidden_layers=1, num_attention_heads=1, image_size=16
    )
    diffusers.StableDiffusionImageVariationPipeline(
        diffusers.AutoencoderKL(**small),
        transformers.CLIPVisionModelWithProjection(config),
        unet,
        diffusers.DDIMScheduler(),
        None,
        transformers.CLIPImageProcessor(),
        requires_safety_checker=False,
    ).save_pretrained(folder)
    return folder


def test_generated_images_resume_and_reach_difftpt(tta, evaluate, pets, tmp_path):
    model, made = tiny_diffusion_model(tmp_path / "model"), tmp_path / "made"
    command = ["generate", pets, "--model", model, "--count", 2, "--steps", 2, "--out", made]
    status, _, errors = tta(*command)
    assert status == 0, errors
    assert len(set((first := contents(made)).values())) == 12
    (made / "dog/000.png/001.png").unlink()
    assert tta(*command)[0] == 0 and contents(made) == first
    assert tta(*evaluate, "difftpt", "--set", f"difftpt.generated={made}")[0] == 0


def test_generating_needs_its_extra_and_a_folder_of_its_own(refused, pets, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "diffusers", None)
    assert ".[diffusion]" in refused("generate", pets, "--out", tmp_path / "made")
    assert "count as test images" in refused("generate", pets, "--out", pets / "made")
