"""The eight walkthroughs as a student meets them. test_reproduce.py runs them in batch."""

import ast
import os
import re
from pathlib import Path

import nbformat
import pytest
import torch
from nbclient import NotebookClient

from tta_lib import load_bank
from tta_lib.course import checking
from tta_lib.lessons import open_walkthrough
from tta_lib.reproduce.execute import own_kernel
from tta_lib.runtime import pick_device

ROOT = Path(__file__).parent.parent
NAMES = [path.name for path in sorted(ROOT.glob("notebooks/*.ipynb")) if "bench" not in path.name]
SAVING = re.compile(r"lesson\.(figure|table|save_table|animation)\(")
SMALL = """
import tta_lib
clean_bank, shifted_bank = (
    tta_lib.load_bank(f"sample:clip-flickr{shift}").subset(5).take(views=9)
    for shift in ("", "-small-object")
)
stream_bank, orders, seed = tta_lib.load_bank("sample:clip-stream").subset(40), 1, 3
stream_images = 40
regression_bank = tta_lib.load_bank("sample:clip-regression").subset(250)
"""


def code_cells(path):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


class WithoutSaving(ast.NodeTransformer):
    def visit_Expr(self, node):
        return ast.Pass() if SAVING.match(ast.unparse(node)) else node


def pasted(source):
    return ast.unparse(WithoutSaving().visit(ast.parse(source)))


@pytest.mark.parametrize("name", NAMES)
def test_only_the_set_up_needs_the_harness_and_each_parameter_is_explained(name):
    parameters, *cells = code_cells(ROOT / "notebooks" / name)
    names = [{getattr(n, "id", "") for n in ast.walk(ast.parse(pasted(c)))} for c in cells]
    assert sum(bool(each & {"lesson", "settings", "say", "show_source"}) for each in names) == 1
    assert all("  # " in line for line in parameters.splitlines())
    assert all("None" in line.partition("#")[2] for line in re.findall(r".* = None.*", parameters))
    assert any(
        "assert" in cell and re.search("make_method|train_regressor|tta_lib.compare", cell)
        for cell in cells
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_blank_student_copy_runs_twice_when_pasted_into_an_empty_notebook(name, tmp_path):
    student = ROOT / "course/student" / name
    parameters, *cells = [pasted(c) for c in code_cells(student) if "open_walkthrough" not in c]
    sources = [parameters + SMALL, *(cell for cell in cells for _ in range(2))]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    with own_kernel():
        resources = {"metadata": {"path": str(tmp_path)}}
        NotebookClient(notebook, kernel_name="python3", resources=resources).execute()
    shown = str([cell.outputs for cell in notebook.cells])
    assert shown.count(checking.OPEN) == 2 * student.read_text("utf-8").count("### Exercise")
    assert checking.RIGHT not in shown and checking.WRONG not in shown
    assert "image/png" in shown and list(tmp_path.iterdir()) == []


def test_all_29_exercises_are_there():
    assert (
        sum(p.read_text("utf-8").count("### Exercise") for p in ROOT.glob("notebooks/*.py")) == 29
    )


def test_a_batch_runs_parameters_reach_the_variables(monkeypatch, tmp_path):
    monkeypatch.setenv("TTA_DEVICE", "")
    plugin = tmp_path / "mine.py"
    plugin.write_text("import tta_lib\ntta_lib.register_selector('mine')(lambda v, z, b: z[:, 0])")
    variables = {"clean_bank": "sample:clip-flickr", "stream_bank": "sample:flickr", "keep": "0.5"}
    variables |= {"backbone": "pocket-rn18", "images": "7", "views": 4, "stream_images": 9}
    variables |= {"own_methods": ["zero"], "plugin": str(plugin), "device": "cpu"}
    open_walkthrough(variables)
    variables["views"] = torch.zeros(4, 512)  # as a lesson's own cell would
    open_walkthrough(variables)
    clean = load_bank(variables["clean_bank"])
    assert (clean.backbone, len(clean), clean.views) == ("pocket-rn18", 7, 4)
    assert (variables["stream_bank"].name, len(variables["stream_bank"])) == ("flickr-imagenet", 9)
    assert (variables["keep"], variables["own_methods"]) == (0.5, ["zero", "mine"])
    assert os.environ["TTA_DEVICE"] == "cpu"
    monkeypatch.setenv("TTA_DEVICE", "cuda:99")
    with pytest.raises(ValueError, match="cuda:99"):
        pick_device()


def test_the_executed_copies_can_be_read_with_nothing_installed():
    copies, readme = (
        sorted(ROOT.glob("outputs/lessons/*.ipynb")),
        (ROOT / "README.md").read_text("utf-8"),
    )
    assert len(copies) == 10 and sum(path.stat().st_size for path in copies) <= 15e6
    for path in copies:
        text = path.read_text("utf-8")
        assert f"(outputs/lessons/{path.name})" in readme and '"image/png"' in text
        assert text.count(checking.RIGHT) == text.count("### Exercise")
        assert not re.search(r'[ "\'(]/(home|root|tmp|work|Users)/', text)
        for link in re.findall(r"\]\((\.\./[^)#]+)", text):
            assert (path.parent / link).exists()
