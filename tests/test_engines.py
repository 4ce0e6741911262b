import dataclasses

import numpy as np
import pytest
import torch
from conftest import TINY_CLIP, close, contents, picture, save_clip, unit
from torch.nn.functional import normalize

from tta_lib import TTAError, load_bank
from tta_lib.data import ViewRecipe, load_dataset, make_views
from tta_lib.encode import drift
from tta_lib.encode.survey import survey_images
from tta_lib.encode.writer import encode_dataset
from tta_lib.engines import eager, quantise, rounding
from tta_lib.engines.choice import choose_engine, make_engine
from tta_lib.engines.eager import TorchEngine
from tta_lib.models.backbone import Backbone
from tta_lib.models.catalogue import load_backbone
from tta_lib.support.errors import TTAWarning

TINY_RESNET = TINY_CLIP | {
    "vision_cfg": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None}
}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(scope="module", params=["transformer", "resnet"])
def model(request, tiny_clip, tmp_path_factory):
    if request.param == "transformer":
        return tiny_clip
    return load_backbone(str(save_clip(tmp_path_factory.mktemp("rn"), config=TINY_RESNET)), "cpu")


def views(model, count=5):
    return make_views(picture(0), "a", ViewRecipe(count), model.image_size)[0]


def cosines(name, model, pixels):
    return (make_engine(name, model)(pixels) * make_engine("torch", model)(pixels)).sum(axis=1)


def test_onnx_equals_torch(model):
    close(make_engine("onnx", model)(views(model)), make_engine("torch", model)(views(model)), 1e-5)


def test_auto_is_exact_on_a_cpu_and_float16_on_cuda(model):
    assert choose_engine("auto", model) == ("onnx" if model.is_resnet else "torch")
    on_cuda = dataclasses.replace(model, device=torch.device("cuda"))
    assert choose_engine("auto", on_cuda) == "float16"
    with pytest.raises(TTAError, match="int8 engine runs on the CPU"):
        make_engine("int8", on_cuda)


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(Backbone, "weight_count", 9e7)


@pytest.mark.parametrize("has_it", [True, False])
def test_auto_gives_a_vit_bfloat16_where_the_cpu_has_it(model, has_it, as_if_large, monkeypatch):
    monkeypatch.setattr(eager, "cpu_has_bfloat16", lambda: has_it)
    expected = "bfloat16" if has_it and not model.is_resnet else "onnx"
    assert choose_engine("auto", model) == expected


def test_a_bank_in_progress_keeps_its_engine(pets, tiny_clip, as_if_large, monkeypatch, tmp_path):
    def encode(out, has_bfloat16, engine="auto"):
        monkeypatch.setattr(eager, "cpu_has_bfloat16", lambda: has_bfloat16)
        details = {"backbone": tiny_clip, "recipe": ViewRecipe(2), "engine": engine}
        return encode_dataset(load_dataset(pets), tmp_path / out, **details).engine

    assert (encode("old", False, "torch"), encode("new", True)) == ("torch", "bfloat16")
    before = contents(tmp_path)
    for shard in tmp_path.glob("*/shard-*"):
        shard.unlink()
    assert encode("old", True) == "torch"
    with pytest.warns(TTAWarning, match="lacks avx512_bf16"):
        assert encode("new", False) == "bfloat16"
    assert contents(tmp_path) == before


@pytest.mark.filterwarnings("ignore:This CPU lacks")
@pytest.mark.parametrize("name", ["float16", "bfloat16", "int8"])
def test_an_inexact_engine_is_close_and_returns_float32(model, name):
    if name == "int8" and not model.is_resnet:
        with pytest.raises(TTAError, match="for ResNets"):
            choose_engine(name, model)
        return
    features = make_engine(name, model)(views(model))
    assert features.dtype == np.float32 and cosines(name, model, views(model)).min() > 0.99
    assert not np.array_equal(features, make_engine("torch", model)(views(model)))


def test_an_int8_view_does_not_depend_on_its_batch(resnet_folder):
    model = load_backbone(str(resnet_folder), "cpu")
    engine, pixels = make_engine("int8", model), views(model)
    close(np.concatenate([engine(view[None]) for view in pixels]), engine(pixels), 1e-6)


def test_models_are_exported_and_quantised_once(resnet_folder, monkeypatch):
    model = load_backbone(str(resnet_folder), "cpu")
    expected = make_engine("int8", model)(views(model))
    monkeypatch.delattr(torch.onnx, "export")
    monkeypatch.delattr(quantise, "convolutions")
    close(make_engine("int8", model)(views(model)), expected, 0)
    assert make_engine("onnx", model)(views(model)).shape == expected.shape


def test_rounding_minds_the_inputs_and_keeps_the_mean_output():
    inputs = 1 + unit(500, 4) @ unit(4, 150, seed=1)  # strongly correlated
    weights, bias = unit(6, 150, seed=2), torch.ones(6)
    moments = rounding.PatchMoments(kernel=1)
    for part in inputs.split(250):
        moments.add(part[:, :, None, None])
    close(moments.covariance, inputs.T.cov(correction=0))
    rounded, corrected = rounding.rounded_layer(weights, bias, moments.mean, moments.covariance)
    step = weights.abs().amax(dim=1, keepdim=True) / 64
    close(rounded / step, (rounded / step).round(), 1e-3)
    close(rounded.abs().amax(dim=1), weights.abs().amax(dim=1), 1e-6)
    errors = inputs @ (rounded - weights).T + corrected - bias
    nearest = inputs @ ((weights / step).round() * step - weights).T
    close(errors.mean(dim=0), torch.zeros(6), 1e-5)
    assert errors.std() < (nearest - nearest.mean(dim=0)).std() / 2


@pytest.mark.usefixtures("any_machine")
def test_int8_is_recorded_checked_and_never_mixed(tta, refused, pets, resnet_folder, tmp_path):
    command = [
        "encode",
        pets,
        "--backbone",
        resnet_folder,
        "--views",
        2,
        "--out",
        tmp_path / "bank",
    ]
    status, _, errors = tta(*command, "--engine", "int8")
    assert status == 0 and "on 6 of these images, int8 has a mean cosine of" in errors
    assert load_bank(tmp_path / "bank").engine == "int8"
    assert "engine (int8, now " in refused(*command)
    predict = ["predict", pets, "--classes", "a,b", "--backbone", resnet_folder, "--engine", "int8"]
    assert "int8 has a mean cosine" in tta(*predict, "--out", tmp_path / "labels.csv")[2]


@pytest.mark.parametrize(
    ("error", "scale", "warning"),
    [(0.3, 0.1, "cosine of 0.958"), (0.05, 100.0, "moves 50%"), (0.05, 1.0, None)],
)
def test_drift_in_the_cosine_or_in_the_probabilities_brings_a_warning(
    error, scale, warning, pets, tiny_clip, monkeypatch, recwarn
):
    def engine(*feature):
        return lambda pixels: normalize(torch.tensor([feature] * len(pixels))).numpy()

    model = dataclasses.replace(tiny_clip, logit_scale=scale)
    model.base_text_features = torch.tensor([[0.0, 1], [0, -1]])
    monkeypatch.setattr(drift, "TorchEngine", lambda _: engine(1.0, 0))
    survey = survey_images(load_dataset(pets), False)
    drift.check_drift(engine(1.0, error), model, survey, ViewRecipe(), False)
    found = [str(each.message) for each in recwarn if each.category is TTAWarning]
    assert [warning in message for message in found] == ([True] if warning else [])


def with_tower(model, tower):
    return dataclasses.replace(model, image_tower=tower)


def test_running_out_of_memory_halves_the_batch(tiny_clip):
    sizes, room = [], 3

    def tower(pixels):
        sizes.append(len(pixels))
        if len(pixels) > room:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return tiny_clip.image_tower(pixels)

    engine, pixels = TorchEngine(with_tower(tiny_clip, tower)), views(tiny_clip, 8)
    close(engine(pixels), make_engine("torch", tiny_clip)(pixels), 1e-6)
    engine(pixels[:4])
    assert sizes == [8, 4, 2, 2, 2, 2, 2, 2]
    room = 0
    with pytest.raises(TTAError, match="too little free memory for one view"):
        engine(pixels)


@needs_cuda
@pytest.mark.parametrize(("engine", "recorded"), [("auto", "float16"), ("torch", "torch")])
def test_a_bank_from_the_gpu_agrees_with_the_cpus(engine, recorded, pets, clip_folder, tmp_path):
    cpu, gpu = (
        encode_dataset(
            load_dataset(pets),
            tmp_path / name,
            backbone=str(clip_folder),
            engine=engine,
            device=name,
        )
        for name in ("cpu", "cuda")
    )
    assert gpu.engine == recorded
    assert (cpu.features[:] * gpu.features[:]).sum(dim=2).min() > 0.999
    close(gpu.text_features, cpu.text_features, 2e-3)
