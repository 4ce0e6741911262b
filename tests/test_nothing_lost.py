"""Real processes, really stopped."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import class_folders, close, contents, pausing_tta

from tta_lib import load_bank
from tta_lib.bank import manifest
from tta_lib.regressor.stored import FORMAT_VERSION, load_regressor

FORMATS = Path(__file__).parent / "formats"


@pytest.fixture
def encode(tta, clip_folder, tmp_path):
    command = [
        "encode",
        class_folders(tmp_path / "pets", each=45),
        "--backbone",
        clip_folder,
        "--views",
        2,
    ]
    assert tta(*command, "--out", tmp_path / "expected")[0] == 0
    return [*map(str, command), "--out", str(tmp_path / "bank")]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(("stop", "status"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_a_stopped_encode_resumes_to_the_same_bank(tta, refused, encode, tmp_path, stop, status):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", pausing_tta(1), *encode], **pipes) as first:
        try:
            assert first.stdout.readline() == f"paused {first.pid}\n"
            assert "Another `tta encode` is writing" in refused(*encode)
        finally:
            first.send_signal(getattr(signal, stop))
        assert "Traceback" not in first.communicate()[1] and first.returncode == status
    assert tta(*encode)[0] == 0
    assert contents(tmp_path / "bank") == contents(tmp_path / "expected")


def test_a_full_disk_is_explained_and_then_resumed(tta, refused, encode, monkeypatch, tmp_path):
    room = iter(range(3))  # for the manifest, the text and one shard

    def sync(_):
        if next(room, None) is None:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        assert "No space left" in refused(*encode)
    assert len(contents(tmp_path / "bank")) == 3
    assert tta(*encode)[0] == 0
    assert contents(tmp_path / "bank") == contents(tmp_path / "expected")


@pytest.mark.parametrize("version", range(1, manifest.FORMAT_VERSION + 1))
def test_banks_of_every_format_open_whole(version):
    bank = load_bank(FORMATS / f"bank-v{version}")
    expected = np.load(FORMATS / f"bank-v{version}.npz")
    for name in ("features", "boxes", "labels", "text_features", "base_text_features"):
        close(getattr(bank, name)[:], expected[name], 1e-6)
    assert (bank.class_names, bank.logit_scale) == (["cat", "dog", "sea_lion"], 100)
    if version == 2:  # which is for banks with no labels
        assert not bank.is_labelled
        return
    if version == 3:  # which is for AugMix
        assert bank._manifest.recipe.augmix
        return
    assert load_bank(FORMATS / f"multi-label-bank-v{version}").labels.int().tolist() == [
        [1, 1],
        [0, 1],
        [1, 0],
        [1, 0],
    ]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_regressors_of_every_format_open_whole(version):
    regressor, bank = (
        load_regressor(FORMATS / f"regressor-v{version}"),
        load_bank(FORMATS / "bank-v1"),
    )
    predicted = regressor.predict((100 * bank.features[:, 0] @ bank.base_text_features.T).numpy())
    close(predicted, np.load(FORMATS / f"regressor-v{version}.npy"), 1e-6)
    assert regressor.fits(bank.base_text_features, 100)
