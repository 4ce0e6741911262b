"""A program that runs notebooks loads ipykernel too, and must not be taken for a notebook."""

import ipykernel  # noqa: F401
import nbformat
from matplotlib import pyplot
from nbclient import NotebookClient

from tta_lib.report.manifest import make_manifest
from tta_lib.report.style import panels
from tta_lib.reproduce.execute import own_kernel


def test_a_program_that_has_run_a_notebook_still_records_its_command(monkeypatch):
    argv = ["reproduce", "--only", "03b"]
    assert make_manifest([], "cpu", argv)["command"] == "tta reproduce --only 03b"
    monkeypatch.setattr("sys.argv", ["study.py", "--seed", "1"])
    assert make_manifest([], "cpu")["command"] == "python study.py"  # its arguments may be secret


def test_its_figures_do_not_pile_up():
    before = pyplot.get_fignums()
    panels(1, "A title")
    assert pyplot.get_fignums() == before


def test_a_notebook_shows_its_figures_and_keeps_the_kernels_arguments_out_of_a_manifest():
    source = """
from tta_lib.report import manifest, style
print(manifest.make_manifest([], "cpu")["command"])
style.panels(1, "A title");
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    with own_kernel():
        NotebookClient(notebook, kernel_name="python3").execute()
    outputs = notebook.cells[0].outputs
    assert [each.text for each in outputs if each.get("name") == "stdout"] == ["python\n"]
    assert "image/png" in outputs[-1].data
