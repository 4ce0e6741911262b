"""A long run: planned first, stopped on the way, and added to later."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import miniatures
import numpy as np
import pandas as pd
import pytest
from conftest import class_folders, close, contents
from packing import rows_of, write_parquet, write_shards

from tta_lib import compare, load_bank
from tta_lib.evaluate import store
from tta_lib.evaluate.store import read_cell
from tta_lib.reproduce import outlines
from tta_lib.reproduce.experiments import Variant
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


def test_a_dry_run_names_a_file_in_the_way(tta, tmp_path):
    for name in ("claims.md", "tables/rta_table03.csv"):
        miniatures.write(tmp_path / name, "mine")
    status, _, errors = tta("reproduce", "--only", "00,03b", "--dry-run", "--out", tmp_path)
    assert status == 1 and "claims.md" in errors and "rta_table03.csv" in errors


@pytest.fixture
def tabled(tmp_path):
    """Fill in a table from parts of one bank, each under a name. It gives SURE's rows."""
    whole = load_bank("sample:clip-stream")
    parts = {"a": range(140), "b": range(120, 260), "c": range(300, 450)}  # a and b share images

    def run(named, out, method="sure", **changes):
        data = tmp_path / f"data-{len(list(tmp_path.iterdir()))}"
        data.mkdir()
        for name, part in named.items():
            bank = whole.take(parts[part])
            arrays = {"image_features": bank.features, "text_features": bank.text_features}
            np.savez(data / f"{name}.npz", labels=bank.labels, backbone="ViT-B/16", **arrays)
        folders = {"data": data, "out": tmp_path / out, "answers": tmp_path / out / "answers"}
        lesson = Reproduction(profile="laptop", **folders, **{"orders": 2} | changes)
        variants = {"zero-shot": "zero-shot", "SURE": method}
        lesson.paper_table("sure_table02", "", lesson.banks("features"), variants, shown=False)
        table = pd.read_csv(tmp_path / out / "tables/sure_table02.csv").dropna(subset="images")
        return table.query("method == 'SURE'").set_index("dataset").sort_index()

    return run


def test_stores_from_two_places_give_the_table_of_one_run(tabled, tmp_path):
    expected = tabled({name: name for name in "abc"}, "one")
    tabled({"a": "a"}, "here"), tabled({"b": "b"}, "there")
    shutil.copytree(tmp_path / "there/answers", tmp_path / "here/answers", dirs_exist_ok=True)
    joined = tabled({"c": "c"}, "here")
    close(joined.measured.tolist(), expected.measured.tolist())
    close(joined.ci_low[:3].tolist(), expected.ci_low[:3].tolist())
    assert list(joined.index) == [*"abc", "mean of 3 real datasets"]
    evidence = json.loads((tmp_path / "here/evidence/sure_table02.json").read_text())
    assert evidence["verdicts"][0]["data"] == "a; b; c"

    for other in ({"orders": 3}, {"method": Variant("sure", window=2)}):  # are never mixed in
        assert tabled({"c": "c"}, "here", **other).status.str.contains("not in this run").tolist()[
            :3
        ] == [
            True,
            True,
            False,
        ]


def test_a_dataset_is_known_by_its_content(tabled):
    first = tabled({"a": "a", "c": "c"}, "out").measured
    renamed = tabled({"new-name": "a"}, "out").measured
    assert list(renamed.index) == ["c", "mean of 2 real datasets", "new-name"]
    assert renamed.iloc[1] == first["mean of 2 real datasets"]
    second = tabled({"c": "b"}, "out").measured  # another dataset of a name that is taken
    assert "mean of 3 real datasets" in second and first["c"] == second.filter(like="c (").item()


def test_answers_and_outlines_of_every_format_open_whole():
    folder = Path(__file__).parent / "formats/answers-v1"
    expected = json.loads((folder.with_suffix(".json")).read_text())
    found = {path.stem: read_cell(path) for path in folder.glob("*.parquet")}
    assert {name: each.predicted.tolist() for name, each in found.items()} == expected
    (bank,) = outlines.with_earlier(folder, "views", [])
    assert (bank.name, len(bank), bank.views, bank.has_features) == ("pets", 3, 2, False)
    assert store.FORMAT_VERSION == outlines.FORMAT_VERSION == 1  # or add the next beside this


def test_old_pieces_become_a_table_apart_and_stay(tta, monkeypatch, tmp_path):
    monkeypatch.setattr("tta_lib.reproduce.run._run", lambda *_: {})  # no notebook has a part in it
    shutil.copytree(Path(__file__).parent / "formats/pieces-v1", tmp_path / "pieces")
    before = contents(tmp_path / "pieces")
    status, output, errors = tta("reproduce", "--only", "05", "--out", tmp_path)
    assert status == 0 and "earlier_pieces.csv" in output, errors
    table = pd.read_csv(tmp_path / "tables/earlier_pieces.csv")
    rows = json.loads(*before.values())["rows"]
    assert table.table.value_counts().to_dict() == {n: len(own) for n, own in rows.items()}
    first = table.query("table == 'sure_table02'").iloc[0]
    assert (first.backbone, first.measured) == ("RN50", 87.5)
    assert contents(tmp_path / "pieces") == before
    assert set(pd.read_csv(tmp_path / "claims.csv").verdict) == {"not tested"}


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
        assert "died" in tta(*command, "--data", data)[2] and not contents(out)
    status, _, errors = tta(*command, "--data", data)
    assert status == 0, errors
    # Once each: three datasets and a shifted one, those four timed for Table 3, and three centres.
    assert len(log.read_text()) == 6 * (4 + 4 + 3)
    before = pd.read_csv(out / "tables/sure_table02.csv").query("status == 'measured'")

    shutil.rmtree(data), shutil.rmtree(tmp_path / "cache")
    class_folders(tmp_path / "more/zoo", first_seed=30)
    assert tta(*command, "--data", tmp_path / "more")[0] == 0
    after = pd.read_csv(out / "tables/sure_table02.csv").query("status == 'measured'")
    kept = before[~before.dataset.str.startswith("mean")]
    assert len(kept.merge(after)) == len(kept) and "mean of 4 real datasets" in set(after.dataset)
    assert (
        pd.read_csv(out / "claims.csv").set_index("key").data["sure-cross"]
        == "folder; hub; shards; zoo"
    )


def test_a_method_that_needs_views_never_takes_the_answers_of_its_one_view_form(tabled):
    assert tabled({"a": "a"}, "out", "tda").status["a"] == "measured"
    pooled = tabled({"a": "a"}, "out", Variant("tda", views="pooled"))
    assert "needs augmented views" in pooled.status["a"]


def test_answers_under_an_authors_protocol_are_found_without_their_bank(tmp_path):
    found = []
    for name in ("oxford_flowers-augmix", "eurosat-augmix"):
        (data := tmp_path / name).mkdir()
        (data / name).symlink_to(Path(__file__).parent.parent / "banks" / name)
        lesson = Reproduction(profile="laptop", data=data, answers=tmp_path / "answers")
        banks = lesson.banks("views", "cross-domain")
        rows = lesson.results(banks, {"plain": Variant("zero-shot", prompts="authors")})
        found.append(rows.query("dataset == 'oxford_flowers'").accuracy.item())
    assert found[0] == found[1]


def test_a_continual_stream_is_found_without_its_banks(tmp_path):
    whole = load_bank("sample:clip-stream")
    banks = [replace(whole.take(range(n, n + 30)), name=str(n)) for n in (0, 30)]
    how = {"store": tmp_path / "answers", "continual": True}
    first = compare(banks, "tda", **how).results()
    absent = [outlines.outline_of(bank, "stream").bank() for bank in banks]
    assert compare(absent, "tda", compute=False, **how).results().gain.equals(first.gain)


def test_no_count_of_rows_is_named_for_a_regression_set_that_is_gone(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "flickr").symlink_to(Path(__file__).parent.parent / "banks/flickr")
    outlines.keep(tmp_path / "answers", "regression", [load_bank("sample:clip-regression")])
    lesson = Reproduction(profile="laptop", data=data, answers=tmp_path / "answers")
    bank = lesson.banks("views")[0]
    assert lesson.training(bank) and lesson.row_counts(bank) == []
