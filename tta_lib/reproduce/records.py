"""What `tta reproduce` says about a run. It gets shared, so it names no folder of this machine."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nbformat

from tta_lib.report.manifest import make_manifest
from tta_lib.reproduce.settings import NOTEBOOKS, Settings
from tta_lib.support.folders import cache_root
from tta_lib.support.paths import SAMPLES


def manifest_of(
    settings: Settings,
    argv: Sequence[str] | None,
    runs: Mapping[str, Any],
    previous: Mapping[str, Any],
) -> dict[str, Any]:
    """A notebook that is left from a `previous` manifest keeps its banks, command and machine."""
    now = make_manifest([], settings.device, argv)
    other = {key: previous.get(key) for key in now if previous and previous.get(key) != now[key]}
    other = {key: other[key] for key in other if key not in ("banks", "format_version")}
    earlier = {name: other | run for name, run in previous.get("notebooks", {}).items()}
    notebooks = dict(sorted({**earlier, **runs}.items()))
    banks = (bank for run in notebooks.values() for bank in run["banks"])
    more = {"profile": settings.profile, "notebooks": notebooks}
    return make_manifest(banks, settings.device, argv) | more


def hide_folders(executed: Path, scratch: Path, out: Path) -> None:
    """Make an executed notebook name `out` and not `scratch`, and nothing else of this machine."""
    shorter = {Path.cwd(): ".", SAMPLES.parent.parent: "...", Path(sys.prefix): "..."}
    shorter |= {Path(sys.base_prefix): "...", Path.home(): "~"}
    shorter |= {cache_root().absolute(): "CACHE"}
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

    notebook, root = nbformat.read(executed, 4), NOTEBOOKS.parent.resolve()
    if out.resolve().is_relative_to(root):  # so that its links still reach the manual
        up = "../" * len((out.resolve() / "notebooks").relative_to(root).parts)
        for cell in (cell for cell in notebook.cells if cell.cell_type == "markdown"):
            cell.source = cell.source.replace("](../", f"]({up}")
    notebook.metadata.papermill |= {"input_path": executed.name, "output_path": executed.name}
    nbformat.write(nbformat.from_dict(hidden(notebook)), executed)
