"""Write the student copies of the lessons; with --check, only say whether they are current.

docs/architecture.md explains how a solution is marked.
"""

import ast
import re
import sys
import textwrap
from pathlib import Path
from typing import Any

import nbformat
from notebook_pairs import NOTEBOOKS, cells, from_script, one_folder_down, write_notebooks

from tta_lib.support.ownership import not_ours

STUDENT = NOTEBOOKS.parent / "course" / "student"
_OPEN_THESE = "make lab LESSONS=course/student"
_BLOCK = re.compile(r"^( *)# BEGIN SOLUTION\n(.*?)^\1# END SOLUTION$", re.MULTILINE | re.DOTALL)
_LINE = re.compile(r"^( *)(.+?) +# SOLUTION$", re.MULTILINE)


def _placeholder(found: re.Match[str]) -> str:
    """What a solution ends by returning or assigning becomes `...`."""
    indent, solution = found.groups()
    last = ast.parse(textwrap.dedent(solution)).body[-1]
    if isinstance(last, ast.Return):
        return f"{indent}return ...  # your code here"
    if isinstance(last, ast.Assign):
        return f"{indent}{ast.unparse(last.targets[0])} = ...  # your answer here"
    raise SyntaxError("a solution must end with a return or an assignment")


def without_solutions(source: str) -> str:
    source = _LINE.sub(_placeholder, _BLOCK.sub(_placeholder, source))
    if re.search(r"#.*SOLUTION", source):
        raise SyntaxError("a SOLUTION marker is misspelt or has no partner")
    return source


def student_copy(script: Path) -> Any:
    """A cell to fill in is tagged, and has its exercise's number, for marking."""
    notebook, kept, number = from_script(script), [], ""
    for cell in notebook.cells:
        number = (re.findall(r"### Exercise (\S+)", cell.source) or [number])[-1]
        if "solution" not in cell.metadata.get("tags", []):
            try:
                blank = without_solutions(cell.source)
            except SyntaxError as error:
                sys.exit(f"{script.name}: {error.msg}, in this cell:\n{cell.source}")
            if blank != cell.source:
                cell.metadata = {"tags": ["exercise"], "exercise": number}
            cell.source = one_folder_down(blank).replace("`make lab`", f"`{_OPEN_THESE}`")
            kept.append(cell)
        elif cell.cell_type == "markdown":
            cell.source = "*Your explanation:*"
            cell.metadata = {"tags": ["explanation"], "exercise": number}
            kept.append(cell)
    notebook.cells = kept
    return notebook


if __name__ == "__main__":
    copies = {f"{script.stem}.ipynb": student_copy(script) for script in NOTEBOOKS.glob("*.py")}
    if sys.argv[1:] != ["--check"]:
        write_notebooks(copies, STUDENT, "make course")
    stale = [
        name
        for name in sorted({*copies, *(path.name for path in STUDENT.glob("*.ipynb"))})
        if not (name in copies and (STUDENT / name).exists())
        or cells(nbformat.read(STUDENT / name, 4)) != cells(copies[name])
    ]
    if edited := not_ours(STUDENT, "make course", stale):
        sys.exit(
            f"Somebody's own work is in course/student: {', '.join(edited)}. No command replaces "
            "it. To have blank copies there again, first move it to another folder."
        )
    if stale:
        sys.exit(f"Stale in course/student: {', '.join(stale)}. Run `make course`.")
