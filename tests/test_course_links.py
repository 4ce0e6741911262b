"""Finding one's way through the course, and marking it."""

import re
import subprocess
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from test_docs import blocks, text

from tta_lib import TTAError
from tta_lib.course import naming_parameters
from tta_lib.report import style
from tta_lib.reproduce.execute import own_kernel
from tta_lib.support.errors import TTAWarning, warn

ROOT = Path(__file__).parent.parent.resolve()


def prose(path):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown"]


def served_root(folder):
    """JupyterLab serves the folder that it is given, or else the one that it starts in."""
    recipe = subprocess.check_output(
        ["make", "-n", "--no-print-directory", "lab", f"LESSONS={folder}"], cwd=ROOT, text=True
    )
    given = [word for word in recipe.rpartition("jupyter lab")[2].split() if word[0] != "-"]
    return ROOT.joinpath(*given[:1])


@pytest.mark.parametrize("folder", ["notebooks", "course/student", "outputs/lessons"])
def test_every_link_opens_and_each_lesson_leads_to_its_neighbours(folder):
    lessons, root = sorted((ROOT / folder).glob("*.ipynb")), served_root(folder)
    for place, lesson in enumerate(lessons):
        cells = prose(lesson)
        for link in re.findall(r"\]\(([^):#]+)[^):]*\)", "".join(cells)):
            target = (lesson.parent / link).resolve()
            assert target.is_file() and target.is_relative_to(root), (lesson.name, link)
        neighbours = [
            each.name for each in lessons[max(0, place - 1) : place + 2] if each != lesson
        ]
        for cell in (cells[0], cells[-1]):
            assert all(f"{name})" in cell for name in [*neighbours, "glossary.md"])
        assert "What you will find" in cells[0] and "![" in cells[0]
        assert "slider" not in "".join(cells)
        assert ("`make lab LESSONS=course/student`" in "".join(cells)) == ("student" in folder)


def stems(phrase):
    return tuple(re.sub(r"(e|es|s|ed|ing)$", "", word) for word in phrase.lower().split())


def test_the_glossary_has_each_term_that_a_lesson_sets_in_bold():
    glossary = text("glossary.md")
    headwords = re.split(", or |, ", ", ".join(re.findall(r"(?m)^\| (.+?) \|", glossary)))
    known = set(map(stems, headwords + re.findall(r"\*\*(.+?)\*\*", glossary)))
    missing = set()
    for lesson in ROOT.glob("notebooks/*.ipynb"):
        for paragraph in "\n\n".join(prose(lesson)).split("\n\n"):
            # Bold that opens a paragraph is a heading, and bold with punctuation is emphasis.
            body = re.sub(r"^\*\*.+?\*\*", "", " ".join(paragraph.split()))
            terms = (t for t in re.findall(r"\*\*(.+?)\*\*", body) if not re.search("[.,:?]", t))
            missing |= {t for t in terms if stems(re.sub(r".*\((.+)\)", r"\1", t)) not in known}
    assert sorted(missing) == []


def test_the_guide_links_every_lesson():
    lessons = {path.name for path in ROOT.glob("notebooks/*.ipynb")}
    assert set(re.findall(r"outputs/lessons/(\w+\.ipynb)", text("course.md"))) == lessons


def test_the_second_projects_figure_of_readings(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    exec(*blocks(text("own-claims.md"), "python"), names := {})
    assert names["tried"].kindest.sum() == 1 and names["kindest"] in capsys.readouterr().out
    assert not set(names["validation"].paths) & set(names["test"].paths)
    assert (tmp_path / "readings.png").is_file()


def test_each_claim_that_was_tested_links_to_its_table():
    page = (ROOT / "outputs/laptop/claims.md").read_text("utf-8")
    rows = [line for line in page.splitlines() if re.search(r"\] on .* images .*\|", line)]
    links = [re.search(r"\]\(((tables|figures)/.*?)\)", row)[1] for row in rows]
    assert len(links) >= 26 and all((ROOT / "outputs/laptop" / link).is_file() for link in links)


def test_every_exercise_has_a_tagged_cell_and_a_named_check():
    for path in (ROOT / "course/student").glob("*.ipynb"):
        cells = [
            c for c in nbformat.read(path, 4).cells if "exercise" in c.metadata.get("tags", [])
        ]
        numbers = re.findall(r"### Exercise (\S+)", "".join(prose(path)))
        assert [cell.metadata.exercise for cell in cells] == numbers
        assert all(re.search(r'check\(\s*"|name="prediction', cell.source) for cell in cells)


def test_the_guides_lines_mark_a_folder_of_notebooks(monkeypatch, tmp_path):
    notebook = nbformat.read(ROOT / "course/student/01_ceiling_tta.ipynb", 4)
    first, _, third = (c for c in notebook.cells if "exercise" in c.metadata.get("tags", []))
    first.source = first.source.replace("...", "torch.special.entr(logits.softmax(1)).sum(1)")
    third.source = third.source.replace("...", "[[9, 0, 0]] * 4")
    start = nbformat.v4.new_code_cell(
        "import torch; from torch import Tensor; from tta_lib.course import check"
    )
    notebook.cells = [start, first, third]
    (tmp_path / "handed-in").mkdir()
    nbformat.write(notebook, tmp_path / "handed-in/blank.ipynb")
    with own_kernel():
        NotebookClient(notebook, kernel_name="python3").execute()
    nbformat.write(notebook, tmp_path / "handed-in/tried.ipynb")
    monkeypatch.chdir(tmp_path)
    exec(*blocks(text("course.md"), "python"), names := {})
    assert names["marks"].to_dict("index") == {
        "blank": {"01.1": "not run", "01.3": "not run"},
        "tried": {"01.1": "right", "01.3": "wrong"},
    }


def test_a_lesson_names_its_parameters_and_not_flags():
    with (
        pytest.warns(TTAWarning, match="with `classes`"),
        pytest.raises(TTAError, match="skip_unreadable = True"),
        naming_parameters(),
    ):
        warn("Name them with --classes FILE.")
        raise TTAError("Mend them, or pass --skip-unreadable.")


@pytest.mark.parametrize(("title", "is_missing"), [("cat", False), ("\U00013000", True)])
def test_a_caption_says_why_letters_are_boxes(title, is_missing):
    figure, _ = style.panels(1, title)
    style.add_caption(figure, "A caption.")
    assert ("font" in figure.texts[-1].get_text()) == is_missing
