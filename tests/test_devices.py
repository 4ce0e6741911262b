"""What runs on a GPU, tested without one."""

import dataclasses

import numpy as np
import pytest
import torch
from conftest import close, contents, picture

import tta_lib
from tta_lib import Classifier, TTAError, registry
from tta_lib.data import ViewRecipe, example_photo, load_dataset
from tta_lib.data.views import centre_view
from tta_lib.encode import pipeline
from tta_lib.encode.writer import encode_dataset
from tta_lib.engines import device_views, on_device
from tta_lib.engines.choice import choose_engine, make_engine
from tta_lib.engines.on_device import DeviceEngine
from tta_lib.engines.packed import pack_linear_layers
from tta_lib.engines.plain_vit import PlainBlock, with_plain_blocks
from tta_lib.evaluate import method_for
from tta_lib.models.catalogue import load_backbone


def noise(size):
    """The hardest picture to resize: every pixel differs from its neighbours."""
    from PIL import Image

    return Image.fromarray(np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8))


def squashed(image, size):
    return image.resize((size, size)), (0, 0, *image.size)


@pytest.mark.parametrize("precision", [torch.float32, torch.float16])
@pytest.mark.parametrize("first_view", [centre_view, squashed])
@pytest.mark.parametrize(
    ("size", "shift"), [((9, 14), None), ((150, 97), None), ((60, 80), "small-object")]
)
def test_views_cut_on_the_device_are_within_a_level_of_pillows(
    tiny_clip, monkeypatch, precision, first_view, size, shift
):
    monkeypatch.setattr(on_device, "crops", lambda *a: device_views.crops(*a[:3], precision))
    monkeypatch.setattr(device_views, "_MOST_VALUES", 50_000)
    model, recipe = dataclasses.replace(tiny_clip, first_view=first_view), ViewRecipe(12, 3, shift)
    engine = DeviceEngine(model)
    upload, boxes = engine.prepare(noise(size), "hash", recipe)
    pillows, expected = model.cut_views(noise(size), "hash", recipe)
    errors = engine.cut(upload).numpy().astype(int) - pillows
    assert np.abs(errors).max() <= 1 and abs(errors.mean()) < 0.1 and not errors[0].any()
    assert np.array_equal(boxes, expected) and (boxes[:, 0] > boxes[:, 2]).any()


def test_a_huge_photo_is_shrunk_as_far_as_its_crops_allow(tiny_clip):
    photo, engine = example_photo("coffee").resize((1801, 1201)), DeviceEngine(tiny_clip)
    upload, boxes = engine.prepare(photo, "hash", ViewRecipe(12))
    pillows, expected = tiny_clip.cut_views(photo, "hash", ViewRecipe(12))
    errors = engine.cut(upload).numpy().astype(int) - pillows
    assert upload.image.numel() < 3 * 1801 * 1201 / 25 and np.array_equal(boxes, expected)
    assert np.abs(errors).mean() < 0.5 and abs(errors.mean()) < 0.3 and not errors[0].any()


def test_a_batch_of_photos_is_capped_by_its_bytes(tiny_clip, monkeypatch):
    engine, sizes = DeviceEngine(tiny_clip), []
    engine.batch, start = 512, engine.start
    engine.start = lambda uploads: sizes.append(len(uploads)) or start(uploads)
    monkeypatch.setattr(pipeline, "BATCH_BYTES", 3 * 3 * 48 * 40)
    shards = [range(7), range(2)]
    found = pipeline.embed_images(
        tiny_clip, engine, ViewRecipe(2), shards, lambda i: (picture(i), "")
    )
    assert (len(list(found)), sizes) == (9, [3, 3, 1, 2])


def test_a_compiled_batch_is_padded_to_one_of_a_few_sizes(tiny_clip):
    engine, sizes = DeviceEngine(tiny_clip), []
    engine.batch, engine.compiled = 512, True
    engine.tower = lambda pixels: sizes.append(len(pixels)) or torch.ones(len(pixels), 16)
    counts = [1, 37, 64, 192, 512]
    assert [len(engine(np.zeros((n, 2, 2, 3), np.uint8))) for n in counts] == counts
    assert sizes == [8, 64, 64, 256, 512]


def test_plain_blocks_give_the_same_embeddings(tiny_clip):
    pixels = torch.from_numpy(tiny_clip.cut_views(picture(0), "a", ViewRecipe(3))[0])
    plain = with_plain_blocks(tiny_clip.image_tower)
    assert any(isinstance(layer, PlainBlock) for layer in plain.modules())
    close(plain(pixels), tiny_clip.image_tower(pixels), 1e-5)


def test_cutting_and_embedding_never_read_a_value_back(tiny_clip):
    # The meta device holds no values, so anything that would wait for one fails on it.
    engine = DeviceEngine(tiny_clip)
    engine.device, engine.tower = torch.device("meta"), engine.tower.to("meta")
    upload, _ = engine.prepare(picture(0), "a", ViewRecipe(5))
    assert engine.tower(engine.cut(upload)).shape == (5, 16)


def test_later_batches_are_queued_before_the_first_is_awaited(tiny_clip):
    events, engine = [], DeviceEngine(tiny_clip)

    def start(uploads):
        events.append("start")
        return lambda: events.append("wait") or np.ones((8, 16))

    engine.start = start
    shards = [[0, 1], [2, 3]]
    found = pipeline.embed_images(
        tiny_clip, engine, ViewRecipe(8), shards, lambda i: (picture(i), str(i))
    )
    assert len(list(found)) == 4
    assert events == ["start", "start", "start", "wait", "start", "wait", "wait", "wait"]


def test_a_float16_bank_agrees_with_float32_and_resumes(pets, tiny_clip, tmp_path):
    def encode(name, engine):
        details = {"backbone": tiny_clip, "recipe": ViewRecipe(3), "engine": engine}
        return encode_dataset(load_dataset(pets), tmp_path / name, **details)

    exact, ours = encode("a", "torch"), encode("b", "float16")
    assert ours.engine == "float16" and torch.equal(ours.boxes[:], exact.boxes[:])
    assert (exact.features[:] * ours.features[:]).sum(dim=2).min() > 0.999
    before = contents(tmp_path)
    for shard in tmp_path.glob("b/shard-*"):
        shard.unlink()
    assert encode("b", "auto").engine == "float16"
    assert contents(tmp_path) == before
    on_cuda = dataclasses.replace(tiny_clip, device=torch.device("cuda"))
    assert choose_engine("auto", on_cuda, begun_with="torch") == "torch"


def test_out_of_memory_halves_the_batch_and_overflow_is_redone(tiny_clip):
    engine, sizes = DeviceEngine(tiny_clip), []
    pixels = tiny_clip.cut_views(picture(0), "a", ViewRecipe(8))[0]

    def tower(part):
        sizes.append(len(part))
        if len(part) > 4:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return torch.full((len(part), 16), torch.inf)

    engine.tower = tower
    close(engine(pixels), make_engine("torch", tiny_clip)(pixels), 1e-6)
    assert sizes == [8, 4, 4] and engine.batch == 4


def test_compiling_meets_one_shape_and_a_failure_is_explained(tiny_clip, monkeypatch):
    shapes, real = [], torch.compile

    def backend(graph, inputs):
        shapes.extend(each.shape for each in inputs if each.dtype == torch.uint8)
        return graph

    monkeypatch.setattr(torch, "compile", lambda tower, **k: real(tower, backend=backend, **k))
    pixels = tiny_clip.cut_views(picture(0), "a", ViewRecipe(11))[0]
    expected = make_engine("float16", tiny_clip)(pixels)
    close(make_engine("compiled", tiny_clip)(pixels), expected, 2e-3)
    assert shapes == [(8, 32, 32, 3)]
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda tower, **k: real(tower, backend=lambda *_: 1 / 0))
    with pytest.raises(TTAError, match="Use --engine float16"):
        make_engine("compiled", tiny_clip)(pixels)


def test_the_pretend_gpu_fails_as_a_real_one_does(pretend_gpu):
    here, there = torch.ones(2), torch.ones(2, device="mps") * torch.tensor(2)
    assert there[torch.tensor([0])].device.type == "mps" and there.cpu().numpy().sum() == 4
    for mistake in (lambda: here + there, lambda: here[there.long() - 2], there.numpy):
        with pytest.raises((RuntimeError, TypeError), match=r"two devices|to NumPy"):
            mistake()
    assert (here.to(there) @ there).item() == 4


@pytest.mark.filterwarnings("ignore::tta_lib.support.errors.TTAWarning")
def test_no_method_mixes_devices(pets, clip_folder, pretend_gpu, tmp_path):
    model = load_backbone(str(clip_folder))
    details = {"backbone": model, "recipe": ViewRecipe(4), "engine": "float16"}
    bank = encode_dataset(load_dataset(pets), tmp_path / "bank", **details)
    assert model.device.type == "mps" == method_for(bank, "sure").prototypes.device.type
    bank = bank.take([0, 1, 2, 3, 4, 5] * 3)

    class Regressor:
        def predict(self, logits):
            return logits[:, 0]

    names = [name for name in registry.METHODS if not registry.method_class(name).needs.image]
    for in_blocks in (True, False):
        found = tta_lib.compare(bank, names, orders=1, regressor=Regressor(), in_blocks=in_blocks)
        assert all(np.isfinite(each.confidence).all() for each in found.outcomes.values())
        names = ["entropy", "rta", "random", "ceiling", "zero", "rta-plus"]

    classifier = tta_lib.Classifier(["cat", "dog", "cow"], model, "sure", views=1)
    classifier.predict([picture(0), picture(1)])
    classifier.save(tmp_path / "saved")
    assert len(tta_lib.Classifier.load(tmp_path / "saved").predict(picture(2))) == 1


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
def test_packed_layers_give_the_same_embeddings(tiny_clip):
    # In float32, which every CPU can pack.
    pixels = torch.from_numpy(tiny_clip.cut_views(picture(0), "a", ViewRecipe(3))[0])
    packed = with_plain_blocks(tiny_clip.image_tower)
    pack_linear_layers(packed)
    assert sum(type(layer).__name__ == "_PackedLinear" for layer in packed.modules()) == 4
    close(packed(pixels), tiny_clip.image_tower(pixels), 1e-5)


def test_cudnn_never_rounds_our_float32_to_tf32(resnet_folder, pets, tmp_path):
    """Only its flag can be seen without a GPU."""
    seen, cudnn = set(), torch.backends.cudnn

    def look(module, _):
        if isinstance(module, torch.nn.Conv2d):
            seen.add((cudnn.conv.fp32_precision == "tf32", cudnn.allow_tf32))

    model = load_backbone(str(resnet_folder), "cpu")
    with torch.nn.modules.module.register_module_forward_pre_hook(look):
        encode_dataset(
            load_dataset(pets),
            tmp_path / "bank",
            backbone=model,
            recipe=ViewRecipe(2),
            engine="torch",
        )
        Classifier(["cat", "dog"], model, "zero-shot", engine="torch").predict(
            [pets / "cat/000.png"]
        )
    assert seen == {(False, False)}
    assert cudnn.allow_tf32 and cudnn.conv.fp32_precision == "tf32"  # as the caller had it
