import os

import numpy as np
import open_clip
import pytest
import torch
from conftest import POCKET_PHOTOS, class_folders, close, downloaded, picture, save_clip, unit
from torch.nn.functional import normalize

from tta_lib import TTAError, compare, load_bank
from tta_lib.data import ViewRecipe, example_photo, load_dataset, load_templates, make_views
from tta_lib.encode.writer import encode_dataset
from tta_lib.engines.choice import choose_engine, make_engine
from tta_lib.models.catalogue import load_backbone
from tta_lib.models.pocket import POCKET_MODELS, kernel_ridge
from tta_lib.models.text_side import with_prompts
from tta_lib.report.pictures import photo_bank


def assert_equals_open_clip(backbone, architecture, tag=None):
    model, _, preprocess = open_clip.create_model_and_transforms(architecture, tag)
    model.eval()
    images = [picture(0, (301, 240)), picture(1, (150, 333))]
    pixels = np.concatenate([backbone.cut_views(each, "a", ViewRecipe(1))[0] for each in images])
    with torch.no_grad():
        expected = model.encode_image(torch.stack([preprocess(i) for i in images]), normalize=True)
        text = open_clip.build_zero_shot_classifier(
            model,
            open_clip.get_tokenizer(architecture),
            ["cat", "sea lion"],
            open_clip.SIMPLE_IMAGENET_TEMPLATES,
        )
    close(make_engine("torch", backbone)(pixels), expected, 1e-5)
    close(backbone.encode_classes(["cat", "sea_lion"], load_templates("ensemble-7")), text.T, 1e-5)
    assert backbone.logit_scale == pytest.approx(model.logit_scale.exp().item(), abs=1e-3)


def test_our_path_equals_open_clips_on_a_tiny_model(tiny_clip, clip_folder):
    assert_equals_open_clip(tiny_clip, f"local-dir:{clip_folder}")


def test_openais_rn50_equals_open_clips():
    backbone = downloaded("RN50")
    assert_equals_open_clip(backbone, "RN50-quickgelu", "openai")
    assert choose_engine("auto", backbone) == "onnx"


def test_openais_vit_b16_equals_open_clips_and_makes_the_bundled_banks():
    backbone, bundled = downloaded("ViT-B/16"), load_bank("sample:clip-photos")
    assert_equals_open_clip(backbone, "ViT-B-16-quickgelu", "openai")
    assert backbone.fingerprint == bundled.fingerprint
    pixels = make_views(example_photo("cat"), "a", ViewRecipe(1))[0]
    close(make_engine("torch", backbone)(pixels), photo_bank(bundled, "cat").features[:, 0], 1e-3)
    ensemble = backbone.encode_classes(bundled.class_names[:2], load_templates("ensemble-7"))
    close(ensemble, with_prompts(bundled, "ensemble-7").text_features[:2], 1e-3)


def test_a_folder_without_weights_is_not_run_on_random_ones(tmp_path):
    (save_clip(tmp_path) / "open_clip_model.safetensors").unlink()
    with pytest.raises(TTAError, match="Could not get the weights"):
        load_backbone(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ViT-B-16:openai", "Use --backbone ViT-B-16-quickgelu:openai"),
        ("ViT-B-16:nothing", "Unknown ViT-B-16 tag"),
        ("ViT-B-16:", "Unknown ViT-B-16 tag"),
        ("Nothing:openai", "no model 'Nothing'"),
        ("pocket-rn19", "Did you mean 'pocket-rn18'"),
    ],
)
def test_bad_backbone_names(name, message):
    with pytest.raises(TTAError, match=message):
        load_backbone(name)


def test_weights_that_cannot_be_downloaded(monkeypatch, refused, tmp_path):
    def fail(*_, **__):
        raise OSError("404 Not Found")

    monkeypatch.setattr(open_clip.factory, "download_pretrained", fail)
    message = refused("encode", class_folders(tmp_path / "pets"), "--out", tmp_path / "bank")
    assert "ViT-B/16" in message and "404" in message and "pocket-rn18" in message
    assert not (tmp_path / "bank").exists()


def test_kernel_ridge_by_hand():
    # Orthogonal inputs: the kernel is 1 on the diagonal and exp(-2) off it.
    predict = kernel_ridge(torch.eye(2), torch.tensor([[1.0], [-1.0]]))
    close(predict(torch.eye(2))[0], [0.864665 / 0.874665])
    assert predict(unit(3, 2)).shape == (3, 1)


@pytest.mark.parametrize("name", POCKET_MODELS)
def test_pocket_backbones_know_a_cat_from_a_coffee(name):
    backbone = downloaded(name)
    photos = ("cat", "coffee")
    pixels = np.concatenate([make_views(example_photo(p), "a", ViewRecipe(1))[0] for p in photos])
    features = torch.from_numpy(make_engine("torch", backbone)(pixels))
    text = backbone.encode_classes(["a truck", "a kitten", "a hot drink"])
    assert (features @ text.T).argmax(dim=1).tolist() == [1, 2]
    if name == "pocket-rn18":  # and today's code still makes the bundled banks
        bundled = load_bank(POCKET_PHOTOS)
        close(features, torch.cat([photo_bank(bundled, p).features[:, 0] for p in photos]), 1e-3)
        close(normalize(backbone.base_text_features), bundled.base_text_features, 1e-3)
        assert backbone.fingerprint == bundled.fingerprint
        # Random weights are too kind to show a poor quantisation.
        assert (make_engine("int8", backbone)(pixels) * features.numpy()).sum(axis=1).min() > 0.995


@pytest.mark.skipif(
    "TTA_CALTECH101" not in os.environ, reason="opt-in: set TTA_CALTECH101 to its CoOp folder"
)
def test_openai_vit_b16_reaches_the_papers_caltech101_accuracy(tmp_path):
    dataset = load_dataset(os.environ["TTA_CALTECH101"])
    assert len(dataset) == 2465
    bank = encode_dataset(
        dataset, tmp_path, backbone="ViT-B/16", recipe=ViewRecipe(1), prompts="ensemble-80"
    )
    assert compare(bank, ["zero-shot"]).results().accuracy[0] == pytest.approx(93.55, abs=1)
