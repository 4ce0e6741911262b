import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import POCKET_PHOTOS, class_folders, close, contents

from tta_lib import TTAError, load_bank
from tta_lib.bank.rows import Rows
from tta_lib.data import ViewRecipe, load_dataset
from tta_lib.encode import writer
from tta_lib.encode.writer import encode_dataset
from tta_lib.models.text_side import with_prompts


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return load_dataset(class_folders(tmp_path_factory.mktemp("data") / "pets", each=45))


@pytest.fixture(scope="module")
def encode(dataset, tiny_clip):
    def run(out, images=dataset, views=3, **options):
        return encode_dataset(images, out, backbone=tiny_clip, recipe=ViewRecipe(views), **options)

    return run


@pytest.fixture(scope="module")
def whole(encode, tmp_path_factory):
    folder = tmp_path_factory.mktemp("banks") / "whole"
    encode(folder)
    return folder


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "bank")


def test_what_a_bank_holds(whole, dataset):
    bank = load_bank(whole)
    assert (bank.features.shape, bank.boxes.shape) == ((135, 3, 16), (135, 3, 4))
    assert (bank.text_features.shape, bank.base_text_features.shape) == ((3, 16), (1000, 16))
    assert (bank.labels.tolist(), bank.logit_scale) == (dataset.labels, 100)
    close(bank.features[:].norm(dim=-1), torch.ones(135, 3))
    assert len(list(whole.glob("shard-*"))) == 3


@pytest.mark.parametrize(
    "key",
    [
        70, -1, np.int64(3), torch.tensor(5), slice(60, 70), slice(5, 5), slice(None, None, 40),
        [130, 2, 2], torch.arange(135) % 50 == 0, (slice(None), 0), (4, slice(2)),
        (slice(3), slice(2), 5), ([1, 2], [0, 2]), (slice(4), [0, 2]), (..., 0), ([7, 99], 1),
    ],
    ids=repr,
)  # fmt: skip
def test_features_index_like_a_tensor(whole, key):
    features = load_bank(whole).features
    assert torch.equal(features[key], torch.stack(list(features))[key])


def test_an_images_features_ignore_its_company_and_the_view_count(whole, dataset, encode, tmp_path):
    rows = [100, 7, 64]
    other = encode(tmp_path, dataset.take(rows), views=10).take(views=3)
    close(other.features[:], load_bank(whole).features[rows], 1e-3)
    assert torch.equal(other.boxes[:], load_bank(whole).boxes[rows])


@pytest.fixture
def writes(monkeypatch):
    """The names of the files written; `writes.failure` is raised in place of the second shard."""

    class Writes(list):
        failure = None

    names, write = Writes(), writer.write_arrays

    def spy(path, *arguments):
        if names.failure and path.name == "shard-00001.safetensors":
            raise names.failure
        names.append(path.name)
        write(path, *arguments)

    monkeypatch.setattr(writer, "write_arrays", spy)
    return names


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_bank_is_refused_and_then_resumed(whole, encode, writes, tmp_path, failure):
    writes.failure = failure
    with pytest.raises(type(failure)):
        encode(tmp_path)
    with pytest.raises(TTAError, match=r"unfinished.*shard-00001"):
        load_bank(tmp_path)
    writes.failure = None
    encode(tmp_path)
    assert len(writes) == len(set(writes)) == 4
    assert contents(tmp_path) == contents(whole)


DAMAGE = {
    "one bit": lambda data, _: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "truncated": lambda data, _: data[:500],
    "emptied": lambda *_: b"",
    "another shard": lambda _, folder: (folder / "shard-00000.safetensors").read_bytes(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_shard_is_named_and_repaired_alone(whole, copy, encode, writes, damage):
    shard = copy / "shard-00001.safetensors"
    shard.write_bytes(DAMAGE[damage](shard.read_bytes(), copy))
    with pytest.raises(TTAError, match=r"shard-00001\.safetensors is damaged"):
        load_bank(copy).features[70]
    encode(copy)
    assert writes == [shard.name] and contents(copy) == contents(whole)


def test_different_settings_never_touch_a_bank(whole, copy, encode, dataset):
    for changes, message in [
        ({"views": 4}, r"views \(3, now 4\)"),
        ({"engine": "onnx"}, "engine"),
        ({"images": dataset.subset(9)}, "images"),
        ({"prompts": "ensemble-7"}, "pass --prompts to `tta evaluate`"),
    ]:
        with pytest.raises(TTAError, match=message):
            encode(copy, **changes)
    assert contents(copy) == contents(whole)


def test_a_folder_of_other_files_is_not_written_to(encode, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(TTAError, match="not a bank"):
        encode(tmp_path)
    assert contents(tmp_path) == {"thesis.tex": b"mine"}


def test_a_newer_format_is_refused(copy):
    manifest = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(TTAError, match=r"format 99.*Upgrade"):
        load_bank(copy)


def test_new_prompts_need_no_images(whole, dataset, encode, tmp_path):
    changed = with_prompts(load_bank(whole), "ensemble-7")
    direct = encode(tmp_path, dataset.subset(2), prompts="ensemble-7")
    assert torch.equal(changed.text_features, direct.text_features)
    assert not torch.equal(changed.text_features, load_bank(whole).text_features)
    assert torch.equal(changed.base_text_features, load_bank(whole).base_text_features)


def test_features_that_are_not_finite_are_never_stored(encode, monkeypatch, tmp_path):
    monkeypatch.setattr(
        writer, "make_engine", lambda *_: lambda pixels: np.full((len(pixels), 16), np.nan)
    )
    with pytest.raises(TTAError, match="not finite"):
        encode(tmp_path)
    assert not list(tmp_path.glob("shard-*"))


@pytest.mark.parametrize(
    "use",
    [
        lambda f, t: f @ t.T,
        lambda f, t: 100 * f @ t.T,
        lambda f, t: t[:2] @ f.transpose(1, 2),
        lambda f, t: f.mean(dim=1),
        lambda f, t: f.to(torch.float64),
        lambda f, t: (1 - f) * t[0] + -f / 2,
        lambda f, t: t[0] - f**2,
        lambda f, t: f > 0,
        lambda f, t: torch.einsum("ivd,cd->ivc", f, t),
        lambda f, t: torch.cat([f, f]),
        lambda f, t: torch.nn.functional.normalize(input=f, dim=1),
    ],
)
def test_features_act_as_a_tensor(use, flickr):
    whole = torch.stack([flickr.features[row] for row in range(len(flickr))])
    assert torch.equal(use(flickr.features, flickr.text_features), use(whole, flickr.text_features))


def test_a_bank_knows_its_kind_of_model_whatever_its_name(tiny_clip, pets, tmp_path):
    model = replace(tiny_clip, name="pocket-modern")
    bank = encode_dataset(load_dataset(pets), backbone=model, recipe=ViewRecipe(1))
    assert (bank.from_resnet, bank.from_vision_language_model) == (False, True)
    released = load_bank(POCKET_PHOTOS)  # its manifest has no such fields
    assert (released.from_resnet, released.from_vision_language_model) == (True, False)


def test_features_are_a_tensor_that_is_read_once_and_only_if_it_is_wanted(flickr):
    read = []
    rows = Rows(lambda row: read.append(row) or flickr.features[row], flickr.features.shape)
    bank = replace(flickr, feature_rows=rows)
    assert bank.take([5, 7]).features.shape == (2, 64, 512) and read == [5, 7]
    assert (bank.features == 0).shape == bank.features.shape and isinstance(
        bank.features, torch.Tensor
    )
    assert read == [5, 7, *range(12)]


def test_features_that_do_not_fit_the_memory_are_refused(flickr):
    with pytest.raises(TTAError, match=r"take\(rows\)"):
        replace(flickr, feature_rows=Rows(None, (10**7, 1024, 512))).features  # noqa: B018
