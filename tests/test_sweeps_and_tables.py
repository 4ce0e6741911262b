"""Tuning on validation images, and one table over several datasets."""

import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from conftest import CALTECH, POCKET_PHOTOS

import tta_lib
from tta_lib import TTAError, load_bank
from tta_lib.report import charts, latex
from tta_lib.report.tables import Bold, meaning
from tta_lib.support.errors import TTAWarning


def write_features(path, centre_right, few_right, all_right, images=40, seed=0):
    """Two classes and four views. So many images are right by view 0, the surest, and the mean."""
    rows = np.arange(images)[:, None]
    margins = np.where(rows < [centre_right, few_right, all_right], 1, -1) * [0.01, 0.04, 0.035]
    margins = np.concatenate([margins, margins[:, 2:]], axis=1)  # two views outweigh the surest
    rest = np.random.default_rng(seed).normal(size=(images, 1, 30))
    rest = np.broadcast_to(rest / np.linalg.norm(rest, axis=2, keepdims=True), (images, 4, 30))
    features = np.concatenate([margins[..., None], np.zeros((images, 4, 1)), rest], axis=2)
    text = np.eye(32)[:2]
    np.savez(path, image_features=features, labels=np.zeros(images, int), text_features=text)
    return path


def test_a_sweep_chooses_on_validation_and_reports_only_that_on_test(tta, tmp_path):
    validation = write_features(tmp_path / "val.npz", 30, 32, 36)
    test = write_features(tmp_path / "test.npz", 30, 40, 28, seed=1)  # where the other is better
    command = ["sweep", validation, "--method", "entropy", "--grid", "keep=0.25,1", "--test", test]
    status, output, errors = tta(
        *command, "--grid", "fuse=logits,logits", "--out", tmp_path / "out"
    )
    assert status == 0 and "warning" not in errors
    table = pd.read_csv(tmp_path / "out/sweep.csv")
    assert table[["keep", "accuracy", "chosen"]].values.tolist() == [
        [0.25, 80, False],
        [1, 90, True],
    ]
    best = json.loads((tmp_path / "out/best.json").read_text())
    assert best["options"] == {"keep": 1, "fuse": "logits"}
    assert [best[part]["accuracy"] for part in ("validation", "test")] == pytest.approx([90, 70])
    assert "--set entropy.keep=1" in output and "100.00 [" not in output
    assert (tmp_path / "out/sweep.png").stat().st_size > 5000


def test_a_sweep_leaves_out_shared_images_and_records_its_settings(flickr, tmp_path):
    shifted = load_bank("sample:clip-flickr-small-object").subset(5)
    with pytest.warns(TTAWarning, match="5 images of"):
        found = tta_lib.sweep(
            flickr,
            "sure",
            {"window": [1, 2]},
            shifted,
            options={"threshold": 0.5},
            seed=7,
            orders=1,
        )
    assert found.table.options.tolist() == ["threshold=0.5 window=1", "threshold=0.5 window=2"]
    assert found.test.results().seed.tolist() == [7, 7]
    bank = load_bank(write_features(tmp_path / "a.npz", 35, 35, 35))
    with pytest.warns(TTAWarning, match="4 images of a"):
        tta_lib.sweep(bank.take(range(24)), "entropy", {"keep": 1}, bank.take(range(20, 40)))


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({}, "this has 0"),
        ({"keep": []}, "this has 0"),
        ({"keep": np.linspace(0.1, 1, 1001)}, "this has 1,001"),
        ({"kep": [1]}, "Did you mean 'keep'"),
        ({"keep": [0.5, 2]}, "less than or equal to 1"),
    ],
)
def test_a_bad_grid(grid, message, flickr):
    with pytest.raises(TTAError, match=message):
        tta_lib.sweep(flickr, "entropy", grid)


@pytest.fixture
def two_datasets(tta, tmp_path):
    first = write_features(tmp_path / "a_50%.npz", 30, 32, 36)
    second = write_features(tmp_path / "b.npz", 16, 18, 14, images=20, seed=1)
    methods = ["--methods", "zero-shot,entropy,all-views,ceiling", "--out", tmp_path / "out"]
    status, output, errors = tta("evaluate", first, second, *methods)
    assert status == 0, errors
    return tmp_path / "out", output


def test_several_banks_make_a_papers_table(two_datasets):
    out, output = two_datasets
    assert len(pd.read_csv(out / "results.csv")) == 8
    assert pd.read_csv(out / "predictions.csv").dataset.value_counts().tolist() == [160, 80]
    table = pd.read_csv(out / "table.csv").set_index("method")
    assert table.loc["entropy", ["a_50%", "b", "mean", "gain"]].tolist() == [80, 90, 85, 7.5]
    # 2 fixed of 40 and of 20: half-widths of 100 * 1.96 * sqrt(3 / n - 4 / n^2) / sqrt(n).
    half = (7.952**2 + 14.956**2) ** 0.5 / 2
    assert (table.gain_high - table.gain_low)["entropy"] / 2 == pytest.approx(half, abs=0.02)
    bold = {
        line.split("|")[1].strip(): re.findall(r"\*\*(.+?)\*\*", line)
        for line in (out / "table.md").read_text().splitlines()[2:6]
    }
    assert bold == {
        "zero-shot": [],
        "entropy": ["90.00", "85.00"],
        "all-views": ["90.00"],
        "ceiling (oracle)": [],
    }
    assert (out / "table.tex").read_text().count(r"\textbf{") == 3
    pdf = (out / "gains.pdf").read_bytes()
    assert b"/Type3" not in pdf and b"/FontFile2" in pdf
    assert "entropy is not distinguishable from zero-shot on these 60 images" in output


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
def test_the_latex_compiles(two_datasets):
    page = r"\documentclass{article}\begin{document}\input{table.tex}\end{document}"
    subprocess.run(["pdflatex", "-halt-on-error", page], cwd=two_datasets[0], check=True)


def test_banks_of_one_name_stay_apart_and_shared_images_are_named(tta, refused, tmp_path):
    flags = ["--methods", "entropy", "--limit", 4, "--out", tmp_path]
    tta("evaluate", POCKET_PHOTOS, "sample:clip-photos", *flags)
    assert "share images" in (tmp_path / "table.md").read_text()
    assert pd.read_csv(tmp_path / "results.csv").dataset.is_unique
    assert "named twice" in refused("evaluate", "sample:clip-flickr", "sample:clip-flickr", *flags)


@pytest.mark.parametrize(
    ("gain", "expected"),
    [
        ((3, 1, 5), "m is better than b, by 3.0 points (+1.0 to +5.0)."),
        ((-3, -5, -1), "m is worse than b, by 3.0 points (-5.0 to -1.0)."),
        # Halving the interval takes 4 times the images, and good odds of seeing it twice that.
        ((2, -2, 6), "these 100 images; about 800 would settle a difference of 2.0 points."),
        ((0, -1, 1), "about 800 would settle a difference of 0.5 points."),
    ],
)
def test_what_a_result_means(gain, expected):
    row = dict(zip(("gain", "gain_low", "gain_high"), gain, strict=True))
    row = pd.Series(
        row | {"method": "m", "baseline": "b", "images": 100, "oracle": False, "changed": 9}
    )
    assert expected in meaning(row)


def test_warnings_and_an_empty_note(tta, tmp_path):
    flags = ["--set", "sure.window=2", "--limit", 20, "--out", tmp_path]
    _, output, errors = tta("evaluate", CALTECH, "--methods", "mta,sure,tda", *flags)
    assert re.findall(r"warning: (\S+) chooses among", errors) == ["mta"]
    assert "Caltech101's values" in output and not re.search("NaN|None|nan", output)


def test_a_sweep_saves_itself_resumes_and_draws_one_option_as_a_curve(
    flickr, monkeypatch, tmp_path
):
    drawn, real = [], charts.curves
    monkeypatch.setattr(charts, "curves", lambda t, *r, **k: drawn.append(t) or real(t, *r, **k))
    found = tta_lib.sweep(flickr, "entropy", {"keep": [0.1, 0.5, 1]}, store=tmp_path / "answers")
    found.save(tmp_path)
    assert drawn[0].x.tolist() == [0.1, 0.5, 1] and len(list(tmp_path.glob("answers/*"))) == 4
    assert json.loads((tmp_path / "best.json").read_text())["options"] == found.best


def test_the_reliability_diagram_is_made_of_the_eces_own_bins(two_datasets):
    bins, results = (pd.read_csv(two_datasets[0] / f"{n}.csv") for n in ("reliability", "results"))
    bins["error"] = bins.answers * (bins.accuracy - bins.confidence).abs() / bins.images
    errors = bins.groupby(["dataset", "method"], sort=False).error.sum()
    assert errors.tolist() == pytest.approx(results.ece.tolist(), abs=1e-3)
    assert (two_datasets[0] / "reliability.pdf").exists()


def test_the_users_names_are_in_the_table_and_nowhere_else(tta, refused, tmp_path):
    command = ["evaluate", write_features(tmp_path / "a.npz", 30, 32, 36), "--out", tmp_path]
    command += ["--methods", "zero-shot,entropy", "--name", "zero-shot=CLIP", "--name"]
    assert tta(*command, "a=R&D_1")[0] == 0
    table = (tmp_path / "table.tex").read_text()
    assert all(
        part in table for part in (r"\caption{", r"\label{tab:results}", r"R\&D\_1", "\nCLIP &")
    )
    assert pd.read_csv(tmp_path / "results.csv").method[0] == "zero-shot"
    assert "Did you mean 'entropy'" in refused(*command, "entropi=x")
    assert "one name" in refused(*command, "entropy=CLIP")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
@pytest.mark.parametrize("preamble", ["{article}", r"[twocolumn]{article}\usepackage{graphicx}"])
def test_a_large_table_fits_the_page(preamble, tmp_path):
    columns = {f"WIDE_Dataset_{n} (ViT-B/16, 50,000)": [Bold("100.00")] * 50 for n in range(11)}
    table = pd.DataFrame({"method": ["A METHOD WITH A LONG NAME (transductive)"] * 50} | columns)
    table["mean gain on zero-shot"] = "-10.00 [-12.00, -10.00]"
    (tmp_path / "table.tex").write_text(latex.floats(table, "A caption. " * 30, "tab:a"))
    page = rf"\documentclass{preamble}\begin{{document}}\input{{table.tex}}\end{{document}}"
    log = subprocess.check_output(["pdflatex", "-halt-on-error", page], cwd=tmp_path, text=True)
    assert "Overfull" not in log and "too large" not in log
