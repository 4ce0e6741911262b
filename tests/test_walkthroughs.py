"""The nine walkthroughs as a student meets them. test_reproduce.py runs them in batch."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from conftest import POCKET_PHOTOS
from nbclient import NotebookClient

from tta_lib.course import checking
from tta_lib.reproduce.execute import own_kernel
from tta_lib.reproduce.experiments import Experiments
from tta_lib.reproduce.parameters import banks_named, own_parameters, parameters_for
from tta_lib.reproduce.plan import plan_sources
from tta_lib.reproduce.settings import resolve_settings

ROOT = Path(__file__).parent.parent
NAMES = [path.name for path in sorted(ROOT.glob("notebooks/*.ipynb")) if "bench" not in path.name]
SAVING = re.compile(r"lesson\.(figure|table|save)\(")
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
        return None if SAVING.match(ast.unparse(node)) else node


def pasted(source):
    """As lesson 00 advises: with each whole call of the saver deleted."""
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


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_blank_student_copy_runs_twice_when_pasted_into_an_empty_notebook(name, tmp_path):
    student = ROOT / "course/student" / name
    parameters, *cells = [pasted(c) for c in code_cells(student) if "Saver(" not in c]
    sources = [parameters + SMALL, *(cell for cell in cells for _ in range(2))]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    with own_kernel():
        resources = {"metadata": {"path": str(tmp_path)}}
        NotebookClient(notebook, kernel_name="python3", resources=resources).execute()
    shown = str([cell.outputs for cell in notebook.cells])
    assert shown.count(checking.OPEN) == 2 * student.read_text("utf-8").count("### Exercise")
    assert checking.RIGHT not in shown and checking.WRONG not in shown
    for cell in notebook.cells:  # with no saver, every figure and table still shows
        kinds = {kind for output in cell.outputs for kind in output.get("data", {})}
        assert "image/png" in kinds or not re.search(r"(?m)^(figure|grid)\b.* = ", cell.source)
        assert "text/html" in kinds or not re.search(r"(?m)^show_table\(", cell.source)
    assert "image/png" in shown and list(tmp_path.iterdir()) == []


def test_all_32_exercises_are_there():
    assert (
        sum(p.read_text("utf-8").count("### Exercise") for p in ROOT.glob("notebooks/*.py")) == 32
    )


def test_a_run_gives_a_walkthrough_plain_values_for_its_own_parameters():
    run = Experiments(resolve_settings({"images": "7", "views": 4, "orders": 5}))
    given = {"keep": "0.5", "own_methods": "zero", "shifted_bank": POCKET_PHOTOS, "window": 1}
    given = own_parameters(given, list(ROOT.glob("notebooks/*.ipynb")))
    values = parameters_for(ROOT / "notebooks" / NAMES[1], given, run, plan_sources(run.settings))
    assert (values["keep"], values["own_methods"]) == (0.5, ["zero"])
    assert "orders" not in values and "window" not in values
    assert json.loads(json.dumps(values)) == values
    found = [(bank["backbone"], bank["images"], bank["views"]) for bank in banks_named(values)]
    assert found == [("ViT-B/16", 7, 4), ("pocket-rn18", 4, 4), ("ViT-B/16", 4, 64)]


def test_the_saver_loads_no_model_library():
    code = "import sys; from tta_lib.course import Saver; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"open_clip", "transformers", "tta_lib.reproduce", "tta_lib.models"} & set(loaded)


def test_the_executed_copies_can_be_read_with_nothing_installed():
    copies, readme = (
        sorted(ROOT.glob("outputs/lessons/*.ipynb")),
        (ROOT / "README.md").read_text("utf-8"),
    )
    assert len(copies) == 11 and sum(path.stat().st_size for path in copies) <= 15e6
    for path in copies:
        text = path.read_text("utf-8")
        assert f"(outputs/lessons/{path.name})" in readme and '"image/png"' in text
        assert text.count(checking.RIGHT) == text.count("### Exercise")
        assert not re.search(r'[ "\'(]/(home|root|tmp|work|Users)/', text)
        for link in re.findall(r"\]\((\.\./[^)#]+)", text):
            assert (path.parent / link).exists()
