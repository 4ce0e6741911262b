import ast
import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import tta_lib

PACKAGE = Path(tta_lib.__file__).parent
LAYERS = [
    "methods",
    "baselines",
    "data",
    "encode",
    "registry",
    "evaluate",
    "report",
    "bench",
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


def test_the_samples_fit_in_32_mb():
    assert 0 < sum(path.stat().st_size for path in (PACKAGE / "samples").rglob("*")) < 32e6
