"""What a run says about itself. It gets shared, so it names no folder that nobody typed."""

import platform
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat

from tta_lib import __version__
from tta_lib.support.folders import cache_folder
from tta_lib.support.paths import SAMPLES
from tta_lib.support.runtime import pick_device, version_of

MANIFEST = "manifest.json"
_LIBRARIES = "torch torchvision open_clip_torch timm transformers onnxruntime lightgbm numpy "
_LIBRARIES += "scipy scikit-learn pandas pillow matplotlib seaborn papermill"


def make_manifest(
    profile: str, device: str, runs: Mapping[str, Any], previous: Mapping[str, Any]
) -> dict[str, Any]:
    """A notebook that is left from a `previous` manifest keeps its banks, and its machine."""
    machine = {
        "tta_lib": __version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "device": str(pick_device(device)),
        "versions": {name: version_of(name) for name in _LIBRARIES.split()},
    }
    other = {key: previous[key] for key in machine if previous and previous[key] != machine[key]}
    earlier = {name: other | run for name, run in previous.get("notebooks", {}).items()}
    notebooks = dict(sorted({**earlier, **runs}.items()))
    banks = {str(bank): bank for run in notebooks.values() for bank in run["banks"]}
    return machine | {"profile": profile, "banks": list(banks.values()), "notebooks": notebooks}


def without_folders(value: Any) -> Any:
    """A parameter's value, with each absolute path cut down to its last part."""
    if isinstance(value, list):
        return list(map(without_folders, value))
    if not isinstance(value, str):
        return value
    return ",".join(Path(p).name if Path(p).is_absolute() else p for p in value.split(","))


def hide_folders(executed: Path, scratch: Path, out: Path) -> None:
    """Make an executed notebook name `out` and not `scratch`, and nothing else of this machine."""
    shorter = {Path.cwd(): ".", SAMPLES.parent.parent: "...", Path(sys.prefix): "..."}
    shorter |= {Path(sys.base_prefix): "...", Path.home(): "~"}
    shorter |= {cache_folder("banks").parent.absolute(): "CACHE"}
    folders = sorted((f for f in shorter if f != f.parent), key=lambda folder: -len(str(folder)))

    def hidden(value: Any) -> Any:
        if isinstance(value, dict):  # a picture's base64 can hold any letters
            return {k: v if k.startswith("image/") else hidden(v) for k, v in value.items()}
        if isinstance(value, list):
            return list(map(hidden, value))
        if isinstance(value, str):
            value = value.replace(str(scratch), str(out))
            for folder in folders:
                value = value.replace(f"{folder}/", f"{shorter[folder]}/")
        return value

    notebook = nbformat.read(executed, 4)
    notebook.metadata.papermill |= {"input_path": executed.name, "output_path": executed.name}
    nbformat.write(nbformat.from_dict(hidden(notebook)), executed)
