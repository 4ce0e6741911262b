"""Build a static site of a run's executed lessons, the claims and the manual, with Sphinx.

python scripts/make_site.py RUN OUT, where RUN is outputs/lessons or a folder from `tta reproduce`
"""

import base64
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
from tta_lib.support.files import digest
from tta_lib.support.folders import staged_folder
from tta_lib.support.ownership import require_ours

ROOT = Path(__file__).parent.parent
MANUAL = [
    "CHANGELOG.md",
    "docs/*.md",
    "tta_lib/samples/*.md",
    "banks/README.md",
    "outputs/laptop/*.md",
    "outputs/laptop/tables/*.md",
    "outputs/peers/README.md",
]
DOWNLOADS = {"exercises": "course/student", "solutions": "notebooks"}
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


def _with_captions(cell: Any, folder: Path) -> None:
    """Turn each figure into a file with its caption as alt text, which myst-nb would drop."""
    for output in cell.get("outputs", []):
        if picture := output.get("data", {}).get("image/png"):
            name = f"figures/{digest(picture)[:16]}.png"
            (folder / name).write_bytes(base64.b64decode(picture))
            caption = output.metadata.get("image/png", {}).get("alt", "A figure")
            text = re.sub(r"([\\\[\]*_$`<])", r"\\\1", caption)
            output.data, output.metadata = {"text/markdown": f"![{text}]({name})"}, {}


def _downloads(name: str) -> Any:
    links = (f'<a href="../../_static/{k}/{name}" download>with {k}</a>' for k in DOWNLOADS)
    return nbformat.v4.new_markdown_cell(f"**Download this notebook** {', or '.join(links)}.")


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

    for figures in ("outputs/lessons/figures", "outputs/laptop/figures"):
        only_pictures = shutil.ignore_patterns("*.pdf")
        shutil.copytree(ROOT / figures, source / figures, ignore=only_pictures, dirs_exist_ok=True)
    for path in lessons:  # over the published copies that the README links to
        notebook = nbformat.read(path, 4) if path.parent == run else for_readers(path)
        notebook.cells = [shown for cell in notebook.cells for shown in for_reading(cell)]
        notebook.cells.insert(1, _downloads(path.name))
        for cell in notebook.cells:
            _with_captions(cell, source / "outputs" / "lessons")
        nbformat.write(notebook, source / "outputs" / "lessons" / path.name)
    lessons = sorted(source.glob("outputs/lessons/*.ipynb"))

    readme = source / "README.md"
    claims = ["outputs/laptop/claims", "outputs/laptop/tables/index"]
    tables = sorted(source.glob("outputs/laptop/tables/*.md"))
    for table in tables:
        if not (text := table.read_text("utf-8")).startswith("#"):  # a page needs a title
            table.write_text(f"# Table {table.stem}\n\n{text}", "utf-8")
    listing = "\n".join(
        ["```{toctree}", ":maxdepth: 1", "", *(path.stem for path in tables), "```"]
    )
    (source / "outputs/laptop/tables/index.md").write_text(f"# The recorded tables\n\n{listing}\n")
    data = [
        "outputs/laptop/README",
        "outputs/peers/README",
        "banks/README",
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
    shutil.copytree(ROOT / "scripts" / "site", source / "_static")
    for kind, folder in DOWNLOADS.items():
        others = shutil.ignore_patterns(".*", "*.py", "*.toml", "profiles", "__pycache__")
        shutil.copytree(ROOT / folder, source / "_static" / kind, ignore=others)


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
