"""Check that each .ipynb is its script, without outputs; with --write, make it so."""

import sys
from pathlib import Path
from typing import Any

import jupytext
import nbformat

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"


def cells(notebook: Any) -> list[tuple[Any, ...]]:
    return [
        (cell.cell_type, cell.source, cell.metadata.get("tags", []), cell.get("outputs", []))
        for cell in notebook.cells
    ]


def from_script(script: Path) -> Any:
    notebook = jupytext.read(script)
    notebook.metadata.pop("jupytext", None)  # jupytext.toml holds the pairing
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"  # random ids would change on every run
    return notebook


def stale_pairs(folder: Path) -> list[Path]:
    stale = []
    for stem in sorted({path.stem for kind in ("*.py", "*.ipynb") for path in folder.glob(kind)}):
        script, paired = folder / f"{stem}.py", folder / f"{stem}.ipynb"
        both = script.exists() and paired.exists()
        if not both or cells(from_script(script)) != cells(nbformat.read(paired, 4)):
            stale.append(script)
    return stale


if __name__ == "__main__":
    if sys.argv[1:] == ["--write"]:
        for script in NOTEBOOKS.glob("*.py"):
            nbformat.write(from_script(script), script.with_suffix(".ipynb"))
    if stale := stale_pairs(NOTEBOOKS):
        names = ", ".join(path.stem for path in stale)
        sys.exit(f"Out of sync, unpaired or saved with outputs: {names}. Run `make sync`.")
