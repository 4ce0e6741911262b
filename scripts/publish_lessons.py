"""Copy a run's executed lessons to outputs/lessons: python scripts/publish_lessons.py RUN

With --check in place of RUN, only say whether those copies are of today's lessons.
"""

import re
import shutil
import sys
from pathlib import Path
from typing import Any

import nbformat
from notebook_pairs import NOTEBOOKS, from_script, one_folder_down, write_notebooks

from tta_lib.support.folders import staged_folder

PUBLISHED = NOTEBOOKS.parent / "outputs" / "lessons"


def _is_worth_reading(output: Any) -> bool:
    is_widget = "application/vnd.jupyter.widget-view+json" in output.get("data", {})
    return not is_widget and output.get("name") != "stderr"


def for_readers(executed: Path) -> Any:
    """Without progress bars, times, or anything that names a folder of the machine that ran it."""
    notebook = nbformat.read(executed, 4)
    notebook.metadata = {key: notebook.metadata[key] for key in ("kernelspec", "language_info")}
    notebook.cells = [c for c in notebook.cells if "injected-parameters" not in c.metadata.tags]
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags}
        if cell.cell_type == "code":
            cell.outputs = list(filter(_is_worth_reading, cell.outputs))
        else:
            cell.source = one_folder_down(cell.source)
    return notebook


def publish_figures(run: Path) -> None:
    """Those with which the lessons and the README open."""
    pages = [*NOTEBOOKS.glob("*.py"), NOTEBOOKS.parent / "README.md"]
    text = "".join(page.read_text("utf-8") for page in pages)
    with staged_folder(PUBLISHED, "make lessons", outdated=()) as stage:
        (stage / "figures").mkdir()
        for name in set(re.findall(r"outputs/lessons/(figures/\w+\.png)", text)):
            if (run / name).exists():
                shutil.copy(run / name, stage / name)


def is_current(script: Path) -> bool:
    copy = PUBLISHED / f"{script.stem}.ipynb"
    wanted = [one_folder_down(cell.source) for cell in from_script(script).cells]
    return copy.exists() and [cell.source for cell in nbformat.read(copy, 4).cells] == wanted


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if executed := list(Path(sys.argv[1]).glob("notebooks/*.ipynb")):
        write_notebooks({p.name: for_readers(p) for p in executed}, PUBLISHED, "make lessons")
        publish_figures(Path(sys.argv[1]))
    if stale := [path.stem for path in sorted(NOTEBOOKS.glob("*.py")) if not is_current(path)]:
        sys.exit(f"Stale in outputs/lessons: {', '.join(stale)}. Run `make lessons`.")
