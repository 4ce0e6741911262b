"""What a command does without the heavy libraries."""

import subprocess
import sys

import pytest
import torch
from conftest import close

from tta_lib import TTAError
from tta_lib.models import catalogue, remembered

PREDICT = ["predict", ".", "--classes", "a,b"]


@pytest.mark.parametrize(
    "command",
    [
        ["evaluate", "nowhere", "--methods", "entropy"],
        ["evaluate", "sample:clip-flicker", "--methods", "entropy"],
        ["evaluate", "sample:clip-flickr", "--methods", "rta, entorpy"],
        ["evaluate", "sample:clip-flickr", "--methods", "rta", "--device", "gpu"],
        ["train", "nowhere"],
        ["encode", "nowhere"],
        ["encode", ".", "--engine", "int4"],
        ["predict", "nowhere", "--classes", "a,b"],
        [*PREDICT, "--backbone", "ViT-B16"],
        [*PREDICT, "--method", "adaptiv"],
    ],
)
def test_a_slip_gets_the_same_refusal_before_torch_loads(command, refused, pets, monkeypatch):
    monkeypatch.chdir(pets)
    command = [*command, "--out", "../out.csv"]
    code = "import sys, tta_lib.cli as c; print(c.main(sys.argv[1:]), 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, *command], capture_output=True, text=True)
    assert done.stdout.split() == ["1", "False"] and done.stderr == refused(*command)


def test_a_remembered_backbone_loads_only_for_what_is_new(tiny_clip, monkeypatch, tmp_path):
    loads, commit = [], ["first"]
    monkeypatch.setenv("TTA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(catalogue, "load_backbone", lambda *_: loads.append(1) or tiny_clip)
    monkeypatch.setattr(remembered, "try_to_load_from_cache", lambda *_: commit[0])

    def loads_for(*names):
        loads.clear()
        model = remembered.remembered_backbone("RN50", "cpu")
        assert (model.fingerprint, model.is_vit) == (tiny_clip.fingerprint, True)
        close(model.encode_classes(names), tiny_clip.encode_classes(names), 0)
        return len(loads)

    assert [loads_for("a", "b"), loads_for("a", "b"), loads_for("b", "a")] == [1, 0, 1]
    for file in tmp_path.glob("backbones/*"):
        file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert [loads_for("a", "b"), loads_for("a", "b")] == [1, 0]
    commit[0] = "second"
    assert loads_for("a", "b") == 1

    stale = remembered.remembered_backbone("RN50", "cpu")
    assert stale.image_size == 32 and stale.device == torch.device("cpu")
    monkeypatch.setitem(vars(tiny_clip), "fingerprint", "other weights")
    with pytest.raises(TTAError, match="were just updated"):
        stale.encode_classes(["new"])


def test_a_second_labelling_imports_no_model_library(tta, pets, tmp_path):
    command = ["predict", pets, "--classes", "cat,dog", "--backbone", "pocket-rn18", "--views", 2]
    command += ["--device", "cpu"]
    status, _, errors = tta(*command, "--out", tmp_path / "cold.csv")
    if "Could not get" in errors:
        pytest.skip("pocket-rn18 cannot be downloaded here")
    code = "import sys, tta_lib.cli as c; c.main(sys.argv[1:]); print(*sys.modules)"
    arguments = map(str, [*command, "--out", tmp_path / "warm.csv"])
    loaded = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).split()
    assert status == 0 and not {"timm", "transformers", "open_clip", "torchvision"} & set(loaded)
    assert (tmp_path / "warm.csv").read_text() == (tmp_path / "cold.csv").read_text()
