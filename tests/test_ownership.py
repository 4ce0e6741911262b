"""Every command replaces what it wrote, and nothing that anybody else made or changed."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torchvision
from conftest import contents
from miniatures import aircraft, write

from tta_lib import TTAError
from tta_lib.support.folders import staged_folder
from tta_lib.support.ownership import LIST_FILE, not_ours

ROOT = Path(__file__).parent.parent
FEW = "sample:clip-flickr --limit 4 --views 4"
COMMANDS = {
    f"evaluate {FEW} --methods entropy --out out": "results.csv",
    f"evaluate sample:clip-flickr-small-object {FEW} --methods entropy --out out": "table.tex",
    f"sweep {FEW} --method entropy --grid keep=0.5,1 --out out": "best.json",
    "predict pets --classes cat,dog --backbone MODEL --views 2 --out out/labels.csv": "labels.csv",
    "bench --compare sample:clip-photos sample:clip-photos --out out": "accuracy.csv",
}


@pytest.fixture
def words(pets, clip_folder, monkeypatch):
    monkeypatch.chdir(pets.parent)
    return lambda command: [clip_folder if word == "MODEL" else word for word in command.split()]


@pytest.mark.parametrize(("command", "name"), COMMANDS.items())
def test_a_command_runs_again_until_its_output_is_changed(tta, refused, words, command, name):
    write(Path("out/notes.txt"), "mine")
    assert tta(*words(command))[0] == tta(*words(command))[0] == 0
    with Path("out", name).open("a") as file:
        file.write("checked\n")
    before = contents(Path("out"))
    assert name in refused(*words(command))
    assert contents(Path("out")) == before and before["notes.txt"] == b"mine"
    Path("out", name).unlink()
    assert tta(*words(command))[0] == 0


@pytest.mark.parametrize(
    "command",
    [
        "encode pets --backbone MODEL --views 1 --out out",
        "train sample:clip-regression --rows 60 --out out",
    ],
)
def test_a_stored_thing_is_made_again_unchanged(tta, words, command):
    assert tta(*words(command))[0] == 0
    write(Path("out/notes.txt"), "mine")
    before = contents(Path("out"))
    assert tta(*words(command))[0] == 0 and contents(Path("out")) == before


@pytest.mark.parametrize(
    "command", [*COMMANDS, "reproduce --out out", "encode pets --out out", "fetch DTD --out out"]
)
def test_a_dangling_link_is_found_before_the_work(tta, words, command):
    Path("out").symlink_to("nowhere")
    status, output, errors = tta(*words(command))
    assert (status, output) == (1, "") and errors.startswith("error: ") and "nowhere" in errors


def test_what_a_run_outdates_goes_unless_it_was_changed(tta, words):
    one, several = list(COMMANDS)[:2]
    assert tta(*words(several))[0] == 0
    Path("out/gains.png").write_text("my edits")
    assert tta(*words(one))[0] == 0
    assert set(contents(Path("out"))) == {
        LIST_FILE,
        "results.csv",
        "predictions.csv",
        "times.csv",
        "manifest.json",
        *("table.csv", "table.md", "table.tex", "details.md", "details.tex"),
        *("reliability.csv", "reliability.png", "reliability.pdf"),
        "gains.png",
    }


def test_a_clash_that_arises_during_the_work_loses_neither_side(tmp_path):
    with (
        pytest.raises(TTAError, match="The new results are in"),
        staged_folder(tmp_path, "test", ["table.csv"]) as stage,
    ):
        (stage / "table.csv").write_text("new")
        (tmp_path / "table.csv").write_text("mine")
    assert sorted(contents(tmp_path).values()) == [b"mine", b"new"]


def test_a_run_that_is_killed_while_it_publishes_can_be_repeated(monkeypatch, tmp_path):
    def run(text):
        with staged_folder(tmp_path, "test") as stage:
            for name in "ab":
                (stage / name).write_text(text)

    def die_second(path, target, moved=[], move=Path.replace):  # noqa: B006
        moved += [target] * (len(target.name) == 1)
        if len(moved) == 2:
            raise KeyboardInterrupt
        return move(path, target)

    run("old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", die_second)
        run("new")
    assert {(tmp_path / name).read_text() for name in "ab"} == {"old", "new"}
    run("newer")
    assert {(tmp_path / name).read_text() for name in "ab"} == {"newer"}


def test_a_list_of_format_1_still_protects_and_frees(tmp_path):
    out = shutil.copytree(ROOT / "tests/formats/written-v1", tmp_path / "out")
    with staged_folder(out, "tta evaluate", ["results.csv"]):
        pass
    assert set(contents(out)) == {LIST_FILE, "table.tex"}
    assert json.loads((out / LIST_FILE).read_text())["format_version"] == 1


def test_reproduce_names_a_file_in_its_way_before_it_starts(tta, tmp_path):
    write(tmp_path / "tables/07_comparison.csv", "my own numbers")
    status, output, errors = tta("reproduce", "--only", "07", "--out", tmp_path)
    assert (status, output) == (1, "") and "07_comparison.csv" in errors


@pytest.mark.parametrize(
    ("folder", "script"),
    [("course/student", ["make_course.py"]), ("notebooks", ["notebook_pairs.py", "--write"])],
)
def test_a_students_answers_survive(tmp_path, folder, script):
    for name in ("scripts", "notebooks", "course"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    copy = tmp_path / folder / "00_zero_shot_and_views.ipynb"
    copy.write_text(copy.read_text("utf-8").replace("Exercise 00.1", "My answer"), "utf-8")
    command = [sys.executable, tmp_path / "scripts" / script[0], *script[1:]]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and copy.name in done.stderr and "My answer" in copy.read_text("utf-8")


@pytest.mark.parametrize(
    ("folder", "writer"), [("course/student", "make course"), ("outputs/lessons", "make lessons")]
)
def test_a_fresh_checkout_can_write_its_copies_of_the_lessons_again(folder, writer):
    """A copy that was edited by hand looks like a student's work, and would be refused."""
    names = [path.name for path in (ROOT / folder).glob("*.ipynb")]
    assert names and not_ours(ROOT / folder, writer, names) == []


def test_fetch_finishes_a_download_around_what_was_added(tta, monkeypatch, tmp_path):
    folder = tmp_path / "fgvc-aircraft-2013b"
    aircraft(folder / "data")
    whole = contents(folder)
    with tarfile.open(f"{folder}.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
        archive.addfile(tarfile.TarInfo(f"{folder.name}/README"), io.BytesIO())
    first, second, *_ = sorted(folder.rglob("*.jpg"))
    first.write_bytes(first.read_bytes()[:20])
    second.write_bytes(b"retouched")
    write(folder / "data/notes.txt", "mine")

    def download(*_):
        with tarfile.open(f"{folder}.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")

    module = torchvision.datasets.fgvc_aircraft
    monkeypatch.setattr(module, "download_and_extract_archive", download)
    assert tta("fetch", "aircraft", "--out", tmp_path)[0] == 0
    kept = {"data/notes.txt": b"mine", second.relative_to(folder).as_posix(): b"retouched"}
    assert contents(folder) == whole | kept | {"README": b""}
