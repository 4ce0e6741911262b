"""What a release offered keeps working. scripts/list_interface.py writes each list."""

import importlib
import json
import pkgutil
import sys
from pathlib import Path

import jupytext
import pytest
from nbclient import NotebookClient

from tta_lib import registry
from tta_lib.course import checking
from tta_lib.reproduce.execute import own_kernel
from tta_lib.reproduce.settings import NOTEBOOKS, Settings

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "scripts"))
listing = importlib.import_module("list_interface")
SURE_PLUS = "tta_lib.methods.sure_plus:SurePlus"
# These defaults were tuned again. test_our_methods.py holds the options to what they meant.
RETUNED = ("weight", "softness", "balance", "rounds", "cooling", "caution")
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=sorted(HERE.glob("released/*.json")), ids=lambda path: path.stem)
def released(request):
    listed = json.loads(request.param.read_text())
    for options in (listed["methods"]["sure-plus"], listed["names"][SURE_PLUS]):
        options[:] = [each[:2] if each[0] in RETUNED else each for each in options]
    return listed


def breaks(old, new):
    """Whether some call that fitted the `old` arguments would fail, or mean something else."""
    if old is None:
        return False
    if new is None:
        return True
    now = {name: rest for name, *rest in new}
    places = [[name for name, kind, *_ in each if kind in POSITIONAL] for each in (old, new)]
    changed = any(now.get(name, [])[: len(rest)] != rest for name, *rest in old)
    added = [rest for name, rest in now.items() if name not in [each[0] for each in old]]
    is_required = any(len(rest) == 1 and not rest[0].startswith("VAR") for rest in added)
    return changed or is_required or places[1][: len(places[0])] != places[0]


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (lambda a, b=1, c=2, *, d=3: 0, False),
        (lambda a=0, b=1: 0, False),
        (lambda a: 0, True),
        (lambda a, b=2: 0, True),
        (lambda a, b: 0, True),
        (lambda a, c=2, b=1: 0, True),
        (lambda a, *, b=1: 0, True),
        (lambda a, b=1, *, c: 0, True),
    ],
)
def test_the_check_knows_a_break(later, expected):
    assert breaks(listing.arguments(lambda a, b=1: 0), listing.arguments(later)) == expected


def arguments_now(name):
    path, _, member = name.partition(":")[2].partition(".")
    value = pkgutil.resolve_name(f"{name.partition(':')[0]}:{path}")
    return dict(listing.members(value))[member] if member else listing.arguments(value)


def test_every_name_and_signature_is_still_there(released):
    names = released["names"].items()
    assert [name for name, old in names if breaks(old, arguments_now(name))] == []
    for module, _, name in (name.partition(":") for name in released["names"]):
        assert name.partition(".")[0] in importlib.import_module(module).__all__


def test_every_method_keeps_its_options(released):
    now = {name: listing.arguments(method) for name, method in registry.METHODS.items()}
    assert [name for name, old in released["methods"].items() if breaks(old, now[name])] == []


def test_every_flag_keeps_its_default_and_no_new_one_is_required(released):
    now, commands = dict(listing.flags()), {flag.split()[0] for flag in released["flags"]}
    assert {flag: now.get(flag) for flag in released["flags"]} == released["flags"]
    added = (flag for flag in now if flag not in released["flags"] and flag.split()[0] in commands)
    assert [flag for flag in added if now[flag][0]] == []


def test_every_notebook_still_takes_its_parameters(released):
    for name, parameters in released["notebooks"].items():
        assert (NOTEBOOKS / f"{name}.ipynb").is_file()
        assert set(parameters) <= set(Settings.__dataclass_fields__)


@pytest.mark.parametrize("script", sorted(HERE.glob("released/*.py")), ids=lambda path: path.stem)
def test_a_released_notebook_still_runs(script):
    notebook = jupytext.read(script)
    parameters = next(cell for cell in notebook.cells if cell.cell_type == "code")
    parameters.source += "\nimages, stream_images, views, orders = 5, 40, 9, 1"
    with own_kernel():
        NotebookClient(notebook, kernel_name="python3").execute()
    shown = str([cell.get("outputs") for cell in notebook.cells])
    assert shown.count(checking.RIGHT) == script.read_text("utf-8").count("### Exercise")
