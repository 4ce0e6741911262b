"""The benchmark's arithmetic and its checks. No test here depends on how long anything takes."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import TINY_CLIP, save_clip

from tta_lib import compare, load_bank
from tta_lib.commands.benchmarks import encoding, gpu, memory, methods, models, study, sure, text
from tta_lib.commands.benchmarks.timing import Timing, cost, speed_up
from tta_lib.evaluate import results
from tta_lib.report.tables import to_csv, write_csv

CPU = torch.device("cpu")


def test_a_speed_up_is_a_ratio_of_medians():
    baseline, ours = (Timing(np.array(s), None) for s in ([4.0, 6, 50], [2.0, 1, 5]))
    row = speed_up("work", "model", baseline, ours, 2, "")
    assert [row[k] for k in ("baseline_ms", "ms", "ratio", "lowest", "highest")] == [
        3000,
        1000,
        3,
        2,
        10,
    ]


def test_every_engine_is_timed_and_checked(tta, pets, resnet_folder, monkeypatch, tmp_path):
    # A clock on which the contenders' turns take 6, 3, 2, 1.5, ... seconds, in every round.
    def take_turns(title, contenders, repeats):
        turns = enumerate(contenders.items(), 1)
        return {name: Timing(np.full(repeats, 6 / turn), work()) for turn, (name, work) in turns}

    monkeypatch.setattr(encoding, "take_turns", take_turns)
    monkeypatch.setattr(encoding, "cpu_has_bfloat16", lambda: False)
    flags = ["--backbone", resnet_folder, "--data", pets, "--views", 4, "--device", "cpu"]
    status, output, errors = tta("bench", "--only", "encoding", *flags, "--out", tmp_path / "out")
    assert status == 0 and "threads, device cpu" in output, errors
    table = pd.read_csv(tmp_path / "out/speed.csv")
    assert [work.split()[0] for work in table.work] == ["torch", "onnx", "int8", "RTA's"]
    assert (
        table.ratio[:3].tolist() == [2, 3, 4] and table.baseline_ms[:3].tolist() == [6000 / 4] * 3
    )
    assert all(float(check.split()[-1]) >= 0.9999 for check in table.check[:2])


def test_the_baselines_do_the_same_work_as_ours(monkeypatch, tmp_path):
    assert sure.sure_rows(CPU, 1, steps=30)[0]["check"] == "30 of 30 answers the same"
    config = TINY_CLIP | {"text_cfg": TINY_CLIP["text_cfg"] | {"context_length": 77}}
    monkeypatch.setitem(
        models.OPENAI_MODELS, "ViT-B/16", f"local-dir:{save_clip(tmp_path, 0, config)}"
    )
    assert float(text.text_row(CPU, 1, classes=2)["check"].split()[-1]) < 1e-5


def test_a_study_is_timed_fresh_finished_and_ten_times_as_large(tmp_path):
    again, scaling = study.study_rows(CPU, 1, tmp_path, images=8)
    assert again["check"] == "the same tables" and " MB" in scaling["check"]
    assert sorted(len(list(store.iterdir())) for store in tmp_path.iterdir()) == [7, 61, 61]


def test_two_engines_are_compared_on_the_same_views(tta, refused, pets, clip_folder, tmp_path):
    for name, flags in {"a": [], "b": ["--engine", "float16"], "c": ["--seed", 1]}.items():
        tta(
            "encode",
            pets,
            "--backbone",
            clip_folder,
            "--views",
            2,
            "--out",
            tmp_path / name,
            *flags,
        )
    assert tta("bench", "--compare", tmp_path / "a", tmp_path / "b", "--out", tmp_path)[0] == 0
    table = pd.read_csv(tmp_path / "accuracy.csv")
    assert list(table.method) == ["zero-shot", "entropy"] and set(table.engine) == {"float16"}
    assert "seed (0, now 1)" in refused("bench", "--compare", tmp_path / "a", tmp_path / "c")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--only", "txet"], "Did you mean 'text'"),
        (["--repeats", 0], "--repeats: it must be"),
        (["--sizes", "10k"], "whole numbers"),
        (["--data", "nowhere"], "no folder at nowhere"),
    ],
)
def test_bad_flags(refused, flags, message):
    assert message in refused("bench", *flags)


def test_evaluating_a_larger_bank_takes_no_more_memory(monkeypatch, tmp_path):
    # glibc then hands large blocks straight back, so that the peak is of what is really held.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")
    peaks = [
        memory.measure(
            "evaluate",
            memory.repeated_bank(tmp_path / str(size), size),
            *("--methods", "zero-shot", "--out", tmp_path / "out"),
        )["peak_MB"]
        for size in (64, 6400)
    ]
    features = 6400 * 64 * 512 * 2 / 1e6
    assert peaks[0] > 100 and peaks[1] - peaks[0] < features / 10
    assert len(pd.read_csv(tmp_path / "out/predictions.csv")) == 6400


def test_predictions_written_in_parts_are_the_whole_table(monkeypatch, tmp_path):
    comparison = compare(
        load_bank("sample:clip-stream").subset(30), ["zero-shot", "sure"], orders=2
    )
    whole = to_csv(comparison.predictions())
    monkeypatch.setattr(results, "_ROWS_AT_ONCE", 7)
    write_csv(comparison.prediction_parts(), tmp_path / "parts.csv")
    assert (tmp_path / "parts.csv").read_text() == whole


def test_the_gpu_comparison_runs_on_the_cpu_device_too(pets, tiny_clip, monkeypatch):
    def take_turns(title, contenders, repeats):
        seconds = {"usual": 12, "alone": 2, "float16": 2.5}
        return {n: Timing(np.array([seconds[n]]), work()) for n, work in contenders.items()}

    monkeypatch.setattr(gpu, "take_turns", take_turns)
    (ours,) = gpu.gpu_rows(tiny_clip, sorted(pets.glob("*/*")) * 2, 3, 1)
    assert ours["ratio"] == 4.8 and ours["check"].startswith("80% of")
    assert float(ours["check"].split()[-1]) > 0.999


def test_a_cost_is_a_speed_up_the_other_way_up():
    unit, ours = (Timing(np.array(s), None) for s in ([2.0, 1, 5], [4.0, 6, 50]))
    assert cost("work", "model", unit, ours, 1)["check"] == "costs 3.00 [2.00, 10.00] of it"
    assert methods.method_rows(CPU, 1, images=3)[0]["check"] == "21 of 21 answers the same"
