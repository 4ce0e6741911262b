import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import class_folders, contents

from tta_lib.regressor.stored import BUNDLED


def test_from_images_to_results(tta, refused, clip_folder, tmp_path):
    test, pool = (
        class_folders(tmp_path / "test"),
        class_folders(tmp_path / "pool", each=30, first_seed=3),
    )
    model = ["--backbone", clip_folder]
    assert tta("encode", test, "--out", tmp_path / "bank", "--views", 12, *model)[0] == 0
    assert tta("encode", pool, "--out", tmp_path / "pool-bank", "--views", 1, *model)[0] == 0

    evaluate = [
        "evaluate",
        tmp_path / "bank",
        "--out",
        tmp_path / "out",
        "--methods",
        "zero-shot, rta,ceiling,sure",
    ]
    assert "tta train" in refused(*evaluate)
    assert "trained for pocket-rn18" in refused(*evaluate, "--regressor", BUNDLED / "pocket-rn18")
    assert not (tmp_path / "out").exists()

    status, output, _ = tta(
        "train",
        tmp_path / "pool-bank",
        "--out",
        tmp_path / "trees",
        "--confidence",
        0,
        "--exclude",
        tmp_path / "bank",
    )
    assert status == 0 and "87 rows" in output and "3 were test images" in output
    status, output, _ = tta(
        *evaluate,
        "--regressor",
        tmp_path / "trees",
        "--prompts",
        "ensemble-7",
        "--set",
        "sure.window=2",
    )
    assert status == 0 and "ceiling (oracle)" in output

    results = pd.read_csv(tmp_path / "out" / "results.csv")
    assert {"method", "images", "accuracy", "ci_low", "ci_high", "ece", "views_used"} <= set(
        results
    )
    assert results.views_used.tolist() == [1, 12, 12, 1]
    assert (results.options[3], results.prompts[0]) == ("window=2", "ensemble-7")
    assert len(pd.read_csv(tmp_path / "out" / "predictions.csv")) == 6 * 4 * 3


def test_rta_runs_with_no_set_up(tta, tmp_path):
    assert (
        tta("evaluate", "sample:clip-flickr", "--methods", "rta", "--limit", 9, "--out", tmp_path)[
            0
        ]
        == 0
    )
    assert pd.read_csv(tmp_path / "results.csv").images.tolist() == [9]


def test_accuracy_on_a_feature_file(tta, refused, tmp_path):
    path = tmp_path / "f.npz"
    np.savez(
        path, image_features=np.eye(2)[[0, 0, 1, 1]], labels=[0, 0, 1, 0], text_features=np.eye(2)
    )
    assert tta("evaluate", path, "--methods", "zero-shot", "--out", tmp_path)[0] == 0
    assert pd.read_csv(tmp_path / "results.csv").loc[0, ["accuracy", "ece"]].tolist() == [75, 25]
    before = contents(tmp_path)
    assert "base_text_features" in refused("evaluate", path, "--methods", "rta", "--out", tmp_path)
    assert "feature file" in refused(
        "evaluate", path, "--methods", "sure", "--prompts", "basic", "--out", tmp_path
    )
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate nowhere --methods sure", "no bank at nowhere"),
        ("evaluate pets --methods sure", "not a bank"),
        ("evaluate sample:flikr --methods sure", "Did you mean 'clip-flickr'"),
        ("evaluate sample:clip-flickr --methods shure", "Did you mean 'sure'"),
        ("evaluate sample:clip-flickr --methods ,", "No method"),
        ("evaluate sample:clip-flickr --methods sure --set sure.window", "METHOD.OPTION=VALUE"),
        ("evaluate sample:clip-flickr --methods sure --set rta.keep=1", "methods being run"),
        ("evaluate sample:clip-flickr --methods sure --set sure.window=big", "valid integer"),
        ("evaluate sample:clip-flickr --methods sure --set sure.logit_scale=3", "Unknown option"),
        ("evaluate sample:clip-flickr --methods sure --orders 0", "from 1 to 100"),
        ("evaluate sample:clip-flickr --methods sure --orders x", "--orders"),
        ("evaluate sample:clip-flickr --methods sure --views 65", "has 64 views"),
        ("evaluate sample:clip-flickr --methods sure --baseline rta", "Add it to --methods"),
        ("evaluate sample:clip-flickr --methods sure --device cuda:99", "not available"),
        ("evaluate sample:clip-flickr --methods rta --regressor nowhere", "no regressor at"),
        ("encode nowhere", "no folder at"),
        ("encode pets/cat --classes only.txt", "no file at only.txt"),
        ("encode pets --views 0", "views must be"),
        ("encode pets --limit 0", "limit must be"),
        ("encode pets --engine fast", "Unknown engine"),
        ("encode pets --shift blur", "Unknown shift"),
        ("encode pets --prompts fancy", "Unknown prompts"),
        ("encode pets --classes nowhere.txt", "no file at"),
        ("train sample:clip-photos", "Train on more images"),
        ("train sample:clip-photos --confidence 2", "from 0 to 1"),
        ("reproduce --profile desktop", "Unknown profile"),
        ("reproduce --profile laptop", "pass --data"),
        ("reproduce --profile laptop --data nowhere", "no folder at"),
        ("reproduce --profile laptop --data pets/cat", "holds no dataset"),
        ("reproduce --backbone RN50", "use the laptop profile"),
        ("reproduce --only 42", "Unknown notebook"),
        ("reproduce --set kep=0.2", "Did you mean 'keep'"),
        ("reproduce --set keep=2", "less than or equal to 1"),
        ("reproduce --set progress=perhaps", "valid boolean"),
        ("reproduce --set view_counts=[8,x]", "view_counts"),
        ("reproduce --set views=128", "has 64 views"),
    ],
)
def test_bad_input_gets_one_message_and_no_output(refused, pets, monkeypatch, command, message):
    monkeypatch.chdir(pets.parent)
    assert message in refused(*command.split(), "--out", "out")
    assert [path.name for path in pets.parent.iterdir()] == ["pets"]


def test_out_must_not_be_a_file(refused, pets):
    assert "is a file" in refused(
        "evaluate", "sample:clip-flickr", "--methods", "sure", "--out", pets / "cat/000.png/x"
    )


def test_the_module_is_the_same_program(tmp_path):
    command = [sys.executable, "-m", "tta_lib", "train", "nowhere", "--out", "x"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (
        done.returncode == 1 and done.stderr.startswith("error: ") and done.stderr.count("\n") == 1
    )
