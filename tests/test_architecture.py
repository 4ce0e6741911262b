import ast
import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import tta_lib
from tta_lib.moves import MOVES

PACKAGE = Path(tta_lib.__file__).parent
LAYERS = [
    "methods",
    "baselines",
    "data",
    "models",
    "engines",
    "encode",
    "registry",
    "evaluate",
    "report",
    "bench",
    "reproduce",
    "lessons",
    "course",
    "commands",
]


def our_imports(layer):
    for path in [*PACKAGE.glob(f"{layer}/*.py"), *PACKAGE.glob(f"{layer}.py")]:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("tta_lib."):
                yield node.module.split(".")[1]


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_imports_point_one_way(layer):
    assert not set(our_imports(layer)) & set(LAYERS[LAYERS.index(layer) + 1 :])


def test_the_maths_can_be_lifted_out():
    assert set(our_imports("methods")) == {"methods"}


def test_importing_loads_no_model_library():
    code = (
        "import sys, tta_lib; assert 'torch' not in sys.modules;"
        "tta_lib.make_method, tta_lib.load_bank('sample:flickr');"
        "assert not {'open_clip', 'timm', 'transformers', 'onnxruntime'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_offered_name_exists():
    for found in pkgutil.walk_packages(tta_lib.__path__, "tta_lib."):
        module = importlib.import_module(found.name)
        assert all(hasattr(module, name) for name in getattr(module, "__all__", []))


@pytest.mark.parametrize("old", MOVES)
def test_a_moved_module_is_the_same_one_at_its_old_place(old):
    assert importlib.import_module(old) is importlib.import_module(MOVES[old])


def test_a_moved_name_is_reached_as_it_was():
    code = (
        "import tta_lib.encode; found = tta_lib.encode.backbone.Backbone;"
        "from tta_lib.encode.catalogue import load_backbone;"
        "assert (found, load_backbone) == (tta_lib.encode.Backbone, tta_lib.encode.load_backbone)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
