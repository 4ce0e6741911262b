"""Build a static site of a run's executed lessons, the claims and the manual, with Sphinx.

python scripts/make_site.py RUN OUT, where RUN is outputs/lessons or a folder from `tta reproduce`
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
from make_course import without_solutions
from publish_lessons import for_readers

from tta_lib.support.errors import TTAError
from tta_lib.support.folders import staged_folder
from tta_lib.support.ownership import require_ours

ROOT = Path(__file__).parent.parent
MANUAL = [
    "CHANGELOG.md",
    "docs/*.md",
    "tta_lib/samples/*.md",
    "outputs/laptop/*.md",
    "outputs/peers/README.md",
]
CONFIGURATION = {
    "project": "tta_lib",
    "html_title": "tta_lib",
    "extensions": ["myst_nb", "sphinx-mathjax-offline"],
    "html_theme": "furo",
    "html_static_path": ["_static"],
    "html_css_files": ["tables.css"],
    "html_js_files": ["tables.js"],
    "html_show_copyright": False,
    "html_copy_source": False,
    "smartquotes_action": "qe",  # the default would turn a flag's -- into a dash
    "myst_enable_extensions": ["dollarmath"],
    "myst_heading_anchors": 3,
    "nb_execution_mode": "off",
    "nb_render_markdown_format": "myst",
    "nb_merge_streams": True,
    "nb_output_stderr": "remove",
}
STYLE = """
.main, .content { min-width: 0; }
.content { width: 58em; }
.cell pre { white-space: pre-wrap; }
article details { margin-bottom: 1em; }
.cell_output .text_html { overflow-x: auto; background: none !important; }
.cell_output table { border-collapse: collapse; font-size: 0.85em; margin-bottom: 1em; }
.cell_output th, .cell_output td { padding: 0.25em 0.6em; text-align: left; }
div.cell_output table { color: var(--color-foreground-primary); }
div.cell_output tbody tr:nth-child(odd) { background: var(--color-background-secondary); }
div.cell_output tbody tr:hover { background: var(--color-background-hover); }
div.cell_output img { height: auto; max-width: 100%; }
article p, article li { overflow-wrap: anywhere; }
article .highlight pre { white-space: pre-wrap; overflow-wrap: anywhere; }
article :is(td, th) p { overflow-wrap: normal; }
.cell_output h4 { margin-inline: 0; padding-inline: 0; }
@media (max-width: 46em) {
  /* A table's row becomes a card, in which each cell carries its column's heading. */
  table.cards thead { display: none; }
  table.cards, table.cards tbody, table.cards tr, table.cards td { display: block; width: auto; }
  table.cards { width: 100% !important; table-layout: auto; }
  table.cards tr { border-bottom: 1px solid var(--color-foreground-border); padding: 0.4em 0; }
  table.cards td { border: 0 !important; padding: 0.1em 0.5em; white-space: normal; }
  table.cards td { overflow-wrap: anywhere; text-align: left !important; }
  table.cards td p { display: inline; }
  table.cards td[data-heading]::before { content: attr(data-heading) ": "; font-weight: bold; }
  table.cards td.blank { display: none; }
  table.cards tbody th { display: block; }
  article :is(td, th) p { overflow-wrap: anywhere; }
  div.math { font-size: 70%; }
  .cell_output td { white-space: normal; overflow-wrap: anywhere; }
  article .highlight pre { font-size: 0.72rem; }
}
"""
SCRIPT = """
addEventListener("DOMContentLoaded", () => {
  for (const table of document.querySelectorAll("article table")) {
    const headings = [...table.tHead?.rows[0].cells ?? []].map(cell => cell.textContent.trim());
    table.classList.toggle("cards", headings.length > 1);
    for (const cell of table.querySelectorAll("td")) {
      if (headings[cell.cellIndex]) cell.dataset.heading = headings[cell.cellIndex];
      cell.classList.toggle("blank", !cell.textContent.trim());
    }
  }
  // A figure is shrunk to fit a phone, so a tap opens it at its full size.
  for (const image of document.querySelectorAll("article img:not(a img)")) {
    if (image.src.startsWith("data:")) continue;
    const link = Object.assign(document.createElement("a"), { href: image.src });
    image.replaceWith(link);
    link.append(image);
  }
});
addEventListener("load", () => window.MathJax?.startup?.promise.then(() => {
  for (const equation of document.querySelectorAll("div.math")) {
    const share = equation.clientWidth / equation.scrollWidth;
    if (share < 1) equation.querySelector("mjx-container").style.zoom = 0.95 * share;
  }
}));
"""


def _folded(cell: Any, what: str) -> Any:
    prompts = {"code_prompt_show": f"Show {what}", "code_prompt_hide": f"Hide {what}"}
    cell.metadata |= {"tags": ["hide-cell"], "mystnb": prompts}
    return cell


def for_reading(cell: Any) -> list[Any]:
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


def _contents(caption: str, entries: list[str]) -> str:
    return "\n".join(["\n```{toctree}", ":hidden:", f":caption: {caption}", "", *entries, "```\n"])


def gather(run: Path, source: Path) -> None:
    """Lay the pages out as the repository does, so that their links hold."""
    lessons = sorted([*run.glob("notebooks/*.ipynb"), *run.glob("*.ipynb")])
    if not lessons:
        sys.exit(f"{run} has no executed lessons. Make them with `tta reproduce --out {run}`.")
    if absent := {p.name for p in ROOT.glob("notebooks/*.ipynb")} - {p.name for p in lessons}:
        print(f"Not in {run}, and so taken from outputs/lessons: {', '.join(sorted(absent))}.")
    pages = [ROOT / "README.md", *(path for pattern in MANUAL for path in ROOT.glob(pattern))]
    for page in pages:
        links = re.findall(r"\]\(([^):#]+)[^):]*\)", page.read_text("utf-8"))
        for path in (page, *((page.parent / link).resolve() for link in links)):
            target = source / path.resolve().relative_to(ROOT.resolve())
            if (path.is_file() and path.name != "README.md") or path == page:
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, target)

    for path in lessons:  # over the published copies that the README links to
        notebook = nbformat.read(path, 4) if path.parent == run else for_readers(path)
        notebook.cells = [shown for cell in notebook.cells for shown in for_reading(cell)]
        nbformat.write(notebook, source / "outputs" / "lessons" / path.name)
    lessons = sorted(source.glob("outputs/lessons/*.ipynb"))

    readme = source / "README.md"
    claims = ["outputs/laptop/claims"]
    tables = sorted(source.glob("outputs/laptop/tables/*.md"))  # those that a page links to
    for table in tables:
        if not (text := table.read_text("utf-8")).startswith("#"):  # a page needs a title
            table.write_text(f"# Table {table.stem}\n\n{text}", "utf-8")
    data = [
        "outputs/laptop/README",
        *(f"outputs/laptop/tables/{path.stem}" for path in tables),
        "outputs/peers/README",
        "tta_lib/samples/README",
        "tta_lib/samples/PHOTOGRAPHERS",
        "CHANGELOG",
    ]
    (source / "index.md").write_text(
        readme.read_text("utf-8")
        + _contents("Lessons", [f"outputs/lessons/{path.stem}" for path in lessons])
        + _contents("Claims", claims)
        + _contents("Manual", [f"docs/{path.stem}" for path in sorted(ROOT.glob("docs/*.md"))])
        + _contents("Data and credits", data),
        "utf-8",
    )
    readme.unlink()
    (source / "conf.py").write_text("".join(f"{k} = {v!r}\n" for k, v in CONFIGURATION.items()))
    (source / "_static").mkdir()
    (source / "_static" / "tables.css").write_text(STYLE)
    (source / "_static" / "tables.js").write_text(SCRIPT)


def build(run: Path, out: Path) -> None:
    """`out` changes only if Sphinx has no warning."""
    require_ours(out, "make site", ["index.html"])
    with tempfile.TemporaryDirectory() as folder, staged_folder(out, "make site") as built:
        source, trees = Path(folder, "source"), Path(folder, "trees")
        source.mkdir()
        gather(run, source)
        flags = ["--quiet", "--fail-on-warning", "--doctree-dir", str(trees)]
        if subprocess.run([sys.executable, "-m", "sphinx", *flags, source, built]).returncode:
            sys.exit(f"Sphinx could not build the site, and {out} is unchanged.")
    print(f"Open {out / 'index.html'} in a browser.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        build(*map(Path, sys.argv[1:]))
    except TTAError as error:
        sys.exit(str(error))
