"""The notebooks, run as users run them."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import miniatures
import nbformat
import pandas as pd
import papermill
import pytest
from conftest import class_folders, contents, save_clip
from nbclient import NotebookClient
from site_checks import check_site
from test_plugins import METHOD

from tta_lib import load_dataset
from tta_lib.course import checking
from tta_lib.engines.names import ENGINES
from tta_lib.report.claims import our_claims
from tta_lib.reproduce import run as reproduce
from tta_lib.reproduce import sources as sources_module
from tta_lib.reproduce.execute import own_kernel
from tta_lib.reproduce.experiments import Experiments
from tta_lib.reproduce.plan import plan_sources
from tta_lib.reproduce.settings import NOTEBOOKS, resolve_settings
from tta_lib.support.errors import TTAWarning

ROOT = Path(__file__).parent.parent
LESSONS = sorted(NOTEBOOKS.glob("*.ipynb"))
TABLES = [f"rta_table{n:02}" for n in range(1, 14)] + [f"sure_table{n:02}" for n in range(1, 11)]
FIGURES = [f"rta_figure{n:02}" for n in range(2, 9)] + [
    "sure_figure03",
    "sure_figure04",
    "rta_diagram",
    "sure_diagram",
]


def exercise_count(path):
    return path.read_text("utf-8").count("### Exercise")


def shown_text(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return "\n".join(output.get("data", {}).get("text/markdown", "") for output in outputs)


def assert_claims_agree_with_their_tables(out):
    rows = pd.concat(
        pd.read_csv(out / name) for name in ("claims.csv", "tables/claims_other_readings.csv")
    ).dropna(subset="measured")
    metrics, page = {c.key: c.metric for c in our_claims()}, (out / "claims.md").read_text("utf-8")
    assert len(rows) > 20
    for row in rows.itertuples():
        table = pd.read_csv(out / f"tables/{row.table}.csv", dtype={"bank": str})
        table = table[(table.metric == metrics[row.key]) & (table.status == "measured")]
        cells = table[table.bank.isin(row.bank.split())]
        ours, theirs = (cells[cells.method == name].measured for name in (row.method, row.baseline))
        assert len(ours) == len(row.data.split("; "))
        assert row.measured == pytest.approx(ours.mean() - theirs.sum() / len(ours), abs=2e-3)
        same = table[table.bank.map(lambda banks: set(banks.split())) == set(row.bank.split())]
        for mean in same[same.method == row.method].measured:  # the table's own column of means
            assert mean == pytest.approx(ours.mean(), abs=2e-3)
        shown = re.search(
            r"rest on this table(.*)", (out / f"tables/{row.table}.md").read_text("utf-8"), re.S
        )
        numbers = map(float, re.findall(r"\| ([+-]\d+\.\d\d) \[", shown[1]))
        assert min(abs(number - row.measured) for number in numbers) < 0.006
    assert set(re.findall(r"\(tables/(\w+)\.md\)", page)) <= set(rows.table)


def assert_complete(out):
    files = [f"tables/{name}.{kind}" for name in TABLES for kind in ("csv", "md", "tex")]
    files += [f"figures/{name}.{kind}" for name in FIGURES for kind in ("png", "pdf")]
    assert [
        name for name in [*files, "claims.md", "figures/claims.png"] if not (out / name).is_file()
    ] == []
    assert set(pd.read_csv(out / "claims.csv").key) == {claim.key for claim in our_claims()}
    manifest = json.loads((out / "manifest.json").read_text())
    assert {name: run["status"] for name, run in manifest["notebooks"].items()} == {
        path.stem: "ok" for path in LESSONS
    }
    for name in set(TABLES) - {"sure_table05", "sure_table06"}:
        table = pd.read_csv(out / f"tables/{name}.csv")
        ran = table.status == "measured"
        assert (
            table.measured.notna().equals(ran) and table.status[~ran].str.match("not run: .+").all()
        )
        page = (out / f"tables/{name}.md").read_text("utf-8")
        assert not re.search(r"\| - +\|", page) and "not printed" not in page.split("## Quoted")[0]
        for number in set(re.findall(r"\| - (\(\d+\))", page)):  # every dash has its reason
            assert f"\n{number} Not run: " in page
    assert_claims_agree_with_their_tables(out)
    return manifest


@pytest.mark.slow
def test_the_sample_profile_runs_from_a_wheel_with_no_model_and_makes_a_site(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)  # through an sdist, as pip would
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    banks = {path.name for path in (tmp_path / "site/tta_lib/samples/banks").iterdir()}
    assert len(banks) == 5 and all(name.startswith("clip-") for name in banks)
    # The user's own "python3" kernel belongs to some other environment.
    miniatures.write(
        tmp_path / "jupyter/kernels/python3/kernel.json",
        '{"argv": ["false"], "language": "python", "display_name": "x"}',
    )
    environment = os.environ | {
        "PYTHONPATH": str(tmp_path / "site"),
        "JUPYTER_PATH": str(tmp_path / "jupyter"),
        "HF_HOME": str(tmp_path / "no-models"),
        "HF_HUB_OFFLINE": "1",
    }
    code = "import sys, tta_lib.cli as c, tta_lib.reproduce.settings as s; print(s.NOTEBOOKS); "
    code += "sys.exit(c.main(sys.argv[1:]))"
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            code,
            "reproduce",
            "--set",
            "images=12",
            "--set",
            "stream_images=80",
            "--set",
            "confidence=0.97",  # fewer rows, as fitting the trees takes long
        ],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(tmp_path / "site"))
    manifest = assert_complete(tmp_path / "outputs/sample")
    assert (
        manifest["versions"]["torch"]
        and manifest["notebooks"]["01_ceiling_tta"]["parameters"]["keep"] == 0.1
    )
    for path in LESSONS:
        executed = nbformat.read(tmp_path / "outputs/sample/notebooks" / path.name, 4)
        assert shown_text(executed).count(checking.RIGHT) == exercise_count(path), path.name
        stills = [cell for cell in executed.cells if ".show()" in cell.source]
        assert len(stills) == (path.name[:3] in ("03_", "04_"))
        assert all("image/png" in cell.outputs[0].data for cell in stills)
    measured = (tmp_path / "outputs/sample/tables/rta_table02.md").read_text().split("\n## ")[1]
    assert "entropy, 8 views" in measured and "| - |" not in measured
    assert {bank["backbone"] for bank in manifest["banks"]} == {"ViT-B/16"}
    readings = pd.read_csv(tmp_path / "outputs/sample/tables/claims_other_readings.csv")
    assert {"At its kindest", "TDA with its authors' prompts"} < set(readings.reading)
    assert "rta" in pd.read_csv(tmp_path / "outputs/sample/tables/07_comparison.csv").method.values
    assert (tmp_path / "outputs/sample/figures/04_graph_evolution.gif").is_file()
    check_site(tmp_path / "outputs/sample", tmp_path / "html")


@pytest.mark.slow
def test_the_paper_profile_on_miniatures_of_all_18_datasets(tta, clip_folder, tmp_path):
    data = miniatures.all_benchmarks(tmp_path / "data")
    class_folders(data / "regression", each=30, first_seed=100)
    # A prepared bank with fewer views, whose model is gone and has no regression set.
    gone = save_clip(tmp_path / "gone", seed=1)
    encode = ["encode", class_folders(tmp_path / "zoo"), "--views", 3, "--backbone", gone]
    assert tta(*encode, "--out", data / "ready")[0] == 0
    shutil.rmtree(gone)
    small = "images=4 stream_images=60 views=4 view_counts=2,4 orders=2 confidence=0 "
    small += "sweep_step=9 sure_prompts=basic prompt_limit=3000"
    settings = [part for each in small.split() for part in ("--set", each)]
    command = ["reproduce", "--profile", "paper", "--data", data, "--backbone", clip_folder]
    command += ["--out", tmp_path / "out", *settings]
    foreseen = tta(*command, "--dry-run")[1]
    status, output, errors = tta(*command)
    assert status == 0, errors
    for name in set(TABLES) - {"sure_table05", "sure_table06"}:
        table = pd.read_csv(tmp_path / f"out/tables/{name}.csv")
        said = re.search(rf"  {name}: (\d+) cells.*((\n    .*)*)", foreseen)
        assert set(re.findall("not run: .*", said[2])) == set(table.status) - {"measured"}, name
        assert int(said[1]) == (table.status == "measured").sum(), name
    assert "lacks the answers of 0 variants" in tta(*command, "--dry-run")[1]
    assert "Missing 0 of the papers' 18" in output and "of disk" in output
    manifest = assert_complete(tmp_path / "out")
    assert str(tmp_path) not in json.dumps(manifest) and str(clip_folder) not in json.dumps(
        manifest
    )
    table = pd.read_csv(tmp_path / "out/tables/sure_table02.csv")
    prepared = table.query("dataset == 'zoo'").set_index("method").status
    assert prepared[["SURE", "TDA, pooled"]].eq("measured").all()
    assert prepared["TPT"] == "not run: gone could not be loaded"
    assert table.query("method == 'TTL' and status == 'measured'").benchmark.nunique() == 11
    table = table.query("method == 'TPT' and status == 'measured'")
    by_dataset = table.set_index("benchmark").measured
    assert len(by_dataset) == 11
    assert by_dataset["cross-domain average"] == pytest.approx(
        by_dataset.drop("cross-domain average").mean(), abs=1e-3
    )


def test_a_table_runs_the_baselines_whose_extras_it_finds(tta, pets, clip_folder, tmp_path):
    data, extras = tmp_path / "data", tmp_path / "extras" / pets.name
    encode = ["encode", pets, "--views", 4, "--backbone", clip_folder, "--out"]
    assert tta(*encode, data / "bank")[0] == 0
    methods = {name: name for name in ("rlcf", "difftpt", "ttl", "ml-tta")}

    def tried(**more):
        given = {"profile": "laptop", "data": data, "backbone": str(clip_folder), **more}
        lesson = Experiments(resolve_settings(given))
        trial = lesson.trial(lesson.banks("views")[0], methods)
        return dict(trial.run.outcomes), trial.reasons

    ran, obstacles = tried()
    assert "substitute" in ran["ml-tta"].note and set(obstacles) == {"rlcf", "difftpt", "ttl"}
    assert all(reason.endswith("set extras") for reason in obstacles.values())

    assert tta(*encode, extras / "reward")[0] == 0
    shutil.copytree(pets, extras / "images")
    miniatures.write(extras / "captions.txt", "a cat and a dog")
    (extras / "generated").mkdir()
    with pytest.warns(TTAWarning, match="difftpt is not run on .* has no generated images"):
        ran, obstacles = tried(extras=extras.parent)
    assert obstacles == {"difftpt": "its extras do not fit"}
    assert ran["ml-tta"].note.startswith("1 captions") and "rewarded by" in ran["rlcf"].note
    assert ran["ttl"].views_used == 4
    assert "raise view_limit" in tried(view_limit=23)[1]["ttl"]


def test_the_paper_profile_plans_everything_on_both_backbones(tmp_path):
    miniatures.imagenet("ImageNet-R", tmp_path / "imagenet-r")
    settings = resolve_settings({"profile": "paper", "data": str(tmp_path)})
    sources = plan_sources(settings)
    tests = [
        (s.backbone, len(s.dataset), s.views) for s in sources if s.role == "views" and not s.shift
    ]
    assert (tests, settings.orders) == ([("ViT-B/16", 200, 64), ("RN50", 200, 64)], 3)
    plan = reproduce.describe_plan(sources, settings)
    assert (
        "Missing 17" in plan
        and "UCF101 is expected as" in plan
        and "Missing a regression set" in plan
    )


def test_the_laptop_profile_shrinks_to_its_time(monkeypatch, tmp_path):
    miniatures.imagenet("ImageNet-R", tmp_path / "imagenet-r")
    monkeypatch.setattr(sources_module, "encoding_seconds", lambda _, views: views)

    def images(minutes):
        given = {"profile": "laptop", "data": tmp_path, "device": "cpu", "views": 10}
        sources = plan_sources(resolve_settings(given | {"encode_minutes": minutes}))
        return [(source.role, source.images) for source in sources if source.role != "photos"]

    assert images(100) == [("views", 200), ("views", 200), ("stream", 200)]
    # At a second for each view, a tenth of 1,500 s is kept spare, 40 s go to the photos and 200 s
    # to the stream. That leaves 1,110 s for two banks of 10 views: 55 images each.
    assert images(25) == [("views", 55), ("views", 55), ("stream", 200)]


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*benchmarks.ipynb")), ids=lambda p: p.stem)
def test_a_blank_student_copy_runs_each_cell_twice_and_shows_no_answer(path, tmp_path):
    notebook = nbformat.read(ROOT / "course/student" / path.name, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    small = {"images": 5, "stream_images": 40, "views": 9, "seed": 3, "sweep_step": 9}
    small |= {"confidence": 0.99, "row_counts": [60], "view_counts": [4, 9], "prior_counts": [30]}
    code[0].source += f"\nchanges = {small}"
    # Each cell twice, and then the set-up again among all of the lesson's variables.
    sources = [cell.source for cell in code for _ in range(2)] + [code[2].source]
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in sources]
    with own_kernel():
        NotebookClient(
            notebook, kernel_name="python3", resources={"metadata": {"path": str(tmp_path)}}
        ).execute()
    assert list(tmp_path.iterdir()) == []
    shown = shown_text(notebook)
    assert shown.count(checking.OPEN) == 2 * exercise_count(path)
    assert checking.RIGHT not in shown and checking.WRONG not in shown


@pytest.mark.slow
def test_own_data_and_a_plugin_in_a_notebook(tta, pets, clip_folder, tmp_path):
    (tmp_path / "mine.py").write_text(METHOD.format("return self.logits(views).amax(dim=0)"))
    (pets / "cat" / "empty.jpg").touch()
    seed = 2
    assert "cat/empty.jpg" in load_dataset(pets).subset(6, seed).paths
    settings = [
        f"folder={pets}",
        "views=12",
        "images=6",
        f"seed={seed}",
        "flip=false",
        "skip_unreadable=true",
        "stream_kind=sorted",
    ]
    status, _, errors = tta(
        "reproduce",
        "--only",
        "7",
        "--backbone",
        clip_folder,
        "--plugin",
        tmp_path / "mine.py",
        "--out",
        tmp_path / "out",
        *(part for each in settings for part in ("--set", each)),
    )
    assert status == 0, errors
    results = pd.read_csv(tmp_path / "out/tables/07_comparison.csv").set_index("method")
    assert {"sure-plus", "rta-plus", "adaptive"} < set(results.index)
    mine = results.loc["mine"]
    assert mine[["images", "skipped", "stream", "views_used"]].tolist() == [5, 1, "sorted", 12]
    assert len(pd.read_csv(tmp_path / "out/tables/07_predictions.csv")) == 6


def stub_lesson(folder, name, last_cell):
    cells = ["out = None", "import pathlib", last_cell]
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(source) for source in cells]
    )
    notebook.cells[0].metadata["tags"] = ["parameters"]
    notebook.metadata["kernelspec"] = {"name": "python3", "language": "python", "display_name": "x"}
    nbformat.write(notebook, folder / f"{name}.ipynb")


@pytest.mark.slow
def test_a_failed_run_leaves_the_previous_results_whole(tta, refused, monkeypatch, tmp_path):
    tmp_path /= "{a}"  # which papermill would take for a parameter
    tmp_path.mkdir()
    monkeypatch.setattr(reproduce, "NOTEBOOKS", tmp_path)
    out = tmp_path / "out"
    miniatures.write(out / "my-notes.txt", "mine")
    for name in ("10_first", "11_second"):
        stub_lesson(tmp_path, name, f"pathlib.Path(out, '{name}.csv').write_text('old')")
    assert tta("reproduce", "--out", out)[0] == 0
    before = contents(out)

    stub_lesson(tmp_path, "10_first", "pathlib.Path(out, 'renamed.csv').write_text('new')")
    stub_lesson(tmp_path, "11_second", "ratio = 1 / 0")
    message = refused("reproduce", "--out", out)
    assert re.search(
        r"11_second stopped in code cell \d \(`ratio = 1 / 0`\): ZeroDivisionError", message
    )
    assert contents(out) == before and not list(tmp_path.rglob(".tta-*"))

    assert tta("reproduce", "--only", "10", "--out", out)[0] == 0
    assert {path.name for path in out.glob("*.csv")} == {
        "renamed.csv",
        "11_second.csv",
        "claims.csv",
    }
    assert (out / "my-notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_papermill_alone_stops_on_an_unknown_parameter(tmp_path):
    with (
        own_kernel(),
        pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'images'"),
    ):
        papermill.execute_notebook(
            LESSONS[0], tmp_path / "out.ipynb", {"imgaes": 8}, progress_bar=False
        )


def test_papermills_strings_become_their_types():
    settings = resolve_settings(
        {"progress": "false", "view_counts": "[4, 8]", "prior_counts": "3e2", "images": "None"}
    )
    assert (settings.progress, settings.view_counts, settings.prior_counts, settings.images) == (
        False,
        [4, 8],
        [300],
        None,
    )


def test_the_pair_check_notices_an_edit(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copytree(NOTEBOOKS, tmp_path / "notebooks")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    script = tmp_path / "notebooks/01_ceiling_tta.py"
    script.write_text(script.read_text().replace("keep = 0.1", "keep = 0.2"))
    done = subprocess.run(
        [sys.executable, tmp_path / "scripts/notebook_pairs.py"], capture_output=True, text=True
    )
    assert done.returncode == 1 and ": 01_ceiling_tta. " in done.stderr

    project = tmp_path / "pyproject.toml"
    project.write_text(re.sub('repository = ".*"', 'repository = "file:///x"', project.read_text()))
    subprocess.run([sys.executable, tmp_path / "scripts/notebook_pairs.py", "--write"], check=True)
    assert all("file:///x" in (tmp_path / "notebooks" / p.name).read_text("utf-8") for p in LESSONS)


def test_the_recorded_run_is_complete_and_small():
    assert assert_complete(ROOT / "outputs/laptop")["profile"] == "laptop"
    files = (ROOT / "outputs/laptop").rglob("*")
    ignored = {"answers", "notebooks"}  # by git, where `make record` has run
    assert sum(path.stat().st_size for path in files if not ignored & {*path.parts}) < 20e6


def test_the_recorded_run_rests_on_real_models():
    judged = pd.read_csv(ROOT / "outputs/laptop/claims.csv").query("verdict != 'not tested'")
    assert judged.key.nunique() >= 26
    banks = json.loads((ROOT / "outputs/laptop/manifest.json").read_text())["banks"]
    assert {bank["backbone"] for bank in banks} == {"ViT-B/16", "RN50"}
    assert {bank["engine"] for bank in banks} <= set(ENGINES)  # the library's own
    assert judged.query("key == 'rta-cross' and backbone == 'RN50'").images.item() >= 400
