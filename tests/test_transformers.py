"""Backbones from transformers, against transformers' own answers."""

import io
import json
import shutil
import string
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from conftest import close, downloaded, picture
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize

from tta_lib import Classifier, TTAError, compare, load_bank
from tta_lib.data import ViewRecipe, example_photo, load_dataset, make_views
from tta_lib.encode.writer import encode_dataset
from tta_lib.engines.choice import make_engine
from tta_lib.models.catalogue import load_backbone
from tta_lib.models.prompt_encoder import PromptEncoder
from tta_lib.models.prompt_sets import Prompts

NAMES = ["cat", "sea lion", "a rather long name, of a dog"]
PROMPTS = [f"a photo of a {name}." for name in NAMES]
LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
LAYERS["num_hidden_layers"] = 1
VISION = LAYERS | {"image_size": 32, "patch_size": 8}


def save_tiny_clip(folder):
    letters = [*string.ascii_lowercase, ".", ","]
    words = [*letters, *(f"{each}</w>" for each in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer({word: i for i, word in enumerate(words)}, [])
    text = LAYERS | {"vocab_size": len(words), "max_position_embeddings": 48}
    text |= {"bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    config = transformers.CLIPConfig(text_config=text, vision_config=VISION, projection_dim=16)
    transformers.CLIPModel(config).save_pretrained(folder)
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 40}, crop_size=32)
    transformers.CLIPProcessor(images, tokenizer).save_pretrained(folder)


def save_tiny_siglip(folder):
    import sentencepiece

    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["photo of cat", "of photo", "cat of", string.ascii_lowercase] * 9),
        model_writer=pieces,
        vocab_size=34,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    tokenizer = transformers.SiglipTokenizer(
        str(folder / "spiece.model"), model_input_names=["input_ids"]
    )
    text = LAYERS | {"vocab_size": 40, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.SiglipConfig(text_config=text, vision_config=VISION)
    transformers.SiglipModel(config).save_pretrained(folder)
    images = transformers.SiglipImageProcessor(size={"height": 32, "width": 32})
    transformers.SiglipProcessor(images, tokenizer).save_pretrained(folder)


@pytest.fixture(scope="module", params=[save_tiny_clip, save_tiny_siglip], ids=["clip", "siglip"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    request.param(folder)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return load_backbone(str(folder), "cpu")


def assert_equals_transformers(backbone, location, images):
    processor = transformers.AutoProcessor.from_pretrained(location)
    reference = transformers.AutoModel.from_pretrained(location)
    is_siglip = reference.config.model_type == "siglip"
    padding = {"padding": "max_length", "max_length": 64} if is_siglip else {"padding": True}
    with torch.no_grad():
        theirs = reference(**processor(images=images, text=PROMPTS, return_tensors="pt", **padding))
    pixels = np.concatenate([backbone.cut_views(each, "a", ViewRecipe(1))[0] for each in images])
    close(make_engine("torch", backbone)(pixels), theirs.image_embeds, 1e-5)
    close(backbone.encode_classes(NAMES), theirs.text_embeds, 1e-5)
    assert backbone.logit_scale == pytest.approx(reference.logit_scale.exp().item(), abs=1e-3)
    encoder = PromptEncoder(backbone, NAMES)
    close(encoder(encoder.context), theirs.text_embeds, 1e-5)
    assert len(encoder.context) == len(processor.tokenizer.tokenize("a photo of a"))


def test_a_tiny_model_equals_transformers_on_oblong_pictures(model, folder):
    assert_equals_transformers(model, folder, [picture(0, (301, 140)), picture(1, (50, 133))])


@pytest.mark.parametrize(
    ("name", "location", "title"),
    [
        ("siglip", "google/siglip-base-patch16-224", "SigLIP-B/16"),
        ("hf:openai/clip-vit-base-patch16", "openai/clip-vit-base-patch16", None),
    ],
)
def test_a_real_model_equals_transformers_on_oblong_photos(name, location, title):
    backbone = downloaded(name)
    photos = [example_photo("cat"), example_photo("coffee").rotate(90, expand=True)]
    assert_equals_transformers(backbone, location, photos)
    assert (backbone.name, backbone.source) == (title or name, name)


def test_the_first_box_is_what_the_processor_keeps_and_other_views_are_as_always(model):
    image, recipe = picture(0, (200, 100)), ViewRecipe(3)
    pixels, boxes = model.cut_views(image, "a", recipe)
    squashes = model.image_tower.mean.ravel().tolist() == [0.5] * 3
    close(boxes[0], [0, 0, 1, 1] if squashes else [0.3, 0.1, 0.7, 0.9])  # 32 of 40 is 80 pixels
    assert np.array_equal(pixels[1:], make_views(image, "a", recipe, 32)[0][1:])
    for size in [(1, 1), (3, 3), (60_000, 1)]:
        assert (model.cut_views(Image.new("RGB", size, "red"), "a", recipe)[0] == [255, 0, 0]).all()


@pytest.mark.filterwarnings("ignore:This CPU lacks")
@pytest.mark.parametrize("engine", ["float16", "bfloat16", "onnx"])
def test_every_engine(model, engine):
    pixels = model.cut_views(picture(0), "a", ViewRecipe(3))[0]
    cosines = (make_engine(engine, model)(pixels) * make_engine("torch", model)(pixels)).sum(axis=1)
    assert cosines.min() > (0.99999 if engine == "onnx" else 0.99)


def test_a_learned_context_takes_the_place_of_the_first_words(model):
    context = PromptEncoder(model, NAMES)._embeddings_through("of cat")
    context = context[PromptEncoder(model, NAMES)._start :]
    encoder = PromptEncoder(model, NAMES, Prompts("learned", ["{}"], context))
    close(encoder.text_features(), model.encode_classes(NAMES, ["of cat {}."]), 1e-5)


def test_from_files_to_prompt_tuning(tta, folder, pets, tmp_path):
    assert tta("encode", pets, "--backbone", folder, "--views", 10, "--out", tmp_path / "b")[0] == 0
    bank = load_bank(tmp_path / "b")
    run = compare(bank, {"tpt": ("tpt", {"lr": 0.1}), "still": ("tpt", {"lr": 0})})
    tuned, still, plain = (run.outcomes[n].confidence for n in ("tpt", "still", "zero-shot"))
    close(still, plain, 2e-3)
    assert abs(tuned - still).max() > 1e-4 and run.outcomes["tpt"].note == ""
    predict = ["predict", pets, "--classes", "cat,dog,sea lion", "--method", "zero-shot"]
    assert tta(*predict, "--backbone", folder, "--out", tmp_path / "labels.csv")[0] == 0
    predicted = np.loadtxt(tmp_path / "labels.csv", delimiter=",", skiprows=1, usecols=2)
    close(predicted, plain[0], 2e-3)


def test_another_processor_never_continues_a_bank(model, folder, pets, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    processor = transformers.AutoProcessor.from_pretrained(other)
    processor.image_processor.resample = Image.Resampling.NEAREST
    processor.save_pretrained(other)
    arguments = {"dataset": load_dataset(pets), "out": tmp_path / "bank", "recipe": ViewRecipe(1)}
    bank = encode_dataset(backbone=model, **arguments)
    close(normalize(bank.text_features), model.encode_classes(bank.class_names), 1e-3)
    with pytest.raises(TTAError, match="different settings: backbone"):
        encode_dataset(backbone=str(other), **arguments)


def without_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["logit_scale"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def without(*patterns):
    return lambda folder: [path.unlink() for each in patterns for path in folder.glob(each)]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (without_a_weight, "lacks the weights logit_scale"),
        (without("model.safetensors"), "Could not get the weights"),
        (without("*processor_config.json"), "image processor.*processor.save_pretrained"),
        (without("tokenizer*", "spiece*", "vocab*"), "tokenizer .*processor.save_pretrained"),
        (without("config.json"), "neither transformers' config.json nor open_clip_config.json"),
        (lambda f: (f / "config.json").write_text(json.dumps({"model_type": "vit"})), "'vit'"),
    ],
)
def test_an_incomplete_folder_is_explained(folder, spoil, message, tmp_path):
    spoil(shutil.copytree(folder, tmp_path / "copy"))
    with pytest.raises(TTAError, match=message):
        load_backbone(str(tmp_path / "copy"))


def test_siglip_2_reads_prompts_in_lower_case_and_without_punctuation(tmp_path):
    """It has SigLIP's model type, and a tokenizer that keeps both."""
    save_tiny_siglip(tmp_path)
    for file in (*tmp_path.glob("token*"), *tmp_path.glob("*.model"), *tmp_path.glob("*tokens*")):
        file.unlink(missing_ok=True)
    letters = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *string.ascii_lowercase, *"AC.,\u2581"]
    vocabulary = {letter: place for place, letter in enumerate(letters)}
    transformers.GemmaTokenizer(vocab=vocabulary, merges=[]).save_pretrained(tmp_path)
    model, typed = load_backbone(str(tmp_path), "cpu"), ["A Cat, sea_lion."]
    as_typed = replace(model, text_tower=replace(model.text_tower, cleans=False))
    close(model.encode_prompts(typed), as_typed.encode_prompts(["a cat sea lion"]))
    assert not torch.allclose(
        model.encode_prompts(typed), as_typed.encode_prompts(typed), atol=1e-3
    )

    saved = Classifier(NAMES, as_typed, "tda", 1)
    saved.predict([picture(0), picture(1)])
    saved.save(tmp_path / "saved")
    assert Classifier.load(tmp_path / "saved").predict(picture(2)).equals(saved.predict(picture(2)))
