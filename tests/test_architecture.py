import ast
import importlib
import pkgutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import tta_lib

PACKAGE = Path(tta_lib.__file__).parent
# Each may import only from those before it.
CORE = ["support", "methods", "bank", "baselines", "regressor", "registry", "evaluate"]
AROUND = ["data", "models", "engines", "encode", "classify", "report", "course", "reproduce"]
LAYERS = [*CORE, *AROUND, "commands", "cli", "__main__"]
MODULES = {
    ".".join(["tta_lib", *path.relative_to(PACKAGE).with_suffix("").parts]): path
    for path in PACKAGE.rglob("*.py")
}


def our_imports(source):
    """Every module or name of ours that `source` imports: in any form, and at any depth."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would go unseen"
            found |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            found.add(ast.unparse(node.args[0]).lstrip("f").strip("'"))
    return {name for name in found if name.startswith("tta_lib.")}


def files_of(layer):
    return [path for name, path in MODULES.items() if name.split(".")[1] == layer]


def layers_used(layer):
    imports = (our_imports(path.read_text("utf-8")) for path in files_of(layer))
    handed = {"load_bank"} if layer not in CORE else set()  # with its way to the models
    return {name.split(".")[1] for each in imports for name in each} - {"__version__", *handed}


@pytest.mark.parametrize(
    "line",
    [
        "from tta_lib.models.clip import load_clip",
        "from tta_lib import models",
        "import tta_lib.models.clip",
        "importlib.import_module('tta_lib.models.clip')",
    ],
)
def test_an_import_inside_a_function_is_seen(line):
    assert {name.split(".")[1] for name in our_imports(f"def f():\n    {line}")} == {"models"}


def test_every_module_has_a_layer():
    assert {name.split(".")[1] for name in MODULES} == {*LAYERS, "__init__"}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    assert layers_used(layer) <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_no_two_modules_need_each_other():
    def module_of(name):
        return name if name in MODULES else name.rpartition(".")[0]

    graph = {
        name: set(map(module_of, our_imports(path.read_text("utf-8"))))
        for name, path in MODULES.items()
    }
    assert set(TopologicalSorter(graph).static_order()) >= set(MODULES)


def test_the_maths_can_be_lifted_out():
    assert layers_used("methods") == {"methods"}


def test_comparing_methods_loads_only_the_core():
    code = (
        "import sys, tta_lib; assert 'torch' not in sys.modules;"
        "bank = tta_lib.load_bank('sample:clip-flickr').subset(2);"
        "tta_lib.compare(bank, ['entropy', 'rta', 'sure', 'tda', 'adaptive']).results();"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"open_clip", "timm", "transformers", "onnxruntime", "seaborn"} & set(loaded)
    assert {name.split(".")[1] for name in loaded if name.startswith("tta_lib.")} <= set(CORE)
    assert "matplotlib" not in loaded


def test_there_is_one_compare_and_it_is_the_cores():
    sources = (ast.parse(path.read_text("utf-8")) for path in MODULES.values())
    nodes = (node for source in sources for node in ast.walk(source))
    assert [node.name for node in nodes if isinstance(node, ast.FunctionDef)].count("compare") == 1
    homes = tta_lib.compare.__module__, tta_lib.load_bank.__module__
    assert homes == ("tta_lib.evaluate.comparison", "tta_lib.bank.loading")


def test_the_top_folder_is_short_and_patches_nothing():
    assert len([path for path in PACKAGE.iterdir() if path.name != "__pycache__"]) <= 22
    body = ast.parse((PACKAGE / "__init__.py").read_text("utf-8")).body
    targets = [target for node in body if isinstance(node, ast.Assign) for target in node.targets]
    assert all(isinstance(target, ast.Name) for target in targets)


def test_every_offered_name_exists():
    for found in pkgutil.walk_packages(tta_lib.__path__, "tta_lib."):
        module = importlib.import_module(found.name)
        assert all(hasattr(module, name) for name in getattr(module, "__all__", []))
