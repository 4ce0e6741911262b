"""Check that each .ipynb is its script, without outputs; with --write, make it so."""

import json
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

import jupytext
import nbformat

from tta_lib.support.errors import TTAError
from tta_lib.support.folders import staged_folder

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


def with_address(script: Path) -> str:
    """The script, with pyproject.toml's git address in its install cell."""
    project = tomllib.loads((NOTEBOOKS.parent / "pyproject.toml").read_text("utf-8"))
    line = f"repository = {json.dumps(project['tool']['tta_lib']['repository'])}"
    return re.sub(r'(?m)^repository = ".*"', lambda _: line, script.read_text("utf-8"))


def one_folder_down(source: str) -> str:
    """A Markdown cell, for a copy that lies one folder deeper than the lessons."""
    return re.sub(r"\]\((\.\./)+", "](../../", source)


def write_notebooks(notebooks: dict[str, Any], out: Path, writer: str) -> None:
    """Nothing is written if that would replace somebody's changes to a notebook."""
    try:
        with staged_folder(out, writer, outdated=()) as stage:
            for name, notebook in notebooks.items():
                nbformat.write(notebook, stage / name)
    except TTAError as error:
        sys.exit(str(error))


def stale_pairs(folder: Path) -> list[Path]:
    stale = []
    for stem in sorted({path.stem for kind in ("*.py", "*.ipynb") for path in folder.glob(kind)}):
        script, paired = folder / f"{stem}.py", folder / f"{stem}.ipynb"
        both = script.exists() and paired.exists()
        is_current = both and script.read_text("utf-8") == with_address(script)
        if not is_current or cells(from_script(script)) != cells(nbformat.read(paired, 4)):
            stale.append(script)
    return stale


if __name__ == "__main__":
    if sys.argv[1:] == ["--write"]:
        for script in NOTEBOOKS.glob("*.py"):
            script.write_text(with_address(script), "utf-8")
        paired = {f"{script.stem}.ipynb": from_script(script) for script in NOTEBOOKS.glob("*.py")}
        write_notebooks(paired, NOTEBOOKS, "make sync")
    if stale := stale_pairs(NOTEBOOKS):
        names = ", ".join(path.stem for path in stale)
        sys.exit(f"Out of sync, unpaired or saved with outputs: {names}. Run `make sync`.")
