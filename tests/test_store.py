"""A study keeps each cell as it ends, and computes again only what has changed."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import contents
from test_streams import saved

import tta_lib
from tta_lib import Method, compare, load_bank
from tta_lib.bank import feature_files
from tta_lib.evaluate import comparison, fingerprints

PLUGIN = """
import os, pathlib, tta_lib
from {neighbour} import SHIFT

@tta_lib.register_method("mine")
class Mine(tta_lib.Method):
    streaming = True

    def score(self, views, boxes):
        with pathlib.Path(__file__).with_name("log").open("a") as log:
            if log.tell() == int(os.environ.get("STOP_AT", -1)):
                os._exit(9)
            log.write(".")
        return self.logits(views[0]).roll(SHIFT)
"""


@pytest.fixture
def bank(tmp_path):
    return saved(tmp_path / "a.npz", np.arange(40) % 20)


@pytest.fixture
def computed(monkeypatch, tmp_path):
    """Compare with a store, check the result against none, and give the cells that ran."""
    ran, real = [], comparison.outcomes_on
    monkeypatch.setattr(comparison, "outcomes_on", lambda b, m, *r: ran.extend(m) or real(b, m, *r))

    def run(bank, methods, **how):
        expected = compare(bank, methods, **how).results()
        ran.clear()
        assert compare(bank, methods, store=tmp_path / "answers", **how).results().equals(expected)
        return sorted(ran)

    return run


def test_only_what_the_store_lacks_is_computed(computed, bank):
    assert computed(bank, "tda", orders=2) == ["tda", "tda", "zero-shot"]
    assert computed(replace(bank, name="renamed"), {"relabelled": "tda"}, orders=2) == []
    assert computed(bank, {"tda": ("tda", {"alpha": 2.0})}, orders=3) == ["tda"]  # its default
    assert computed(bank, "tda", orders=1, stream="shuffled, bursts") == ["tda"]
    assert computed(bank, {"tda": ("tda", {"alpha": 3})}, orders=1) == ["tda"]
    assert computed(bank, "tda", orders=1, seed=1) == ["tda"]


def test_all_of_a_banks_content_is_in_the_key(computed, flickr):
    assert computed(flickr, "entropy") == ["entropy", "zero-shot"]
    assert computed(flickr.take(), "entropy") == []
    edited = flickr.take()
    edited.features[0] = edited.features[1]
    others = [flickr.take(views=8), flickr.subset(11), edited, replace(flickr, box_rows=None)]
    others += [replace(flickr, logit_scale=40), replace(flickr, labels=flickr.labels.flip(0))]
    others += [replace(flickr, text_features=flickr.text_features.roll(1, 1))]
    for other in others:
        assert computed(other, "entropy") == ["entropy", "zero-shot"]


def test_a_regressor_and_a_named_file_are_in_the_key(computed, flickr, tmp_path):
    class Column:
        def __init__(self, index):
            self.index = index

        def predict(self, rows):
            return rows[:, self.index]

    computed(flickr, "rta")
    found = [computed(flickr, "rta", regressor=each) for each in (None, *map(Column, [0, 0, 1]))]
    assert found == [[], ["rta"], [], ["rta"]]

    @tta_lib.register_method("shifted")
    class Shifted(Method):
        def __init__(self, text_features, logit_scale, file: str = ""):
            super().__init__(text_features, logit_scale)
            self.shift = int(Path(file).read_text())

        def score(self, views, boxes):
            return self.logits(views[0]).roll(self.shift)

    for text, expected in [("0", ["m"]), ("0", []), ("1", ["m"])]:
        (tmp_path / "shift").write_text(text)
        assert computed(flickr, {"m": ("shifted", {"file": str(tmp_path / "shift")})}) == expected


def test_a_notebooks_own_code_is_known_by_what_it_uses(computed, flickr):
    def selector(source, **others):
        exec(f"def costs(views, logits, boxes):\n    return {source}", others)
        return {"own": ("entropy", {"selector": others["costs"]})}

    computed(flickr, selector("logits[:, n]", n=0))
    assert computed(flickr, selector("logits[:, n]  # reworded", n=0, plot="another")) == []
    assert computed(flickr, selector("logits[:, n]", n=1)) == ["own"]
    assert computed(flickr, selector("-logits[:, n]", n=1)) == ["own"]
    for _ in range(2):  # what cannot be looked into is never taken from the store
        assert computed(flickr, selector("logits[:, next(n, 0)]", n=(x for x in ()))) == ["own"]


def test_a_methods_code_is_in_the_key_and_a_plot_or_a_comment_is_not(monkeypatch, tmp_path):
    ignored = shutil.ignore_patterns("samples", "__pycache__")
    shutil.copytree(Path(tta_lib.__file__).parent, tmp_path / "tta_lib", ignore=ignored)
    monkeypatch.setattr(fingerprints, "_ROOT", tmp_path)

    def after(file, line):
        with (tmp_path / "tta_lib" / file).open("a") as source:
            source.write(f"\n{line}\n")
        fingerprints._source.cache_clear(), fingerprints.library_code.cache_clear()
        return fingerprints.library_code("tta_lib.methods.sure_fast")

    try:
        first = after("report/charts.py", "")
        assert first == after("report/charts.py", "x = 1") == after("baselines/tda.py", "x = 1")
        assert first == after("methods/sure.py", '# a remark\n"""And\nprose."""')
        assert first != after("methods/sure_graph.py", "x = 1")
    finally:
        fingerprints._source.cache_clear(), fingerprints.library_code.cache_clear()


def test_another_cpus_rounding_changes_no_key(computed, bank, flickr, monkeypatch, tmp_path):
    computed(bank, "zero-shot"), computed(flickr, "zero-shot")
    exact = feature_files.unit_tensor
    monkeypatch.setattr(feature_files, "unit_tensor", lambda array: exact(array) * (1 + 2e-7))
    for other in (load_bank(tmp_path / "a.npz"), load_bank("sample:clip-flickr").subset(12)):
        assert compare(other, "zero-shot", store=tmp_path / "answers", compute=False).names
    other.text_features[0, 0] += 1
    assert not compare(other, "zero-shot", store=tmp_path / "answers", compute=False).names


def test_a_damaged_cell_is_computed_again(computed, bank, tmp_path):
    computed(bank, "zero-shot")
    (cell,) = (tmp_path / "answers").iterdir()
    whole = cell.read_bytes()
    assert len(pd.read_parquet(cell)) == 40
    flipped = whole[:60] + bytes([whole[60] ^ 1]) + whole[61:]
    for damaged in (
        b"",
        whole[:-9],
        flipped,
        whole.replace(b'"oracle": false', b'"oracle": true '),
    ):
        cell.write_bytes(damaged)
        assert computed(bank, "zero-shot") == ["zero-shot"]
    computed(bank, "tda", orders=1)
    shutil.copy(next(path for path in cell.parent.iterdir() if path != cell), cell)
    assert computed(bank, "zero-shot") == ["zero-shot"]


def test_a_kill_loses_one_cell_and_an_edited_plugin_is_noticed(tta, bank, monkeypatch, tmp_path):
    neighbour, log, out = tmp_path / "shift_of_mine.py", tmp_path / "log", tmp_path / "out"
    (tmp_path / "mine.py").write_text(PLUGIN.format(neighbour=neighbour.stem))
    neighbour.write_text("SHIFT = 0\n")
    command = ["evaluate", tmp_path / "a.npz", "--methods", "zero-shot", "--out", out]
    command += ["--plugin", tmp_path / "mine.py", "--stream", "shuffled,bursts", "--orders", "2"]
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "90")  # in the third of four cells
        assert subprocess.run([sys.executable, "-m", "tta_lib", *command]).returncode == 9

    def calls():
        log.write_text("")
        sys.modules.pop(neighbour.stem, None)
        assert tta(*command)[0] == 0
        return len(log.read_text())

    assert calls() == 80
    results, first = pd.read_csv(out / "results.csv"), contents(out)
    assert results.stream.tolist() == ["shuffled"] * 2 + ["bursts"] * 2
    assert len(pd.read_csv(out / "predictions.csv").groupby(["stream", "method", "order"])) == 8
    assert calls() == 0 and contents(out) == first
    neighbour.write_text("SHIFT = 1  # edited\n")
    assert calls() == 160 and pd.read_csv(out / "results.csv").gain[1] < -20

    assert tta(*command[:6])[0] == 0  # the tables show what this command asked for
    assert pd.read_csv(out / "results.csv").method.tolist() == ["zero-shot"]


def test_finished_cells_are_not_held_in_memory(bank, tmp_path):
    run = compare(bank, "tda", orders=2, store=tmp_path / "answers")
    assert all(cell.outcome is None for cells in run.outcomes.of.values() for cell in cells)
    assert compare(
        bank, ["tda", "sure"], orders=2, store=tmp_path / "answers", compute=False
    ).names == ["tda"]


def test_scores_for_map_come_back_whole(computed):
    bank = load_bank(Path(__file__).parent / "formats/multi-label-bank-v1")
    assert [computed(bank, "entropy") for _ in range(2)] == [["entropy", "zero-shot"], []]
    expected = 100 * bank.centres() @ bank.text_features.T
    assert torch.allclose(
        torch.tensor(compare(bank, "zero-shot").outcomes["zero-shot"].scores[0]), expected
    )


def test_a_copy_under_another_name_counts_once_in_a_mean(bank, tmp_path):
    other = saved(tmp_path / "b.npz", np.arange(60) % 20, seed=5)
    copy = load_bank(shutil.copy(tmp_path / "a.npz", tmp_path / "copy.npz"))
    twice, once = (compare(each, "tda").means() for each in ([bank, other, copy], [bank, other]))
    assert twice.equals(once) and once.images.item() == 100


def test_what_gets_shared_names_no_folder(tta, tmp_path):
    files = [tmp_path / "private" / season / "test.npz" for season in ("spring", "autumn")]
    for seed, file in enumerate(files):
        file.parent.mkdir(parents=True)
        saved(file, np.arange(40) % 20, seed)
    assert tta("evaluate", *files, "--methods", "zero-shot", "--out", tmp_path / "out")[0] == 0
    written = (path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))
    assert not any(b"private" in content for content in written)
    names = pd.read_csv(tmp_path / "out/results.csv").dataset.tolist()
    assert names == ["test in spring/test.npz", "test in autumn/test.npz"]
