"""An odd value or file gives a result or one message."""

import json
import shutil
import subprocess
import sys
import time
import typing
import warnings

import numpy as np
import psutil
import pytest
from conftest import close, unit

from tta_lib import TTAError, compare, load_bank, registry
from tta_lib.evaluate import building
from tta_lib.support.paths import SAMPLES


def numbers_of(name):
    options = building._parameters(name).items()
    return {n: p.annotation for n, p in options if type(p.default) in (int, float)}


@pytest.mark.parametrize("name", list(registry.METHODS))
def test_every_numeric_option_has_bounds(name):
    for option in numbers_of(name):
        for value in ("1e300", "-1e300", "9" * 30, "2020-13-45", "nan"):
            with pytest.raises(TTAError, match=f"{option} cannot be"):
                building.check_options(name, {option: value})


@pytest.mark.parametrize(
    "name",
    [
        "sure",
        "sure-plus",
        "collection",
        "adaptive",
        "stata",
        "adapt-set",
        "mta",
        "tda",
        "dota",
        "adapt",
        "dpe",
        "bca",
        "dmn",
        "tps",
    ],
)
def test_a_method_runs_or_explains_at_each_bound(name, tmp_path):
    arrays = {"image_features": unit(20, 3, 24), "text_features": unit(4, 24, seed=1)}
    np.savez(tmp_path / "x.npz", **arrays, labels=np.arange(20) % 4)
    bank, ran = load_bank(tmp_path / "x.npz"), 0
    for option, hint in numbers_of(name).items():
        for bound in typing.get_args(hint)[1].metadata:
            value = getattr(bound, "ge", getattr(bound, "le", None))
            if value is not None and (option, value) != ("rounds", 1000):
                try:
                    with warnings.catch_warnings(action="ignore"):
                        compare(bank, {name: (name, {option: value})}, orders=1)
                    ran += 1
                except TTAError as error:
                    assert "not finite" in str(error) or "cannot invert" in str(error)
    assert ran >= len(numbers_of(name))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--orders 1000000", "from 1 to 100"),
        (f"--seed {2**70}", "--seed"),
        ("--set sure.window=3 --set sure.window=4", "more than once"),
    ],
)
def test_flags_are_bounded(refused, tmp_path, flags, cause):
    command = ("evaluate", "sample:clip-photos", "--methods", "sure", "--out", tmp_path)
    assert cause in refused(*command, *flags.split())


@pytest.mark.parametrize("only", ["07,", ",07", ""])
def test_an_empty_part_names_no_notebook(refused, only, tmp_path):
    assert "Unknown notebook ''" in refused("reproduce", "--only", only, "--out", tmp_path)


@pytest.mark.parametrize("factor", [1e20, 1e-25, 1e200, 1e-200])
def test_a_features_length_does_not_matter(tmp_path, factor):
    features = unit(3, 8).double().numpy()
    arrays = {"image_features": factor * features, "text_features": factor * features}
    np.savez(tmp_path / "x.npz", **arrays, labels=np.arange(3))
    close(load_bank(tmp_path / "x.npz").features[:, 0], features, 1e-6)


def test_a_feature_file_has_the_limit_on_views(tmp_path):
    arrays = {"image_features": np.ones((1, 1025, 2)), "text_features": np.eye(2), "labels": [0]}
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(TTAError, match="the limit is 1,024"):
        load_bank(tmp_path / "x.npz")


def test_an_odd_manifest_is_named(tmp_path):
    bank = shutil.copytree(SAMPLES / "banks/clip-photos", tmp_path / "bank")
    manifest = json.loads((bank / "manifest.json").read_text())
    manifest["images"][1][1] = [0, 1]
    for text in ("[" * 100_000 + "]" * 100_000, "9" * 5000, json.dumps(manifest)):
        (bank / "manifest.json").write_text(text)
        with pytest.raises(TTAError, match=r"manifest\.json"):
            load_bank(bank)


def test_dota_takes_the_memory_that_its_limit_counts():
    code = """
import psutil, torch, tta_lib
text = torch.nn.functional.normalize(torch.randn(150, 512))
method = tta_lib.make_method("dota", text)
method.step(text[:1])
before = psutil.Process().memory_info().rss
for start in range(0, 150, 10):
    method.step(text[start : start + 1])
    method.learn(text[start : start + 10], torch.eye(150)[start : start + 10])
print(psutil.Process().memory_info().rss - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) < 1.2 * 4 * 150 * 512**2


@pytest.mark.slow
def test_no_kernel_outlives_a_terminated_run(tmp_path):
    command = [sys.executable, "-m", "tta_lib", "reproduce", "--only", "00,07", "--out", tmp_path]
    run, deadline = psutil.Popen(command, stdout=subprocess.DEVNULL), time.time() + 120
    while not any("ipykernel_launcher" in p.cmdline() for p in run.children(recursive=True)):
        assert run.poll() is None and time.time() < deadline
        time.sleep(0.2)
    started = run.children(recursive=True)
    run.terminate()
    _, left = psutil.wait_procs([run, *started], timeout=3)
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []
