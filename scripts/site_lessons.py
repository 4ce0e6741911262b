"""An executed lesson as a page of the site."""

import base64
import re
from pathlib import Path
from typing import Any

import nbformat
from make_course import without_solutions

from tta_lib.support.files import digest

DOWNLOADS = {"exercises": "course/student", "solutions": "notebooks"}


def _folded(cell: Any, what: str) -> Any:
    prompts = {"code_prompt_show": f"Show {what}", "code_prompt_hide": f"Hide {what}"}
    cell.metadata |= {"tags": ["hide-cell"], "mystnb": prompts}
    return cell


def _for_reading(cell: Any) -> list[Any]:
    """Fold solutions and set-up away."""
    tags = cell.metadata.get("tags", [])
    if cell.cell_type == "markdown":
        if "solution" in tags:
            answer = cell.source.removeprefix("**Answer.** ")
            cell.source = f"<details><summary>Answer</summary>\n\n{answer}\n\n</details>"
        return [cell]
    if "parameters" in tags or "install" in tags:
        return [_folded(cell, "the parameters" if "parameters" in tags else "the install cell")]
    if (blank := without_solutions(cell.source)) != cell.source:
        cell.source = re.sub(r"\n *# (BEGIN|END) SOLUTION| +# SOLUTION", "", cell.source)
        return [nbformat.v4.new_code_cell(blank), _folded(cell, "the solution")]
    return [cell]


def _with_alt_text(cell: Any, folder: Path) -> None:
    """Turn each figure into a file with its alt text, which myst-nb would drop."""
    for output in cell.get("outputs", []):
        if picture := output.get("data", {}).get("image/png"):
            name = f"figures/{digest(picture)[:16]}.png"
            (folder / name).write_bytes(base64.b64decode(picture))
            caption = output.metadata.get("image/png", {}).get("alt", "A figure")
            text = re.sub(r"([\\\[\]*_$`<])", r"\\\1", caption)
            output.data, output.metadata = {"text/markdown": f"![{text}]({name})"}, {}


def _downloads(name: str) -> Any:
    links = (f'<a href="../../_static/{k}/{name}" download>with {k}</a>' for k in DOWNLOADS)
    how = "To run it, [get the library](../../get-the-library.md)."
    return nbformat.v4.new_markdown_cell(f"**Download this notebook** {', or '.join(links)}. {how}")


def write_page(notebook: Any, path: Path) -> None:
    notebook.cells = [shown for cell in notebook.cells for shown in _for_reading(cell)]
    notebook.cells.insert(1, _downloads(path.name))
    for cell in notebook.cells:
        _with_alt_text(cell, path.parent)
    nbformat.write(notebook, path)
