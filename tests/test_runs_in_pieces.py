"""A long run: planned first, stopped on the way, and added to later."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import miniatures
import pandas as pd
import pytest
from conftest import class_folders, close, contents
from packing import rows_of, write_parquet, write_shards

from tta_lib import TTAError, load_bank
from tta_lib.evaluate import compare
from tta_lib.reproduce import finished, pieces
from tta_lib.reproduce.lesson import Reproduction


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TTA_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def data(tmp_path):
    class_folders(tmp_path / "data/folder")
    write_parquet(
        tmp_path / "data/hub/test-0.parquet", *rows_of(class_folders(tmp_path / "a", first_seed=10))
    )
    write_shards(tmp_path / "data/shards", *rows_of(class_folders(tmp_path / "b", first_seed=20)))
    return tmp_path / "data"


def test_a_dry_run_names_every_fault_at_once_and_writes_nothing(tta, data, clip_folder, tmp_path):
    miniatures.split_dataset(
        data / "dtd", "images", data / "dtd/split_zhou_DescribableTextures.json"
    )
    command = [
        "reproduce",
        "--profile",
        "paper",
        "--data",
        data,
        "--out",
        tmp_path / "out",
        "--dry-run",
    ]
    before = sorted(tmp_path.rglob("*"))
    status, output, errors = tta(*command, "--backbone", clip_folder)
    assert status == 0, errors
    for said in (
        "hub: 6 images",
        "shards: 6 images",
        "ImageNet-12K",
        "30,000,000 prompts",
        "disk, GB",
    ):
        assert said in output
    assert sorted(tmp_path.rglob("*")) == before

    (data / "shards/test/1.tar").unlink()
    (data / "folder/cat/000.png").write_text("broken")
    miniatures.write(tmp_path / "sentences/dtd.json", '{"alpha": "A.", "gamma": "G."}')
    status, _, errors = tta(
        *command, "--backbone", tmp_path / "a", "--set", f"cupl={tmp_path}/sentences"
    )
    assert status == 1
    for said in (
        "2 shards",
        "000.png: not an image",
        "not a model's folder",
        "descriptions of beta fish",
    ):
        assert said in errors


def test_a_method_runs_once_for_the_same_images_code_and_options(flickr, monkeypatch):
    ran, real = [], finished.outcomes_on
    monkeypatch.setattr(
        finished, "outcomes_on", lambda b, m, *rest: ran.extend(m) or real(b, m, *rest)
    )

    def computed(bank=flickr, keep=0.1, **how):
        ran.clear()
        methods = {"tda": "tda", "rta": ("rta", {"keep": keep})}
        run = compare(bank, methods, _run=finished.outcomes_once, **how)
        assert run.results().equals(compare(bank, methods, **how).results())
        return set(ran)

    class Constant:
        def predict(self, rows):
            return rows[:, 0] * 0

    everything = {"zero-shot", "rta", "tda"}
    assert [computed(), computed(), computed(keep=0.5)] == [everything, set(), {"rta"}]
    assert [computed(seed=1), computed(regressor=Constant())] == [{"tda"}, {"rta"}]
    for other in (flickr.take(views=8), flickr.subset(11), replace(flickr, logit_scale=40.001)):
        assert computed(other) == everything
    monkeypatch.setattr(finished, "_software", lambda: "other code")
    assert computed() == everything


def test_pieces_from_two_places_give_the_table_of_one_run(tmp_path):
    whole = load_bank("sample:clip-stream")
    parts = {"a": range(40), "b": range(30, 90), "c": range(100, 150)}  # a and b share images

    def run(names, out, orders=2):
        lesson = Reproduction(
            "05", out=tmp_path / out, pieces=tmp_path / out / "pieces", orders=orders
        )
        banks = [replace(whole.take(parts[name]), name=name, benchmark=None) for name in names]
        lesson._banks = {role: [] for role in ("views", "features", "tuning", "regression")}
        lesson._banks["stream"] = banks
        trials = lesson.trials(banks, {"SURE": "sure"})
        lesson.paper_table("sure_table02", "", trials.cells(["SURE"]), shown=False)
        lesson.evidence("sure-cross", trials.gains("SURE"))
        lesson.keep_pieces()
        table = pd.read_csv(tmp_path / out / "tables/sure_table02.csv").dropna(subset="measured")
        evidence = pd.read_json(tmp_path / out / "evidence/sure-cross.json").set_index("dataset")
        assert evidence.image_group.nunique() == len(evidence) - ({"a", "b"} <= set(evidence.index))
        return table.sort_values("dataset")[["measured", "ci_low", "ci_high"]].to_numpy()

    expected = run("abc", "one")
    run("a", "here"), run("b", "there")
    for piece in tmp_path.glob("there/pieces/*"):
        shutil.copy(piece, tmp_path / "here/pieces")
    close(run("c", "here"), expected)
    assert len(expected) == 4 and json.loads(piece.read_text())["format_version"] == 1

    with pytest.raises(TTAError, match=r"results of a from other orders \(2, now 3\)"):
        run("c", "here", orders=3)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(TTAError, match="from other code"):
        patch.setattr(pieces, "code_hash", lambda: "other")
        run("c", "here")


@pytest.mark.parametrize("version", range(1, pieces.FORMAT_VERSION + 1))
def test_pieces_of_every_format_open_whole(version, monkeypatch):
    monkeypatch.setattr(pieces, "made_with", lambda *_: {})
    folder = Path(__file__).parent / f"formats/pieces-v{version}"
    (piece,) = pieces.earlier_pieces(folder, "05", None, [], [])
    assert piece.rows == json.loads(next(folder.iterdir()).read_text())["rows"]
    assert (piece.backbone, piece.rows["sure_table02"][0]["measured"]) == ("RN50", 87.5)


FAILING = """
import os, pathlib, tta_lib

@tta_lib.register_method("mine")
class Mine(tta_lib.Method):
    def score(self, views, boxes):
        log = pathlib.Path(__file__).with_name("log")
        if len(log.read_text()) == int(os.environ.get("STOP_AT", -1)):
            os._exit(1)
        log.write_text(log.read_text() + ".")
        return self.logits(views[0])
"""


@pytest.mark.slow
def test_a_killed_run_goes_on_and_a_later_one_adds_a_dataset(
    tta, data, clip_folder, monkeypatch, tmp_path
):
    (tmp_path / "mine.py").write_text(FAILING)
    log, out = tmp_path / "log", tmp_path / "out"
    small = "views=2 orders=1 sweep_step=9 sure_prompts=basic prompt_limit=1 view_limit=1"
    command = [
        "reproduce",
        "--profile",
        "paper",
        "--only",
        "05",
        "--backbone",
        clip_folder,
        "--out",
        out,
    ]
    command += ["--plugin", tmp_path / "mine.py", *(p for s in small.split() for p in ("--set", s))]
    log.touch()
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "12")  # after two banks
        assert "died" in tta(*command, "--data", data)[2] and not out.exists()
    status, _, errors = tta(*command, "--data", data)
    assert status == 0, errors
    assert len(log.read_text()) == 6 * 7  # three datasets, their centre views, and a shifted one
    before = pd.read_csv(out / "tables/sure_table02.csv").query("status == 'measured'")

    shutil.rmtree(data), shutil.rmtree(tmp_path / "cache")
    class_folders(tmp_path / "more/zoo", first_seed=30)
    published = contents(out)
    assert "from other seed" in tta(*command, "--data", tmp_path / "more", "--set", "seed=1")[2]
    assert contents(out) == published
    assert tta(*command, "--data", tmp_path / "more")[0] == 0
    after = pd.read_csv(out / "tables/sure_table02.csv").query("status == 'measured'")
    kept = before[~before.dataset.str.startswith("mean")]
    assert len(kept.merge(after)) == len(kept) and "mean of 4 real datasets" in set(after.dataset)
    assert (
        pd.read_csv(out / "claims.csv").set_index("key").data["sure-cross"]
        == "folder; hub; shards; zoo"
    )
